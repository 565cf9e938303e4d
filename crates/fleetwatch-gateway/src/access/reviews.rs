//! Asks the hub which members a user has a right in.
//!
//! The hub cannot list another user's rules. It can only say yes or no to one name at a time.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream};
use k8s_openapi::api::{
    authentication::v1::UserInfo,
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::Client;
use serde::Serialize;

use super::{Fingerprint, answers::Answers, hub};
use crate::{
    failure::Failure,
    identity::UserKey,
    json::append,
    members::{Granted, Labels, label_names},
    turns::Turns,
};

/// How many reviews of members' names and labels the hub gets at once, in all and for one user.
const CONCURRENT: usize = 64;
const CONCURRENT_FOR_USER: usize = 8;

pub(super) struct Reviews {
    hub: Client,
    answers: Answers<Granted>,
    turns: Turns,
}

/// A member that a request may be about. One without a name stands for all that have its labels.
#[derive(Serialize)]
pub(super) struct Candidate {
    pub(super) name: Option<String>,
    pub(super) labels: Labels,
}

impl Candidate {
    pub(super) fn is_in(&self, granted: &Granted) -> bool {
        granted.covers(self.name.as_deref(), &self.labels)
    }
}

impl Reviews {
    pub(super) fn new(hub: Client, max_age: Duration) -> Self {
        let turns = Turns::new(CONCURRENT, CONCURRENT_FOR_USER);
        Self { hub, answers: Answers::new(max_age), turns }
    }

    pub(super) fn sweep(&self) {
        self.turns.sweep();
    }

    pub(super) async fn allows(
        &self,
        user: &UserInfo,
        right: &ResourceAttributes,
    ) -> Result<bool, Failure> {
        let ask = async {
            let is_allowed = self.ask(user, right.clone()).await?;
            Ok(if is_allowed { Granted::All } else { Granted::default() })
        };
        Ok(self.remember(user, &(user, right), ask.boxed()).await? == Granted::All)
    }

    /// In which of the `candidates` the user has a right whose `resourceNames` are members.
    pub(super) async fn granted(
        &self,
        user: &UserInfo,
        right: &ResourceAttributes,
        candidates: &[&Candidate],
    ) -> Result<Granted, Failure> {
        if self.allows(user, right).await? {
            return Ok(Granted::All);
        }
        if candidates.is_empty() {
            return Ok(Granted::default());
        }
        // Labels come first, since one of them can save the reviews of many names.
        let ask = async {
            let labels = candidates.iter().flat_map(|member| label_names(&member.labels));
            let by_label = self.allowed_among(user, right, labels.collect()).await?;
            let others = candidates.iter().filter(|member| !member.is_in(&by_label));
            let names = others.filter_map(|member| member.name.clone()).collect();
            Ok(by_label.union(&self.allowed_among(user, right, names).await?))
        };
        self.remember(user, &(user, right, candidates), ask.boxed()).await
    }

    /// A rule in a ClusterRole confines itself to a namespace by naming `NAMESPACE@MEMBER`, so
    /// that the hub needs no namespace of that name.
    async fn allowed_among(
        &self,
        user: &UserInfo,
        right: &ResourceAttributes,
        names: BTreeSet<String>,
    ) -> Result<Granted, Failure> {
        let review = async |name: String| {
            let _turn = self.turns.take(&key(user)).await;
            let confined = right.namespace.as_ref().map(|namespace| format!("{namespace}@{name}"));
            for spelling in confined.into_iter().chain([name.clone()]) {
                let named = ResourceAttributes { name: Some(spelling), ..right.clone() };
                if self.ask(user, named).await? {
                    return Ok::<_, Failure>(Some(name));
                }
            }
            Ok(None)
        };
        let reviews = stream::iter(names).map(review);
        let allowed: Vec<_> = reviews.buffer_unordered(CONCURRENT_FOR_USER).try_collect().await?;
        Ok(Granted::Only(Arc::new(allowed.into_iter().flatten().collect())))
    }

    async fn remember(
        &self,
        user: &UserInfo,
        question: &(impl Serialize + Sync),
        ask: BoxFuture<'_, Result<Granted, Failure>>,
    ) -> Result<Granted, Failure> {
        let mut text = Vec::new();
        append(&mut text, question);
        let answer = self
            .answers
            .get(Fingerprint::of(&text), |_| async { Ok((ask.await?, Some(key(user)))) });
        hub::in_time("SubjectAccessReview", answer).await
    }

    async fn ask(&self, user: &UserInfo, right: ResourceAttributes) -> Result<bool, Failure> {
        let UserInfo { username, uid, groups, extra } = user.clone();
        let spec = SubjectAccessReviewSpec {
            user: username,
            uid,
            groups,
            extra,
            resource_attributes: Some(right),
            non_resource_attributes: None,
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        Ok(hub::review(&self.hub, &review)
            .boxed()
            .await?
            .status
            .is_some_and(|status| status.allowed))
    }
}

fn key(user: &UserInfo) -> UserKey {
    UserKey::Named(user.username.as_deref().unwrap_or_default().into())
}
