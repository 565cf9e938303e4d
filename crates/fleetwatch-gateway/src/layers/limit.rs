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
    /// For all but the events of a watch, which has a lifetime of its own.
    pub(crate) timeout: Duration,
}

impl Middleware for Limit {
    type Request = Authenticated;
    type Passed = Authenticated;

    async fn call(
        &self,
        known: Authenticated,
        next: Next<Authenticated>,
    ) -> Result<Reply, Failure> {
        let is_watch = known.request.info.verb == Verb::Watch;
        let quota = if is_watch { &self.watches } else { &self.requests };
        let permit = quota.admit(known.identity.key())?;
        let (timeout, deadline) = (self.timeout, Instant::now() + self.timeout);
        let reply = tokio::select! {
            biased;
            () = permit.revoked() => return Err(quota.refusal()),
            () = sleep_until(deadline) => {
                return Err(Failure::timeout(format!("there was no answer within {timeout:?}")));
            }
            reply = next.oneshot(known) => reply?,
        };
        let deadline = (!is_watch).then_some(deadline);
        Ok(reply.map(|content| content.wrap_writer(|writer| write(writer, permit, deadline))))
    }
}

async fn write(
    writer: impl Future<Output = io::Result<()>>,
    permit: Permit,
    deadline: Option<Instant>,
) -> io::Result<()> {
    tokio::select! {
        biased;
        () = permit.revoked() => Err(io::Error::other("the answer's place went to another user")),
        () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
            Err(io::Error::new(io::ErrorKind::TimedOut, "the answer has passed its deadline"))
        }
        written = writer => written,
    }
}
