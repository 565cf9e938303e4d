//! What a client asks about itself: `kubectl auth can-i` and `kubectl auth whoami`.

mod spec;

use std::collections::BTreeSet;

use fleetwatch::{GroupResource, ResourceInfo};
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::{
    authentication::v1::{SelfSubjectReview, SelfSubjectReviewStatus, UserInfo},
    authorization::v1::{
        NonResourceAttributes, ResourceAttributes, ResourceRule, SelfSubjectAccessReview,
        SelfSubjectAccessReviewSpec, SelfSubjectRulesReview, SelfSubjectRulesReviewSpec,
        SubjectAccessReviewStatus, SubjectRulesReviewStatus,
    },
};

use self::spec::{AccessSpec, RulesSpec};
use super::discovery::VERBS;
use crate::{
    access::{Attributes, Authorizer, Right},
    backend::Backend,
    body::{Content, Reply},
    failure::{Failure, unless_forbidden},
    identity::Identity,
    members::Members,
    pass_through::{PassThrough, Subresource},
    request::{
        RequestBody, Review, Selection, View,
        route::{self, Route},
    },
    resource::ResourceKey,
    roster,
};

/// Answers for one user in one view.
pub(super) struct Reviewer<'a> {
    pub(super) backend: &'a dyn Backend,
    pub(super) authorizer: &'a Authorizer,
    pub(super) pass_through: &'a BTreeSet<PassThrough>,
    pub(super) identity: &'a Identity,
    pub(super) view: &'a View,
}

impl Reviewer<'_> {
    pub(super) async fn answer(
        &self,
        review: Review,
        headers: &HeaderMap,
        body: RequestBody,
    ) -> Result<Reply, Failure> {
        match review {
            Review::Subject => Ok(subject(self.identity)),
            Review::Access => self.access(spec::read::<AccessSpec, _>(headers, body).await?).await,
            Review::Rules => self.rules(spec::read::<RulesSpec, _>(headers, body).await?).await,
        }
    }

    /// Allows what the gateway would answer, so that clients such as k9s do not try the rest.
    async fn access(&self, spec: SelfSubjectAccessReviewSpec) -> Result<Reply, Failure> {
        let decision = match (&spec.resource_attributes, &spec.non_resource_attributes) {
            (Some(attributes), None) => self.decide(attributes).await,
            (None, Some(attributes)) => decide_path(attributes),
            _ => {
                let message = "a review has either resourceAttributes or nonResourceAttributes";
                return Err(Failure::bad_request(message));
            }
        };
        let reason = decision.as_ref().err().map(|failure| failure.message().to_owned());
        unless_forbidden(decision)?;
        let status =
            SubjectAccessReviewStatus { allowed: reason.is_none(), reason, ..Default::default() };
        Ok(created(&SelfSubjectAccessReview { spec, status: Some(status), ..Default::default() }))
    }

    /// The hub cannot list another user's rules, so each cached resource is asked about. Rights to
    /// single objects therefore do not show.
    async fn rules(&self, spec: SelfSubjectRulesReviewSpec) -> Result<Reply, Failure> {
        let mut cached = self.backend.resources(self.view.member());
        cached.dedup_by(|a, b| a.group_resource() == b.group_resource());
        let mut served =
            Vec::from_iter(cached.iter().map(|info| (info.group_resource().clone(), None)));
        let members = GroupResource::new(roster::GROUP, roster::PLURAL);
        served.extend(self.is_roster(&members).then_some((members, None)));
        served.extend(Subresource::ALL.map(|own| (GroupResource::new("", "pods"), Some(own))));

        let mut resource_rules = Vec::new();
        for (resource, subresource) in served {
            let mut verbs = Vec::new();
            for verb in subresource.map_or(VERBS.to_vec(), |own| vec![own.verb()]) {
                let namespace = spec.namespace.as_deref().filter(|own| !own.is_empty());
                let asked = Attributes { verb, resource: &resource, namespace, name: None };
                let decision = unless_forbidden(self.allow(asked, subresource, &cached).await)?;
                verbs.extend(decision.map(|()| verb.to_owned()));
            }
            let name = subresource
                .map_or(resource.plural().to_owned(), |own| format!("pods/{}", own.as_str()));
            resource_rules.extend((!verbs.is_empty()).then(|| ResourceRule {
                api_groups: Some(vec![resource.group().to_owned()]),
                resources: Some(vec![name]),
                resource_names: None,
                verbs,
            }));
        }
        let status = SubjectRulesReviewStatus { resource_rules, ..Default::default() };
        Ok(created(&SelfSubjectRulesReview { spec, status: Some(status), ..Default::default() }))
    }

    async fn decide(&self, asked: &ResourceAttributes) -> Result<(), Failure> {
        let ResourceAttributes { verb, group, resource, subresource, namespace, name, .. } = asked;
        let [verb, group, plural, subresource, namespace, name] =
            [verb, group, resource, subresource, namespace, name]
                .map(|text| text.as_deref().filter(|text| !text.is_empty()));
        let resource = GroupResource::new(group.unwrap_or(""), plural.unwrap_or(""));
        let is_pod = (resource.group(), resource.plural()) == ("", "pods");
        let stream = subresource.and_then(Subresource::named).filter(|_| is_pod);
        let verb = verb.filter(|verb| match (stream, subresource) {
            // A WebSocket opens with a GET, so some clients ask about that verb.
            (Some(stream), _) => [stream.verb(), "get"].contains(verb),
            (None, Some(subresource)) => (*verb, subresource) == ("get", "status"),
            (None, None) => VERBS.contains(verb),
        });
        let verb = verb.ok_or_else(|| {
            Failure::forbidden("the gateway serves only get, list and watch, of objects")
        })?;
        let cached = self.backend.resources(self.view.member());
        self.allow(Attributes { verb, resource: &resource, namespace, name }, stream, &cached).await
    }

    /// `asked` has its namespace and its name as the view shows them.
    async fn allow(
        &self,
        asked: Attributes<'_>,
        stream: Option<Subresource>,
        cached: &[ResourceInfo],
    ) -> Result<(), Failure> {
        let Attributes { resource, namespace, name, .. } = asked;
        if self.is_roster(resource) {
            return self
                .authorize(Right::Know, &Members::one_or_all(self.view.member().or(name)))
                .await;
        }
        if let Some(kind) =
            stream.map(Subresource::kind).filter(|own| !self.pass_through.contains(own))
        {
            return Err(Failure::forbidden(format!(
                "the gateway runs without --pass-through {kind}"
            )));
        }
        let cached = cached.iter().find(|info| info.group_resource() == resource);
        // kubectl names its default namespace even for a resource that has none.
        let namespace = namespace.filter(|_| cached.is_none_or(|info| info.is_namespaced()));
        let mut selection = Selection::at(self.view.clone(), (namespace, name));
        if stream.is_some() {
            selection.qualify_pod();
        }
        let (namespace, name) = (selection.namespace.as_deref(), selection.name.as_deref());
        let right = match stream {
            Some(subresource) => Right::Connect(subresource, namespace),
            None => Right::Read(Attributes { namespace, name, ..asked }),
        };
        self.authorize(right, &selection.members).await?;
        match cached.is_some() || resource.plural() == "*" {
            true => Ok(()),
            false => Err(Failure::forbidden(format!("the gateway does not cache {resource}"))),
        }
    }

    async fn authorize(&self, right: Right<'_>, members: &Members) -> Result<(), Failure> {
        self.authorizer.authorize(self.identity, right, members, self.view.extent()).await.map(drop)
    }

    fn is_roster(&self, resource: &GroupResource) -> bool {
        roster::answers(self.backend, &ResourceKey::new(resource.clone(), roster::VERSION))
    }
}

fn subject(identity: &Identity) -> Reply {
    let user = match identity {
        Identity::Owner => {
            UserInfo { username: Some(identity.name().into()), ..UserInfo::default() }
        }
        Identity::User(user) => UserInfo::clone(user),
    };
    let status = Some(SelfSubjectReviewStatus { user_info: Some(user) });
    created(&SelfSubjectReview { status, ..SelfSubjectReview::default() })
}

fn decide_path(
    NonResourceAttributes { verb, path }: &NonResourceAttributes,
) -> Result<(), Failure> {
    match (verb.as_deref(), route::parse(path.as_deref().unwrap_or(""))) {
        (Some("get"), (_, Some(Route::Health | Route::Discovery(_) | Route::OpenApi(_)))) => Ok(()),
        _ => Err(Failure::forbidden("the gateway does not serve that")),
    }
}

fn created(review: &impl serde::Serialize) -> Reply {
    let mut response = Content::json(review).into_reply(Vec::new());
    *response.status_mut() = StatusCode::CREATED;
    response
}
