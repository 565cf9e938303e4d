//! Exit statuses, and the errors that lead to each.

use std::process::ExitCode;

use anyhow::Result;

use crate::{
    logging::Format,
    terminal::{self, ClosedPipe},
};

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Success = 0,
    Failure = 1,
    Usage = 2,
    Partial = 3,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// A mistake in the arguments that their parser cannot see. It ends the program with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(pub(crate) String);

/// Some caches synced and some did not. It ends the program with status 3.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Partial(pub(crate) String);

/// Reports a command's error, if any, and chooses the status.
pub(crate) fn conclude(outcome: Result<Exit>, format: Format) -> Exit {
    let error = match outcome {
        Ok(exit) => return exit,
        Err(error) if error.is::<ClosedPipe>() => return Exit::Success,
        Err(error) => error,
    };
    match format {
        Format::Text => terminal::note(&format!("error: {error:#}")),
        Format::Json => tracing::error!("{error:#}"),
    }
    if error.is::<Usage>() {
        Exit::Usage
    } else if error.is::<Partial>() {
        Exit::Partial
    } else {
        Exit::Failure
    }
}
