//! The audit log: one line of JSON for each request to the gateway.

use std::{
    fs::{self, File, Permissions},
    io,
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt},
    },
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};
use fleetwatch_gateway::AuditEvent;
use tokio::{task::spawn_blocking, time::timeout};

use crate::{line_queue::LineQueue, terminal::escape_controls};

/// Room for some 15,000 lines, while a disk or a reader is slow.
const QUEUE_BYTES: usize = 4 << 20;

/// At a stop, how long the output may take nothing, and how long it may take in all.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a stream waits for its line.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

const PRIVATE: u32 = 0o600;

/// Clones write to the same log.
#[derive(Clone, Debug)]
pub(super) struct AuditLog(LineQueue);

impl AuditLog {
    /// `-` is stdout.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let open = || {
            let output = match path == Path::new("-") {
                true => File::from(io::stdout().as_fd().try_clone_to_owned()?),
                false => append_to(path)?,
            };
            let queue = LineQueue::new(QUEUE_BYTES);
            queue.start("audit log", output).map(|()| Self(queue))
        };
        open().with_context(|| format!("cannot use --audit-log {}", path.display()))
    }

    pub(super) fn queue(&self) -> LineQueue {
        self.0.clone()
    }

    /// Never waits for the output.
    pub(super) fn record(&self, event: &AuditEvent) {
        self.0.push(line(event));
    }

    /// Completes once the line has been handed to the operating system.
    pub(super) fn record_now(
        &self,
        event: &AuditEvent,
    ) -> impl Future<Output = io::Result<()>> + use<> {
        let written = timeout(WRITE_TIMEOUT, self.0.push_confirmed(line(event)));
        async { written.await?.map_err(|_| io::Error::other("its output is full or broken")) }
    }

    pub(super) async fn flush(self) {
        let flushed = timeout(FLUSH_TIMEOUT, spawn_blocking(move || self.0.flush(FLUSH_PATIENCE)));
        if !matches!(flushed.await, Ok(Ok(true))) {
            tracing::warn!("the audit log is not being read, so its last lines are lost");
        }
    }
}

fn line(event: &AuditEvent) -> String {
    // An event holds only strings and numbers, which always serialize.
    escape_controls(&serde_json::to_string(event).unwrap_or_default()).into_owned()
}

fn append_to(path: &Path) -> io::Result<File> {
    // Opening a named pipe only for writing would wait until it has a reader.
    let is_pipe = fs::metadata(path).is_ok_and(|found| found.file_type().is_fifo());
    let file = File::options().read(is_pipe).append(true).create(true).mode(PRIVATE).open(path)?;
    // A group may have been given the file on purpose, for a log shipper. Everyone may not.
    let found = file.metadata()?;
    if found.is_file()
        && found.permissions().mode() & 0o007 != 0
        && let Err(error) = file.set_permissions(Permissions::from_mode(PRIVATE))
    {
        tracing::warn!(%error, "every user has access to the audit log, and that cannot be changed");
    }
    Ok(file)
}
