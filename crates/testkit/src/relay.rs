//! A TCP relay that fails as networks do.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    time::{Instant, sleep, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::Port;

const TRICKLE_TICKS_PER_SECOND: u32 = 20;
const TRICKLE_TICK: Duration = Duration::from_millis(1000 / TRICKLE_TICKS_PER_SECOND as u64);

/// A timer fires late, and a fast trickle makes up for this much of that.
const TIMER_SLACK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Pass,
    Reset,
    Trickle { bytes_per_tick: usize },
    Swallow,
}

/// What a new connection is given. Replacing a token parts earlier connections from later ones.
#[derive(Clone, Debug)]
struct Route {
    upstream: SocketAddr,
    cut: CancellationToken,
    lost: CancellationToken,
}

#[derive(Debug)]
struct Shared {
    mode: Mutex<Mode>,
    route: Mutex<Route>,
    open: AtomicUsize,
    total: AtomicUsize,
    to_server: AtomicU64,
    to_client: AtomicU64,
}

/// A relay on a loopback port, whose faults apply to open connections and to new ones.
///
/// It runs on the runtime that started it. Dropping it closes the port and resets every connection.
#[derive(Debug)]
pub struct Relay {
    port: Port,
    shared: Arc<Shared>,
    acceptor: Mutex<Option<Acceptor>>,
}

/// The task shares the listener only while it polls it, so dropping this closes the port at once.
#[derive(Debug)]
struct Acceptor {
    _listener: Arc<TcpListener>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    /// Starts a relay that passes everything to `upstream`.
    pub fn start(upstream: SocketAddr) -> Self {
        let shared = Arc::new(Shared {
            mode: Mutex::new(Mode::Pass),
            route: Mutex::new(Route {
                upstream,
                cut: CancellationToken::new(),
                lost: CancellationToken::new(),
            }),
            open: AtomicUsize::new(0),
            total: AtomicUsize::new(0),
            to_server: AtomicU64::new(0),
            to_client: AtomicU64::new(0),
        });
        let relay = Self {
            port: Port::reserve().expect("reserve a port"),
            shared,
            acceptor: Mutex::default(),
        };
        relay.pass();
        relay
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Ends any fault. Connections that were swallowed stay dead, as behind a NAT that forgot them.
    pub fn pass(&self) {
        self.enter(Mode::Pass);
    }

    /// Resets open connections, and closes the port so that new ones are refused.
    pub fn refuse(&self) {
        *self.shared.mode.lock() = Mode::Reset;
        drop(self.acceptor.lock().take());
        self.cut();
    }

    /// Resets open connections, and each new one as soon as it is accepted.
    pub fn reset(&self) {
        self.enter(Mode::Reset);
        self.cut();
    }

    /// Slows what the server sends, on each connection, to about this rate (at least 20 bytes a second).
    pub fn trickle(&self, bytes_per_second: usize) {
        self.enter(Mode::Trickle {
            bytes_per_tick: (bytes_per_second / TRICKLE_TICKS_PER_SECOND as usize).max(1),
        });
    }

    /// Discards all traffic without a word, on open connections and on new ones, which are accepted.
    /// Neither end learns that the other has closed.
    pub fn swallow(&self) {
        self.enter(Mode::Swallow);
        self.swallow_open();
    }

    /// Swallows the connections that are open now, and leaves new ones alone.
    pub fn swallow_open(&self) {
        std::mem::take(&mut self.shared.route.lock().lost).cancel();
    }

    /// Resets the connections that are open now, and leaves new ones alone.
    pub fn cut(&self) {
        std::mem::take(&mut self.shared.route.lock().cut).cancel();
    }

    /// Sends new connections to another server, and resets the open ones.
    pub fn retarget(&self, upstream: SocketAddr) {
        self.shared.route.lock().upstream = upstream;
        self.cut();
    }

    /// How many connections are open on the clients' side.
    pub fn open(&self) -> usize {
        self.shared.open.load(SeqCst)
    }

    /// How many connections have been accepted.
    pub fn total(&self) -> usize {
        self.shared.total.load(SeqCst)
    }

    /// How many bytes have been passed to the server.
    pub fn bytes_to_server(&self) -> u64 {
        self.shared.to_server.load(SeqCst)
    }

    /// How many bytes have been passed to clients.
    pub fn bytes_to_client(&self) -> u64 {
        self.shared.to_client.load(SeqCst)
    }

    fn enter(&self, mode: Mode) {
        *self.shared.mode.lock() = mode;
        self.acceptor.lock().get_or_insert_with(|| {
            let listener = Arc::new(self.port.listen().expect("listen on the relay's port"));
            let (weak, shared) = (Arc::downgrade(&listener), self.shared.clone());
            let task = tokio::spawn(async move {
                loop {
                    let accepted = std::future::poll_fn(|cx| match weak.upgrade() {
                        Some(listener) => listener.poll_accept(cx),
                        None => std::task::Poll::Pending,
                    });
                    match accepted.await {
                        Ok((client, _)) => admit(&shared, client),
                        Err(_) => sleep(Duration::from_millis(10)).await,
                    }
                }
            });
            Acceptor { _listener: listener, _task: AbortOnDropHandle::new(task) }
        });
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.refuse();
    }
}

fn admit(shared: &Arc<Shared>, mut client: TcpStream) {
    shared.total.fetch_add(1, SeqCst);
    shared.open.fetch_add(1, SeqCst);
    // The route is read before the mode, and faults set them the other way round, so none slips between.
    let route = shared.route.lock().clone();
    let mode = *shared.mode.lock();
    let shared = shared.clone();
    tokio::spawn(async move {
        let closed_in_order = tokio::select! {
            biased;
            () = route.cut.cancelled() => false,
            outcome = serve(&shared, &route, mode, &mut client) => outcome.is_ok(),
        };
        if !closed_in_order {
            let _ = client.set_zero_linger();
        }
        drop(client);
        shared.open.fetch_sub(1, SeqCst);
    });
}

async fn serve(
    shared: &Shared,
    route: &Route,
    mode: Mode,
    client: &mut TcpStream,
) -> io::Result<()> {
    match mode {
        Mode::Reset => return Err(io::ErrorKind::ConnectionReset.into()),
        Mode::Swallow => return discard(client).await,
        Mode::Pass | Mode::Trickle { .. } => {}
    }
    let mut server = TcpStream::connect(route.upstream).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let up = forward(from_client, to_server, &shared.to_server, None);
    let down = forward(from_server, to_client, &shared.to_client, Some(&shared.mode));
    tokio::select! {
        biased;
        () = route.lost.cancelled() => {}
        outcome = futures::future::try_join(up, down) => return outcome.map(drop),
    }
    let outcome = discard(client).await;
    // The server keeps its end until it gives up by itself, or the relay cuts it.
    let cut = route.cut.clone();
    tokio::spawn(cut.run_until_cancelled_owned(async move { discard(&mut server).await }));
    outcome
}

async fn discard(stream: &mut TcpStream) -> io::Result<()> {
    tokio::io::copy(stream, &mut tokio::io::sink()).await.map(drop)
}

async fn forward(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    count: &AtomicU64,
    pace: Option<&Mutex<Mode>>,
) -> io::Result<()> {
    let (mut buffer, mut due) = (vec![0; 16 << 10], Instant::now());
    loop {
        let length = from.read(&mut buffer).await?;
        if length == 0 {
            return to.shutdown().await;
        }
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            let mut portion = rest.len();
            if let Some(Mode::Trickle { bytes_per_tick }) = pace.map(|mode| *mode.lock()) {
                portion = portion.min(bytes_per_tick);
                let ticks = portion as f64 / bytes_per_tick as f64;
                due = due.max(Instant::now() - TIMER_SLACK) + TRICKLE_TICK.mul_f64(ticks);
                sleep_until(due).await;
            }
            count.fetch_add(portion as u64, SeqCst);
            to.write_all(&rest[..portion]).await?;
            rest = &rest[portion..];
        }
    }
}
