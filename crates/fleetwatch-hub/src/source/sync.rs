//! Keeps a source's members equal to an inventory.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use fleetwatch::{
    CacheStatus, Error, Event, Informer, InformerManager, Key, Lookup, Member, Object, Query,
    Reason, Source, SyncReport,
};
use futures::{Stream, StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    Format, HubSettings,
    entries::{Entries, Entry},
    findings::{Findings, hides_members, is_refusal, unreadable},
    secret_cache::{SecretCache, SecretId},
};
use crate::feed::{Applied, Updates};

/// Changes that are already queued share one pass, up to this many.
const BATCH: usize = 1024;

/// A pass is followed by a pause this many times as long, which bounds its share of a core.
const PAUSE_FACTOR: u32 = 4;

pub(super) struct InventorySync {
    hub: HubSettings,
    format: &'static dyn Format,
    source: Source,
    applied: watch::Sender<Applied>,
    inventory: Informer,
    secret_cache: SecretCache,
    entries: Entries,
    /// The entries that the next pass has to look at. `None` means all of them.
    due: Option<BTreeSet<Key>>,
    /// What cannot be read in the hub. Each error keeps its first wording until its reason changes.
    failures: BTreeMap<String, Error>,
    /// What was last reported to the registry: the problems, and whether the members were known.
    reported: Option<(Findings, bool)>,
}

enum Change {
    Entry(Event),
    Secret(Event),
}

impl InventorySync {
    pub(super) fn new(
        manager: &InformerManager,
        hub: HubSettings,
        format: &'static dyn Format,
        source: Source,
        applied: watch::Sender<Applied>,
    ) -> Self {
        let inventory = manager.informer(format.entries(&hub));
        let secret_cache = SecretCache::new(manager, format.secret_scope(&hub));
        let (due, entries, failures, reported) = Default::default();
        Self {
            hub,
            format,
            source,
            applied,
            inventory,
            secret_cache,
            due,
            entries,
            failures,
            reported,
        }
    }

    pub(super) async fn run(mut self) {
        let mut changes = self.changes().ready_chunks(BATCH);
        while let Some(batch) = changes.next().await {
            let began = Instant::now();
            self.take(batch);
            sleep(began.elapsed() * PAUSE_FACTOR).await;
        }
    }

    fn changes(&self) -> impl Stream<Item = Change> + use<> {
        let entries = self.inventory.events().map(Change::Entry).boxed();
        let secrets =
            self.secret_cache.informer().map(|own| own.events().map(Change::Secret).boxed());
        stream::select_all([entries].into_iter().chain(secrets))
    }

    /// Takes in some changes. Returns how many entries that made it look at.
    fn take(&mut self, batch: Vec<Change>) -> usize {
        batch.iter().for_each(|change| self.note(change));
        let (looked_at, is_known, inventory) = match self.changed_entries() {
            Some(entries) => (self.apply(entries, false), true, self.inventory.report()),
            None => self.read_all(),
        };
        let findings = self.findings(&inventory);
        // Only a change is reported, because each report wakes everyone who waits on the registry.
        if self.reported.as_ref().is_none_or(|(old, was)| *old != findings || *was != is_known) {
            findings.report_to(&self.source);
            if is_known {
                self.source.mark_loaded();
            }
            self.reported = Some((findings, is_known));
        }
        looked_at
    }

    fn note(&mut self, change: &Change) {
        let Some(due) = &mut self.due else { return };
        let (Change::Entry(event) | Change::Secret(event)) = change;
        let Some(object) = event.object() else {
            // The state of a cache has changed, which may concern any entry.
            self.due = None;
            return;
        };
        if let Change::Entry(_) = change {
            due.insert(object.key());
            return;
        }
        let old = if let Event::Updated { old, .. } = event { Some(old) } else { None };
        for secret in old.into_iter().chain([object]).flat_map(SecretId::all_of) {
            due.extend(self.entries.readers_of(&secret).cloned());
        }
    }

    /// The entries that are due, as they are now. `None` means that all entries have to be read
    /// again.
    fn changed_entries(&mut self) -> Option<Updates> {
        let look_up = |key: Key| match self.inventory.get(&key) {
            Lookup::Found(entry) => Some((key, Some(entry))),
            Lookup::Absent => Some((key, None)),
            _ => None,
        };
        let entries = self.due.take()?.into_iter().map(look_up).collect::<Option<_>>()?;
        self.due = Some(BTreeSet::new());
        Some(entries)
    }

    /// Reads every entry. Returns how many it has looked at, whether the entries are known, and the
    /// states of their caches.
    fn read_all(&mut self) -> (usize, bool, SyncReport) {
        let secrets_before = self.secret_cache.informer().map(Informer::report);
        let snapshot = self.inventory.snapshot(&Query::all());
        let reports = || [snapshot.report()].into_iter().chain(&secrets_before);
        self.note_failures(reports().flat_map(SyncReport::caches));
        if !reports().all(is_conclusive) {
            return (0, false, snapshot.report().clone());
        }
        let mut entries: Updates = self.entries.keys().map(|key| (key.clone(), None)).collect();
        entries.extend(snapshot.objects().iter().map(|entry| (entry.key(), Some(entry.clone()))));
        self.due = Some(BTreeSet::new());
        (self.apply(entries, true), true, snapshot.report().clone())
    }

    /// Brings the registry, and then the feed, up to date with `entries`. `all` says that they are
    /// the whole inventory.
    fn apply(&mut self, mut entries: Updates, all: bool) -> usize {
        let looked_at = entries.len();
        entries.retain(|key, object| match (self.entries.get(key), object) {
            (Some(old), Some(new)) => {
                !old.object.ptr_eq(new) || !self.secret_cache.is_unchanged(&old.reads)
            }
            (old, new) => old.is_some() || new.is_some(),
        });
        let (mut arrived, mut left) = (Vec::new(), Vec::new());
        for (key, object) in &entries {
            let entry = object.as_ref().map(|object| self.read(object));
            let old = self.entries.remove(key).and_then(|old| old.member.ok());
            let new = entry.as_ref().and_then(|entry| entry.member.clone().ok());
            entry.into_iter().for_each(|entry| self.entries.insert(key.clone(), entry));
            if old != new {
                left.extend(
                    old.filter(|old| new.as_ref().is_none_or(|new| new.name() != old.name())),
                );
                arrived.extend(new);
            }
        }
        // Removing a name removes every member of the source that has it. So if another entry still
        // has the name, the whole list is replaced instead.
        if left.iter().any(|old| self.entries.is_claimed(old.name())) || (all && arrived.len() > 1)
        {
            self.source.replace(self.entries.members().cloned());
        } else {
            left.iter().for_each(|old| self.source.remove(old.name()));
            arrived.into_iter().for_each(|new| self.source.insert(new));
        }
        if !entries.is_empty() {
            self.applied.send_modify(|applied| applied.update(entries));
        }
        looked_at
    }

    fn findings(&self, inventory: &SyncReport) -> Findings {
        let mut findings = Findings::default();
        let hiding: Vec<_> =
            inventory.caches().iter().filter(|cache| hides_members(cache)).map(subject).collect();
        for (subject, failure) in &self.failures {
            findings.add(failure.clone(), hiding.contains(subject));
        }
        for cache in inventory.caches().iter().filter(|cache| cache.skipped() > 0) {
            let error = Error::new(Reason::TooLarge, cache.notice().unwrap_or_default());
            findings.add(unreadable(cache.watch(), &error), true);
        }
        self.entries.ignored().for_each(|error| findings.add(error.clone(), false));
        findings
    }

    fn read(&self, object: &Object) -> Entry {
        let namespace = object.namespace().map(|ns| format!("{ns}/")).unwrap_or_default();
        let origin = format!("{} {namespace}{}", object.resource().kind(), object.name());
        let secrets = self.secret_cache.open();
        let member = match self.format.member(object, &secrets, &self.hub) {
            Ok(member) => {
                let member = annotate(member, object).labels(object.labels()).origin(origin);
                Ok(match object.field::<Time>("/metadata/creationTimestamp") {
                    Ok(Some(created)) => member.created(created.0.into()),
                    _ => member,
                })
            }
            Err(error) => Err(Error::new(error.reason(), format!("{origin} is ignored: {error}"))),
        };
        Entry { object: object.clone(), reads: secrets.into_reads(), member }
    }

    /// Notes why caches are failing. The registry logs each new problem, so a retry that fails for
    /// the same reason in other words keeps the old error.
    fn note_failures<'a>(&mut self, caches: impl Iterator<Item = &'a CacheStatus>) {
        let mut before = std::mem::take(&mut self.failures);
        for (cache, error) in caches.filter_map(|cache| Some((cache, cache.error()?))) {
            let subject = subject(cache);
            let known = before.remove(&subject).filter(|known| known.reason() == error.reason());
            let failure = known.unwrap_or_else(|| unreadable(&subject, error));
            self.failures.entry(subject).or_insert(failure);
        }
    }
}

/// Gives a member the annotations of its entry that are Fleetwatch's own. The others are left out,
/// because the one that `kubectl apply` puts on a Secret repeats its credentials.
fn annotate(member: Member, entry: &Object) -> Member {
    let all = entry.field::<BTreeMap<String, String>>("/metadata/annotations").ok().flatten();
    let own = all.into_iter().flatten().filter(|(key, _)| key.starts_with("fleetwatch.dev/"));
    own.fold(member, |member, (key, value)| member.annotation(key, value))
}

/// What a failing cache is called in a problem.
fn subject(cache: &CacheStatus) -> String {
    match cache.error().map(Error::reason) {
        // These failures are the same in every namespace, so they are reported once for the
        // resource.
        Some(Reason::NotServed | Reason::Unreachable | Reason::Unauthorized) => {
            cache.display_name()
        }
        _ => cache.watch().to_string(),
    }
}

/// Whether each cache has data, or has been told by the hub that it will get none.
fn is_conclusive(report: &SyncReport) -> bool {
    let mut caches = report.caches().iter();
    report.is_settled() && caches.all(|c| c.state().has_data() || c.error().is_some_and(is_refusal))
}
