//! Ends the HTTP/2 streams whose clients have stopped reading them.
//!
//! Such a client may go on reading its socket and answering pings, and merely give one stream no
//! more window. hyper then waits for ever, and does not poll the body that could have failed. So
//! the body notes when hyper has taken a piece and not come back, and the stream's task ends if
//! that lasts. That resets the one stream, and the connection's others carry on.

use std::{
    cell::Cell,
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::body::{Body, Bytes};
use hyper::body::{Frame, SizeHint};
use tokio::time::{Instant, sleep};

/// How long a client may read nothing of an answer.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_mins(1);

/// hyper takes a piece of any size as soon as the client has room for one byte, and what it has
/// taken is out of sight. So this is the most that a stalled stream can keep.
const PIECE_BYTES: usize = 64 << 10;

tokio::task_local! {
    /// When hyper took a piece of this stream's body, unless it has since asked for another.
    static TAKEN_AT: Cell<Option<Instant>>;
}

/// Runs each stream of a connection as a task, which ends if its [`timed`] body stalls.
#[derive(Clone, Copy)]
pub(super) struct Executor;

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, stream: F) {
        tokio::spawn(TAKEN_AT.scope(Cell::new(None), until_stalled(stream)));
    }
}

async fn until_stalled(stream: impl Future) {
    let (mut stream, mut stalled) = (pin!(stream), pin!(sleep(STALL_TIMEOUT)));
    poll_fn(|cx| {
        if stream.as_mut().poll(cx).is_ready() {
            return Poll::Ready(());
        }
        let Some(taken_at) = TAKEN_AT.with(Cell::get) else { return Poll::Pending };
        stalled.as_mut().reset(taken_at + STALL_TIMEOUT);
        stalled.as_mut().poll(cx)
    })
    .await;
}

/// The same body, for a stream that the [`Executor`] runs.
pub(super) fn timed(body: Body) -> Body {
    Body::new(Timed { body, rest: Bytes::new() })
}

struct Timed {
    body: Body,
    /// What is left of a frame that was larger than one piece.
    rest: Bytes,
}

type Polled = Poll<Option<Result<Frame<Bytes>, axum::Error>>>;

impl Timed {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Polled {
        if self.rest.is_empty() {
            match ready!(hyper::body::Body::poll_frame(Pin::new(&mut self.body), cx)) {
                Some(Ok(frame)) if frame.data_ref().is_some_and(|d| d.len() > PIECE_BYTES) => {
                    self.rest = frame.into_data().unwrap_or_default();
                }
                other => return Poll::Ready(other),
            }
        }
        let piece = match self.rest.len() > PIECE_BYTES {
            true => self.rest.split_to(PIECE_BYTES),
            // The last piece is copied, or it would keep the whole frame in memory.
            false => Bytes::copy_from_slice(&std::mem::take(&mut self.rest)),
        };
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }
}

impl hyper::body::Body for Timed {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let polled = self.poll_piece(cx);
        let _ = TAKEN_AT.try_with(|at| at.set(polled.is_ready().then(Instant::now)));
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        match self.body.size_hint().exact() {
            Some(size) => SizeHint::with_exact(size + self.rest.len() as u64),
            None => SizeHint::default(),
        }
    }
}
