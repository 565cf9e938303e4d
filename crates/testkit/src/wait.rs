//! Waiting for a condition instead of for a time.

use std::{fmt::Debug, panic::Location, time::Duration};

use tokio::time::{Instant, sleep, timeout, timeout_at};

/// How long any wait lasts. Only a failing test waits this long, so it is generous.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Awaits `future`, and panics naming `what` if that outlasts [`PATIENCE`].
#[track_caller]
pub fn within<T>(what: &str, future: impl Future<Output = T>) -> impl Future<Output = T> {
    let caller = Location::caller();
    async move {
        timeout(PATIENCE, future)
            .await
            .unwrap_or_else(|_| panic!("{caller}: timed out waiting for {what}"))
    }
}

/// Polls until `probe` gives `Ok`. On timeout the panic shows the last error.
#[track_caller]
pub fn eventually_ok<T, E: Debug, F>(
    what: &str,
    mut probe: impl FnMut() -> F,
) -> impl Future<Output = T>
where
    F: Future<Output = Result<T, E>>,
{
    let caller = Location::caller();
    async move {
        let deadline = Instant::now() + PATIENCE;
        let mut pause = Duration::from_millis(5);
        let mut last = String::from("nothing");
        while Instant::now() < deadline {
            match timeout_at(deadline, probe()).await {
                Ok(Ok(value)) => return value,
                Ok(Err(seen)) => last = format!("{seen:?}"),
                Err(_) => break,
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(200));
        }
        panic!("{caller}: timed out waiting for {what}; last saw {last}")
    }
}

/// Polls until `accept` likes what `probe` gives, and returns that. On timeout the panic shows the last value.
///
/// ```no_run
/// # async fn example(relay: testkit::Relay) {
/// testkit::eventually("a connection", || async { relay.open() }, |open| *open > 0).await;
/// # }
/// ```
#[track_caller]
pub fn eventually<T: Debug, F: Future<Output = T>>(
    what: &str,
    mut probe: impl FnMut() -> F,
    accept: impl Fn(&T) -> bool + Clone,
) -> impl Future<Output = T> {
    eventually_ok(what, move || {
        let (seen, accept) = (probe(), accept.clone());
        async move {
            let seen = seen.await;
            if accept(&seen) { Ok(seen) } else { Err(seen) }
        }
    })
}

/// Polls until `probe` gives `expected`. On timeout the panic shows both values.
#[track_caller]
pub fn eventually_eq<T: Debug + PartialEq<U>, U: Debug + Clone, F: Future<Output = T>>(
    what: &str,
    expected: U,
    mut probe: impl FnMut() -> F,
) -> impl Future<Output = ()> {
    eventually_ok(what, move || {
        let (seen, expected) = (probe(), expected.clone());
        async move {
            let seen = seen.await;
            if seen == expected {
                Ok(())
            } else {
                Err(anyhow::Error::msg(format!("{seen:?}, not {expected:?}")))
            }
        }
    })
}

/// Polls until `probe` gives something.
#[track_caller]
pub fn eventually_some<T, F>(what: &str, mut probe: impl FnMut() -> F) -> impl Future<Output = T>
where
    F: Future<Output = Option<T>>,
{
    eventually_ok(what, move || {
        let seen = probe();
        async move { seen.await.ok_or(None::<()>) }
    })
}
