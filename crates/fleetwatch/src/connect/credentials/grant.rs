//! What an exec plugin or an OIDC provider has issued.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use http::HeaderValue;
use jiff::{SignedDuration, Timestamp};
use rustls::sign::CertifiedKey;

/// Credentials are renewed this long before they expire, so that none expires on its way.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_secs(10);

/// Credentials that were issued.
pub(super) struct Grant {
    pub(super) authorization: Option<HeaderValue>,
    pub(super) identity: Option<Arc<CertifiedKey>>,
    /// When to renew it. This is wall-clock time, since the monotonic clock may stop while a laptop
    /// sleeps.
    renew_at: Option<Timestamp>,
    refused: AtomicBool,
}

impl Grant {
    pub(super) fn new(
        authorization: Option<HeaderValue>,
        identity: Option<Arc<CertifiedKey>>,
        expiry: Option<Timestamp>,
    ) -> Self {
        let renew_at = expiry.map(|expiry| {
            let margin = (expiry.duration_since(Timestamp::now()) / 2)
                .clamp(SignedDuration::ZERO, RENEWAL_MARGIN);
            expiry.checked_sub(margin).unwrap_or(expiry)
        });
        Self { authorization, identity, renew_at, refused: AtomicBool::new(false) }
    }

    pub(super) fn is_due(&self) -> bool {
        self.renew_at.is_some_and(|time| time <= Timestamp::now())
    }

    pub(super) fn is_refused(&self) -> bool {
        self.refused.load(Relaxed)
    }

    pub(super) fn refuse(&self) {
        self.refused.store(true, Relaxed);
    }
}
