//! One replica's part of a sharded read: it answers the [protocol](super::protocol) from its own members.

mod items;

use std::{
    future::pending,
    hash::{BuildHasher, RandomState},
    ops::ControlFlow,
    sync::Arc,
};

use bytes::Bytes;
use dashmap::DashMap;
use fleetwatch::{CacheStatus, InformerManager};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::{
    Read, Reads,
    coverage::Coverage,
    cursor::{Cursor, Matches},
    filter::Filter,
    protocol::{
        self, CopiesRequest, Follow, Name, Offer, Open, Opened, Purpose, Question, RowsRequest,
        Select, Selected,
    },
};
use crate::{
    backend::{self, Backend, Local},
    body::Content,
    failure::Failure,
    members::Members,
    readiness::{Phase, Readiness},
    request::{ReadOptions, Target, Verb},
    resource::{ResourceKey, stands_for},
    shards::{FEED, Freshness, Shards},
    store::{MemberSnapshot, Snapshot, Stored, Wanted},
};

/// How many objects a kubectl command may go on to by their names.
const MAX_NAMES: usize = 100_000;

pub(crate) struct Parts {
    /// Its scanning threads and its encoded changes are shared. Its backend is not used.
    reads: Arc<Reads>,
    backend: Arc<Local>,
    shards: Arc<Shards>,
    pub(crate) readiness: Readiness,
    held: Arc<DashMap<u64, Arc<Held>>>,
}

/// A snapshot that another replica is reading.
struct Held {
    question: Question,
    snapshot: Arc<Snapshot>,
    selected: Mutex<Option<(Arc<Snapshot>, Matches)>>,
}

/// Frees a snapshot when the answer that opened it is dropped.
struct Release(Arc<DashMap<u64, Arc<Held>>>, u64);

impl Parts {
    pub(crate) fn new(
        reads: Arc<Reads>,
        backend: Arc<Local>,
        shards: Arc<Shards>,
        readiness: Readiness,
    ) -> Self {
        Self { reads, backend, shards, readiness, held: Arc::default() }
    }

    pub(crate) async fn answer(&self, route: &str, body: Bytes) -> Result<Content, Failure> {
        if let Phase::Stopped(cause) = self.readiness.phase() {
            return Err(Failure::unavailable(cause));
        }
        match route {
            FEED => Ok(self.shards.publisher.feed(parse(&body)?)),
            protocol::OPEN => self.open(parse(&body)?),
            protocol::SELECT => Ok(Content::json(&self.select(parse(&body)?).await?)),
            protocol::ITEMS => self.items(parse(&body)?),
            protocol::ROWS => {
                let RowsRequest { id, layout } = parse(&body)?;
                let (read, snapshot, matching) = self.selected(id)?;
                read.rows_for_peer(&layout, snapshot, matching).await
            }
            protocol::NAMES => Ok(Content::json(&self.names(parse(&body)?).await?)),
            protocol::COPIES => {
                let CopiesRequest { id, names } = parse(&body)?;
                let (_, snapshot, _) = self.selected(id)?;
                let copies = names
                    .iter()
                    .map(|(namespace, name)| snapshot.copies(namespace.as_deref(), name));
                Ok(Content::json(&Vec::from_iter(copies)))
            }
            protocol::FOLLOW => {
                let Follow { question, position, except } = parse(&body)?;
                let mut read = self.read(&question)?;
                read.selection.members.except = except;
                read.follow_for_peer(Arc::clone(&self.reads.watches), position)
            }
            _ => Err(Failure::no_route()),
        }
    }

    fn open(&self, Open { question, needs_whole_objects }: Open) -> Result<Content, Failure> {
        let read = self.read(&question)?;
        // A watch will follow from the snapshot, and a member may begin to cache the resource meanwhile.
        let history = self.backend.start_history(&read.options.target.resource);
        let snapshot = Arc::new(read.snapshot_for_peer()?);
        let filter = Filter::new(
            read.selection.clone(),
            || read.vocabulary(&snapshot),
            Arc::clone(&read.counters),
        )?;
        let Read { selection, .. } = &read;
        let of_holding = |holding: &MemberSnapshot| {
            let freshness = match Freshness::of(holding.caches.iter()) {
                _ if holding.caches.iter().any(CacheStatus::is_not_owned) => return None,
                Some(freshness) => freshness,
                None => self
                    .freshness_without_caches(&self.backend.member(&holding.cluster)?, &snapshot)?,
            };
            Some(Offer {
                member: Arc::clone(&holding.cluster),
                freshness,
                progress: holding.progress,
                coverage: Some(Coverage::assess(
                    &snapshot,
                    std::slice::from_ref(holding),
                    &filter,
                    needs_whole_objects,
                )),
                copies: selection
                    .name
                    .as_ref()
                    .map_or(0, |name| holding.copies(selection.namespace.as_deref(), name)),
                maybe_skipped: read.maybe_skipped(holding),
            })
        };
        let mut offers = Vec::from_iter(snapshot.holdings.iter().filter_map(of_holding));
        for member in self.backend.members(&selection.members) {
            if snapshot.holdings.binary_search_by(|own| (*own.cluster).cmp(member.name())).is_err()
                && let Some(freshness) = self.freshness_without_caches(&member, &snapshot)
            {
                let (member, progress) = (member.name().into(), Default::default());
                offers.push(Offer {
                    member,
                    freshness,
                    progress,
                    coverage: None,
                    copies: 0,
                    maybe_skipped: None,
                });
            }
        }

        let id = RandomState::new().hash_one(snapshot.version);
        let opened = Opened { peer: self.shards.id, id, version: snapshot.version, offers };
        self.held.insert(id, Arc::new(Held { question, snapshot, selected: Mutex::default() }));
        let release = Release(Arc::clone(&self.held), id);
        Ok(Content::streamed(|sink| async move {
            let _kept = (release, history);
            sink.send_json(&opened).await?;
            drop(opened);
            pending().await
        }))
    }

    /// `None` if this replica does not hold the member. A wildcard or a cache that the store has yet
    /// to show may still bring the resource.
    fn freshness_without_caches(
        &self,
        member: &InformerManager,
        snapshot: &Snapshot,
    ) -> Option<Freshness> {
        let is_coming =
            || member.report().caches().iter().any(|cache| stands_for(cache, &snapshot.resource));
        let knows_its_watches = || {
            self.readiness.phase() != Phase::Loading
                && self.backend.unknown_members(&Members::default()).is_none()
        };
        let is_sure = || {
            knows_its_watches() && self.shards.publisher.is_planned(member.name()) && !is_coming()
        };
        backend::is_held(member)
            .then(|| if is_sure() { Freshness::NotCached } else { Freshness::NotYetKnown })
    }

    async fn select(&self, Select { id, members, purpose }: Select) -> Result<Selected, Failure> {
        let held = self.held(id)?;
        let (read, mut snapshot) = (self.read(&held.question)?, Snapshot::clone(&held.snapshot));
        snapshot.holdings.retain(|own| members.binary_search(&own.cluster).is_ok());
        let snapshot = Arc::new(snapshot);
        let mut filter = Filter::new(
            read.selection.clone(),
            || read.vocabulary(&snapshot),
            Arc::clone(&read.counters),
        )?;
        let matching = match purpose {
            Purpose::Watch { lists } => {
                read.search_for_watch(&snapshot, &mut filter, lists).await?
            }
            Purpose::List { .. } | Purpose::Report => {
                Some(read.scanner.search(&snapshot, filter).await?)
            }
        };
        let Some(matching) = matching else { return Ok(Selected::default()) };
        let found = matching.found.as_ref().filter(|found| found.has_examined);
        let mut selected = Selected {
            misses: found.map(|own| (own.unseen.clone(), own.unordered.clone())),
            ..Selected::default()
        };
        match purpose {
            Purpose::List { counts: true } => selected.counts = count(&snapshot, &matching).await,
            Purpose::Report => selected.uncached_columns = read.uncached_columns(&snapshot),
            Purpose::List { counts: false } | Purpose::Watch { .. } => {}
        }
        *held.selected.lock() = Some((snapshot, matching));
        Ok(selected)
    }

    async fn names(&self, id: u64) -> Result<Vec<Name>, Failure> {
        let ((_, snapshot, matching), mut names) = (self.selected(id)?, Vec::new());
        visit(&snapshot, &matching, |_, Stored { object, .. }| {
            if names.len() <= MAX_NAMES {
                names.push((object.namespace().map(str::to_owned), object.name().to_owned()));
            }
        })
        .await;
        match names.len() > MAX_NAMES {
            true => Err(Failure::bad_request(format!(
                "this command would follow over {MAX_NAMES} objects; narrow its selector"
            ))),
            false => Ok(names),
        }
    }

    fn read(&self, question: &Question) -> Result<Read, Failure> {
        let Question { selection, resource, definition, shape, command, is_get, user } =
            question.clone();
        let target = Target {
            resource: ResourceKey::of(&resource),
            namespace: None,
            name: None,
            subresource: None,
            has_more: false,
            watch: false,
        };
        let options = ReadOptions { shape, command, ..ReadOptions::to_find(target) };
        let (verb, selection) = (
            if is_get { Verb::Get } else { Verb::List },
            selection.restore().map_err(Failure::bad_request)?,
        );
        let (backend, leading) = (Arc::clone(&self.backend), Some((resource, definition)));
        Ok(Read { backend, leading, ..self.reads.read(verb, selection, options, user) })
    }

    fn held(&self, id: u64) -> Result<Arc<Held>, Failure> {
        self.held.get(&id).map(|held| Arc::clone(&held)).ok_or_else(released)
    }

    fn selected(&self, id: u64) -> Result<(Read, Arc<Snapshot>, Matches), Failure> {
        let held = self.held(id)?;
        let (snapshot, matching) = held.selected.lock().clone().ok_or_else(released)?;
        Ok((self.read(&held.question)?, snapshot, matching))
    }
}

impl Read {
    /// The resource in this replica's members, as the reader's replica has chosen to define it.
    pub(super) fn snapshot_for_peer(&self) -> Result<Snapshot, Failure> {
        let wanted = self.options.wanted(&self.selection, self.verb == Verb::Get);
        let leading = self.leading.as_ref().map(|(resource, _)| resource);
        self.backend.snapshot(Wanted { leading, ..wanted }).ok_or_else(Failure::no_route)
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        self.0.remove(&self.1);
    }
}

/// How many objects match in each member.
async fn count(snapshot: &Snapshot, matching: &Matches) -> Vec<usize> {
    let selection = &matching.filter.selection;
    if !selection.has_selectors() && selection.name.is_none() {
        let all = |own: &MemberSnapshot| {
            own.objects.count(own.objects.range(selection.namespace.as_deref(), None))
        };
        return snapshot.holdings.iter().map(all).collect();
    }
    let mut counts = vec![0; snapshot.holdings.len()];
    visit(snapshot, matching, |at, _| counts[at.holding] += 1).await;
    counts
}

async fn visit(snapshot: &Snapshot, matching: &Matches, mut take: impl FnMut(Cursor, &Stored)) {
    let mut cursor = Cursor::default();
    while cursor.step(snapshot, matching, |at, stored| {
        take(at, stored);
        ControlFlow::Continue(())
    }) {
        tokio::task::yield_now().await;
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body)
        .map_err(|error| Failure::bad_request(format!("a replica's request is malformed: {error}")))
}

fn released() -> Failure {
    Failure::expired("a replica no longer has its part of the list; list again from the start")
}
