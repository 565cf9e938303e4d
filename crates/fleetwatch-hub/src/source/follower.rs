//! Keeps a source's members equal to an inventory.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use fleetwatch::{
    CacheStatus, Error, Informer, Key, Member, Object, Query, Reason, Source, SyncReport,
};
use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tokio::sync::watch;

use super::{
    Format,
    vault::{Reads, Vault},
};
use crate::Hub;

/// Changes that are already queued share one pass, up to this many.
const BATCH: usize = 1024;

pub(super) struct Follower {
    hub: Hub,
    format: &'static dyn Format,
    source: Source,
    applied: watch::Sender<Arc<[Object]>>,
    inventory: Informer,
    vault: Vault,
    entries: BTreeMap<Key, Entry>,
    /// What cannot be read in the hub, in the words of its first failure of that kind.
    failures: BTreeMap<String, Error>,
}

struct Entry {
    object: Object,
    reads: Reads,
    member: Result<Member, Error>,
}

impl Follower {
    pub(super) fn new(
        hub: Hub,
        format: &'static dyn Format,
        source: Source,
        applied: watch::Sender<Arc<[Object]>>,
    ) -> Self {
        let inventory = hub.manager().informer(format.entries(&hub));
        let vault = Vault::new(&hub, format.secret_namespaces(&hub));
        let (entries, failures) = Default::default();
        Self { hub, format, source, applied, inventory, vault, entries, failures }
    }

    pub(super) async fn run(mut self) {
        let informers = [&self.inventory].into_iter().chain(self.vault.informer());
        let mut changes = stream::select_all(informers.map(Informer::events)).ready_chunks(BATCH);
        while changes.next().await.is_some() {
            self.pass();
        }
    }

    fn pass(&mut self) {
        let secrets_before = self.vault.informer().map(Informer::report);
        let snapshot = self.inventory.snapshot(&Query::all());
        let reports = || [snapshot.report()].into_iter().chain(&secrets_before);
        self.note_failures(reports().flat_map(SyncReport::caches));
        let is_known = reports().all(is_conclusive);
        if is_known {
            self.apply(snapshot.objects());
        }
        let mut problems: Vec<_> = self.failures.values().cloned().collect();
        problems.extend(self.entries.values().filter_map(|entry| entry.member.clone().err()));
        self.source.report(problems);
        if is_known {
            self.source.loaded();
        }
    }

    fn apply(&mut self, objects: &[Object]) {
        let mut before = std::mem::take(&mut self.entries);
        let (mut objects_changed, mut members_changed) = (false, false);
        for object in objects {
            let entry = match before.remove(&object.key()) {
                Some(old) if old.object.ptr_eq(object) && self.vault.confirms(&old.reads) => old,
                old => {
                    let new = self.read(object);
                    objects_changed = true;
                    members_changed |= old.is_none_or(|old| old.member != new.member);
                    new
                }
            };
            self.entries.insert(object.key(), entry);
        }
        if members_changed || !before.is_empty() {
            self.source.replace(self.entries.values().filter_map(|e| e.member.clone().ok()));
        }
        if objects_changed || !before.is_empty() {
            self.applied.send_replace(self.entries.values().map(|e| e.object.clone()).collect());
        }
    }

    fn read(&self, object: &Object) -> Entry {
        let namespace = object.namespace().map(|ns| format!("{ns}/")).unwrap_or_default();
        let origin = format!("{} {namespace}{}", object.resource().kind(), object.name());
        let secrets = self.vault.open();
        let member = match self.format.member(object, &secrets, &self.hub) {
            Ok(member) => {
                let member = member.labels(object.labels()).origin(origin);
                Ok(match object.field::<Time>("/metadata/creationTimestamp") {
                    Ok(Some(created)) => member.created(created.0.into()),
                    _ => member,
                })
            }
            Err(error) => Err(Error::new(error.reason(), format!("{origin} is ignored: {error}"))),
        };
        Entry { object: object.clone(), reads: secrets.into_reads(), member }
    }

    /// Each new problem is logged, so a retry that fails in other words must not make one.
    fn note_failures<'a>(&mut self, caches: impl Iterator<Item = &'a CacheStatus>) {
        let mut before = std::mem::take(&mut self.failures);
        for (cache, error) in caches.filter_map(|cache| Some((cache, cache.error()?))) {
            let subject = match error.reason() {
                // These are the same in every namespace.
                Reason::NotServed | Reason::Unreachable | Reason::Unauthorized => {
                    cache.resource_name()
                }
                _ => cache.watch().to_string(),
            };
            let known = before.remove(&subject).filter(|known| known.reason() == error.reason());
            let failure = known.unwrap_or_else(|| unreadable(&subject, error));
            self.failures.entry(subject).or_insert(failure);
        }
    }
}

pub(super) fn unreadable(subject: &impl Display, error: &Error) -> Error {
    Error::new(error.reason(), format!("cannot read {subject} in the hub: {error}"))
}

/// Whether the hub has answered that there will be no data.
pub(super) fn is_refusal(error: &Error) -> bool {
    use Reason::{Forbidden, InvalidInput, NotServed, Rejected, TooLarge};
    matches!(error.reason(), NotServed | Forbidden | Rejected | InvalidInput | TooLarge)
}

/// Whether each cache has data, or has been told by the hub that it will get none.
fn is_conclusive(report: &SyncReport) -> bool {
    let mut caches = report.caches().iter();
    report.is_settled() && caches.all(|c| c.state().has_data() || c.error().is_some_and(is_refusal))
}
