//! Who is asking, and whether they may.

mod hub;
mod memo;

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use fleetwatch::GroupResource;
use http::{HeaderMap, header};
use k8s_openapi::api::{authentication::v1::UserInfo, authorization::v1::ResourceAttributes};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use self::hub::Hub;
use crate::{failure::Failure, selection::Members};

const READ_GROUP: &str = "read.fleetwatch.dev";

/// The hub is not troubled with anything longer.
const MAX_TOKEN_BYTES: usize = 16 << 10;

/// Stands for a secret or a question, without holding it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint([u8; 32]);

pub(crate) struct Access {
    token: Option<Fingerprint>,
    hub: Option<Hub>,
}

#[derive(Clone, Debug)]
pub(crate) enum Identity {
    /// Whoever has the gateway's own token.
    Owner,
    User(Arc<UserInfo>),
}

/// What a request does, whichever members it does it to.
#[derive(Debug)]
pub(crate) struct Attributes<'a> {
    pub(crate) verb: &'a str,
    pub(crate) resource: &'a GroupResource,
    pub(crate) namespace: Option<&'a str>,
    pub(crate) name: Option<&'a str>,
}

impl Fingerprint {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl Identity {
    /// Rights are checked when a watch starts, so a user's ends within ten minutes. The spread
    /// keeps clients that came together from coming back together.
    pub(crate) fn watch_lifetime(&self, asked: Option<Duration>) -> Duration {
        let spread = |least: u64, most: u64| {
            Duration::from_secs(least + RandomState::new().hash_one(()) % (most - least))
        };
        match self {
            Self::Owner => asked.unwrap_or_else(|| spread(30 * 60, 60 * 60)),
            Self::User(_) => spread(8 * 60, 9 * 60 + 30).min(asked.unwrap_or(Duration::MAX)),
        }
    }
}

impl Access {
    pub(crate) fn new(
        token: Option<Fingerprint>,
        hub: Option<kube::Client>,
        review_age: Duration,
    ) -> Self {
        Self { token, hub: hub.map(|client| Hub::new(client, review_age)) }
    }

    pub(crate) async fn authenticate(&self, headers: &HeaderMap) -> Result<Identity, Failure> {
        let token = bearer(headers).ok_or_else(Failure::unauthorized)?;
        let fingerprint = Fingerprint::of(token.as_bytes());
        let identity = match &self.hub {
            _ if self.token.is_some_and(|own| own.0.ct_eq(&fingerprint.0).into()) => {
                Identity::Owner
            }
            Some(hub) if token.len() <= MAX_TOKEN_BYTES => {
                Identity::User(hub.user(token).await?.ok_or_else(Failure::unauthorized)?)
            }
            _ => return Err(Failure::unauthorized()),
        };
        // To ignore these would answer with the caller's own rights, as if they were the other's.
        if headers.keys().any(|name| name.as_str().starts_with("impersonate-")) {
            return Err(Failure::forbidden("the gateway does not support impersonation"));
        }
        Ok(identity)
    }

    pub(crate) async fn authorize(
        &self,
        identity: &Identity,
        members: &Members,
        attributes: &Attributes<'_>,
    ) -> Result<(), Failure> {
        self.authorize_members(identity, members).await?;
        let Attributes { verb, resource, namespace, name } = *attributes;
        let group = match resource.group() {
            "" => READ_GROUP.to_owned(),
            group => format!("{group}.{READ_GROUP}"),
        };
        let right = ResourceAttributes {
            verb: Some(verb.to_owned()),
            group: Some(group),
            resource: Some(resource.plural().to_owned()),
            namespace: namespace.map(str::to_owned),
            name: name.map(str::to_owned),
            ..ResourceAttributes::default()
        };
        self.require(identity, right, "").await
    }

    pub(crate) async fn authorize_members(
        &self,
        identity: &Identity,
        members: &Members,
    ) -> Result<(), Failure> {
        let right = |member: Option<&String>| ResourceAttributes {
            verb: Some("get".to_owned()),
            group: Some("fleetwatch.dev".to_owned()),
            resource: Some("memberclusters".to_owned()),
            subresource: Some("proxy".to_owned()),
            name: member.cloned(),
            ..ResourceAttributes::default()
        };
        let hint = "; to read single members, name them in the path, in the qualified name or with \
                    the label fleetwatch.dev/cluster";
        let whole_fleet = self.require(identity, right(None), hint).await;
        match (&whole_fleet, members.named()) {
            (Err(failure), Some(named)) if failure.code() == 403 && !named.is_empty() => {
                for member in named {
                    self.require(identity, right(Some(member)), "").await?;
                }
                Ok(())
            }
            _ => whole_fleet,
        }
    }

    async fn require(
        &self,
        identity: &Identity,
        right: ResourceAttributes,
        hint: &str,
    ) -> Result<(), Failure> {
        let Identity::User(user) = identity else { return Ok(()) };
        let hub = self.hub.as_ref().ok_or_else(Failure::unauthorized)?;
        if hub.allows(user, &right).await? {
            return Ok(());
        }
        let user = user.username.as_deref().unwrap_or_default();
        Err(Failure::forbidden(format!("User {user:?} cannot {}{hint}", Described(&right))))
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}

struct Described<'a>(&'a ResourceAttributes);

impl fmt::Display for Described<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ResourceAttributes { verb, group, resource, subresource, namespace, name, .. } = self.0;
        let [verb, group] = [verb, group].map(|text| text.as_deref().unwrap_or_default());
        let resource: Vec<_> = resource.iter().chain(subresource).map(String::as_str).collect();
        write!(f, "{verb} resource {:?}", resource.join("/"))?;
        name.iter().try_for_each(|name| write!(f, " named {name:?}"))?;
        write!(f, " in API group {group:?}")?;
        match namespace {
            Some(namespace) => write!(f, " in the namespace {namespace:?}"),
            None => f.write_str(" at the cluster scope"),
        }
    }
}
