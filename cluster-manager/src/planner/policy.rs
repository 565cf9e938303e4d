//! Which resources may be watched.

use std::collections::BTreeSet;

use fleetwatch::{Error, GroupResource, Reason};

#[derive(Clone, Debug, Default)]
pub(crate) struct Policy {
    /// Empty if all are allowed.
    pub(crate) groups: BTreeSet<String>,
    pub(crate) secrets: bool,
}

impl Policy {
    fn admit_group(&self, group: &str) -> Result<(), Error> {
        if self.allows(group) {
            return Ok(());
        }
        let name = if group.is_empty() { "core" } else { group };
        Err(refusal(&format!("the API group {name}"), &format!("--allow-group {name}")))
    }

    pub(super) fn admit(&self, resource: &GroupResource) -> Result<(), Error> {
        self.admit_group(resource.group())?;
        match (resource.group(), resource.plural()) {
            ("", "secrets") if !self.secrets => Err(refusal("Secrets", "--allow-secrets")),
            _ => Ok(()),
        }
    }

    pub(super) fn admits_in_wildcard(&self, resource: &GroupResource) -> bool {
        let name = (resource.group(), resource.plural());
        self.allows(resource.group())
            && !matches!(name, ("", "secrets") | ("" | "events.k8s.io", "events"))
    }

    pub(super) fn allows(&self, group: &str) -> bool {
        self.groups.is_empty() || self.groups.contains(group)
    }
}

fn refusal(what: &str, flag: &str) -> Error {
    let message = format!("to watch {what}, cluster-manager has to run with {flag}");
    Error::new(Reason::NotAllowed, message)
}
