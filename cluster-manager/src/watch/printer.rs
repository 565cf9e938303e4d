//! From events to stdout.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Result, bail};
use clap::ValueEnum;
use fleetwatch::{ClusterRegistry, Event};
use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{Instant, timeout_at},
};

use super::{json::Lines, table::Table};
use crate::terminal::{self, PROGRESS};

/// A list is unpacked and written in pieces of about this size.
const CHUNK_BYTES: usize = 64 << 10;

/// Once the deadline has passed, a reader has to take `PROGRESS_BYTES` within each `PATIENCE`.
const PROGRESS_BYTES: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Output {
    Table,
    Json,
    None,
}

#[derive(Debug)]
pub(super) struct Printer {
    form: Form,
    deadline: Option<Instant>,
}

#[derive(Debug)]
enum Form {
    Table(Table),
    Json(Lines),
    None,
}

impl Printer {
    pub(super) fn new(
        output: Output,
        registry: &ClusterRegistry,
        deadline: Option<Instant>,
    ) -> Self {
        let form = match output {
            Output::Table => Form::Table(Table::new(registry.members().iter().map(|m| m.name()))),
            Output::Json => Form::Json(Lines::default()),
            Output::None => Form::None,
        };
        Self { form, deadline }
    }

    /// Waits while the reader is behind. Meanwhile the informer queues events, and merges them.
    pub(super) async fn print(&mut self, mut events: Vec<Event>) -> Result<()> {
        let mut text = String::new();
        if let Form::Table(table) = &mut self.form {
            table.prepare(&mut events, &mut text);
        }
        for event in &events {
            match &mut self.form {
                Form::Table(table) => table.row(event, &mut text),
                Form::Json(lines) => lines.line(event, &mut text)?,
                Form::None => {}
            }
            // JSON has this in its states.
            if let (Event::State(status), Form::Table(_) | Form::None) = (event, &self.form)
                && let Some(notice) = status.notice().filter(|_| status.error().is_none())
                && status.state().has_data()
            {
                let (cluster, resource) = (status.cluster(), status.display_name());
                tracing::warn!(cluster, resource, "{notice}");
            }
            if text.len() >= CHUNK_BYTES {
                write(std::mem::take(&mut text), self.deadline).await?;
            }
        }
        if let Form::Json(lines) = &mut self.form {
            lines.finish(&events, &mut text)?;
        }
        write(text, self.deadline).await
    }
}

async fn write(text: String, deadline: Option<Instant>) -> Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    let (advanced, mut advances) = watch::channel(());
    let written = spawn_blocking(move || {
        let write = || {
            let mut pieces = text.as_bytes().chunks(PROGRESS_BYTES);
            pieces.try_for_each(|piece| terminal::write(piece).map(|()| advanced.send_replace(())))
        };
        // Suspending holds up the logs, which a full pipe must not do.
        if io::stdout().is_terminal() { PROGRESS.suspend(write) } else { write() }
    });
    while let Some(deadline) = deadline {
        match timeout_at(deadline.max(Instant::now() + PATIENCE), advances.changed()).await {
            Ok(Ok(())) => {}
            Ok(Err(_finished)) => break,
            Err(_) => bail!("timed out: standard output is not being read, so it is incomplete"),
        }
    }
    written.await?
}
