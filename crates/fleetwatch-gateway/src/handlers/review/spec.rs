//! The `spec` of a review, from a body in JSON or in protobuf.
//!
//! The messages have only the fields that matter here, under their numbers in Kubernetes'
//! `generated.proto`.

use std::time::Duration;

use http::{HeaderMap, header};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, ResourceAttributes, SelfSubjectAccessReviewSpec,
    SelfSubjectRulesReviewSpec,
};
use prost::Message;
use serde::{Deserialize, de::DeserializeOwned};

use crate::{failure::Failure, request::RequestBody};

const MAX_BYTES: usize = 64 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// `M` is the spec's form in protobuf.
pub(super) async fn read<M, T>(headers: &HeaderMap, body: RequestBody) -> Result<T, Failure>
where
    M: Message + Default + Into<T>,
    T: DeserializeOwned,
{
    let bytes = tokio::time::timeout(READ_TIMEOUT, Limited::new(body, MAX_BYTES).collect()).await;
    let Ok(Ok(bytes)) = bytes.map(|read| read.map(|body| body.to_bytes())) else {
        return Err(Failure::bad_request(format!(
            "a review must be sent whole, within {MAX_BYTES} bytes and {READ_TIMEOUT:?}"
        )));
    };
    let content_type = headers.get(header::CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    if !content_type.starts_with(b"application/vnd.kubernetes.protobuf") {
        return Ok(serde_json::from_slice::<Review<T>>(&bytes).map_err(malformed)?.spec);
    }
    let envelope =
        bytes.strip_prefix(b"k8s\0").ok_or_else(|| malformed("it lacks protobuf's prefix"))?;
    let review = Wrapper::decode(envelope).map_err(malformed)?.content;
    let spec = Wrapper::decode(&review[..]).map_err(malformed)?.content;
    Ok(M::decode(&spec[..]).map_err(malformed)?.into())
}

fn malformed(cause: impl std::fmt::Display) -> Failure {
    Failure::bad_request(format!("the body is not a review: {cause}"))
}

#[derive(Deserialize)]
struct Review<T> {
    spec: T,
}

/// Both the envelope around a review, and the review around its spec.
#[derive(Message)]
struct Wrapper {
    #[prost(bytes = "vec", tag = "2")]
    content: Vec<u8>,
}

#[derive(Message)]
pub(super) struct RulesSpec {
    #[prost(string, optional, tag = "1")]
    namespace: Option<String>,
}

#[derive(Message)]
pub(super) struct AccessSpec {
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

impl From<AccessSpec> for SelfSubjectAccessReviewSpec {
    fn from(AccessSpec { resource, path }: AccessSpec) -> Self {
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

impl From<RulesSpec> for SelfSubjectRulesReviewSpec {
    fn from(RulesSpec { namespace }: RulesSpec) -> Self {
        Self { namespace }
    }
}
