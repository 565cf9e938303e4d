//! Standard output and standard error. Members choose much of the text that goes there.

use std::{
    borrow::Cow,
    fmt::Write as _,
    fs::File,
    io::{self, ErrorKind, Write},
    os::{fd::AsFd, unix::fs::FileTypeExt},
    sync::LazyLock,
};

use anyhow::{Context, Result};
use indicatif::MultiProgress;
use tokio::{io::Interest, net::unix::pipe};

/// What is drawn at the foot of the terminal. It draws nothing unless stderr is one.
pub(crate) static PROGRESS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// The reader of stdout has gone. It ends the program quietly.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub(crate) struct ClosedPipe;

/// Writes data to stdout as it is. Unlike `print!`, it does not panic on a closed pipe.
pub(crate) fn print(data: impl AsRef<[u8]>) -> Result<()> {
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

/// Writes lines for a person to stderr, each made [`inert`].
pub(crate) fn note(text: &str) {
    let lines: String = text.lines().flat_map(|line| [inert(line), "\n".into()]).collect();
    // There is nowhere left to report that stderr has failed.
    let _ = PROGRESS.suspend(|| io::stderr().write_all(lines.as_bytes()));
}

/// `text` as one line that cannot move the cursor, recolour the screen or reorder its neighbours.
///
/// The escapes are JSON's, so JSON keeps its meaning.
pub(crate) fn inert(text: &str) -> Cow<'_, str> {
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
        assert_eq!(inert("é\n\x1b[2J\u{9b}\u{202e}"), "é \\u001b[2J\\u009b\\u202e");
    }

    #[test]
    fn json_keeps_its_meaning() {
        let value = serde_json::json!({"a": ["\x1b\x7f\u{9b}\u{2028}\n\\\u{202e}"]});
        let line = inert(&serde_json::to_string_pretty(&value).unwrap()).into_owned();
        assert!(!line.contains(is_active), "{line:?}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap(), value);
    }
}
