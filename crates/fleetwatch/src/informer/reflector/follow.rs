//! Following one watch until it ends.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};

use super::{ListWatcher, Reflector, Upstream, Versioning, pages::SILENCE};
use crate::{
    CacheState, Error, Reason,
    connect::{Refusal, refusal, request::within},
    context::jitter,
    informer::{
        cache::Write,
        frames::Frames,
        store::Name,
        wire::{Change, Frame},
    },
    object::Scanned,
};

/// The server is asked to end a watch after one to two times this, which spreads out renewals.
const WATCH_TIME: Duration = Duration::from_mins(5);

/// A watch that outlives its time by this much has a dead connection.
const OVERTIME: Duration = Duration::from_secs(30);

/// A server accepts a watch, and only then sends the missed events or says that they have expired.
/// So a resumed cache is called synced after this long.
const CATCH_UP: Duration = Duration::from_millis(250);

/// A watch that ends sooner than this is not renewed at once, or the two sides would spin.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

/// A watch that has lasted this long starts the backoff afresh.
const HEALTHY_WATCH: Duration = Duration::from_secs(10);

/// A server with a watch cache sends a bookmark each minute. A bookmark that comes at least
/// `BOOKMARK_PERIODIC` into a watch shows that this server does, whereas an earlier one may be the
/// only one. From then on, a watch that is silent for `BOOKMARK_OVERDUE` is replaced.
const BOOKMARK_PERIODIC: Duration = Duration::from_secs(50);
const BOOKMARK_OVERDUE: Duration = Duration::from_secs(75);

/// An open watch.
pub(super) struct OpenWatch {
    pub(super) frames: Frames,
    opened: Instant,
    deadline: Instant,
}

impl<U: Upstream> ListWatcher<U> {
    /// Opens a watch at `version`, or else a streaming list.
    pub(super) async fn open(&self, version: Option<&str>) -> Result<OpenWatch, Error> {
        let time = WATCH_TIME + jitter(WATCH_TIME);
        let collection = self.collection(self.cache.spec().watch.clone());
        let request = collection.follow(version, time)?;
        let answer = async { refusal::success(self.upstream.send(request).await?).await };
        let frames = collection.watch_frames(within(SILENCE, answer).await?);
        let opened = Instant::now();
        Ok(OpenWatch { frames, opened, deadline: opened + time + OVERTIME })
    }
}

impl<U: Upstream> Reflector<U> {
    /// Applies the watch's events until it ends.
    pub(super) async fn follow(&mut self, stream: OpenWatch) -> Result<(), Error> {
        let opened = stream.opened;
        let result = self.follow_to_end(stream).await;
        if opened.elapsed() >= HEALTHY_WATCH {
            self.backoff.reset();
        }
        result.map_err(|error| error.during("the watch failed"))
    }

    async fn follow_to_end(&mut self, mut stream: OpenWatch) -> Result<(), Error> {
        let list_watcher = Arc::clone(&self.list_watcher);
        let mut catching_up = list_watcher.cache.state() != CacheState::Synced;
        let mut caught_up = pin!(sleep_until(stream.opened + CATCH_UP));
        let mut overdue = pin!(sleep_until(stream.deadline));
        let (mut heard, mut last_heard) = (false, Instant::now());
        loop {
            heard |= self.apply_received(&mut stream)?;
            let silence = self.silence_limit();
            list_watcher.cache.update_indexes().await;
            tokio::select! {
                biased;
                () = &mut caught_up, if catching_up => {
                    catching_up = false;
                    list_watcher.cache.recover();
                }
                () = &mut overdue => {
                    return Err(Error::new(Reason::Unreachable, "the server never ended it"));
                }
                received = stream.frames.receive() => {
                    if received?.is_none() {
                        break;
                    }
                    last_heard = Instant::now();
                }
                // The watch has been silent for too long, and is replaced. That is not reported as
                // a failure, because the resource may just be quiet.
                () = sleep_until(last_heard + silence.unwrap_or_default()), if silence.is_some() => return Ok(()),
            }
        }
        stream.frames.finish_watch()?;
        if !heard && stream.opened.elapsed() < SHORTEST_WATCH {
            return Err(Error::new(Reason::Unreachable, "the server ended it at once"));
        }
        if catching_up {
            list_watcher.cache.recover();
        }
        self.failed_resumes = 0;
        sleep_until(stream.opened + SHORTEST_WATCH).await;
        Ok(())
    }

    /// How long a watch may bring nothing before it is replaced, in case a proxy has dropped it
    /// while keeping our side of the connection open.
    fn silence_limit(&self) -> Option<Duration> {
        let ListWatcher { upstream, member_context, .. } = &*self.list_watcher;
        match upstream.is_http1() {
            // HTTP/1.1 has no pings, so this limit replaces them and follows their interval. It is
            // 75 s by default.
            true => Some(member_context.context.options.ping_interval * 15 / 2),
            false => self.has_bookmarks.then_some(BOOKMARK_OVERDUE),
        }
    }

    /// Applies the frames that have arrived, in one step, and says whether there were any.
    ///
    /// It has no `await`, so a cancellation cannot leave the reflector's version ahead of the
    /// cache.
    fn apply_received(&mut self, stream: &mut OpenWatch) -> Result<bool, Error> {
        let (mut writes, mut heard) = (Vec::new(), false);
        let outcome = loop {
            match stream.frames.next() {
                Ok(Some(Frame::Error(status))) => break Err(Refusal::from_event(status).into()),
                Ok(Some(frame)) => {
                    self.has_bookmarks |= matches!(frame, Frame::Bookmark { .. })
                        && stream.opened.elapsed() >= BOOKMARK_PERIODIC;
                    writes.extend(self.write(frame));
                }
                Ok(None) => break Ok(heard),
                Err(error) => break Err(error),
            }
            heard = true;
        };
        if heard {
            self.list_watcher.cache.apply(
                writes,
                self.version.as_deref(),
                &mut self.reservation,
            )?;
            self.packer.trim(self.list_watcher.cache.inspect(|store, _| store.len()));
        }
        outcome
    }

    fn write(&mut self, frame: Frame<'_>) -> Option<Write> {
        match frame {
            Frame::Object(change, scanned) => {
                self.advance(
                    Some((scanned.namespace(), scanned.name())),
                    scanned.resource_version(),
                );
                if self.versioning == Versioning::Unversioned && self.holds_newer(&scanned) {
                    return None;
                }
                let object = self.packer.pack(&scanned);
                Some(if change == Change::Deleted {
                    Write::Delete(object)
                } else {
                    Write::Put(object)
                })
            }
            Frame::Skipped { change, namespace, name, resource_version, error } => {
                let named = name.as_deref().map(|name| (namespace.as_deref(), name));
                self.advance(named, resource_version.as_deref().unwrap_or_default());
                Some(Write::Skip { namespace, name, deleted: change == Change::Deleted, error })
            }
            Frame::Bookmark { resource_version, .. } => {
                self.advance(None, &resource_version);
                None
            }
            Frame::Error(_) => None,
        }
    }

    /// Whether the cache has a newer version of the event's object. That happens when a watch was
    /// opened before its list, and repeats changes that the list has shown.
    fn holds_newer(&self, event: &Scanned<'_>) -> bool {
        let number = |version: &str| version.parse::<u128>().ok();
        let cached = self.list_watcher.cache.inspect(|store, _| {
            number(store.get((event.namespace(), event.name()))?.resource_version())
        });
        cached.zip(number(event.resource_version())).is_some_and(|(cached, sent)| cached > sent)
    }

    fn advance(&mut self, name: Option<Name<'_>>, version: &str) {
        self.checks.note(name, version);
        if self.versioning == Versioning::Versioned
            && !version.is_empty()
            && self.version.as_deref() != Some(version)
        {
            self.failed_resumes = 0;
            version.clone_into(self.version.get_or_insert_default());
        }
    }
}
