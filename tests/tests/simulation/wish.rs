//! Watches and selectors, in a form from which the model can tell what they should yield.

use fastrand::Rng;
use fleetwatch::{ClusterSelector, Watch};

use crate::etcd::{Etcd, NAMESPACES, Record, Resource, TIERS};

/// The spellings of widgets: at the version that a member prefers, and at `v1`.
pub(crate) const WIDGETS: [&str; 2] = ["widgets.example.com", "widgets.v1.example.com"];

pub(crate) const REGIONS: [&str; 2] = ["eu", "us"];

/// The model of a [`Watch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Wish {
    pub(crate) resource: Resource,
    pub(crate) spelling: &'static str,
    /// Empty for all.
    pub(crate) namespaces: &'static [&'static str],
    pub(crate) tier: Option<&'static str>,
    pub(crate) metadata_only: bool,
}

/// The model of one cache, and of one request for a collection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Selection {
    pub(crate) resource: Resource,
    pub(crate) version: &'static str,
    pub(crate) namespace: Option<&'static str>,
    pub(crate) tier: Option<&'static str>,
    pub(crate) metadata_only: bool,
}

/// The model of a [`ClusterSelector`]: one region, or all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Region(pub(crate) Option<&'static str>);

pub(crate) fn namespaces(rng: &mut Rng) -> &'static [&'static str] {
    rng.choice([&[][..], &[], &NAMESPACES[..1], &NAMESPACES[1..], &NAMESPACES]).unwrap()
}

impl Wish {
    pub(crate) fn random(rng: &mut Rng) -> Self {
        let spellings = [
            (Resource::ConfigMaps, "configmaps"),
            (Resource::ConfigMaps, "ConfigMap"),
            (Resource::Widgets, WIDGETS[0]),
            (Resource::Widgets, WIDGETS[1]),
        ];
        let (resource, spelling) = rng.choice(spellings).unwrap();
        Self {
            resource,
            spelling,
            namespaces: namespaces(rng),
            tier: (rng.u8(..4) == 0).then_some(TIERS[0]),
            metadata_only: rng.u8(..6) == 0,
        }
    }

    pub(crate) fn at_other_version(self) -> Self {
        let at = WIDGETS.iter().position(|own| *own == self.spelling);
        Self { spelling: at.map_or(self.spelling, |at| WIDGETS[1 - at]), ..self }
    }

    pub(crate) fn watch(self) -> Watch {
        let mut watch = self.spelling.parse::<Watch>().unwrap();
        if let Some(tier) = self.tier {
            watch = watch.labels(&format!("tier={tier}")).unwrap();
        }
        if self.metadata_only {
            watch = watch.metadata_only();
        }
        watch.namespaces(self.namespaces.iter().copied())
    }

    /// The caches that it needs in a member that is `confined` to some namespaces, or to none.
    pub(crate) fn selections(self, etcd: &Etcd, confined: &[&str]) -> Vec<Selection> {
        let mut served = etcd.served(self.resource).iter();
        let version = served.find(|version| !self.spelling.contains(".v1.") || **version == "v1");
        let Some(version) = version else { return Vec::new() };
        let selection = |namespace| Selection { version, ..self.within(namespace) };
        let is_namespaced = etcd.form_of(self.resource).is_namespaced;
        if confined.is_empty() && (self.namespaces.is_empty() || !is_namespaced) {
            return vec![selection(None)];
        } else if !is_namespaced {
            return Vec::new();
        }
        let allowed = NAMESPACES.into_iter().filter(|namespace| {
            [self.namespaces, confined]
                .iter()
                .all(|list| list.is_empty() || list.contains(namespace))
        });
        allowed.map(Some).map(selection).collect()
    }

    /// What its cache for `namespace` holds, at whichever version.
    pub(crate) fn within(self, namespace: Option<&str>) -> Selection {
        let Self { resource, tier, metadata_only, .. } = self;
        let namespace = NAMESPACES.into_iter().find(|own| Some(*own) == namespace);
        Selection { resource, version: "", namespace, tier, metadata_only }
    }
}

impl Selection {
    pub(crate) fn admits(&self, record: &Record) -> bool {
        record.slot.resource == self.resource
            && self.namespace.is_none_or(|namespace| namespace == record.slot.namespace)
            && self.tier.is_none_or(|tier| tier == record.tier)
    }
}

impl Region {
    pub(crate) fn random(rng: &mut Rng) -> Self {
        Self(rng.choice(REGIONS).filter(|_| rng.u8(..3) == 0))
    }

    pub(crate) fn selector(self) -> ClusterSelector {
        self.0.map_or_else(ClusterSelector::all, |own| format!("region={own}").parse().unwrap())
    }

    pub(crate) fn includes(self, region: &str) -> bool {
        self.0.is_none_or(|own| own == region)
    }
}
