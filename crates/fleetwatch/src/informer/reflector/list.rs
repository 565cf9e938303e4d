//! Listing: streamed where the server can, in pages where it cannot, and swapped in whole.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::{Instant, timeout, timeout_at};

use super::{ListWatcher, Reflector, Upstream, Versioning, follow::OpenWatch, pages};
use crate::{
    Error, Reason,
    connect::Refusal,
    context::{ListPermit, Reservation},
    informer::{
        Cache,
        store::{Skipped, Store, is_version, name_of},
        wire::{Change, Frame},
    },
    object::Packer,
};

/// A server that ignores the request for a streaming list never sends the closing bookmark. So the
/// list fails if the bookmark has not come this long after the objects have stopped arriving.
const BOOKMARK_TIMEOUT: Duration = Duration::from_secs(10);

/// Only this many bytes extend the timeout. Fewer could be new objects on an ordinary watch, which
/// would then pass for a list without end.
const MIN_PROGRESS_BYTES: usize = 64 * 1024;

const REPACKS_BETWEEN_YIELDS: usize = 256;

/// A list that readers cannot see yet.
struct Staged {
    store: Store,
    skipped: Skipped,
    /// The bytes that the cache holds now, which this list will replace.
    credit: usize,
    growth: Reservation,
}

impl<U: Upstream> Reflector<U> {
    /// Replaces the cache's objects. Returns their version if they have one, and the watch that
    /// follows on from them if that is open already.
    pub(super) async fn list(&mut self) -> Result<(Option<String>, Option<OpenWatch>), Error> {
        let Self { list_watcher, packer, versioning, .. } = self;
        let limit = list_watcher.member_context.context.options.list_timeout;
        let listing = async {
            let permit = list_watcher.member_context.list_limiter.take().await;
            timeout(limit, list_watcher.list(packer, permit, *versioning)).await
        };
        // Only a cache without versions can be `Synced` here, between two watches.
        let listed = list_watcher.without_watch(listing).await.unwrap_or_else(|_| {
            Err(Error::new(Reason::InvalidResponse, format!("it did not end within {limit:?}")))
        });
        let (mut staged, version, stream) = listed.map_err(|error| error.during("cannot list"))?;
        staged.repack(packer).await;

        let Staged { store, skipped, growth, .. } = staged;
        // The list fitted in the budget while it was read. It is kept even if other caches have
        // grown since.
        drop(growth);
        self.reservation.force_resize(self.list_watcher.cache.replace(
            store,
            skipped,
            version.clone(),
        ));
        Ok((version, stream))
    }
}

impl<U: Upstream> ListWatcher<U> {
    async fn list(
        &self,
        packer: &mut Packer,
        mut permit: ListPermit,
        versioning: Versioning,
    ) -> Result<(Staged, Option<String>, Option<OpenWatch>), Error> {
        let (mut watch, mut stream_refused) = (None, false);
        if versioning == Versioning::Unversioned {
            // The watch is opened before the list, so that no change can fall between the two.
            watch = Some(permit.during(self.open(Some(""))).await?);
        } else if self.member_context.streams_lists.load(Relaxed) {
            match self.stream(packer, &mut permit).await {
                Ok((staged, version, stream)) => return Ok((staged, Some(version), Some(stream))),
                Err(error) if may_work_in_pages(&error) => stream_refused = true,
                Err(error) => return Err(error),
            }
        }
        let page_size = self.member_context.context.options.page_size;
        let (staged, version) = match self.page(Some(page_size), packer, &mut permit).await {
            // The server's snapshot expired between two pages, which could happen at every attempt.
            // A list in one page cannot expire.
            Err(error) if error.reason() == Reason::Expired => {
                self.page(None, packer, &mut permit).await
            }
            result => result,
        }?;
        if version.is_none() && versioning == Versioning::Versioned {
            let message =
                "the list has no resourceVersion, though earlier ones had; check any proxy";
            return Err(Error::new(Reason::InvalidResponse, message));
        }
        // Later lists of this member go straight to pages. A resource without versions does not
        // decide that, since an aggregated server answers for it.
        if stream_refused && version.is_some() {
            self.member_context.streams_lists.store(false, Relaxed);
        }
        let watch = watch.filter(|_| version.is_none());
        Ok((staged, version, watch))
    }

    async fn page(
        &self,
        size: Option<usize>,
        packer: &mut Packer,
        permit: &mut ListPermit,
    ) -> Result<(Staged, Option<String>), Error> {
        let mut staged = self.stage();
        let each = |frame: Frame<'_>| staged.take(frame, &self.cache, packer);
        let collection = self.collection(self.cache.spec().watch.clone());
        let version = pages::read(&self.upstream, &collection, size, permit, each).await?;
        Ok((staged, version))
    }

    async fn stream(
        &self,
        packer: &mut Packer,
        permit: &mut ListPermit,
    ) -> Result<(Staged, String, OpenWatch), Error> {
        let mut stream = permit.during(self.open(None)).await?;
        let mut staged = self.stage();
        let (mut deadline, mut recent_bytes) = (Instant::now() + BOOKMARK_TIMEOUT, 0);
        // Cleared by the first event that cannot be part of the initial state.
        let mut may_be_initial = true;
        loop {
            let received = permit.during(timeout_at(deadline, stream.frames.receive())).await;
            // A timeout does not fire while the body is always ready.
            let in_time = may_be_initial || Instant::now() < deadline;
            let Some(bytes) = received.unwrap_or(Ok(None))?.filter(|_| in_time) else {
                // The next connection may reach another cluster, so that is checked before the
                // pages are read.
                self.upstream.request_probe();
                let message = "the streaming list lacks its closing bookmark";
                return Err(Error::new(Reason::InvalidResponse, message));
            };
            permit.progress(bytes);
            recent_bytes += bytes;
            if may_be_initial && recent_bytes >= MIN_PROGRESS_BYTES {
                (deadline, recent_bytes) = (Instant::now() + BOOKMARK_TIMEOUT, 0);
            }
            while let Some(frame) = stream.frames.next()? {
                match frame {
                    Frame::Bookmark { resource_version, initial_events_end: true } => {
                        return Ok((staged, resource_version, stream));
                    }
                    Frame::Error(status) => return Err(Refusal::from_event(status).into()),
                    Frame::Object(Change::Added, _)
                    | Frame::Skipped { change: Change::Added, .. } => {}
                    _ => may_be_initial = false,
                }
                staged.take(frame, &self.cache, packer)?;
            }
        }
    }

    fn stage(&self) -> Staged {
        Staged {
            store: Store::default(),
            skipped: Skipped::default(),
            credit: self.cache.inspect(|store, _| store.bytes()),
            growth: self.member_context.budget.reserve(),
        }
    }
}

/// Servers refuse streaming lists with a 422, a 400 or a 500, or by ignoring the request.
fn may_work_in_pages(error: &Error) -> bool {
    use Reason::{Expired, InvalidResponse, Rejected, ServerError};
    !error.is_remedied()
        && matches!(error.reason(), Rejected | ServerError | InvalidResponse | Expired)
}

impl Staged {
    fn take(&mut self, frame: Frame<'_>, cache: &Cache, packer: &mut Packer) -> Result<(), Error> {
        match frame {
            Frame::Object(change, scanned) => {
                let name = (scanned.namespace(), scanned.name());
                self.skipped.remove(name);
                if change == Change::Deleted {
                    self.store.remove(name);
                } else {
                    // An unchanged object is shared with the cache, so a relist does not double it.
                    let known = cache.inspect(|store, _| store.get(name).cloned());
                    let unchanged = known
                        .filter(|o| is_version(o, scanned.resource_version(), scanned.digest()));
                    self.store.insert(unchanged.unwrap_or_else(|| packer.pack(&scanned)));
                }
            }
            Frame::Skipped { change, namespace, name, error, .. } => {
                match name.as_deref().map(|name| (namespace.as_deref(), name)) {
                    Some(name) if change == Change::Deleted => {
                        self.skipped.remove(name);
                        self.store.remove(name);
                    }
                    name => {
                        // It still exists, so its last readable version stays.
                        let known = cache.inspect(|store, _| store.get(name?).cloned());
                        if let Some(known) =
                            known.filter(|known| self.store.get(name_of(known)).is_none())
                        {
                            self.store.insert(known);
                        }
                        self.skipped.insert(name, error);
                    }
                }
            }
            Frame::Bookmark { .. } | Frame::Error(_) => {}
        }
        self.growth.try_resize(self.store.bytes().saturating_sub(self.credit))
    }

    /// The first objects of a list were packed before there was a good dictionary for them.
    async fn repack(&mut self, packer: &mut Packer) {
        packer.settle().await;
        let mut shrunk = false;
        for (object, count) in self.store.iter().zip(1..) {
            shrunk |= packer.repack(object);
            if count % REPACKS_BETWEEN_YIELDS == 0 {
                tokio::task::yield_now().await;
            }
        }
        if shrunk {
            self.store.recount();
        }
    }
}
