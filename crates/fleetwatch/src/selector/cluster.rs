//! Selecting members by their names and labels.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use super::LabelSelector;
use crate::Error;

const NAME_LABEL: &str = "fleetwatch.dev/cluster";

/// Which members of a fleet to use. The default is all of them.
///
/// It is a [`LabelSelector`] over a member's labels, in which `fleetwatch.dev/cluster` always
/// stands for the member's name.
///
/// ```
/// use fleetwatch::ClusterSelector;
///
/// let two = ClusterSelector::names(["eu-1", "us-1"]);
/// let europe_but_one: ClusterSelector = "region=eu,fleetwatch.dev/cluster!=eu-3".parse()?;
/// # Ok::<(), fleetwatch::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClusterSelector(LabelSelector);

impl ClusterSelector {
    /// Selects every member.
    pub fn all() -> Self {
        Self::default()
    }

    /// Selects the members with these names. With no names, it selects no member.
    pub fn names(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(LabelSelector::one_of(NAME_LABEL, names.into_iter().map(Into::into).collect()))
    }

    /// Selects the members that both select.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self(self.0.and(other.0))
    }

    /// The only names that it can select, if it is confined to some.
    pub(crate) fn required_names(&self) -> Option<BTreeSet<&str>> {
        self.0.required_values(NAME_LABEL)
    }

    /// Whether the member with this name and these labels is selected.
    pub fn matches(&self, name: &str, labels: &BTreeMap<String, String>) -> bool {
        self.0.matches(|key| match key {
            NAME_LABEL => Some(name),
            key => labels.get(key).map(String::as_str),
        })
    }
}

impl From<LabelSelector> for ClusterSelector {
    fn from(labels: LabelSelector) -> Self {
        Self(labels)
    }
}

impl FromStr for ClusterSelector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.parse().map(Self)
    }
}

impl fmt::Display for ClusterSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
