//! What a user may read.

use std::{fmt, time::Duration};

use fleetwatch::GroupResource;
use k8s_openapi::api::{
    authentication::v1::UserInfo,
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::Client;

use super::{Fingerprint, answers::Answers, hub};
use crate::{failure::Failure, identity::Identity, json::append, members::Members};

const READ_GROUP: &str = "read.fleetwatch.dev";

pub(crate) struct Authorizer {
    hub: Option<Client>,
    answers: Answers<bool>,
}

/// What a request does, whichever members it does it to.
#[derive(Debug)]
pub(crate) struct Attributes<'a> {
    pub(crate) verb: &'a str,
    pub(crate) resource: &'a GroupResource,
    pub(crate) namespace: Option<&'a str>,
    pub(crate) name: Option<&'a str>,
}

impl Authorizer {
    pub(crate) fn new(hub: Option<Client>, max_age: Duration) -> Self {
        Self { hub, answers: Answers::new(max_age) }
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
        let UserInfo { username, uid, groups, extra } = UserInfo::clone(user);
        let spec = SubjectAccessReviewSpec {
            user: username,
            uid,
            groups,
            extra,
            resource_attributes: Some(right.clone()),
            non_resource_attributes: None,
        };
        let mut question = Vec::new();
        append(&mut question, &spec);
        let answer = self.answers.get(Fingerprint::of(&question), |_| async {
            let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
            let status = hub::review(hub, &review).await?.status;
            Ok((status.is_some_and(|status| status.allowed), Some(identity.key())))
        });
        if hub::in_time("SubjectAccessReview", answer).await? {
            return Ok(());
        }
        let user = identity.name();
        Err(Failure::forbidden(format!("User {user:?} cannot {}{hint}", Described(&right))))
    }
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
