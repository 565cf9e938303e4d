//! Standard output and standard error. Members choose much of the text that goes there.

use std::{
    borrow::Cow,
    fmt::Write as _,
    fs::File,
    io::{self, ErrorKind, IsTerminal, Write},
    os::{fd::AsFd, unix::fs::FileTypeExt},
    sync::LazyLock,
    time::Duration,
};

use anyhow::{Context, Result};
use indicatif::MultiProgress;
use tokio::{io::Interest, net::unix::pipe};

use crate::line_queue::LineQueue;

/// All that goes to stderr, so that a reader who stops reading it stops nothing else.
pub(crate) static STDERR: LazyLock<LineQueue> = LazyLock::new(|| LineQueue::new(1 << 20));

/// What is drawn at the foot of the terminal. It draws nothing unless stderr is one.
///
/// Any use of it can block for as long as the terminal takes no output.
pub(crate) static PROGRESS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// The reader of stdout has gone. It ends the program quietly.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub(crate) struct ClosedPipe;

/// Starts the thread that writes [`STDERR`].
pub(crate) fn start() -> io::Result<()> {
    match io::stderr().is_terminal() {
        true => STDERR.start("log", AboveProgress),
        false => STDERR.start("log", io::stderr()),
    }
}

/// A terminal's stderr, written without disturbing [`PROGRESS`].
struct AboveProgress;

impl Write for AboveProgress {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        PROGRESS.suspend(|| io::stderr().write(lines))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gives stderr a moment to catch up, so that what comes next shows after it.
pub(crate) fn catch_up() {
    STDERR.flush(Duration::from_secs(1));
}

/// Writes a command's result to stdout, after the notes that led to it.
pub(crate) fn print(data: impl AsRef<[u8]>) -> Result<()> {
    catch_up();
    write(data)
}

/// Writes data to stdout as it is. Unlike `print!`, it does not panic on a closed pipe.
pub(crate) fn write(data: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(data.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        written => written.context("cannot write to standard output"),
    }
}

/// Completes when stdout is a pipe that has lost its reader, which a quiet writer would not learn.
pub(crate) async fn closed() -> ClosedPipe {
    let reader_gone = async {
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned().ok()?);
        stdout.metadata().ok().filter(|metadata| metadata.file_type().is_fifo())?;
        // The checked constructor would make the pipe non-blocking for all who share it.
        pipe::Sender::from_file_unchecked(stdout).ok()?.ready(Interest::ERROR).await.ok()
    };
    match reader_gone.await {
        Some(_) => ClosedPipe,
        None => std::future::pending().await,
    }
}

/// Queues lines for a person on stderr, with their control characters escaped.
pub(crate) fn note(text: &str) {
    text.lines().for_each(|line| STDERR.push(escape_controls(line).into_owned()));
}

/// `text` as one line that cannot move the cursor, recolour the screen or reorder its neighbours.
///
/// The escapes are JSON's, so JSON keeps its meaning.
pub(crate) fn escape_controls(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let mut line = String::with_capacity(text.len() + 16);
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => line.push(' '),
            c if is_active(c) => drop(write!(line, "\\u{:04x}", u32::from(c))),
            c => line.push(c),
        }
    }
    line.into()
}

fn is_active(c: char) -> bool {
    // The ranges are the line separators and the marks that reorder bidirectional text.
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_drive_a_terminal() {
        assert_eq!(escape_controls("é\n\x1b[2J\u{9b}\u{202e}"), "é \\u001b[2J\\u009b\\u202e");
    }

    #[test]
    fn json_keeps_its_meaning() {
        let value = serde_json::json!({"a": ["\x1b\x7f\u{9b}\u{2028}\n\\\u{202e}"]});
        let line = escape_controls(&serde_json::to_string_pretty(&value).unwrap()).into_owned();
        assert!(!line.contains(is_active), "{line:?}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap(), value);
    }
}
