//! Sends a review to the hub.

use std::{fmt::Debug, time::Duration};

use kube::{Api, Client, Resource, api::PostParams};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::timeout;

use crate::failure::Failure;

const TIMEOUT: Duration = Duration::from_secs(10);

/// The hub's own words are left out of a failure, since they could quote the token.
pub(super) async fn review<K>(client: &Client, review: &K) -> Result<K, Failure>
where
    K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
{
    let answer = Api::all(client.clone()).create(&PostParams::default(), review).await;
    answer.map_err(|error| match error {
        kube::Error::Api(status) => refuse(&K::kind(&()), &format!("it answered {}", status.code)),
        kube::Error::SerdeError(_) => refuse(&K::kind(&()), "its answer is malformed"),
        _ => refuse(&K::kind(&()), "it cannot be reached"),
    })
}

/// Limits the wait for an answer, which may be one that another request has asked for.
pub(super) async fn in_time<T>(
    review: &str,
    answer: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    timeout(TIMEOUT, answer)
        .await
        .unwrap_or_else(|_| Err(refuse(review, "it did not answer in time")))
}

fn refuse(review: &str, cause: &str) -> Failure {
    tracing::warn!(review, cause, "the hub cannot check a request, so that is denied");
    Failure::unavailable(format!("access is denied, because the hub gave no {review}: {cause}"))
}
