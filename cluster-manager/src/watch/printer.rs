//! From events to stdout.

use std::io::{self, IsTerminal};

use anyhow::Result;
use clap::ValueEnum;
use fleetwatch::{ClusterRegistry, Event};
use tokio::task::spawn_blocking;

use super::{json::Lines, table::Table};
use crate::terminal::{self, PROGRESS};

/// A list is unpacked and written in pieces of about this size.
const CHUNK_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Output {
    Table,
    Json,
    None,
}

#[derive(Debug)]
pub(super) enum Printer {
    Table(Table),
    Json(Lines),
    None,
}

impl Printer {
    pub(super) fn new(output: Output, registry: &ClusterRegistry) -> Self {
        match output {
            Output::Table => Self::Table(Table::new(registry.members().iter().map(|m| m.name()))),
            Output::Json => Self::Json(Lines::default()),
            Output::None => Self::None,
        }
    }

    /// Waits while the reader is behind. Meanwhile the informer queues events, and merges them.
    pub(super) async fn print(&mut self, mut events: Vec<Event>) -> Result<()> {
        let mut text = String::new();
        if let Self::Table(table) = self {
            table.prepare(&mut events, &mut text);
        }
        for event in &events {
            match self {
                Self::Table(table) => table.row(event, &mut text),
                Self::Json(lines) => lines.line(event, &mut text)?,
                Self::None => {}
            }
            // JSON has this in its states.
            if let (Event::State(status), Self::Table(_) | Self::None) = (event, &self)
                && let Some(notice) = status.notice().filter(|_| status.error().is_none())
                && status.state().has_data()
            {
                let (cluster, resource) = (status.cluster(), status.display_name());
                tracing::warn!(cluster, resource, "{notice}");
            }
            if text.len() >= CHUNK_BYTES {
                write(std::mem::take(&mut text)).await?;
            }
        }
        if let Self::Json(lines) = self {
            lines.finish(&events, &mut text)?;
        }
        write(text).await
    }
}

async fn write(text: String) -> Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    // Suspending holds up the logs, which a full pipe must not do.
    let written = spawn_blocking(move || match io::stdout().is_terminal() {
        true => PROGRESS.suspend(|| terminal::print(text)),
        false => terminal::print(text),
    });
    written.await?
}
