//! Simple requests, and bounded reads of their answers.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, header};
use http_body_util::BodyExt;
use kube::client::Body;
use tokio::time::timeout;

use super::pool::ResponseBody;
use crate::{Error, Reason};

pub(crate) const JSON: &str = "application/json";
pub(crate) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

pub(crate) fn get(path_and_query: String, accept: &str) -> Result<Request<Body>, Error> {
    Request::get(path_and_query)
        .header(header::ACCEPT, accept)
        .body(Body::empty())
        .map_err(|error| Error::invalid_input(format!("cannot make the request: {error}")))
}

pub(crate) fn is_protobuf(response: &HeaderMap) -> bool {
    let media_type = response.get(header::CONTENT_TYPE);
    media_type.is_some_and(|media_type| media_type.as_bytes().starts_with(PROTOBUF.as_bytes()))
}

/// Reads a whole body of at most `limit` bytes.
pub(crate) async fn read(mut body: ResponseBody, limit: usize) -> Result<Bytes, Error> {
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await.transpose()? {
        let chunk = frame.into_data().unwrap_or_default();
        if bytes.len() + chunk.len() > limit {
            let message = format!("the reply is longer than the limit of {limit} bytes");
            return Err(Error::new(Reason::InvalidResponse, message));
        }
        bytes.extend_from_slice(&chunk);
        tokio::task::coop::consume_budget().await;
    }
    Ok(bytes.into())
}

/// Fails as unreachable if `work` takes longer than `limit`.
pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    timeout(limit, work).await.unwrap_or_else(|_| {
        Err(Error::new(Reason::Unreachable, format!("the server did not answer within {limit:?}")))
    })
}
