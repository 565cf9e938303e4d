//! What the planner keeps of one member, so that it works only on those that have changed.

use fleetwatch::{Discovery, InformerManager, Reason};
use futures::stream::BoxStream;

use super::plan::{MemberInfo, Plan};

pub(crate) struct TrackedMember {
    pub(crate) manager: InformerManager,
    pub(crate) info: MemberInfo,
    /// What the catalog was last made from.
    discovery: Option<Discovery>,
    /// Held while a wildcard applies, because that keeps discovery closely followed.
    following: Option<BoxStream<'static, Discovery>>,
    /// `None` while it has to be made anew.
    pub(crate) plan: Option<Plan>,
}

impl TrackedMember {
    pub(super) fn new(manager: InformerManager) -> Self {
        let info = MemberInfo { name: manager.name().to_owned(), ..MemberInfo::default() };
        let mut member = Self { manager, info, discovery: None, following: None, plan: None };
        member.refresh();
        member
    }

    /// Takes in the member as it is now. If that can change its plan, returns what it was before.
    pub(super) fn refresh(&mut self) -> Option<MemberInfo> {
        let Self { manager, info, .. } = self;
        let (labels, namespaces, discovery) =
            (manager.labels(), manager.namespaces(), manager.discovery());
        if labels == info.labels && namespaces == info.namespaces && discovery == self.discovery {
            return None;
        }
        let catalog = info.catalog.after(discovery.as_ref());
        let new = MemberInfo { name: info.name.clone(), labels, namespaces, catalog };
        (self.discovery, self.plan) = (discovery, None);
        Some(std::mem::replace(info, new))
    }

    pub(super) fn set_plan(&mut self, plan: Plan) {
        let follow = || self.following.take().unwrap_or_else(|| self.manager.discovery_changes());
        self.following = plan.has_wildcards.then(follow);
        self.plan = Some(plan);
    }

    /// Whether a wildcard waits for the outcome of the member's first discovery.
    pub(super) fn awaits_discovery(&self) -> bool {
        self.following.is_some()
            && self.discovery.is_none()
            && self.manager.discovery_error().is_none()
            && self.manager.health().error().is_none_or(|error| error.reason() != Reason::NotOwned)
    }
}
