//! The line at the foot of a terminal that shows how far the first sync has come.

use std::{
    convert::Infallible,
    future::pending,
    io::{self, IsTerminal},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    time::Duration,
};

use fleetwatch::{CacheState, Informer, SyncReport};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::task::spawn_blocking;

use crate::terminal::{PROGRESS, escape_controls};

const FRAME: Duration = Duration::from_millis(150);
const TEMPLATE: &str = "{spinner} Syncing [{bar:20}] {pos}/{len} caches, {elapsed}, {wide_msg}";
const NAMED_CLUSTERS: usize = 3;

/// Draws until every cache has synced or failed, or until it is dropped.
pub(crate) async fn show(informer: &Informer) -> Infallible {
    let (_showing, dropped) = mpsc::channel();
    if io::stderr().is_terminal() {
        // Drawing blocks while the terminal takes no output, as after Ctrl-S.
        let informer = informer.clone();
        spawn_blocking(move || animate(&informer, &dropped));
    }
    pending().await
}

fn animate(informer: &Informer, dropped: &Receiver<Infallible>) {
    let Ok(style) = ProgressStyle::with_template(TEMPLATE) else { return };
    let bar = PROGRESS.add(ProgressBar::no_length()).with_finish(ProgressFinish::AndClear);
    bar.set_style(style.progress_chars("=> "));
    while dropped.recv_timeout(FRAME) == Err(RecvTimeoutError::Timeout) {
        let report = informer.report();
        if report.is_settled() {
            break;
        }
        draw(&bar, &report);
    }
}

fn draw(bar: &ProgressBar, report: &SyncReport) {
    let caches = report.caches();
    let syncing = caches.iter().filter(|cache| cache.state() == CacheState::Syncing);
    let mut waiting: Vec<_> = syncing.map(|cache| cache.cluster()).collect();
    bar.update(|state| {
        state.set_len(caches.len() as u64);
        state.set_pos((caches.len() - waiting.len()) as u64);
    });
    waiting.dedup();
    let more = match waiting.len().saturating_sub(NAMED_CLUSTERS) {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    waiting.truncate(NAMED_CLUSTERS);
    let objects = HumanCount(caches.iter().map(|cache| cache.objects() as u64).sum());
    let names = waiting.join(", ");
    bar.set_message(format!("{objects} objects; waiting for {}{more}", escape_controls(&names)));
}
