//! A watch: perhaps the present state, and then the log as it grows.

mod changes;

use std::{io, ops::ControlFlow, sync::Arc, time::Duration};

use fleetwatch::ResourceInfo;
use tokio::{
    sync::watch,
    time::{Instant, interval_at, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    CHUNK, CHUNK_ROOM, Plan, Read,
    change_matcher::{ChangeMatcher, MatchCache},
    cursor::{Cursor, Matches},
    filter::Filter,
    protocol::Tag,
    too_old, typos,
};
use crate::{
    backend::{Backend, Later},
    body::{Content, Reply, Sink},
    failure::Failure,
    identity::Identity,
    json,
    recent::Recent,
    render::{self, EncodedChanges, Encoder, Item},
    resource::ResourceKey,
    stats::Counters,
    store::{Entry, Snapshot},
    version::Version,
};

const ENCODED_BYTES: usize = 16 << 20;

pub(super) const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);

/// How long a client has to take the last bookmark.
pub(super) const LAST_BOOKMARK_TIME: Duration = Duration::from_secs(1);

/// What all watches have in common.
pub(super) struct Watches {
    encoded: EncodedChanges,
    match_cache: MatchCache,
    pub(super) draining: CancellationToken,
}

struct Watcher {
    backend: Arc<dyn Backend>,
    watches: Arc<Watches>,
    counters: Arc<Counters>,
    key: ResourceKey,
    resource: ResourceInfo,
    filter: Filter,
    /// `None` if the filter has no query.
    matcher: Option<ChangeMatcher>,
    encoder: Encoder,
    has_bookmarks: bool,
    /// Whether it writes to another replica, and so puts a [`Tag`] in front of each event.
    is_tagged: bool,
    holder: Senders,
    /// Everything up to this version has been written.
    position: Version,
    out: Vec<u8>,
}

/// Whose objects a client can be sent.
enum Senders {
    Any,
    /// It expects one object, and would take a second member's for a change of that. This is the
    /// member, once one has it.
    One(Option<String>),
}

/// Why a watch cannot go on.
enum End {
    Failed(Failure),
    Stalled(io::Error),
}

impl From<io::Error> for End {
    fn from(error: io::Error) -> Self {
        Self::Stalled(error)
    }
}

impl Watches {
    pub(super) fn new(draining: CancellationToken) -> Self {
        Self { encoded: Recent::new(ENCODED_BYTES), match_cache: MatchCache::new(), draining }
    }

    pub(super) fn sweep(&self) {
        self.encoded.sweep();
        self.match_cache.sweep();
    }
}

impl Read {
    pub(super) async fn watch(
        self,
        watches: Arc<Watches>,
        identity: &Identity,
    ) -> Result<Reply, Failure> {
        let params = &self.options.params;
        params.check_watch()?;
        if watches.draining.is_cancelled() {
            return Err(Failure::shutting_down());
        }
        let snapshot = Arc::new(self.snapshot()?);
        let plan = self.plan(&snapshot)?;
        let holder = match self.expects_one_object() {
            true => Senders::One(self.check_one_object(&snapshot, &plan.coverage)?),
            false => Senders::Any,
        };
        let Plan { mut filter, mut coverage } = plan;
        let lists = params.initial_events.unwrap_or(params.version.is_none());
        match lists {
            true => coverage.check_can_list(self.is_strict())?,
            false => coverage.check_can_send_changes(self.is_strict())?,
        }
        let matching = self.search_for_watch(&snapshot, &mut filter, lists).await?;
        coverage
            .notes
            .extend(matching.iter().flat_map(|own| typos::after_search(own.found.as_deref())));
        let signal = self.backend.subscribe(&self.options.target.resource);
        let start = self.check_version(snapshot.version);
        let signal = start.and_then(|()| signal.ok_or_else(|| too_old(snapshot.version)));
        let lifetime = identity.watch_lifetime(params.timeout);
        let marks_end = params.initial_events == Some(true) && params.bookmarks;
        let position = params.version.filter(|_| !lists).unwrap_or(snapshot.version);
        let has_bookmarks = params.bookmarks;
        let mut watcher =
            Watcher { has_bookmarks, holder, ..self.watcher(watches, &snapshot, filter, position) };
        let initial = matching.filter(|_| lists).map(|matching| (snapshot, matching, marks_end));
        let content = Content::streamed(|sink| async move {
            match signal {
                Ok(signal) => watcher.run(initial, signal, lifetime, &sink).await,
                Err(failure) => watcher.expire(&failure, &sink).await,
            }
        });
        Ok(content.into_reply(coverage.warnings()))
    }

    /// This replica's changes after `position`, for the replica that has the reader.
    pub(super) fn follow_for_peer(
        self,
        watches: Arc<Watches>,
        position: Version,
    ) -> Result<Content, Failure> {
        let snapshot = self.snapshot_for_peer()?;
        let mut filter = Filter::new(
            self.selection.clone(),
            || self.vocabulary(&snapshot),
            Arc::clone(&self.counters),
        )?;
        filter.prepare_for_watch()?;
        let signal = self.backend.subscribe(&self.options.target.resource);
        let signal = signal
            .filter(|_| snapshot.version.descends_from(position))
            .ok_or_else(|| too_old(position))?;
        let mut watcher = Watcher {
            has_bookmarks: true,
            is_tagged: true,
            ..self.watcher(watches, &snapshot, filter, position)
        };
        Ok(Content::streamed(|sink| async move {
            watcher.run(None, signal, Duration::MAX, &sink).await
        }))
    }

    /// Finds the objects that a watch begins with, if it `lists`.
    pub(super) async fn search_for_watch(
        &self,
        snapshot: &Arc<Snapshot>,
        filter: &mut Filter,
        lists: bool,
    ) -> Result<Option<Matches>, Failure> {
        filter.prepare_for_watch()?;
        // Only the objects show whether a path holds times, whose ages a watch cannot follow.
        match lists || filter.query.as_ref().is_some_and(|own| own.matcher.may_take_age()) {
            true => self.scanner.search(snapshot, filter.clone()).await.map(Some),
            false => Ok(None),
        }
    }

    fn watcher(
        self,
        watches: Arc<Watches>,
        snapshot: &Snapshot,
        filter: Filter,
        position: Version,
    ) -> Watcher {
        Watcher {
            has_bookmarks: false,
            is_tagged: false,
            holder: Senders::Any,
            resource: snapshot.resource.clone(),
            encoder: self.encoder(snapshot, &snapshot.resource),
            matcher: (filter.query.clone()).map(|query| {
                ChangeMatcher::new(query, self.scanner, snapshot, &watches.match_cache)
            }),
            key: self.options.target.resource,
            backend: self.backend,
            counters: self.counters,
            out: Vec::new(),
            position,
            watches,
            filter,
        }
    }
}

impl Watcher {
    async fn run(
        &mut self,
        initial: Option<(Arc<Snapshot>, Matches, bool)>,
        signal: watch::Receiver<()>,
        lifetime: Duration,
        sink: &Sink,
    ) -> io::Result<()> {
        let draining = self.watches.draining.clone();
        let mut over = std::pin::pin!(draining.run_until_cancelled(sleep(lifetime)));
        if let Some((snapshot, matching, marks_end)) = initial {
            tokio::select! {
                biased;
                // After a clean end the client would resume, and never hear of the other objects.
                _ = &mut over => return Err(io::Error::other("the watch ended within its list")),
                sent = self.send_initial(snapshot, matching, marks_end, sink) => sent?,
            }
        }
        // What has been handed to the sink. A send that is cut short loses its events.
        let mut sent = self.position;
        tokio::select! {
            biased;
            _ = over => {}
            Err(end) = self.follow(signal, &mut sent, sink) => return match end {
                End::Failed(failure) => self.expire(&failure, sink).await,
                End::Stalled(error) => Err(error),
            },
        }
        if self.has_bookmarks && sent == self.position {
            self.out.clear();
            self.bookmark(false);
            let _ = tokio::time::timeout(LAST_BOOKMARK_TIME, sink.send(&mut self.out)).await;
        }
        Ok(())
    }

    async fn send_initial(
        &mut self,
        snapshot: Arc<Snapshot>,
        matching: Matches,
        marks_end: bool,
        sink: &Sink,
    ) -> io::Result<()> {
        let (Self { encoder, out, .. }, mut cursor) = (&mut *self, Cursor::default());
        while cursor.step(&snapshot, &matching, |_, stored| {
            if out.len() >= CHUNK {
                return ControlFlow::Break(());
            }
            render::event("ADDED", out, |out| encoder.single(Item::from(stored), out));
            ControlFlow::Continue(())
        }) {
            let room = if out.len() >= CHUNK { CHUNK_ROOM } else { 0 };
            sink.send(out).await?;
            out.reserve(room);
        }
        if marks_end {
            self.bookmark(true);
        }
        sink.send(&mut self.out).await
    }

    async fn follow(
        &mut self,
        mut signal: watch::Receiver<()>,
        sent: &mut Version,
        sink: &Sink,
    ) -> Result<std::convert::Infallible, End> {
        let mut bookmarks = interval_at(Instant::now() + BOOKMARK_PERIOD, BOOKMARK_PERIOD);
        let (mut examined, mut is_bookmark_due) = (0, false);
        loop {
            while let Some(entry) = self.next_entry()? {
                self.send_entry(&entry, &mut examined, sink).await?;
                self.position = entry.last;
            }
            if is_bookmark_due {
                self.bookmark(false);
            }
            sink.send(&mut self.out).await?;
            *sent = self.position;
            is_bookmark_due = tokio::select! {
                biased;
                _ = bookmarks.tick(), if self.has_bookmarks => true,
                // The log keeps a resource for as long as anyone listens to it.
                _ = signal.changed() => false,
            };
        }
    }

    /// The next entry of a selected member. If there is none, the watch is up to date.
    fn next_entry(&mut self) -> Result<Option<Arc<Entry>>, End> {
        match self.backend.after(&self.key, &self.filter.selection.members, self.position) {
            Later::Entry(entry) => return Ok(Some(entry)),
            Later::Nothing(now) => self.position = now,
            Later::Expired => return Err(End::Failed(too_old(self.position))),
        }
        Ok(None)
    }

    fn tag(&mut self, tag: &Tag<'_>) {
        if self.is_tagged {
            json::append(&mut self.out, tag);
            self.out.push(b'\n');
        }
    }

    fn bookmark(&mut self, is_end: bool) {
        self.tag(&Tag::Bookmark(self.position));
        let Self { encoder, position, out, .. } = self;
        render::event("BOOKMARK", out, |out| encoder.bookmark(*position, is_end, out));
    }

    /// A failure is an event, and not the answer's status, on which kube's watcher would loop.
    async fn expire(&mut self, failure: &Failure, sink: &Sink) -> io::Result<()> {
        match self.is_tagged {
            true => self.tag(&Tag::Error(failure.code())),
            false => self.counters.count_failure(failure.code()),
        }
        render::event("ERROR", &mut self.out, |out| json::append(out, &failure.status()));
        sink.send(&mut self.out).await
    }
}
