//! Whose a token is.

use std::time::Duration;

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::Client;
use tokio::{sync::Semaphore, time::timeout};

use super::{Fingerprint, answers::Answers, hub};
use crate::{
    failure::Failure,
    identity::{Identity, UserKey},
    quota::Quota,
};

/// The hub is not troubled with anything longer.
const MAX_TOKEN_BYTES: usize = 16 << 10;

/// How many new tokens the hub reviews at once, and how many known ones besides.
const REVIEWS: usize = 128;

/// How many new tokens may wait for their review, and for how long.
const MAX_WAITING: usize = 4096;
const MAX_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Authenticator {
    own_token: Option<Fingerprint>,
    reviewer: Option<Reviewer>,
}

/// Anyone can send a token, and junk cannot be told from a newcomer's. So tokens that the hub has
/// not accepted before wait in one queue, and those that it has are reviewed beside them.
struct Reviewer {
    hub: Client,
    answers: Answers<Option<Identity>>,
    known: Quota,
    new: Semaphore,
    waiting: Semaphore,
}

impl Authenticator {
    pub(crate) fn new(
        own_token: Option<Fingerprint>,
        hub: Option<Client>,
        max_age: Duration,
    ) -> Self {
        let reviewer = hub.map(|hub| Reviewer {
            hub,
            answers: Answers::new(max_age),
            known: Quota::new(REVIEWS, "tokens under review"),
            new: Semaphore::new(REVIEWS),
            waiting: Semaphore::new(MAX_WAITING),
        });
        Self { own_token, reviewer }
    }

    pub(crate) async fn identify(&self, token: &str) -> Result<Identity, Failure> {
        let fingerprint = Fingerprint::of(token.as_bytes());
        if self.own_token.is_some_and(|own| own.constant_time_eq(&fingerprint)) {
            return Ok(Identity::Owner);
        }
        let reviewer = self.reviewer.as_ref().filter(|_| token.len() <= MAX_TOKEN_BYTES);
        let reviewer = reviewer.ok_or_else(Failure::unauthorized)?;
        let answer = reviewer.answers.get(fingerprint, |known| async {
            let identity = reviewer.review_in_turn(token, known).await?;
            let user = identity.as_ref().map(Identity::key);
            Ok((identity, user))
        });
        hub::in_time("TokenReview", answer).await?.ok_or_else(Failure::unauthorized)
    }
}

impl Reviewer {
    async fn review_in_turn(
        &self,
        token: &str,
        known: Option<UserKey>,
    ) -> Result<Option<Identity>, Failure> {
        let busy = || self.known.refusal();
        if let Some(user) = known {
            let permit = self.known.admit(user)?;
            return tokio::select! {
                biased;
                identity = self.review(token) => identity,
                () = permit.revoked() => Err(busy()),
            };
        }
        let waiting = self.waiting.try_acquire().map_err(|_| busy())?;
        let Ok(Ok(_turn)) = timeout(MAX_WAIT, self.new.acquire()).await else { return Err(busy()) };
        drop(waiting);
        self.review(token).await
    }

    async fn review(&self, token: &str) -> Result<Option<Identity>, Failure> {
        let spec = TokenReviewSpec { token: token.to_owned().into(), audiences: None };
        let answer =
            hub::review(&self.hub, &TokenReview { spec, ..TokenReview::default() }).await?;
        let accepted = answer.status.filter(|status| status.authenticated == Some(true));
        Ok(accepted.and_then(|status| status.user).map(|user| Identity::User(user.into())))
    }
}
