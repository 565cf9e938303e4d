//! One HTTP/2 connection, and the count of its streams.

mod timer;

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use kube::client::Body;
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::timer::Timer;
use super::dial::{Route, Stream};
use crate::{Error, Reason, context::Tasks};

/// How far a server may run ahead of a response's reader. Only unread data takes memory.
const STREAM_WINDOW: u32 = 1 << 20;
/// The connection's window covers this many whole stream windows, so responses that nobody reads
/// cannot stall the others.
const MAX_STREAMS: u32 = 500;

/// The connection closes when this is dropped, or when the owner of its tasks stops.
pub(super) struct Http2Connection {
    sender: SendRequest<Body>,
    in_use: AtomicUsize,
    /// The server's limit on streams, as last heard.
    limit: Arc<AtomicUsize>,
    retired: AtomicBool,
    _tasks: DropGuard,
}

/// The right to one stream. It keeps the connection open.
pub(super) struct StreamPermit(Arc<Http2Connection>);

impl Http2Connection {
    pub(super) async fn handshake(stream: Stream, route: &Route) -> Result<Self, Error> {
        let tasks = Executor {
            owner: route.settings.tasks.clone(),
            stop: CancellationToken::new(),
            progress: Arc::default(),
        };
        let guard = tasks.stop.clone().drop_guard();
        let (sender, mut connection) = Builder::new(tasks.clone())
            .timer(Timer::new(&route.settings))
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
            .initial_max_send_streams(0)
            .max_header_list_size(256 << 10)
            .keep_alive_interval(route.settings.ping_interval)
            .keep_alive_timeout(route.settings.ping_timeout)
            .keep_alive_while_idle(true)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(|error| route.failed(&error))?;
        // A request over the server's limit would wait behind watches that never end, so none is
        // sent before the limit is known.
        while connection.current_max_send_streams() == 0 {
            tokio::select! {
                ended = &mut connection => return Err(match ended {
                    Ok(()) => closed(route),
                    Err(error) => route.failed(&error),
                }),
                () = tasks.progress.notified() => {}
            }
        }
        let limit = Arc::new(AtomicUsize::new(connection.current_max_send_streams()));
        let heard = limit.clone();
        let drive = poll_fn(move |cx| {
            heard.store(connection.current_max_send_streams(), Relaxed);
            // The connection's error is dropped, because each of its requests gets an error of its
            // own.
            Pin::new(&mut connection).poll(cx).map(drop)
        });
        hyper::rt::Executor::execute(&tasks, drive);
        Ok(Self {
            sender,
            in_use: AtomicUsize::new(0),
            limit,
            retired: AtomicBool::new(false),
            _tasks: guard,
        })
    }

    pub(super) fn is_open(&self) -> bool {
        !self.retired.load(Relaxed) && !self.sender.is_closed()
    }

    pub(super) fn is_busy(&self) -> bool {
        self.in_use.load(Relaxed) > 0
    }

    /// Takes a stream, unless all are in use.
    pub(super) fn reserve_stream(self: &Arc<Self>) -> Option<StreamPermit> {
        let limit = self.limit.load(Relaxed).min(MAX_STREAMS as usize);
        let earlier = self.in_use.fetch_add(1, Relaxed);
        Some(StreamPermit(self.clone())).filter(|_| earlier < limit)
    }
}

pub(super) fn closed(route: &Route) -> Error {
    Error::new(
        Reason::Unreachable,
        format!("{}: the connection was closed at once", route.cannot_connect()),
    )
}

impl StreamPermit {
    pub(super) fn sender(&self) -> SendRequest<Body> {
        self.0.sender.clone()
    }

    /// Keeps new requests off this connection. Its running responses carry on.
    pub(super) fn retire(&self) {
        self.0.retired.store(true, Relaxed);
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        self.0.in_use.fetch_sub(1, Relaxed);
    }
}

/// Runs hyper's tasks for one connection, and ends them with it.
#[derive(Clone)]
struct Executor {
    owner: Tasks,
    stop: CancellationToken,
    /// Signalled whenever a task has run, since hyper does not announce a server's settings.
    progress: Arc<Notify>,
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, task: F) {
        let (stop, progress) = (self.stop.clone(), self.progress.clone());
        // Boxed, because an async block would hold the large future twice.
        let mut task = Box::pin(task);
        self.owner.spawn(async move {
            let mut stopped = pin!(stop.cancelled());
            poll_fn(|cx| {
                let poll = task.as_mut().poll(cx);
                progress.notify_one();
                if poll.is_ready() { poll } else { stopped.as_mut().poll(cx) }
            })
            .await;
        });
    }
}
