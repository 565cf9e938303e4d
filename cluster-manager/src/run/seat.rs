//! What the controller keeps of one member, so that it works only on those that have changed.

use std::{collections::BTreeMap, sync::Arc};

use fleetwatch::{Discovery, InformerManager, Object};
use fleetwatch_hub::MemberCluster;
use futures::stream::BoxStream;

use super::{
    plan::{Plan, Site},
    status::{self, Observation, Standing},
    writer::Update,
};

pub(super) struct Seat {
    manager: InformerManager,
    site: Site,
    /// What the site's catalog was last made from.
    discovery: Option<Discovery>,
    /// Held while a wildcard applies, because that keeps discovery closely followed.
    following: Option<BoxStream<'static, Discovery>>,
    /// `None` while it has to be made anew.
    plan: Option<Plan>,
}

/// What the member's state means for the hub's objects.
#[derive(Default)]
pub(super) struct Review {
    pub(super) update: Option<Arc<Update>>,
    /// By name, for each target that selects the member.
    pub(super) standings: BTreeMap<String, Standing>,
}

impl Seat {
    pub(super) fn new(manager: InformerManager) -> Self {
        let site = Site { name: manager.name().to_owned(), ..Site::default() };
        let mut seat = Self { manager, site, discovery: None, following: None, plan: None };
        seat.refresh();
        seat
    }

    pub(super) fn site(&self) -> &Site {
        &self.site
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.manager.is_stopped()
    }

    /// Takes in the member as it is now. If its site has changed, returns the old one.
    pub(super) fn refresh(&mut self) -> Option<Site> {
        let Self { manager, site, .. } = self;
        let (labels, namespaces, discovery) =
            (manager.labels(), manager.namespaces(), manager.discovery());
        if labels == site.labels && namespaces == site.namespaces && discovery == self.discovery {
            return None;
        }
        let catalog = site.catalog.after(discovery.as_ref());
        let new = Site { name: site.name.clone(), labels, namespaces, catalog };
        (self.discovery, self.plan) = (discovery, None);
        Some(std::mem::replace(site, new))
    }

    pub(super) fn needs_plan(&self) -> bool {
        self.plan.is_none()
    }

    pub(super) fn discard_plan(&mut self) {
        self.plan = None;
    }

    pub(super) fn adopt(&mut self, plan: Plan) {
        let follow = || self.following.take().unwrap_or_else(|| self.manager.discovery_changes());
        self.following = plan.has_wildcards.then(follow);
        self.plan = Some(plan);
    }

    /// Whether a wildcard waits for the outcome of the member's first discovery.
    pub(super) fn awaits_discovery(&self) -> bool {
        self.following.is_some()
            && self.discovery.is_none()
            && self.manager.discovery_error().is_none()
    }

    /// Where the member stands now. `entry` is its `MemberCluster`.
    pub(super) fn review(&self, entry: Option<&Object>) -> Option<Review> {
        let seen = Observation::of(&self.manager, self.plan.as_ref()?);
        let update = entry.and_then(|entry| {
            let object = entry.decode::<MemberCluster>().ok()?;
            let status = status::of_member(&object, &seen)?;
            Update::member(object, status).map(Arc::new)
        });
        Some(Review { update, standings: status::standings(&seen) })
    }
}
