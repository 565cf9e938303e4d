//! Gives a request a place under its user's share of the limits, until its deadline.

use std::{io, time::Duration};

use tokio::time::{Instant, sleep_until};
use tower::ServiceExt;

use super::{Middleware, Next};
use crate::{
    body::Reply,
    failure::Failure,
    quota::{Permit, Quota},
    request::{Authenticated, Verb},
};

pub(crate) struct Limit {
    pub(crate) requests: Quota,
    pub(crate) watches: Quota,
    /// A stream to a pod counts here because it holds a socket to a member, and as a watch too.
    pub(crate) streams: Quota,
    /// For all but the contents of watches and streams, which have lifetimes of their own.
    pub(crate) timeout: Duration,
}

/// The places of one request.
struct Permits {
    request: Permit,
    stream: Option<Permit>,
}

impl Middleware for Limit {
    type Request = Authenticated;
    type Passed = Authenticated;

    async fn call(
        &self,
        known: Authenticated,
        next: Next<Authenticated>,
    ) -> Result<Reply, Failure> {
        let (info, user) = (&known.request.info, known.identity.key());
        let is_stream = info.stream().is_some();
        let is_lasting = is_stream || info.verb == Verb::Watch;
        let quota = if is_lasting { &self.watches } else { &self.requests };
        let stream = is_stream.then(|| self.streams.admit(user.clone())).transpose()?;
        let permits = Permits { request: quota.admit(user)?, stream };
        let (timeout, deadline) = (self.timeout, Instant::now() + self.timeout);
        let reply = tokio::select! {
            biased;
            () = permits.revoked() => return Err(quota.refusal()),
            () = sleep_until(deadline) => {
                return Err(Failure::timeout(format!("there was no answer within {timeout:?}")));
            }
            reply = next.oneshot(known) => reply?,
        };
        let deadline = (!is_lasting).then_some(deadline);
        Ok(reply.map(|content| content.wrap_writer(|writer| write(writer, permits, deadline))))
    }
}

impl Permits {
    async fn revoked(&self) {
        let Some(stream) = &self.stream else { return self.request.revoked().await };
        tokio::select! {
            () = self.request.revoked() => {}
            () = stream.revoked() => {}
        }
    }
}

async fn write(
    writer: impl Future<Output = io::Result<()>>,
    permits: Permits,
    deadline: Option<Instant>,
) -> io::Result<()> {
    tokio::select! {
        biased;
        () = permits.revoked() => Err(io::Error::other("the answer's place went to another user")),
        () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
            Err(io::Error::new(io::ErrorKind::TimedOut, "the answer has passed its deadline"))
        }
        written = writer => written,
    }
}
