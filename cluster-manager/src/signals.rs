//! SIGTERM and SIGINT.

use std::{process, time::Duration};

use anyhow::{Context, Result};
use rustix::process::Signal;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

/// A token that the first signal cancels. A second one ends the process at once, and so does the
/// end of `grace`, since a command that is blocked on its output cannot heed the token.
pub(crate) fn shutdown(grace: Duration) -> Result<CancellationToken> {
    let listen = |kind| signal(kind).context("cannot listen for signals");
    // With a handler, a write past `ulimit -f` fails as on a full disk. The handler outlives this.
    drop(listen(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let mut next = async move || {
        tokio::select! {
            _ = interrupt.recv() => SignalKind::interrupt(),
            _ = terminate.recv() => SignalKind::terminate(),
        }
    };
    let shutdown = CancellationToken::new();
    let token = shutdown.clone();
    // The runtime owns this task: it has to outlast the command.
    tokio::spawn(async move {
        let first = next().await;
        token.cancel();
        let last = timeout(grace, next()).await.unwrap_or(first);
        process::exit(128 + last.as_raw_value());
    });
    Ok(shutdown)
}
