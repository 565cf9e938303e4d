//! Which members a user's rights open.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

/// A member's own labels.
pub(crate) type Labels = BTreeMap<String, String>;

/// How a user's rights narrow the members that a request selects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Visibility {
    /// The user may see the whole fleet, or each member that the request names.
    #[default]
    Full,
    /// The user may see each member that has the labels which the request asks for.
    Selected,
    /// Members that these grants do not open are left out.
    Partial(Arc<Grants>),
}

/// What the hub has granted one user for one kind of request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grants {
    /// The members that need no further right.
    pub(crate) open: Granted,
    /// Those that the user may know of.
    pub(crate) known: Granted,
    /// Those in which a team's role allows the request. They must be known too.
    pub(crate) team: Granted,
}

/// The members that one right covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Granted {
    All,
    /// Each is a member's name, or a label as `KEY=VALUE`.
    Only(Arc<BTreeSet<String>>),
}

impl Grants {
    pub(crate) fn opens(&self, name: Option<&str>, labels: &Labels) -> bool {
        self.open.covers(name, labels)
            || (self.known.covers(name, labels) && self.team.covers(name, labels))
    }
}

impl Granted {
    /// Without a name, it tells whether every member with these labels is covered.
    pub(crate) fn covers(&self, name: Option<&str>, labels: &Labels) -> bool {
        let Self::Only(granted) = self else { return true };
        name.is_some_and(|name| granted.contains(name))
            || label_names(labels).any(|label| granted.contains(&label))
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Only(granted) if granted.is_empty())
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Only(ours), Self::Only(theirs)) => Self::Only(Arc::new(&**ours | &**theirs)),
            _ => Self::All,
        }
    }
}

impl Default for Granted {
    fn default() -> Self {
        Self::Only(Arc::default())
    }
}

/// The labels as a role's `resourceNames` spell them.
pub(crate) fn label_names(labels: &Labels) -> impl Iterator<Item = String> {
    labels.iter().map(|(key, value)| format!("{key}={value}"))
}
