//! A member's entry in the status of a hub object.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;

pub(super) const PENDING: &str = "Pending";
pub(super) const APPLIED: &str = "Applied";
pub(super) const REMOVING: &str = "Removing";

/// How a hub object stands in one member. The object's `status.members` is a list of these, sorted
/// by name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MemberStatus<T> {
    /// The member's name.
    pub name: String,
    /// The generation of the hub object that this is about. There is none before the first attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Pending`, `Applied` or `Removing`, or else why the last attempt failed.
    pub reason: String,
    /// What went wrong, if anything did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// What the controller has found in the member. It is there only while the reason is `Applied`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<T>,
}

/// An entry whose status is kept as it is, since a replica of another release may have written it.
pub(super) type Entry = MemberStatus<serde_json::Value>;

impl Entry {
    pub(super) fn new(member: &str, reason: &str, generation: Option<i64>) -> Self {
        Self {
            name: member.to_owned(),
            observed_generation: generation,
            reason: reason.to_owned(),
            message: None,
            status: None,
        }
    }

    pub(super) fn failed(member: &str, error: &Error, generation: Option<i64>) -> Self {
        Self {
            message: Some(error.to_string()),
            ..Self::new(member, &error.reason().to_string(), generation)
        }
    }

    /// A status that does not fit `T` is left out.
    pub(super) fn decode<T: serde::de::DeserializeOwned>(&self) -> MemberStatus<T> {
        let Self { name, observed_generation, reason, message, status } = self.clone();
        let status = status.and_then(|status| serde_json::from_value(status).ok());
        MemberStatus { name, observed_generation, reason, message, status }
    }
}
