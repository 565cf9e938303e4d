//! The limit on the sockets that a registry's members hold between them.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use futures::TryFutureExt;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::{Error, Reason};

/// A count of open sockets. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct Sockets {
    open: Arc<AtomicUsize>,
    limit: usize,
}

/// A socket that is counted until it is dropped.
pub(crate) struct CountedSocket<S> {
    socket: S,
    _count: CountGuard,
}

struct CountGuard(Arc<AtomicUsize>);

impl Sockets {
    pub(crate) fn new(limit: usize) -> Self {
        Self { open: Arc::default(), limit }
    }

    pub(crate) fn count(&self) -> usize {
        self.open.load(Relaxed)
    }

    /// Counts a socket from before it connects, since it is an open file by then. Fails at the limit.
    pub(crate) fn admit<S, E, F>(
        &self,
        connecting: F,
    ) -> Result<impl Future<Output = Result<TokioIo<CountedSocket<S>>, E>> + use<S, E, F>, Error>
    where
        F: Future<Output = Result<TokioIo<S>, E>>,
    {
        let Self { open, limit } = self;
        open.try_update(Relaxed, Relaxed, |open| (open < *limit).then_some(open + 1)).map_err(|_| {
            let message = format!(
                "cannot connect: the members have all the {limit} connections that they may; \
                 raise that limit, which in cluster-manager follows the one on open files (ulimit -n)"
            );
            Error::new(Reason::Unreachable, message)
        })?;
        let _count = CountGuard(Arc::clone(open));
        Ok(connecting.map_ok(|io| TokioIo::new(CountedSocket { socket: io.into_inner(), _count })))
    }
}

impl Drop for CountGuard {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for CountedSocket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for CountedSocket<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
