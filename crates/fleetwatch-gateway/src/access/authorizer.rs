//! In which members a user may do what a request asks.

use std::{sync::Arc, time::Duration};

use fleetwatch::InformerManager;
use k8s_openapi::api::{authentication::v1::UserInfo, authorization::v1::ResourceAttributes};
use kube::Client;

use super::{
    reviews::{Candidate, Reviews},
    rights::{self, Described, Right},
};
use crate::{
    backend::Backend,
    failure::{Failure, unless_forbidden},
    identity::Identity,
    members::{Granted, Grants, Labels, Members, Visibility},
};

const NAME_THE_MEMBERS: &str = "; to read single members, name them in the path, in the qualified \
                                name or with the label fleetwatch.dev/cluster";

pub(crate) struct Authorizer {
    /// `None` if there is no hub, and so no user but the gateway's owner.
    reviews: Option<Reviews>,
    backend: Arc<dyn Backend>,
}

/// In how many of the selected members a user must have a right. A member that the request names
/// always needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    Every,
    Any,
}

/// One user, and one right.
struct Question<'a> {
    reviews: &'a Reviews,
    user: &'a UserInfo,
    right: Right<'a>,
}

/// The hub's answer to a [`Question`] about some members.
struct Decision {
    grants: Grants,
    /// The members that `memberclusters/proxy` opens, which tells a refusal what is missing.
    proxy: Granted,
}

impl Authorizer {
    pub(crate) fn new(hub: Option<Client>, max_age: Duration, backend: Arc<dyn Backend>) -> Self {
        Self { reviews: hub.map(|hub| Reviews::new(hub, max_age)), backend }
    }

    pub(crate) fn has_hub(&self) -> bool {
        self.reviews.is_some()
    }

    pub(crate) fn sweep(&self) {
        self.reviews.iter().for_each(Reviews::sweep);
    }

    /// A refusal is the same for a member that is hidden as for one that does not exist.
    pub(crate) async fn authorize(
        &self,
        identity: &Identity,
        right: Right<'_>,
        members: &Members,
        extent: Extent,
    ) -> Result<Visibility, Failure> {
        let user = match (identity, right) {
            (Identity::User(user), _) => user,
            (Identity::Owner, Right::Connect(..)) if self.has_hub() => {
                return Err(Failure::forbidden(
                    "the gateway's own token can only read; sign in as a user of the hub, which \
                     grants logs and shells in the API group access.fleetwatch.dev",
                ));
            }
            (Identity::Owner, _) => return Ok(Visibility::Full),
        };
        let reviews = self.reviews.as_ref().ok_or_else(Failure::unauthorized)?;
        let question = Question { reviews, user, right };
        let fleet = question.decide(&[]).await?;
        if fleet.grants.opens(None, &Labels::new()) {
            return Ok(Visibility::Full);
        }
        if let Some(named) = members.named().filter(|named| !named.is_empty()) {
            for name in named {
                let labels = self.backend.member(name).map(|own| own.labels()).unwrap_or_default();
                question.require(Candidate { name: Some(name.clone()), labels }).await?;
            }
            return Ok(Visibility::Full);
        }
        for (key, values) in members.required_labels() {
            if question.allows_every_value(key, values).await? {
                return Ok(Visibility::Selected);
            }
        }
        match extent {
            Extent::Any => question.any_of(&self.backend.members(&Members::default())).await,
            Extent::Every => Err(question.refusal(&fleet, &[], None)),
        }
    }
}

impl Question<'_> {
    async fn require(&self, member: Candidate) -> Result<(), Failure> {
        let members = [member];
        let (decision, [Candidate { name, labels }]) = (self.decide(&members).await?, &members);
        match decision.grants.opens(name.as_deref(), labels) {
            true => Ok(()),
            false => Err(self.refusal(&decision, &members, name.as_deref())),
        }
    }

    async fn allows_every_value(
        &self,
        key: &str,
        values: impl IntoIterator<Item = String>,
    ) -> Result<bool, Failure> {
        for value in values {
            let labels = [(key.to_owned(), value)].into();
            if unless_forbidden(self.require(Candidate { name: None, labels }).await)?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn any_of(&self, fleet: &[InformerManager]) -> Result<Visibility, Failure> {
        let candidate = |member: &InformerManager| Candidate {
            name: Some(member.name().to_owned()),
            labels: member.labels(),
        };
        let members = Vec::from_iter(fleet.iter().map(candidate));
        let decision = self.decide(&members).await?;
        match members.iter().any(|own| decision.grants.opens(own.name.as_deref(), &own.labels)) {
            true => Ok(Visibility::Partial(decision.grants.into())),
            false => Err(self.refusal(&decision, &members, None)),
        }
    }

    /// Each step asks only about the members that the earlier ones have left open.
    async fn decide(&self, members: &[Candidate]) -> Result<Decision, Failure> {
        let Self { reviews, user, right } = *self;
        let all = Vec::from_iter(members);
        if let Right::Connect(subresource, namespace) = right {
            let open =
                reviews.granted(user, &rights::connect(subresource, namespace), &all).await?;
            return Ok(Decision {
                grants: Grants { open, ..Grants::default() },
                proxy: Granted::All,
            });
        }
        let proxy = reviews.granted(user, &rights::proxy(), &all).await?;
        let known = match &proxy {
            Granted::All => Granted::All,
            some => {
                let others = Vec::from_iter(members.iter().filter(|member| !member.is_in(some)));
                some.union(&reviews.granted(user, &rights::see_member(), &others).await?)
            }
        };
        let Right::Read(attributes) = right else {
            return Ok(Decision { grants: Grants { open: known, ..Grants::default() }, proxy });
        };
        let may_read = !proxy.is_empty() && reviews.allows(user, &rights::read(attributes)).await?;
        let open = if may_read { proxy.clone() } else { Granted::default() };
        let mut team = Granted::default();
        if open != Granted::All && !known.is_empty() {
            let others = members.iter().filter(|own| own.is_in(&known) && !own.is_in(&open));
            team =
                reviews.granted(user, &rights::team(attributes), &Vec::from_iter(others)).await?;
        }
        Ok(Decision { grants: Grants { open, known, team }, proxy })
    }

    /// Names the one right that would complete what the user has for any of these members.
    fn refusal(&self, decision: &Decision, members: &[Candidate], name: Option<&str>) -> Failure {
        let has = |granted: &Granted| {
            *granted == Granted::All || members.iter().any(|member| member.is_in(granted))
        };
        let named = |right| ResourceAttributes { name: name.map(str::to_owned), ..right };
        let (missing, hint) = match self.right {
            Right::Connect(subresource, namespace) => {
                (named(rights::connect(subresource, namespace)), "")
            }
            Right::Read(attributes) if has(&decision.proxy) => (rights::read(attributes), ""),
            Right::Read(attributes) if has(&decision.grants.known) => {
                (named(rights::team(attributes)), "")
            }
            _ if name.is_some() => (named(rights::proxy()), ""),
            _ => (rights::proxy(), NAME_THE_MEMBERS),
        };
        let user = self.user.username.as_deref().unwrap_or_default();
        Failure::forbidden(format!("User {user:?} cannot {}{hint}", Described(&missing)))
    }
}
