//! The `secret` source: kubeconfigs in labelled Secrets, as multicluster-runtime keeps them.

use std::collections::BTreeSet;

use fleetwatch::{Error, Member, Object, Reason, Watch};

use super::{Format, HubSettings, Secrets, foreign_member, labelled_secrets, vault::Secret};

pub(super) struct KubeconfigSecrets;

impl Format for KubeconfigSecrets {
    fn entries(&self, hub: &HubSettings) -> Watch {
        labelled_secrets(hub, "sigs.k8s.io/multicluster-runtime-kubeconfig=true")
    }

    fn secret_namespaces(&self, _: &HubSettings) -> BTreeSet<String> {
        BTreeSet::new()
    }

    fn member(&self, entry: &Object, _: &Secrets<'_>, hub: &HubSettings) -> Result<Member, Error> {
        if entry.field::<String>("/metadata/deletionTimestamp")?.is_some() {
            return Err(Error::new(Reason::Stopped, "it is deleted, and waits for its finalizers"));
        }
        let connection = Secret::decode(entry)?.kubeconfig("kubeconfig", None, &hub.trust);
        Ok(foreign_member(entry, entry.name(), connection))
    }
}
