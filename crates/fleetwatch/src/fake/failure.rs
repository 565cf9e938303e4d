//! The errors that an API server answers with.

use std::fmt::Display;

use kube::core::{
    Status, TypeMeta,
    response::{StatusDetails, reason},
};
use serde::Serialize;

use crate::GroupResource;

pub(super) type Failure = Box<Status>;

/// A status as it goes on the wire. Clients tell it from an object by its kind.
#[derive(Serialize)]
pub(super) struct WireStatus {
    #[serde(flatten)]
    types: TypeMeta,
    #[serde(flatten)]
    status: Box<Status>,
}

impl From<Box<Status>> for WireStatus {
    fn from(status: Box<Status>) -> Self {
        Self { types: TypeMeta { api_version: "v1".into(), kind: "Status".into() }, status }
    }
}

pub(super) fn not_modelled(what: impl Display) -> Failure {
    bad_request(format_args!("FakeCluster does not model {what}"))
}

pub(super) fn bad_request(message: impl Display) -> Failure {
    failure(400, reason::BAD_REQUEST, message)
}

pub(super) fn not_served() -> Failure {
    failure(404, reason::NOT_FOUND, "the server could not find the requested resource")
}

pub(super) fn not_found(resource: &GroupResource, name: &str) -> Failure {
    let details = StatusDetails {
        name: name.to_owned(),
        group: resource.group().to_owned(),
        kind: resource.plural().to_owned(),
        uid: String::new(),
        causes: Vec::new(),
        retry_after_seconds: 0,
    };
    let message = format_args!("{resource} {name:?} not found");
    failure(404, reason::NOT_FOUND, message).with_details(details).boxed()
}

pub(super) fn already_exists(resource: &GroupResource, name: &str) -> Failure {
    failure(409, reason::ALREADY_EXISTS, format_args!("{resource} {name:?} already exists"))
}

pub(super) fn conflict(resource: &GroupResource, name: &str, field: &str) -> Failure {
    let message = format_args!("cannot change {resource} {name:?}: it has another {field} by now");
    failure(409, reason::CONFLICT, message)
}

pub(super) fn apply_conflict(field: &str) -> Failure {
    failure(
        409,
        reason::CONFLICT,
        format_args!("Apply failed with a conflict: someone else has set .{field}"),
    )
}

pub(super) fn expired(version: u64) -> Failure {
    failure(410, reason::EXPIRED, format_args!("too old resource version: {version}"))
}

pub(super) fn invalid(message: impl Display) -> Failure {
    failure(422, reason::INVALID, message)
}

pub(super) fn too_large(version: u64) -> Failure {
    failure(504, reason::TIMEOUT, format_args!("Too large resource version: {version}"))
}

fn failure(code: u16, reason: &str, message: impl Display) -> Failure {
    Status::failure(&message.to_string(), reason).with_code(code).boxed()
}
