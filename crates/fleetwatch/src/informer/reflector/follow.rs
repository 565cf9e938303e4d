//! Following one watch until it ends.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};

use super::{Reflector, Source, Upstream, pages::SILENCE};
use crate::{
    CacheState, Error, Reason,
    context::jitter,
    informer::{
        cache::Write,
        request::{self, Frames, Refusal, within},
        store::Name,
        wire::{Change, Frame},
    },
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

/// An open watch.
pub(super) struct Stream {
    pub(super) frames: Frames,
    opened: Instant,
    deadline: Instant,
}

impl<U: Upstream> Source<U> {
    /// Opens a watch at `version`, or else a streaming list.
    pub(super) async fn open(&self, version: Option<&str>) -> Result<Stream, Error> {
        let time = WATCH_TIME + jitter(WATCH_TIME);
        let request = self.collection.follow(version, time)?;
        let answer = async { request::success(self.upstream.send(request).await?).await };
        let frames = self.collection.watch_frames(within(SILENCE, answer).await?);
        let opened = Instant::now();
        Ok(Stream { frames, opened, deadline: opened + time + OVERTIME })
    }
}

impl<U: Upstream> Reflector<U> {
    /// Applies the watch's events until it ends.
    pub(super) async fn follow(&mut self, stream: Stream) -> Result<(), Error> {
        let opened = stream.opened;
        let result = self.follow_to_end(stream).await;
        if opened.elapsed() >= HEALTHY_WATCH {
            self.backoff.reset();
        }
        result.map_err(|error| error.during("the watch failed"))
    }

    async fn follow_to_end(&mut self, mut stream: Stream) -> Result<(), Error> {
        let source = Arc::clone(&self.source);
        let mut catching_up = source.cache.state() != CacheState::Synced;
        let mut caught_up = pin!(sleep_until(stream.opened + CATCH_UP));
        let mut overdue = pin!(sleep_until(stream.deadline));
        let mut heard = false;
        loop {
            heard |= self.absorb(&mut stream.frames)?;
            source.cache.file_all().await;
            tokio::select! {
                biased;
                () = &mut caught_up, if catching_up => {
                    catching_up = false;
                    source.cache.recover();
                }
                () = &mut overdue => {
                    return Err(Error::new(Reason::Unreachable, "the server never ended it"));
                }
                received = stream.frames.receive() => {
                    if received?.is_none() {
                        break;
                    }
                }
            }
        }
        stream.frames.finish_watch()?;
        if !heard && stream.opened.elapsed() < SHORTEST_WATCH {
            return Err(Error::new(Reason::Unreachable, "the server ended it at once"));
        }
        if catching_up {
            source.cache.recover();
        }
        self.failed_resumes = 0;
        sleep_until(stream.opened + SHORTEST_WATCH).await;
        Ok(())
    }

    /// Applies the frames that have arrived, in one step, and says whether there were any.
    ///
    /// It does not wait, so the version and the cache cannot be cancelled out of step.
    fn absorb(&mut self, frames: &mut Frames) -> Result<bool, Error> {
        let (mut writes, mut heard) = (Vec::new(), false);
        let outcome = loop {
            match frames.next() {
                Ok(Some(Frame::Error(status))) => break Err(Refusal::from_event(status).into()),
                Ok(Some(frame)) => writes.extend(self.write(frame)),
                Ok(None) => break Ok(heard),
                Err(error) => break Err(error),
            }
            heard = true;
        };
        if !writes.is_empty() {
            self.source.cache.apply(writes, &mut self.claim)?;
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

    fn advance(&mut self, name: Option<Name<'_>>, version: &str) {
        self.checks.note(name, version);
        if !version.is_empty() && self.version.as_deref() != Some(version) {
            self.failed_resumes = 0;
            version.clone_into(self.version.get_or_insert_default());
        }
    }
}
