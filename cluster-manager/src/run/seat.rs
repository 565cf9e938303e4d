//! What the controller keeps of one member, so that it works only on those that have changed.

use std::{collections::BTreeMap, sync::Arc};

use fleetwatch::{Discovery, InformerManager, Object};
use fleetwatch_hub::MemberCluster;
use futures::{FutureExt, StreamExt, stream::BoxStream};
use tokio::task::unconstrained;

use super::{
    plan::{Plan, Site},
    status::{self, Observation, Standing},
    writer::Update,
};

pub(super) struct Seat {
    manager: InformerManager,
    changes: BoxStream<'static, ()>,
    site: Site,
    /// What the site's catalog was last made from.
    discovery: Option<Discovery>,
    /// Held while a wildcard applies, because that keeps discovery closely followed.
    following: Option<BoxStream<'static, Discovery>>,
    /// `None` while it has to be made anew.
    plan: Option<Plan>,
    /// Likewise.
    review: Option<Review>,
}

/// What the member's state means for the hub's objects.
pub(super) struct Review {
    /// The `MemberCluster` that it was worked out for.
    entry: Option<Object>,
    pub(super) update: Option<Arc<Update>>,
    /// By name, for each target that selects the member.
    pub(super) standings: BTreeMap<String, Standing>,
}

impl Seat {
    pub(super) fn new(manager: InformerManager) -> Self {
        let site = Site { name: manager.name().to_owned(), ..Site::default() };
        let changes = manager.changes();
        Self { manager, changes, site, discovery: None, following: None, plan: None, review: None }
    }

    pub(super) fn site(&self) -> &Site {
        &self.site
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.manager.is_stopped()
    }

    /// Takes in the member as it is now. Returns whether its site has changed.
    pub(super) fn refresh(&mut self) -> bool {
        // Otherwise tokio would hide the change from a task that has already polled many members.
        if unconstrained(self.changes.next()).now_or_never().is_none() {
            return false;
        }
        self.review = None;
        let Self { manager, site, .. } = self;
        let (labels, namespaces) = (manager.labels(), manager.namespaces());
        let mut changed = labels != site.labels || namespaces != site.namespaces;
        (site.labels, site.namespaces) = (labels, namespaces);
        let discovery = manager.discovery();
        if discovery != self.discovery {
            site.catalog = site.catalog.after(discovery.as_ref());
            changed = true;
        }
        self.discovery = discovery;
        if changed {
            self.discard_plan();
        }
        changed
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
        (self.plan, self.review) = (Some(plan), None);
    }

    /// Whether a wildcard waits for the outcome of the member's first discovery.
    pub(super) fn awaits_discovery(&self) -> bool {
        self.following.is_some()
            && self.discovery.is_none()
            && self.manager.discovery_error().is_none()
    }

    /// The last review, unless the member, its plan or its `entry` has changed since.
    pub(super) fn review(&mut self, entry: Option<&Object>) -> Option<&Review> {
        self.review.take_if(|review| match (&review.entry, entry) {
            (Some(then), Some(now)) => !then.ptr_eq(now),
            (then, now) => then.is_some() != now.is_some(),
        });
        let (manager, plan) = (&self.manager, self.plan.as_ref()?);
        Some(self.review.get_or_insert_with(|| {
            let seen = Observation::of(manager, plan);
            let update = entry.and_then(|entry| {
                let object = entry.decode::<MemberCluster>().ok()?;
                let status = status::of_member(&object, &seen)?;
                Update::member(object, status).map(Arc::new)
            });
            Review { entry: entry.cloned(), update, standings: status::standings(&seen) }
        }))
    }
}
