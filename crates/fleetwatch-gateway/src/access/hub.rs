//! Asks the hub whose a token is, and what its user may do.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, UserInfo},
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};
use tokio::time::timeout;

use super::{Fingerprint, memo::Memo};
use crate::{encode::append, failure::Failure, gateway::Quota};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Anyone can send a token. So its review has a quota of its own, and a flood of bad ones takes no
/// place from callers who are already known.
const TOKEN_REVIEWS: usize = 128;

pub(super) struct Hub {
    client: Client,
    users: Memo<Option<Arc<UserInfo>>>,
    rights: Memo<bool>,
    token_reviews: Quota,
}

impl Hub {
    pub(super) fn new(client: Client, max_age: Duration) -> Self {
        let token_reviews = Quota::new(TOKEN_REVIEWS, "tokens under review");
        Self { client, users: Memo::new(max_age), rights: Memo::new(max_age), token_reviews }
    }

    pub(super) async fn user(&self, token: &str) -> Result<Option<Arc<UserInfo>>, Failure> {
        let ask = async {
            let _permit = self.token_reviews.admit()?;
            let spec = TokenReviewSpec { token: token.to_owned().into(), audiences: None };
            let review = TokenReview { spec, ..TokenReview::default() };
            let answer =
                Api::all(self.client.clone()).create(&PostParams::default(), &review).await;
            let status = answer.map_err(|error| failed("TokenReview", &error))?.status;
            let accepted = status.filter(|status| status.authenticated == Some(true));
            Ok(accepted.and_then(|status| status.user).map(Arc::new))
        };
        in_time("TokenReview", self.users.get(Fingerprint::of(token.as_bytes()), ask)).await
    }

    pub(super) async fn allows(
        &self,
        user: &UserInfo,
        right: &ResourceAttributes,
    ) -> Result<bool, Failure> {
        let UserInfo { username, uid, groups, extra } = user.clone();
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
        let ask = async {
            let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
            let answer =
                Api::all(self.client.clone()).create(&PostParams::default(), &review).await;
            let status = answer.map_err(|error| failed("SubjectAccessReview", &error))?.status;
            Ok(status.is_some_and(|status| status.allowed))
        };
        in_time("SubjectAccessReview", self.rights.get(Fingerprint::of(&question), ask)).await
    }
}

async fn in_time<T>(
    review: &str,
    answer: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    timeout(TIMEOUT, answer)
        .await
        .unwrap_or_else(|_| Err(refuse(review, "it did not answer in time")))
}

/// The hub's own words are left out, since they could quote the token.
fn failed(review: &str, error: &kube::Error) -> Failure {
    match error {
        kube::Error::Api(status) => refuse(review, &format!("it answered {}", status.code)),
        kube::Error::SerdeError(_) => refuse(review, "its answer is malformed"),
        _ => refuse(review, "it cannot be reached"),
    }
}

fn refuse(review: &str, cause: &str) -> Failure {
    tracing::warn!(review, cause, "the hub cannot check a request, so that is denied");
    Failure::unavailable(format!("access is denied, because the hub gave no {review}: {cause}"))
}
