//! Structured logs on stderr.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    io, panic,
};

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, fmt, prelude::*};

use crate::terminal;

/// Dependencies log each retry, and some log headers, so only the project's own crates are heard.
/// Each is a prefix.
const TARGETS: [&str; 2] = ["fleetwatch", "cluster_manager"];

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Logging")]
pub(crate) struct Args {
    /// The form of the logs on stderr
    #[arg(long = "log-format", value_name = "FORMAT", default_value = "text")]
    #[arg(id = "log_format", global = true, display_order = 1000)]
    pub(crate) format: Format,
    /// The least severe level to log
    #[arg(long = "log-level", value_name = "LEVEL", default_value = "info")]
    #[arg(id = "log_level", global = true, display_order = 1001)]
    level: Level,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

impl Args {
    pub(crate) fn init(&self) {
        let level = match self.level {
            Level::Error => LevelFilter::ERROR,
            Level::Warn => LevelFilter::WARN,
            Level::Info => LevelFilter::INFO,
            Level::Debug => LevelFilter::DEBUG,
        };
        let layer = fmt::layer().with_writer(|| Record).with_ansi(false);
        let layer = match self.format {
            Format::Text => layer.with_target(false).boxed(),
            Format::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
        };
        let targets = Targets::new().with_targets(TARGETS.map(|target| (target, level)));
        tracing_subscriber::registry().with(layer).with(targets).init();
        panic::set_hook(Box::new(report_panic));
    }
}

/// The default hook writes to stderr itself, and so would hold its thread on a full pipe.
fn report_panic(panic: &panic::PanicHookInfo<'_>) {
    tracing::error!("{panic}");
    let backtrace = Backtrace::capture();
    if backtrace.status() == BacktraceStatus::Captured {
        terminal::note(&backtrace.to_string());
    }
    // The process may be about to end.
    terminal::catch_up();
}

/// Takes one whole record in each write, and keeps it to one line.
struct Record;

impl io::Write for Record {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        terminal::note(&terminal::escape_controls(String::from_utf8_lossy(record).trim_end()));
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
