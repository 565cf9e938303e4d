//! Keeps a source's members equal to an inventory.

use std::{collections::BTreeMap, sync::Arc};

use fleetwatch::{
    CacheStatus, Error, Informer, InformerManager, Key, Member, Object, Query, Reason, Source,
    SyncReport,
};
use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    Format, HubSettings,
    findings::{Findings, hides_members, is_refusal, unreadable},
    vault::{Reads, Vault},
};

/// Changes that are already queued share one pass, up to this many.
const BATCH: usize = 1024;

/// A pass is followed by a pause this many times as long, which bounds its share of a core.
const REST: u32 = 4;

pub(super) struct Follower {
    hub: HubSettings,
    format: &'static dyn Format,
    source: Source,
    applied: watch::Sender<Arc<[Object]>>,
    inventory: Informer,
    vault: Vault,
    /// Whether a Secret may have changed since the entries were last held against the vault.
    secrets_changed: bool,
    entries: BTreeMap<Key, Entry>,
    /// What cannot be read in the hub, in the words of its first failure of that kind.
    failures: BTreeMap<String, Error>,
    /// The problems that the registry has, and whether the members were known.
    reported: Option<(Findings, bool)>,
}

#[derive(PartialEq)]
enum Change {
    Entry,
    Secret,
}

struct Entry {
    object: Object,
    reads: Reads,
    member: Result<Member, Error>,
}

impl Follower {
    pub(super) fn new(
        manager: &InformerManager,
        hub: HubSettings,
        format: &'static dyn Format,
        source: Source,
        applied: watch::Sender<Arc<[Object]>>,
    ) -> Self {
        let inventory = manager.informer(format.entries(&hub));
        let vault = Vault::new(manager, format.secret_namespaces(&hub));
        let (secrets_changed, entries, failures, reported) = Default::default();
        Self {
            hub,
            format,
            source,
            applied,
            inventory,
            vault,
            secrets_changed,
            entries,
            failures,
            reported,
        }
    }

    pub(super) async fn run(mut self) {
        let entries = self.inventory.events().map(|_| Change::Entry).boxed();
        let secrets = self.vault.informer().map(|own| own.events().map(|_| Change::Secret).boxed());
        let mut changes =
            stream::select_all([entries].into_iter().chain(secrets)).ready_chunks(BATCH);
        while let Some(batch) = changes.next().await {
            self.secrets_changed |= batch.contains(&Change::Secret);
            let began = Instant::now();
            self.pass();
            sleep(began.elapsed() * REST).await;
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
        let findings = self.findings(snapshot.report());
        // Each report wakes all who wait on the registry.
        if self.reported.as_ref().is_none_or(|(old, was)| *old != findings || *was != is_known) {
            findings.report_to(&self.source);
            if is_known {
                self.source.mark_loaded();
            }
            self.reported = Some((findings, is_known));
        }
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
        let ignored = self.entries.values().filter_map(|entry| entry.member.clone().err());
        ignored.for_each(|error| findings.add(error, false));
        findings
    }

    fn apply(&mut self, objects: &[Object]) {
        let mut before = std::mem::take(&mut self.entries);
        let (mut objects_changed, mut members_changed) = (false, false);
        let secrets_changed = std::mem::take(&mut self.secrets_changed);
        for object in objects {
            let key = object.key();
            let stands = |old: &Entry| {
                old.object.ptr_eq(object) && (!secrets_changed || self.vault.confirms(&old.reads))
            };
            let entry = match before.remove(&key) {
                Some(old) if stands(&old) => old,
                old => {
                    let new = self.read(object);
                    objects_changed = true;
                    members_changed |= old.is_none_or(|old| old.member != new.member);
                    new
                }
            };
            self.entries.insert(key, entry);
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
            let subject = subject(cache);
            let known = before.remove(&subject).filter(|known| known.reason() == error.reason());
            let failure = known.unwrap_or_else(|| unreadable(&subject, error));
            self.failures.entry(subject).or_insert(failure);
        }
    }
}

/// What a failing cache is called in a problem.
fn subject(cache: &CacheStatus) -> String {
    match cache.error().map(Error::reason) {
        // These are the same in every namespace.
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
