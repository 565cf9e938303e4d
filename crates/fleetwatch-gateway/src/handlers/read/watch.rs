//! A watch: perhaps the present state, and then the log as it grows.

use std::{io, ops::ControlFlow, sync::Arc, time::Duration};

use fleetwatch::{DeleteCause, Object, ResourceInfo};
use tokio::{
    sync::watch,
    time::{Instant, interval_at, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    CHUNK, CHUNK_ROOM, Plan, Read, STRIDE,
    coverage::decides,
    cursor::Cursor,
    filter::{ChangedFields, Filter, Side},
    too_old,
};
use crate::{
    backend::{Backend, Later},
    body::{Content, Reply, Sink},
    failure::Failure,
    identity::Identity,
    json,
    recent::Recent,
    render::{self, EncodedChanges, Encoder, Item},
    resource::{ResourceKey, is_same_form},
    stats::Counters,
    store::{Change, Entry, Snapshot},
    version::Version,
};

const ENCODED_BYTES: usize = 16 << 20;
const FIELD_BYTES: usize = 4 << 20;

const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);

/// How long a client has to take the last bookmark.
const FAREWELL: Duration = Duration::from_secs(1);

/// What all watches have in common.
pub(super) struct Watches {
    encoded: EncodedChanges,
    fields: ChangedFields,
    draining: CancellationToken,
}

struct Watcher {
    backend: Arc<dyn Backend>,
    watches: Arc<Watches>,
    counters: Arc<Counters>,
    key: ResourceKey,
    resource: ResourceInfo,
    filter: Filter,
    encoder: Encoder,
    has_bookmarks: bool,
    holder: Holder,
    /// Everything up to this version has been written.
    position: Version,
    out: Vec<u8>,
}

/// Whose objects a client can be sent.
enum Holder {
    Any,
    /// It expects one object, and would take a second member's for a change of that. This is the
    /// member, once one has it.
    One(Option<String>),
}

/// Why a watch cannot go on.
enum End {
    Expired(Failure),
    Stalled(io::Error),
}

impl From<io::Error> for End {
    fn from(error: io::Error) -> Self {
        Self::Stalled(error)
    }
}

impl Watches {
    pub(super) fn new(draining: CancellationToken) -> Self {
        Self { encoded: Recent::new(ENCODED_BYTES), fields: Recent::new(FIELD_BYTES), draining }
    }

    pub(super) fn sweep(&self) {
        self.encoded.sweep();
        self.fields.sweep();
    }
}

impl Read {
    pub(super) fn watch(
        self,
        watches: Arc<Watches>,
        identity: &Identity,
    ) -> Result<Reply, Failure> {
        let params = &self.options.params;
        params.check_watch()?;
        if watches.draining.is_cancelled() {
            return Err(Failure::unavailable("the gateway is shutting down"));
        }
        let snapshot = self.snapshot()?;
        let plan = self.plan(&snapshot)?;
        let holder = match self.expects_one_object() {
            true => Holder::One(self.check_one_object(&snapshot, &plan)?),
            false => Holder::Any,
        };
        let Plan { filter, coverage } = plan;
        let lists = params.initial_events.unwrap_or(params.version.is_none());
        match lists {
            true => coverage.admit_list(self.is_strict())?,
            false => coverage.admit_changes(self.is_strict())?,
        }
        let signal = self.backend.subscribe(&self.options.target.resource);
        let start = self.check_version(snapshot.version);
        let signal = start.and_then(|()| signal.ok_or_else(|| too_old(snapshot.version)));
        let lifetime = identity.watch_lifetime(params.timeout);
        let marks_end = params.initial_events == Some(true) && params.bookmarks;
        let mut watcher = Watcher {
            has_bookmarks: params.bookmarks,
            position: params.version.filter(|_| !lists).unwrap_or(snapshot.version),
            resource: snapshot.resource.clone(),
            encoder: self.encoder(&snapshot, &snapshot.resource),
            key: self.options.target.resource,
            backend: self.backend,
            counters: self.counters,
            out: Vec::new(),
            watches,
            holder,
            filter,
        };
        let initial = lists.then_some((snapshot, marks_end));
        let content = Content::streamed(|sink| async move {
            match signal {
                Ok(signal) => watcher.run(initial, signal, lifetime, &sink).await,
                Err(failure) => watcher.expire(&failure, &sink).await,
            }
        });
        Ok(content.into_reply(coverage.warnings()))
    }
}

impl Watcher {
    async fn run(
        &mut self,
        initial: Option<(Snapshot, bool)>,
        signal: watch::Receiver<()>,
        lifetime: Duration,
        sink: &Sink,
    ) -> io::Result<()> {
        let draining = self.watches.draining.clone();
        let mut over = std::pin::pin!(draining.run_until_cancelled(sleep(lifetime)));
        if let Some((snapshot, marks_end)) = initial {
            tokio::select! {
                biased;
                // After a clean end the client would resume, and never hear of the other objects.
                _ = &mut over => return Err(io::Error::other("the watch ended within its list")),
                sent = self.send_initial(snapshot, marks_end, sink) => sent?,
            }
        }
        // What has been handed to the sink. A send that is cut short loses its events.
        let mut sent = self.position;
        tokio::select! {
            biased;
            _ = over => {}
            Err(end) = self.follow(signal, &mut sent, sink) => return match end {
                End::Expired(failure) => self.expire(&failure, sink).await,
                End::Stalled(error) => Err(error),
            },
        }
        if self.has_bookmarks && sent == self.position {
            self.out.clear();
            self.bookmark(false);
            let _ = tokio::time::timeout(FAREWELL, sink.send(&mut self.out)).await;
        }
        Ok(())
    }

    async fn send_initial(
        &mut self,
        snapshot: Snapshot,
        marks_end: bool,
        sink: &Sink,
    ) -> io::Result<()> {
        let (Self { filter, encoder, out, .. }, mut cursor) = (&mut *self, Cursor::default());
        while cursor.step(&snapshot, filter, |stored| {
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
                self.check_unbroken(&entry)?;
                let unsent = entry.changes.partition_point(|(at, _)| *at <= self.position);
                for (version, change) in &entry.changes[unsent..] {
                    self.write(*version, change)?;
                    self.position = *version;
                    examined += 1;
                    if self.out.len() >= CHUNK || examined % STRIDE == 0 {
                        sink.send(&mut self.out).await?;
                    }
                }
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
            Later::Expired => return Err(End::Expired(too_old(self.position))),
        }
        Ok(None)
    }

    fn check_unbroken(&self, entry: &Entry) -> Result<(), End> {
        if entry.breaks.iter().any(|namespace| self.filter.selection.overlaps(namespace.as_deref()))
        {
            return Err(self.changed(&entry.cluster));
        }
        Ok(())
    }

    /// Writes a change as this watch sees it: to enter its selector is to be added, and to leave
    /// that is to be deleted.
    fn write(&mut self, version: Version, change: &Change) -> Result<(), End> {
        let shows = |object, side| self.shows(object, (version, side));
        let (r#type, object, cause) = match change {
            Change::Added(new) if shows(new, Side::New)? => ("ADDED", new, None),
            Change::Deleted { old, last, cause } if shows(old, Side::Old)? => {
                ("DELETED", last, Some(*cause))
            }
            Change::Updated { old, new } => {
                match (shows(old, Side::Old)?, shows(new, Side::New)?) {
                    (true, true) => ("MODIFIED", new, None),
                    (false, true) => ("ADDED", new, None),
                    (true, false) => ("DELETED", old, Some(DeleteCause::Unmatched)),
                    (false, false) => return Ok(()),
                }
            }
            Change::Added(_) | Change::Deleted { .. } => return Ok(()),
        };
        if let Holder::One(member) = &mut self.holder
            && member.get_or_insert_with(|| object.cluster().to_owned()) != object.cluster()
        {
            return Err(self.changed(object.cluster()));
        }
        let item = Item { object, version, cause };
        render::event(r#type, &mut self.out, |out| {
            self.encoder.change(item, &self.watches.encoded, out)
        });
        self.counters.events_sent.increment();
        Ok(())
    }

    fn shows(&self, object: &Object, change: (Version, Side)) -> Result<bool, End> {
        if !is_same_form(object.resource(), &self.resource) {
            // A strict list refuses a member that defines the resource otherwise, so this must too.
            return match self.filter.selection.view.is_strict() {
                true => Err(self.changed(object.cluster())),
                false => Ok(false),
            };
        }
        if self.filter.cannot_decide(object) {
            // Where caches overlap, a fuller copy may be about to take its place.
            let caches = self.backend.caches(object.cluster());
            return match caches.iter().any(|cache| decides(cache, &self.resource, &self.filter)) {
                true => Ok(false),
                false => Err(self.changed(object.cluster())),
            };
        }
        let matches = self.filter.matches_change(object, change, &self.watches.fields);
        // A member that joins with a metadata-only cache must not pass off husks as whole objects.
        let is_refused = matches
            && object.projection().is_metadata_only()
            && self.filter.selection.view.is_strict()
            && self.encoder.shape().has_whole_objects();
        if is_refused { Err(self.changed(object.cluster())) } else { Ok(matches) }
    }

    fn changed(&self, cluster: &str) -> End {
        let resource = &self.key.resource;
        let message = format!("what is cached of {resource} in {cluster} has changed; list again");
        End::Expired(Failure::expired(message))
    }

    fn bookmark(&mut self, is_end: bool) {
        let Self { encoder, position, out, .. } = self;
        render::event("BOOKMARK", out, |out| encoder.bookmark(*position, is_end, out));
    }

    /// Expiry is an event, and not the answer's status, on which kube's watcher would loop.
    async fn expire(&mut self, failure: &Failure, sink: &Sink) -> io::Result<()> {
        self.counters.count_failure(failure.code());
        render::event("ERROR", &mut self.out, |out| json::append(out, &failure.status()));
        sink.send(&mut self.out).await
    }
}
