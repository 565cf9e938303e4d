//! What a client asks about itself: `kubectl auth can-i` and `kubectl auth whoami`.

mod spec;

use fleetwatch::GroupResource;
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
    access::{Attributes, Authorizer},
    backend::Backend,
    body::{Content, Reply},
    failure::Failure,
    identity::Identity,
    request::{
        RequestBody, Review, Selection, View,
        route::{self, Route},
    },
};

/// Answers for one user in one view.
pub(super) struct Reviewer<'a> {
    pub(super) backend: &'a dyn Backend,
    pub(super) authorizer: &'a Authorizer,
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
        let verdict = match (&spec.resource_attributes, &spec.non_resource_attributes) {
            (Some(attributes), None) => self.decide(attributes).await,
            (None, Some(attributes)) => decide_path(attributes),
            _ => {
                let message = "a review has either resourceAttributes or nonResourceAttributes";
                return Err(Failure::bad_request(message));
            }
        };
        let reason = denial(verdict)?;
        let status =
            SubjectAccessReviewStatus { allowed: reason.is_none(), reason, ..Default::default() };
        Ok(created(&SelfSubjectAccessReview { spec, status: Some(status), ..Default::default() }))
    }

    /// The hub cannot list another user's rules, so each cached resource is asked about. Rights to
    /// single objects therefore do not show.
    async fn rules(&self, spec: SelfSubjectRulesReviewSpec) -> Result<Reply, Failure> {
        let mut resource_rules = Vec::new();
        let mut cached = self.backend.resources(self.view.member());
        cached.dedup_by(|a, b| a.group_resource() == b.group_resource());
        for info in cached {
            let namespace = spec.namespace.as_deref().filter(|_| info.is_namespaced());
            let Selection { members, namespace, .. } =
                Selection::at(self.view.clone(), (namespace, None));
            let (namespace, mut verbs) = (namespace.as_deref(), Vec::new());
            for verb in VERBS {
                let attributes =
                    Attributes { verb, resource: info.group_resource(), namespace, name: None };
                let verdict = self.authorizer.authorize(self.identity, &members, &attributes).await;
                verbs.extend(denial(verdict)?.is_none().then(|| verb.to_owned()));
            }
            resource_rules.extend((!verbs.is_empty()).then(|| ResourceRule {
                api_groups: Some(vec![info.group().to_owned()]),
                resources: Some(vec![info.plural().to_owned()]),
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
        let (Some(verb @ ("get" | "list" | "watch")), None) = (verb, subresource) else {
            return Err(Failure::forbidden(
                "the gateway serves only get, list and watch, of objects",
            ));
        };
        let resource = GroupResource::new(group.unwrap_or(""), plural.unwrap_or(""));
        let cached = self.backend.resources(self.view.member());
        let cached = cached.iter().find(|info| *info.group_resource() == resource);
        // kubectl names its default namespace even for a resource that has none.
        let namespace = namespace.filter(|_| cached.is_none_or(|info| info.is_namespaced()));
        let selection = Selection::at(self.view.clone(), (namespace, name));
        let (namespace, name) = (selection.namespace.as_deref(), selection.name.as_deref());
        let attributes = Attributes { verb, resource: &resource, namespace, name };
        self.authorizer.authorize(self.identity, &selection.members, &attributes).await?;
        match cached.is_some() || plural == Some("*") {
            true => Ok(()),
            false => Err(Failure::forbidden(format!("the gateway does not cache {resource}"))),
        }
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

/// Why something is forbidden, if it is. It fails if there is no verdict.
fn denial(verdict: Result<(), Failure>) -> Result<Option<String>, Failure> {
    match verdict {
        Err(failure) if failure.code() != 403 => Err(failure),
        verdict => Ok(verdict.err().and_then(|failure| failure.status().message)),
    }
}

fn decide_path(
    NonResourceAttributes { verb, path }: &NonResourceAttributes,
) -> Result<(), Failure> {
    match (verb.as_deref(), route::parse(path.as_deref().unwrap_or(""))) {
        (Some("get"), (_, Some(Route::Health | Route::Discovery(_)))) => Ok(()),
        _ => Err(Failure::forbidden("the gateway does not serve that")),
    }
}

fn created(review: &impl serde::Serialize) -> Reply {
    let mut response = Content::json(review).into_reply(Vec::new());
    *response.status_mut() = StatusCode::CREATED;
    response
}
