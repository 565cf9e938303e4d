//! Long walks through a snapshot, off the async threads.
//!
//! A scan is cut into slices of a few milliseconds, and each slice waits for a turn on one of a few
//! threads. So scans share those threads evenly among users, and one whose request is dropped ends
//! with its slice.

use std::{num::NonZero, ops::ControlFlow, sync::Arc, time::Duration};

use fleetwatch::Object;
use http::StatusCode;
use tokio::time::Instant;

use super::cursor::{Cursor, Matches};
use crate::{
    failure::Failure,
    identity::UserKey,
    store::{MemberSnapshot, Snapshot},
    turns::{Turn, Turns},
};

const SLICE: Duration = Duration::from_millis(4);

/// How many reports may hold counts or sorted rows, in all and for one user.
const TABLES: (usize, usize) = (8, 2);

/// What all scans share.
pub(crate) struct Scans {
    threads: Turns,
    tables: Turns,
    timeout: Duration,
}

/// One request's way to them.
#[derive(Clone)]
pub(super) struct Scanner {
    scans: Arc<Scans>,
    user: UserKey,
    deadline: Instant,
}

/// Work that is done in slices.
pub(super) trait Work: Send + 'static {
    /// Works until `end`, or a little longer. Returns whether there is more to do.
    fn advance(&mut self, end: Instant) -> Result<bool, Failure>;
}

/// What a scan does with the objects that match.
pub(super) trait Visitor: Send + 'static {
    /// Comes before the first of a member's objects.
    fn enter(&mut self, holding: &MemberSnapshot) -> Result<(), Failure>;

    fn visit(&mut self, at: Cursor, object: &Object) -> Result<(), Failure>;
}

struct Walk<V> {
    snapshot: Arc<Snapshot>,
    matching: Matches,
    cursor: Cursor,
    entered: Option<usize>,
    visitor: V,
}

impl Scans {
    pub(crate) fn new(timeout: Duration) -> Self {
        // The other half is left to the caches and to plain reads.
        let threads = (std::thread::available_parallelism().map_or(1, NonZero::get) / 2).max(1);
        Self {
            threads: Turns::new(threads, threads),
            tables: Turns::new(TABLES.0, TABLES.1),
            timeout,
        }
    }

    pub(super) fn scanner(self: &Arc<Self>, user: UserKey) -> Scanner {
        Scanner { scans: Arc::clone(self), user, deadline: Instant::now() + self.timeout }
    }

    pub(super) fn sweep(&self) {
        self.threads.sweep();
        self.tables.sweep();
    }
}

impl Scanner {
    /// Shows `visitor` the objects of a snapshot that match, within the request's deadline.
    pub(super) async fn walk<V: Visitor>(
        &self,
        snapshot: &Arc<Snapshot>,
        matching: Matches,
        visitor: V,
    ) -> Result<V, Failure> {
        let (snapshot, cursor) = (Arc::clone(snapshot), Cursor::default());
        let walk = self.finish(Walk { snapshot, matching, cursor, entered: None, visitor });
        Ok(self.in_time(walk).await??.visitor)
    }

    /// The right to hold a report's counts or sorted rows.
    pub(super) async fn table(&self) -> Result<Turn, Failure> {
        let busy =
            |_| Failure::too_many("too many other queries are counting or sorting; try again");
        self.in_time(self.scans.tables.take(&self.user)).await.map_err(busy)
    }

    /// Does all of some work, however long that takes.
    pub(super) async fn finish<W: Work>(&self, mut work: W) -> Result<W, Failure> {
        loop {
            let has_more;
            (work, has_more) = self.slice(work).await?;
            if !has_more {
                return Ok(work);
            }
        }
    }

    /// Does one slice of some work, and says whether there is more.
    pub(super) async fn slice<W: Work>(&self, mut work: W) -> Result<(W, bool), Failure> {
        let turn = self.scans.threads.take(&self.user).await;
        let slice = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work.advance(Instant::now() + SLICE).map(|has_more| (work, has_more))
        });
        let failed =
            |error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", error);
        slice.await.map_err(failed)?
    }

    async fn in_time<T>(&self, future: impl Future<Output = T>) -> Result<T, Failure> {
        let late = || {
            Failure::timeout(format!(
                "the query did not end within {:?}; narrow it by member, namespace or label",
                self.scans.timeout
            ))
        };
        tokio::select! {
            biased;
            () = tokio::time::sleep_until(self.deadline) => Err(late()),
            outcome = future => Ok(outcome),
        }
    }
}

impl<V: Visitor> Work for Walk<V> {
    fn advance(&mut self, end: Instant) -> Result<bool, Failure> {
        let Self { snapshot, matching, cursor, entered, visitor } = self;
        let (mut outcome, mut is_over) = (Ok(()), false);
        while cursor.step(snapshot, matching, |at, stored| {
            if is_over {
                return ControlFlow::Break(());
            }
            if entered.replace(at.holding) != Some(at.holding) {
                outcome = visitor.enter(&snapshot.holdings[at.holding]);
            }
            if outcome.is_ok() {
                outcome = visitor.visit(at, &stored.object);
            }
            is_over = outcome.is_err() || Instant::now() >= end;
            ControlFlow::Continue(())
        }) {
            if is_over || Instant::now() >= end {
                return outcome.map(|()| true);
            }
            if matching.found.is_none() {
                cursor.warm(snapshot, &matching.filter.selection);
            }
        }
        outcome.map(|()| false)
    }
}
