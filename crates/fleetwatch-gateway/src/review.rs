//! What a client asks about itself: `kubectl auth can-i` and `kubectl auth whoami`.

use std::time::Duration;

use fleetwatch::{FieldSelector, GroupResource, LabelSelector};
use http::{HeaderMap, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::api::{
    authentication::v1::{SelfSubjectReview, SelfSubjectReviewStatus, UserInfo},
    authorization::v1::{
        NonResourceAttributes, ResourceAttributes, SelfSubjectAccessReview,
        SelfSubjectAccessReviewSpec, SubjectAccessReviewStatus,
    },
};
use prost::Message;

use crate::{
    Body,
    access::{Attributes, Identity},
    discovery,
    failure::Failure,
    gateway::{RequestBody, Shared},
    route::{self, Route, View},
    selection::Selection,
};

const MAX_BYTES: usize = 64 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn subject(identity: &Identity) -> Response<Body> {
    let user = match identity {
        Identity::Owner => UserInfo { username: Some("fleetwatch".into()), ..UserInfo::default() },
        Identity::User(user) => UserInfo::clone(user),
    };
    let status = Some(SelfSubjectReviewStatus { user_info: Some(user) });
    created(&SelfSubjectReview { status, ..SelfSubjectReview::default() })
}

/// Allows what the gateway would answer, so that clients such as k9s do not try the rest.
pub(crate) async fn access(
    shared: &Shared,
    identity: &Identity,
    view: View,
    headers: &HeaderMap,
    body: RequestBody,
) -> Result<Response<Body>, Failure> {
    let spec = read(headers, body).await?;
    let verdict = match (&spec.resource_attributes, &spec.non_resource_attributes) {
        (Some(attributes), None) => decide(shared, identity, view, attributes).await,
        (None, Some(attributes)) => decide_path(attributes),
        _ => {
            let message = "a review has either resourceAttributes or nonResourceAttributes";
            return Err(Failure::bad_request(message));
        }
    };
    let reason = match verdict {
        Err(failure) if failure.code() != 403 => return Err(failure),
        verdict => verdict.err().and_then(|failure| failure.status().message),
    };
    let status =
        SubjectAccessReviewStatus { allowed: reason.is_none(), reason, ..Default::default() };
    Ok(created(&SelfSubjectAccessReview { spec, status: Some(status), ..Default::default() }))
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

async fn read(
    headers: &HeaderMap,
    body: RequestBody,
) -> Result<SelfSubjectAccessReviewSpec, Failure> {
    let bytes = tokio::time::timeout(READ_TIMEOUT, Limited::new(body, MAX_BYTES).collect()).await;
    let Ok(Ok(bytes)) = bytes.map(|read| read.map(|body| body.to_bytes())) else {
        return Err(Failure::bad_request(format!(
            "a review must be sent whole, within {MAX_BYTES} bytes and {READ_TIMEOUT:?}"
        )));
    };
    let malformed = |error: &dyn std::error::Error| {
        Failure::bad_request(format!("the body is not a SelfSubjectAccessReview: {error}"))
    };
    let content_type = headers.get(header::CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    if !content_type.starts_with(b"application/vnd.kubernetes.protobuf") {
        let review = serde_json::from_slice::<SelfSubjectAccessReview>(&bytes);
        return review.map(|review| review.spec).map_err(|error| malformed(&error));
    }
    let message = bytes.strip_prefix(b"k8s\0");
    let message =
        message.ok_or_else(|| Failure::bad_request("the body lacks protobuf's prefix"))?;
    let envelope = protobuf::Envelope::decode(message).map_err(|error| malformed(&error))?;
    Ok(envelope.review.and_then(|review| review.spec).unwrap_or_default().into())
}

/// The fields of a review that matter here, under their numbers in Kubernetes' `generated.proto`.
mod protobuf {
    use super::{Message, NonResourceAttributes, ResourceAttributes, SelfSubjectAccessReviewSpec};

    #[derive(Message)]
    pub(super) struct Envelope {
        #[prost(message, tag = "2")]
        pub(super) review: Option<Review>,
    }

    #[derive(Message)]
    pub(super) struct Review {
        #[prost(message, tag = "2")]
        pub(super) spec: Option<Spec>,
    }

    #[derive(Message)]
    pub(super) struct Spec {
        #[prost(message, tag = "1")]
        resource: Option<Resource>,
        #[prost(message, tag = "2")]
        path: Option<Path>,
    }

    #[derive(Message)]
    struct Resource {
        #[prost(string, optional, tag = "1")]
        namespace: Option<String>,
        #[prost(string, optional, tag = "2")]
        verb: Option<String>,
        #[prost(string, optional, tag = "3")]
        group: Option<String>,
        #[prost(string, optional, tag = "4")]
        version: Option<String>,
        #[prost(string, optional, tag = "5")]
        resource: Option<String>,
        #[prost(string, optional, tag = "6")]
        subresource: Option<String>,
        #[prost(string, optional, tag = "7")]
        name: Option<String>,
    }

    #[derive(Message)]
    struct Path {
        #[prost(string, optional, tag = "1")]
        path: Option<String>,
        #[prost(string, optional, tag = "2")]
        verb: Option<String>,
    }

    impl From<Spec> for SelfSubjectAccessReviewSpec {
        fn from(Spec { resource, path }: Spec) -> Self {
            let resource_attributes = resource.map(|own| ResourceAttributes {
                namespace: own.namespace,
                verb: own.verb,
                group: own.group,
                version: own.version,
                resource: own.resource,
                subresource: own.subresource,
                name: own.name,
                ..ResourceAttributes::default()
            });
            let path = path.map(|Path { path, verb }| NonResourceAttributes { path, verb });
            Self { resource_attributes, non_resource_attributes: path }
        }
    }
}
