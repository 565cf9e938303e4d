//! What a client asks about itself: `kubectl auth can-i` and `kubectl auth whoami`.

mod spec;

use fleetwatch::{FieldSelector, GroupResource, LabelSelector};
use http::{HeaderMap, Response, StatusCode};
use k8s_openapi::api::{
    authentication::v1::{SelfSubjectReview, SelfSubjectReviewStatus, UserInfo},
    authorization::v1::{
        NonResourceAttributes, ResourceAttributes, ResourceRule, SelfSubjectAccessReview,
        SelfSubjectAccessReviewSpec, SelfSubjectRulesReview, SelfSubjectRulesReviewSpec,
        SubjectAccessReviewStatus, SubjectRulesReviewStatus,
    },
};

use self::spec::{AccessSpec, RulesSpec};
use crate::{
    Body,
    access::{Attributes, Identity},
    discovery::{self, VERBS},
    failure::Failure,
    gateway::{RequestBody, Shared},
    route::{self, Review, Route, View},
    selection::{Members, Selection},
};

pub(crate) async fn answer(
    shared: &Shared,
    identity: &Identity,
    (view, review): (View, Review),
    headers: &HeaderMap,
    body: RequestBody,
) -> Result<Response<Body>, Failure> {
    match review {
        Review::Subject => Ok(subject(identity)),
        Review::Access => {
            access(shared, identity, view, spec::read::<AccessSpec, _>(headers, body).await?).await
        }
        Review::Rules => {
            rules(shared, identity, &view, spec::read::<RulesSpec, _>(headers, body).await?).await
        }
    }
}

fn subject(identity: &Identity) -> Response<Body> {
    let user = match identity {
        Identity::Owner => UserInfo { username: Some("fleetwatch".into()), ..UserInfo::default() },
        Identity::User(user) => UserInfo::clone(user),
    };
    let status = Some(SelfSubjectReviewStatus { user_info: Some(user) });
    created(&SelfSubjectReview { status, ..SelfSubjectReview::default() })
}

/// Allows what the gateway would answer, so that clients such as k9s do not try the rest.
async fn access(
    shared: &Shared,
    identity: &Identity,
    view: View,
    spec: SelfSubjectAccessReviewSpec,
) -> Result<Response<Body>, Failure> {
    let verdict = match (&spec.resource_attributes, &spec.non_resource_attributes) {
        (Some(attributes), None) => decide(shared, identity, view, attributes).await,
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
async fn rules(
    shared: &Shared,
    identity: &Identity,
    view: &View,
    spec: SelfSubjectRulesReviewSpec,
) -> Result<Response<Body>, Failure> {
    let (members, mut resource_rules) = (Members::of(view), Vec::new());
    let mut cached = discovery::resources(&shared.index.read(), view);
    cached.dedup_by(|a, b| a.group_resource() == b.group_resource());
    for info in cached {
        let namespace = spec.namespace.as_deref().filter(|_| info.is_namespaced());
        let mut verbs = Vec::new();
        for verb in VERBS {
            let attributes =
                Attributes { verb, resource: info.group_resource(), namespace, name: None };
            let verdict = shared.access.authorize(identity, &members, &attributes).await;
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

/// Why something is forbidden, if it is. It fails if there is no verdict.
fn denial(verdict: Result<(), Failure>) -> Result<Option<String>, Failure> {
    match verdict {
        Err(failure) if failure.code() != 403 => Err(failure),
        verdict => Ok(verdict.err().and_then(|failure| failure.status().message)),
    }
}

async fn decide(
    shared: &Shared,
    identity: &Identity,
    view: View,
    asked: &ResourceAttributes,
) -> Result<(), Failure> {
    let ResourceAttributes { verb, group, resource, subresource, namespace, name, .. } = asked;
    let [verb, group, plural, subresource, namespace, name] =
        [verb, group, resource, subresource, namespace, name]
            .map(|text| text.as_deref().filter(|text| !text.is_empty()));
    let (Some(verb @ ("get" | "list" | "watch")), None) = (verb, subresource) else {
        return Err(Failure::forbidden("the gateway serves only get, list and watch, of objects"));
    };
    let resource = GroupResource::new(group.unwrap_or(""), plural.unwrap_or(""));
    let cached = discovery::resources(&shared.index.read(), &view);
    let cached = cached.iter().find(|info| *info.group_resource() == resource);
    // kubectl names its default namespace even for a resource that has none.
    let namespace = namespace.filter(|_| cached.is_none_or(|info| info.is_namespaced()));
    let selection =
        Selection::new(view, (namespace, name), LabelSelector::default(), FieldSelector::default());
    let name = selection.name.as_deref();
    let attributes = Attributes { verb, resource: &resource, namespace, name };
    shared.access.authorize(identity, &selection.members, &attributes).await?;
    match cached.is_some() || plural == Some("*") {
        true => Ok(()),
        false => Err(Failure::forbidden(format!("the gateway does not cache {resource}"))),
    }
}

fn decide_path(
    NonResourceAttributes { verb, path }: &NonResourceAttributes,
) -> Result<(), Failure> {
    match (verb.as_deref(), route::parse(path.as_deref().unwrap_or(""))) {
        (Some("get"), Ok((_, Route::Health | Route::Discovery(_)))) => Ok(()),
        _ => Err(Failure::forbidden("the gateway does not serve that")),
    }
}

fn created(review: &impl serde::Serialize) -> Response<Body> {
    let mut response = Body::json(review).into_response(Vec::new());
    *response.status_mut() = StatusCode::CREATED;
    response
}
