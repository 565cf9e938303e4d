//! What one member can be asked to watch.

use std::collections::{BTreeMap, BTreeSet};

use fleetwatch::{Discovery, GroupResource};

/// The watchable resources of one member, as far as they are known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Catalog {
    pub(crate) resources: BTreeMap<GroupResource, Served>,
    pub(crate) gaps: Gaps,
    /// The gaps that there have always been, of which nothing is known.
    pub(crate) unseen: Gaps,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Served {
    /// The preferred one first.
    pub(crate) versions: Vec<String>,
    pub(crate) namespaced: bool,
}

/// Where resources may be missing from a catalog.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Gaps {
    /// The member has not answered, or is still starting.
    #[default]
    Anywhere,
    /// In the groups whose discovery failed.
    In(BTreeSet<String>),
}

impl Catalog {
    /// The catalog that follows this one. Where discovery has gaps, what was known stands, so that
    /// a restarting server empties no cache.
    pub(crate) fn after(&self, discovery: Option<&Discovery>) -> Self {
        let Some(discovery) = discovery else {
            return self.followed_by(BTreeMap::new(), Gaps::Anywhere);
        };
        let mut resources = BTreeMap::new();
        for info in discovery.versions().filter(|info| info.is_watchable()) {
            let new = || Served { versions: Vec::new(), namespaced: info.is_namespaced() };
            let served = resources.entry(info.group_resource().clone()).or_insert_with(new);
            served.versions.push(info.version().to_owned());
        }
        let failed: BTreeSet<_> = discovery.failures().map(|(group, _)| group.to_owned()).collect();
        // No group has this name, so only a server that is starting is incomplete for it.
        let gaps = if discovery.is_complete_for("*") { Gaps::In(failed) } else { Gaps::Anywhere };
        self.followed_by(resources, gaps)
    }

    pub(crate) fn followed_by(
        &self,
        mut resources: BTreeMap<GroupResource, Served>,
        gaps: Gaps,
    ) -> Self {
        for (resource, served) in &self.resources {
            if gaps.covers(resource.group()) {
                resources.entry(resource.clone()).or_insert_with(|| served.clone());
            }
        }
        let unseen = match (&self.unseen, &gaps) {
            (Gaps::Anywhere, other) | (other, Gaps::Anywhere) => other.clone(),
            (Gaps::In(then), Gaps::In(now)) => Gaps::In(then & now),
        };
        Self { resources, gaps, unseen }
    }

    /// Whether there is a group of which the member has never said what it serves.
    pub(crate) fn has_unseen(&self) -> bool {
        self.unseen != Gaps::In(BTreeSet::new())
    }
}

impl Gaps {
    pub(crate) fn covers(&self, group: &str) -> bool {
        match self {
            Self::Anywhere => true,
            Self::In(groups) => groups.contains(group),
        }
    }
}
