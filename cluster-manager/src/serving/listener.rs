//! From a socket to a service: accepting, the limit on connections, and draining at a stop.

mod activity;
mod connection;
mod stall;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, net::SocketAddr, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    task::{self, AbortHandle, JoinError, JoinSet},
    time::{MissedTickBehavior, interval, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

pub(super) use self::connection::{FromPeer, Handler, Tls};
use self::{activity::Activity, connection::connection};

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const KEEPALIVE: Duration = Duration::from_secs(30);

/// How often a listener that has more connections than it is sure of looks at its limit.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Listener {
    pub(super) socket: TcpListener,
    pub(super) tls: Option<Tls>,
    pub(super) drain_timeout: Duration,
    pub(super) limit: Limit,
}

/// How many connections a listener keeps. Past that it closes the one that was used longest ago.
pub(super) struct Limit {
    /// The least that `now` ever gives.
    least: usize,
    now: Box<dyn Fn() -> usize + Send + Sync>,
    /// Whether connections with a request in flight are closed only if there is no other.
    protects_requests: bool,
}

impl Limit {
    /// For short requests that anyone may send, among which a new probe must always get in.
    pub(super) fn favouring_newcomers(connections: usize) -> Self {
        Self { least: connections, now: Box::new(move || connections), protects_requests: false }
    }

    /// For watches, which no flood of connections may end. If all are busy, the newcomer is closed.
    pub(super) fn favouring_requests(
        least: usize,
        now: impl Fn() -> usize + Send + Sync + 'static,
    ) -> Self {
        Self { least, now: Box::new(now), protects_requests: true }
    }
}

impl Listener {
    /// Serves until `closing`, then closes the socket and lets the requests in flight finish.
    pub(super) async fn serve(self, handler: impl Handler, closing: &CancellationToken) {
        let Self { socket, tls, drain_timeout, limit } = self;
        let (mut connections, mut is_failing) = (Connections::default(), false);
        let mut reviews = interval(REVIEW_INTERVAL);
        reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            connections.keep_to(&limit).await;
            let accepted = tokio::select! {
                biased;
                () = closing.cancelled() => break,
                Some(()) = connections.next_end() => continue,
                _ = reviews.tick(), if connections.open.len() > limit.least => continue,
                accepted = socket.accept() => accepted,
            };
            let was_failing = std::mem::replace(&mut is_failing, accepted.is_err());
            match accepted {
                Ok((stream, peer)) => {
                    tune(&stream);
                    let activity = Activity::new();
                    let handler = activity.clone().count(handler.clone());
                    let served = connection(stream, tls.clone(), handler, closing.clone());
                    connections.spawn(peer, activity, served);
                }
                Err(error) => {
                    if !was_failing {
                        tracing::warn!(%error, "cannot accept connections");
                    }
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(socket);
        let drained = async { while connections.next_end().await.is_some() {} };
        if timeout(drain_timeout, drained).await.is_err() {
            tracing::warn!(
                connections = connections.open.len(),
                "cutting off what has not drained"
            );
        }
    }
}

/// A connection works without these options, so their failures are ignored.
fn tune(stream: &TcpStream) {
    let _ = stream.set_nodelay(true);
    let socket = socket2::SockRef::from(stream);
    // An upgraded connection has no pings of ours that would show that its client has vanished.
    let _ = socket.set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(KEEPALIVE));
    // After we have closed a socket, the kernel would keep offering its megabytes to the client.
    #[cfg(target_os = "linux")]
    let _ = socket.set_tcp_user_timeout(Some(stall::STALL_TIMEOUT));
}

#[derive(Default)]
struct Connections {
    tasks: JoinSet<()>,
    open: HashMap<task::Id, (AbortHandle, Activity)>,
    /// Whether the log has been told that the limit is reached.
    is_crowded: bool,
}

impl Connections {
    fn spawn(
        &mut self,
        peer: SocketAddr,
        activity: Activity,
        served: impl Future<Output = Result<(), tower::BoxError>> + Send + 'static,
    ) {
        let task = self.tasks.spawn(async move {
            if let Err(error) = served.await {
                tracing::debug!(%peer, %error, "a connection failed");
            }
        });
        self.open.insert(task.id(), (task, activity));
    }

    /// Waits until a connection has ended and closed its socket. `None` if there are none.
    async fn next_end(&mut self) -> Option<()> {
        let ended = self.tasks.join_next_with_id().await?;
        self.open.remove(&ended.as_ref().map_or_else(JoinError::id, |(id, ())| *id));
        Some(())
    }

    /// Closes the connections that are past the limit, and waits until their sockets are free.
    async fn keep_to(&mut self, limit: &Limit) {
        let allowed = (limit.now)();
        self.is_crowded &= self.open.len() > allowed / 2;
        let excess @ 1.. = self.open.len().saturating_sub(allowed) else { return };
        if !std::mem::replace(&mut self.is_crowded, true) {
            tracing::warn!(allowed, "closing surplus connections; raise the limit on open files");
        }
        let rank = |(task, activity): &(AbortHandle, Activity)| {
            let usage = activity.usage();
            ((limit.protects_requests && usage.requests > 0, usage.changed), task.clone())
        };
        let mut ranked: Vec<_> = self.open.values().map(rank).collect();
        ranked.select_nth_unstable_by_key(excess - 1, |(rank, _)| *rank);
        ranked[..excess].iter().for_each(|(_, task)| task.abort());
        while self.open.len() > allowed && self.next_end().await.is_some() {}
    }
}
