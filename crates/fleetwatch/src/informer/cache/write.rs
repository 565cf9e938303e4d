//! How a cache changes.

use std::time::SystemTime;

use super::{Cache, Inner, saved::Restored};
use crate::{
    CacheState, DeleteCause, Error, Object, Reason,
    context::Reservation,
    event::Condition,
    informer::{
        backlog::Delta,
        store::{Skipped, Store, is_version, name_of},
    },
};

/// One event of a watch.
#[derive(Debug)]
pub(in crate::informer) enum Write {
    Put(Object),
    Delete(Object),
    /// An object that could not be cached, because it is too large or has no usable metadata.
    Skip {
        namespace: Option<String>,
        name: Option<String>,
        deleted: bool,
        error: Error,
    },
}

impl Cache {
    /// Applies events of the watch, the last of which has `version`. It stops with an error at the
    /// first object that does not fit in the member's budget.
    pub(in crate::informer) fn apply(
        &self,
        writes: Vec<Write>,
        version: Option<&str>,
        reservation: &mut Reservation,
    ) -> Result<(), Error> {
        let cause = self.cause(DeleteCause::Deleted);
        let mut deltas = Vec::with_capacity(writes.len());
        let mut inner = self.inner.write();
        let skipped_before = inner.skipped.len();
        let outcome = writes.into_iter().try_for_each(|write| {
            if let Write::Put(new) = &write {
                reservation.try_resize(inner.store.bytes_with(new))?;
            }
            inner.apply(write, cause, &mut deltas);
            Ok(())
        });
        reservation.force_resize(inner.store.bytes());
        inner.version = version.filter(|_| outcome.is_ok()).map(str::to_owned);
        *inner.is_unsaved.get_mut() |= !deltas.is_empty();
        let announce = inner.skipped.len() != skipped_before;
        self.publish(&mut inner, deltas, announce);
        outcome
    }

    /// Swaps in a whole list, reports the differences, and returns the cache's new size in bytes.
    /// Objects are compared by address, so an unchanged one must be the cache's own copy.
    pub(in crate::informer) fn replace(
        &self,
        listed: Store,
        skipped: Skipped,
        version: Option<String>,
    ) -> usize {
        let cause = self.cause(DeleteCause::Missing);
        let mut deltas = Vec::new();
        let mut inner = self.inner.write();
        let missing = inner.store.iter().filter(|old| listed.get(name_of(old)).is_none());
        deltas.extend(missing.map(|old| Delta::gone(old.clone(), cause)));
        for new in listed.iter() {
            let old = inner.store.get(name_of(new)).cloned();
            Delta::replace(old, new.clone(), DeleteCause::Missing, &mut deltas);
        }
        inner.counts.relists += u64::from(inner.condition.state.has_data());
        let announce = inner.skipped.len() != skipped.len();
        (inner.store, inner.skipped) = (listed, skipped);
        (inner.version, inner.is_unsaved, inner.condition.is_restored) =
            (version, true.into(), false);
        let announce = self.enter(&mut inner, CacheState::Synced, None) || announce;
        self.publish(&mut inner, deltas, announce);
        inner.store.bytes()
    }

    /// Fills a new cache from its file.
    pub(in crate::informer) fn restore(
        &self,
        Restored { store, objects, version, time }: Restored,
    ) {
        let deltas = objects.into_iter().map(Delta::Added).collect();
        let mut inner = self.inner.write();
        (inner.store, inner.version) = (store, Some(version));
        let (state, error) = (CacheState::Stale, Some(catching_up()));
        inner.condition = Condition { state, since: time, error, is_restored: true };
        self.publish(&mut inner, deltas, true);
    }

    /// Says that a restored cache has caught up. It is `Synced`, unless something has failed since.
    pub(in crate::informer) fn confirm(&self, version: Option<String>) {
        let mut inner = self.inner.write();
        inner.version = version.or(inner.version.take());
        inner.condition.is_restored = false;
        if inner.condition.is_catching_up() {
            self.enter(&mut inner, CacheState::Synced, None);
        }
        self.publish(&mut inner, Vec::new(), true);
    }

    /// Empties the cache, because its resource is gone.
    pub(crate) fn clear(&self, error: Error) {
        let mut inner = self.inner.write();
        let gone = |old: &Object| Delta::gone(old.clone(), DeleteCause::Missing);
        let deltas = inner.store.iter().map(gone).collect();
        (inner.store, inner.skipped, inner.version, inner.condition.is_restored) =
            Default::default();
        let announce = self.enter(&mut inner, CacheState::Unavailable, Some(error));
        self.publish(&mut inner, deltas, announce);
    }

    /// Becomes `Stale` or `Unavailable`. The objects stay.
    pub(crate) fn fail(&self, error: Error) {
        self.inner.write().counts.errors += 1;
        self.set_error(error);
    }

    /// As [`fail`](Self::fail), but without counting an error, because no request has failed.
    pub(crate) fn set_error(&self, error: Error) {
        self.transition(Some(error), |state| match state.has_data() {
            true => CacheState::Stale,
            false => CacheState::Unavailable,
        });
    }

    /// Drops the error: becomes `Synced` if there is data, and else `Syncing`. A restored cache goes
    /// back to catching up.
    pub(in crate::informer) fn recover(&self) {
        if self.is_restored() {
            return self.transition(Some(catching_up()), |_| CacheState::Stale);
        }
        self.transition(None, |state| match state.has_data() {
            true => CacheState::Synced,
            false => CacheState::Syncing,
        });
    }

    pub(crate) fn mark_as_fallback(&self) {
        let mut inner = self.inner.write();
        let announce = !std::mem::replace(&mut inner.is_fallback, true);
        self.publish(&mut inner, Vec::new(), announce);
    }

    fn transition(&self, error: Option<Error>, next: impl FnOnce(CacheState) -> CacheState) {
        let mut inner = self.inner.write();
        let state = next(inner.condition.state);
        let announce = self.enter(&mut inner, state, error);
        self.publish(&mut inner, Vec::new(), announce);
    }

    /// Sets the state and the error. Returns whether either has changed.
    fn enter(&self, inner: &mut Inner, state: CacheState, error: Option<Error>) -> bool {
        let condition = &mut inner.condition;
        if condition.error.as_ref().map(Error::reason) != error.as_ref().map(Error::reason) {
            self.log(condition.error.as_ref(), error.as_ref());
        }
        let changed = condition.state != state
            || condition.error.as_ref().map(describe) != error.as_ref().map(describe);
        if condition.state != state {
            (condition.state, condition.since) = (state, SystemTime::now());
        }
        condition.error = error;
        changed
    }

    fn log(&self, before: Option<&Error>, now: Option<&Error>) {
        // An outage is logged once for the member, not once for each of its caches. An expired
        // version is routine.
        let is_news = |error: &&Error| {
            use Reason::{
                Expired, InvalidKubeconfig, NotOwned, Restored, SecretNotFound, Unauthorized,
                Unreachable,
            };
            let reason = error.reason();
            !matches!(
                reason,
                Unreachable
                    | Unauthorized
                    | InvalidKubeconfig
                    | SecretNotFound
                    | Expired
                    | Restored
                    | NotOwned
            )
        };
        let (cluster, watch) = (&*self.spec().cluster, &self.spec().watch);
        if let Some(error) = now.filter(is_news) {
            tracing::warn!(cluster, %watch, reason = %error.reason(), %error, "cache is failing");
        } else if now.is_none() && before.filter(is_news).is_some() {
            tracing::info!(cluster, %watch, "cache has recovered");
        }
    }

    fn publish(&self, inner: &mut Inner, mut deltas: Vec<Delta>, announce: bool) {
        inner.counts.events += deltas.len() as u64;
        inner.tables.retain(|table| !table.is_abandoned());
        for table in &mut inner.tables {
            deltas.iter().for_each(|delta| table.apply(delta));
        }
        if announce {
            deltas.push(Delta::State { status: self.status_of(inner), first: false });
            self.signal.raise();
        }
        if !deltas.is_empty() {
            for mailbox in &inner.mailboxes {
                mailbox.push(&self.id, deltas.iter().cloned());
            }
        }
    }

    /// The cause to report for an object that has left the cache. With a selector it is always
    /// `Unmatched`, since the server does not say whether the object still exists.
    fn cause(&self, certain: DeleteCause) -> DeleteCause {
        match self.spec().watch.scope().is_selective() {
            true => DeleteCause::Unmatched,
            false => certain,
        }
    }
}

fn catching_up() -> Error {
    Error::new(Reason::Restored, "it holds saved data, and is catching up with the cluster")
}

fn describe(error: &Error) -> (Reason, &str) {
    (error.reason(), error.message())
}

impl Inner {
    fn apply(&mut self, write: Write, cause: DeleteCause, deltas: &mut Vec<Delta>) {
        match write {
            Write::Put(new) => {
                self.skipped.remove(name_of(&new));
                let known = self.store.get(name_of(&new));
                if !known.is_some_and(|old| is_version(old, new.resource_version(), new.digest())) {
                    let old = self.store.insert(new.clone());
                    Delta::replace(old, new, DeleteCause::Missing, deltas);
                }
            }
            Write::Delete(last) => {
                self.skipped.remove(name_of(&last));
                deltas.extend(self.store.remove(name_of(&last)).map(|old| {
                    match old.uid() == last.uid() {
                        true => Delta::Deleted { old, last: Some(last), cause },
                        false => Delta::gone(old, DeleteCause::Missing),
                    }
                }));
            }
            Write::Skip { namespace, name, deleted, error } => {
                match name.as_deref().map(|name| (namespace.as_deref(), name)) {
                    Some(name) if deleted => {
                        self.skipped.remove(name);
                        deltas.extend(self.store.remove(name).map(|old| Delta::gone(old, cause)));
                    }
                    name => self.skipped.insert(name, error),
                }
            }
        }
    }
}
