//! Who is asking.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::authentication::v1::UserInfo;
use serde::{Deserialize, Serialize};

/// What reviews and the audit log call the holder of the gateway's own token.
const OWNER: &str = "fleetwatch";

#[derive(Clone, Debug)]
pub(crate) enum Identity {
    /// Whoever has the gateway's own token.
    Owner,
    User(Arc<UserInfo>),
}

/// What the limits count by. All the tokens of one user have the same key.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum UserKey {
    Owner,
    Named(Arc<str>),
}

impl Identity {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Owner => OWNER,
            Self::User(user) => user.username.as_deref().unwrap_or_default(),
        }
    }

    pub(crate) fn key(&self) -> UserKey {
        match self {
            Self::Owner => UserKey::Owner,
            Self::User(_) => UserKey::Named(self.name().into()),
        }
    }

    /// Rights are checked when a watch starts, so a user's ends within ten minutes. The spread
    /// keeps clients that came together from coming back together.
    pub(crate) fn watch_lifetime(&self, asked: Option<Duration>) -> Duration {
        let spread = |least: u64, most: u64| {
            Duration::from_secs(least + RandomState::new().hash_one(()) % (most - least))
        };
        match self {
            Self::Owner => asked.unwrap_or_else(|| spread(30 * 60, 60 * 60)),
            Self::User(_) => spread(8 * 60, 9 * 60 + 30).min(asked.unwrap_or(Duration::MAX)),
        }
    }
}
