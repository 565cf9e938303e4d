//! The line at the foot of a terminal that shows how far the first sync has come.

use std::{convert::Infallible, future::pending, time::Duration};

use fleetwatch::{CacheState, Informer, SyncReport};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::sleep;

use crate::terminal::{PROGRESS, inert};

const FRAME: Duration = Duration::from_millis(150);
const TEMPLATE: &str = "{spinner} Syncing [{bar:20}] {pos}/{len} caches, {elapsed}, {wide_msg}";
const NAMED_CLUSTERS: usize = 3;

/// Draws until every cache has synced or failed, or until it is dropped.
pub(super) async fn show(informer: &Informer) -> Infallible {
    if !PROGRESS.is_hidden()
        && let Ok(style) = ProgressStyle::with_template(TEMPLATE)
    {
        let bar = PROGRESS.add(ProgressBar::no_length()).with_finish(ProgressFinish::AndClear);
        bar.set_style(style.progress_chars("=> "));
        loop {
            sleep(FRAME).await;
            let report = informer.report();
            if report.is_settled() {
                break;
            }
            draw(&bar, &report);
        }
    }
    pending().await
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
    bar.set_message(format!("{objects} objects; waiting for {}{more}", inert(&names)));
}
