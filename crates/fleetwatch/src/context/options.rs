//! The limits and intervals that users can set.

use std::time::Duration;

use crate::StateDir;

/// Limits and intervals. The defaults suit a fleet of any size.
///
/// A value out of range is moved into it. Counts other than bytes are at least one. Intervals other
/// than the linger are at least a millisecond, and all are at most a year.
///
/// ```
/// use std::time::Duration;
///
/// let options = fleetwatch::Options::default().linger(Duration::from_secs(30));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) linger: Duration,
    pub(crate) max_queued_events: usize,
    pub(crate) max_member_bytes: usize,
    pub(crate) max_concurrent_lists: usize,
    pub(crate) max_connections: usize,
    pub(crate) page_size: usize,
    pub(crate) streaming_lists: bool,
    pub(crate) protobuf: bool,
    pub(crate) list_timeout: Duration,
    pub(crate) connect_timeout: Duration,
    pub(crate) ping_interval: Duration,
    pub(crate) ping_timeout: Duration,
    pub(crate) exec_timeout: Duration,
    pub(crate) retry_interval: Duration,
    pub(crate) check_interval: Duration,
    pub(crate) discovery_interval: Duration,
    pub(crate) role: &'static str,
    pub(crate) state_dir: Option<StateDir>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            linger: Duration::ZERO,
            max_queued_events: 4096,
            max_member_bytes: usize::try_from(4_u64 << 30).unwrap_or(usize::MAX),
            max_concurrent_lists: 16,
            max_connections: usize::MAX,
            page_size: 500,
            streaming_lists: true,
            protobuf: true,
            list_timeout: Duration::from_mins(30),
            connect_timeout: Duration::from_secs(6),
            ping_interval: Duration::from_secs(10),
            ping_timeout: Duration::from_secs(8),
            exec_timeout: Duration::from_secs(30),
            retry_interval: Duration::from_secs(5),
            check_interval: Duration::from_mins(1),
            discovery_interval: Duration::from_secs(10),
            role: "member",
            state_dir: None,
        }
    }
}

const YEAR: Duration = Duration::from_hours(365 * 24);

fn interval(duration: Duration) -> Duration {
    duration.clamp(Duration::from_millis(1), YEAR)
}

impl Options {
    /// How long a cache keeps running after its last user has gone. Default: not at all.
    pub fn linger(self, linger: Duration) -> Self {
        Self { linger: linger.min(YEAR), ..self }
    }

    /// How many events of one cluster a subscriber may lag by before they merge. Default: 4,096.
    pub fn max_queued_events(self, events: usize) -> Self {
        Self { max_queued_events: events.max(1), ..self }
    }

    /// The packed bytes that one member may hold. Past that, a cache that would grow stops, with
    /// [`Reason::TooLarge`](crate::Reason::TooLarge). Default: 4 GiB.
    pub fn max_member_bytes(self, bytes: usize) -> Self {
        Self { max_member_bytes: bytes, ..self }
    }

    /// How many lists run at once. One member gets a quarter of them, and at least one. A list
    /// that stalls stops counting. Default: 16.
    pub fn max_concurrent_lists(self, lists: usize) -> Self {
        Self { max_concurrent_lists: lists.clamp(1, 1 << 20), ..self }
    }

    /// How many connections the members may have between them, so that they cannot use up the
    /// process's open files. A member that needs one more is
    /// [`Unreachable`](crate::Reason::Unreachable), and keeps trying. Default: no limit.
    pub fn max_connections(self, connections: usize) -> Self {
        Self { max_connections: connections.max(1), ..self }
    }

    /// How many objects a page of a list holds. Default: 500.
    pub fn page_size(self, objects: usize) -> Self {
        Self { page_size: objects.clamp(1, i32::MAX as usize), ..self }
    }

    /// Whether to try a streaming list before asking for pages. Default: yes.
    pub fn streaming_lists(self, enabled: bool) -> Self {
        Self { streaming_lists: enabled, ..self }
    }

    /// Whether to ask for built-in kinds as protobuf, which costs a server less than JSON. The
    /// caches hold the same either way. Default: yes.
    pub fn protobuf(self, enabled: bool) -> Self {
        Self { protobuf: enabled, ..self }
    }

    /// How long a whole list may take. Default: 30 minutes.
    pub fn list_timeout(self, timeout: Duration) -> Self {
        Self { list_timeout: interval(timeout), ..self }
    }

    /// How long opening a connection may take, TLS included. Default: 6 s.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        Self { connect_timeout: interval(timeout), ..self }
    }

    /// How often a quiet member is asked for a sign of life. Default: 10 s.
    ///
    /// A link that dies silently is noticed within this plus the [timeout](Self::ping_timeout).
    /// Both can be a tenth shorter, so that many members are asked at one moment.
    pub fn ping_interval(self, period: Duration) -> Self {
        Self { ping_interval: interval(period), ..self }
    }

    /// How long a sign of life may take, and how long a cache stays `Synced` while its next watch
    /// is opening. A server may put off a cache's first watch for 10 s besides. Default: 8 s.
    pub fn ping_timeout(self, timeout: Duration) -> Self {
        Self { ping_timeout: interval(timeout), ..self }
    }

    /// How long a credential plugin may run. Default: 30 s.
    pub fn exec_timeout(self, timeout: Duration) -> Self {
        Self { exec_timeout: interval(timeout), ..self }
    }

    /// The longest pause between two attempts to reach a member. A request that the member
    /// refuses waits up to six times as long. Default: 5 s.
    pub fn retry_interval(self, period: Duration) -> Self {
        Self { retry_interval: interval(period), ..self }
    }

    /// The shortest time between two checks of one cache against its server. A check follows each
    /// loss of contact, after a random delay of up to a tenth of this. Default: 1 minute.
    pub fn check_interval(self, period: Duration) -> Self {
        Self { check_interval: interval(period), ..self }
    }

    /// How often discovery is read where a change matters and CRDs cannot be watched.
    /// Default: 10 s.
    pub fn discovery_interval(self, period: Duration) -> Self {
        Self { discovery_interval: interval(period), ..self }
    }

    /// Where caches are saved, so that they start warm. Default: nowhere.
    pub fn state_dir(self, folder: StateDir) -> Self {
        Self { state_dir: Some(folder), ..self }
    }

    /// What the log calls the cluster, as in "hub is not ready". Default: `member`.
    #[doc(hidden)]
    pub fn role(self, role: &'static str) -> Self {
        Self { role, ..self }
    }
}
