//! Lines on their way to an output that may be slow, stuck or broken.

#[cfg(test)]
mod tests;

use std::{
    collections::VecDeque,
    io::{self, ErrorKind, Write},
    sync::Arc,
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

/// A pipe takes this much in one piece, so the lines of another writer cannot cut into ours.
const BATCH_BYTES: usize = 4096;

/// How soon an output in non-blocking mode is tried again.
const RETRY: Duration = Duration::from_millis(10);

/// A bounded queue of lines, which a thread of its own writes. Clones are the same queue.
///
/// Adding a line never waits for the output. A line is lost if the queue is full or if its write
/// fails. Lost lines are counted, and logged once the output works again.
#[derive(Clone, Debug)]
pub(crate) struct LineQueue(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    state: Mutex<State>,
    pushed: Condvar,
    written: Condvar,
}

#[derive(Debug, Default)]
struct State {
    /// Each may come with a sender that is told once it has been written.
    lines: VecDeque<(String, Option<oneshot::Sender<()>>)>,
    /// The size of `lines`, and of the batch that is being written.
    bytes: usize,
    capacity: usize,
    lost: u64,
}

impl LineQueue {
    /// A queue of about `capacity` bytes. Nothing leaves it before [`start`](Self::start).
    pub(crate) fn new(capacity: usize) -> Self {
        let state = Mutex::new(State { capacity, ..State::default() });
        Self(Arc::new(Inner { state, pushed: Condvar::new(), written: Condvar::new() }))
    }

    /// Starts the thread that writes to `output` until the process ends. The log calls it `name`.
    pub(crate) fn start(
        &self,
        name: &'static str,
        output: impl Write + Send + 'static,
    ) -> io::Result<()> {
        let (queue, output) = (self.clone(), Output { inner: output, is_mid_line: false });
        thread::Builder::new().name(name.into()).spawn(move || queue.drain(name, output)).map(drop)
    }

    /// Adds a line, which must not hold a line break.
    pub(crate) fn push(&self, line: String) {
        self.add(line, None);
    }

    /// As [`push`](Self::push). The receiver succeeds once the line is written, and fails if it is lost.
    pub(crate) fn push_confirmed(&self, line: String) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.add(line, Some(sender));
        receiver
    }

    fn add(&self, mut line: String, written: Option<oneshot::Sender<()>>) {
        line.push('\n');
        let mut state = self.0.state.lock();
        if state.bytes >= state.capacity {
            state.lost += 1;
            return;
        }
        state.bytes += line.len();
        state.lines.push_back((line, written));
        self.0.pushed.notify_one();
    }

    /// Keeps every line from now on. It is for a process that has little left to say.
    pub(crate) fn lift_limit(&self) {
        self.0.state.lock().capacity = usize::MAX;
    }

    /// How many lines have been dropped, or have failed to be written.
    pub(crate) fn lost(&self) -> u64 {
        self.0.state.lock().lost
    }

    /// Blocks until the queue is empty, or until the output has taken nothing for `patience`.
    /// Returns whether it is empty.
    pub(crate) fn flush(&self, patience: Duration) -> bool {
        let mut state = self.0.state.lock();
        while state.bytes > 0 && !self.0.written.wait_for(&mut state, patience).timed_out() {}
        state.bytes == 0
    }

    fn drain(&self, name: &str, mut output: Output<impl Write>) -> ! {
        let (mut is_failing, mut reported) = (false, 0);
        loop {
            let (batch, waiting) = self.next_batch();
            let mut rest = batch.as_bytes();
            let outcome = output.write(&mut rest);
            for written in waiting.into_iter().filter(|_| outcome.is_ok()) {
                let _ = written.send(());
            }
            let (lost, has_caught_up) = {
                let mut state = self.0.state.lock();
                state.lost += rest.iter().filter(|byte| **byte == b'\n').count() as u64;
                (state.lost, state.lines.is_empty())
            };
            // This may be the log's own queue, so its lock must be free here.
            match &outcome {
                Err(error) if !is_failing => tracing::warn!(%error, "cannot write the {name}"),
                Ok(()) if has_caught_up && lost > reported => {
                    tracing::warn!(lines = lost - reported, "lines of the {name} were lost");
                    reported = lost;
                }
                _ => {}
            }
            is_failing = outcome.is_err();
            self.0.state.lock().bytes -= batch.len();
            self.0.written.notify_all();
        }
    }

    fn next_batch(&self) -> (String, Vec<oneshot::Sender<()>>) {
        let mut state = self.0.state.lock();
        self.0.pushed.wait_while(&mut state, |state| state.lines.is_empty());
        let (mut batch, mut waiting) = (String::new(), Vec::new());
        while let Some((line, written)) = (state.lines)
            .pop_front_if(|(line, _)| batch.is_empty() || batch.len() + line.len() <= BATCH_BYTES)
        {
            batch.push_str(&line);
            waiting.extend(written);
        }
        (batch, waiting)
    }
}

struct Output<W> {
    inner: W,
    /// Whether a failed write has left half a line, which the next line must not continue.
    is_mid_line: bool,
}

impl<W: Write> Output<W> {
    /// Writes whole lines. After a failure, `lines` is what was not written.
    fn write(&mut self, lines: &mut &[u8]) -> io::Result<()> {
        if self.is_mid_line {
            self.write_all(&mut &b"\n"[..])?;
        }
        self.write_all(lines)
    }

    fn write_all(&mut self, rest: &mut &[u8]) -> io::Result<()> {
        while !rest.is_empty() {
            match self.inner.write(rest) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => {
                    self.is_mid_line = !rest[..count].ends_with(b"\n");
                    *rest = &rest[count..];
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(RETRY),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
