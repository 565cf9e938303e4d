//! Whether the objects in the latest changes match a watch's query, worked out once for all watches.

use std::{
    hash::{BuildHasher, RandomState},
    ops::Range,
    sync::{Arc, OnceLock},
};

use fleetwatch::{FieldSelector, Object};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    filter::Query,
    scan::{Scanner, Work},
    vocabulary::MemberContext,
};
use crate::{
    failure::Failure,
    fields::FieldValues,
    recent::Recent,
    store::{Entry, Snapshot},
    version::Version,
};

const BYTES: usize = 2 << 20;

/// For the object before each of some changes, and after it. A failure concerns only the watches
/// that select its object.
type Sides = Vec<[Result<bool, Box<Failure>>; 2]>;

/// What all watches share.
pub(super) struct MatchCache {
    /// By a change, its side, and the set of fields.
    values: Recent<(Version, usize, u64), FieldValues>,
    /// By the first of some changes, and the query.
    sides: Recent<(Version, u64), Arc<SharedRun>>,
    /// A reader must not be able to make another's key.
    keys: RandomState,
}

/// Tests changes against one watch's query.
pub(super) struct ChangeMatcher {
    query: Query,
    scanner: Scanner,
    method: Method,
}

enum Method {
    /// It is a selector that a server would take. Such watches are many, as one for each node is,
    /// and all differ. So they share the values of the fields, and each compares those itself.
    Plain(FieldSelector),
    /// Watches of the same query share its outcome.
    Shared {
        key: u64,
        /// For each member so far, a hash of what its columns mean.
        meanings: HashMap<Arc<str>, u64>,
    },
}

/// Which objects match in a run of changes.
pub(super) struct Matched {
    run: Option<Arc<SharedRun>>,
    first: usize,
}

/// A member has changed the meaning of a column, so what was sent of it no longer holds.
pub(super) struct Redefined;

/// Some changes under one query. Whichever watch next has a turn does the next slice, so none of
/// them waits in another user's queue.
struct SharedRun {
    /// Until it has ended.
    evaluation: Mutex<Option<Evaluation>>,
    sides: OnceLock<Sides>,
    ended: CancellationToken,
}

struct Evaluation {
    query: Query,
    /// Until the query has been prepared for it, if the query needs that.
    local: Option<MemberContext>,
    entry: Arc<Entry>,
    left: Range<usize>,
    sides: Sides,
}

impl MatchCache {
    pub(super) fn new() -> Self {
        Self { values: Recent::new(BYTES), sides: Recent::new(BYTES), keys: RandomState::new() }
    }

    pub(super) fn sweep(&self) {
        self.values.sweep();
        self.sides.sweep();
    }
}

impl ChangeMatcher {
    pub(super) fn new(
        query: Query,
        scanner: Scanner,
        snapshot: &Snapshot,
        shared: &MatchCache,
    ) -> Self {
        let mut rest = query.terms.clone();
        let plain = rest.split_plain(|field| query.vocabulary.fields.offers(field));
        if rest.is_empty() {
            return Self { query, scanner, method: Method::Plain(plain) };
        }
        let key = shared.keys.hash_one((query.terms.to_string(), query.vocabulary.identity()));
        let holdings = snapshot.holdings.iter().filter(|_| query.varies());
        let meanings = holdings.map(|own| {
            let local = query.vocabulary.local(&own.cluster, &own.labels);
            (Arc::clone(&own.cluster), shared.keys.hash_one(local.definition))
        });
        let method = Method::Shared { key, meanings: meanings.collect() };
        Self { query, scanner, method }
    }

    /// Every watch has to divide an entry into the same `changes`.
    pub(super) async fn evaluate(
        &mut self,
        entry: &Arc<Entry>,
        changes: Range<usize>,
        shared: &MatchCache,
    ) -> Result<Result<Matched, Redefined>, Failure> {
        let Self { query, scanner, method } = self;
        let first = changes.start;
        let Method::Shared { key, meanings } = method else {
            return Ok(Ok(Matched { run: None, first }));
        };
        let mut key = *key;
        let local =
            query.varies().then(|| query.vocabulary.local(&entry.cluster, &entry.labels[1]));
        if let Some(local) = &local {
            let meaning = shared.keys.hash_one(&local.definition);
            if *meanings.entry(Arc::clone(&entry.cluster)).or_insert(meaning) != meaning {
                return Ok(Err(Redefined));
            }
            key ^= meaning;
        }
        let open = || {
            let bytes = size_of::<SharedRun>()
                + changes.len() * size_of::<[Result<bool, Box<Failure>>; 2]>();
            let (query, entry, sides) = (query.clone(), Arc::clone(entry), Vec::new());
            let evaluation = Some(Evaluation { query, local, entry, left: changes, sides }).into();
            (
                Arc::new(SharedRun {
                    evaluation,
                    sides: OnceLock::new(),
                    ended: CancellationToken::new(),
                }),
                bytes,
            )
        };
        let run = shared.sides.read((entry.changes[first].0, key), open, Arc::clone);
        run.ended.run_until_cancelled(scanner.finish(Arc::clone(&run))).await.transpose()?;
        Ok(Ok(Matched { run: Some(run), first }))
    }

    /// Whether `object` matches, which is one `side` of the change at `index` in its entry.
    pub(super) fn matches(
        &self,
        matched: &Matched,
        (index, version, side): (usize, Version, usize),
        object: &Object,
        shared: &MatchCache,
    ) -> Result<bool, Failure> {
        let Query { vocabulary, counters, .. } = &self.query;
        let Method::Plain(selector) = &self.method else {
            let sides = matched.run.as_ref().and_then(|run| run.sides.get());
            let outcome = sides.map(|all| all[index - matched.first][side].clone());
            return outcome.unwrap_or(Ok(false)).map_err(|failure| *failure);
        };
        let unpack = || {
            counters.objects_unpacked.increment();
            let values = vocabulary.fields.values(object.unpack().json());
            let bytes = values.heap_bytes();
            (values, bytes)
        };
        let key = (version, side, vocabulary.fields.id());
        Ok(shared.values.read(key, unpack, |values| vocabulary.fields.matches(selector, values)))
    }
}

impl Work for Arc<SharedRun> {
    fn advance(&mut self, end: Instant) -> Result<bool, Failure> {
        let mut slot = self.evaluation.lock();
        let Some(evaluation) = &mut *slot else { return Ok(false) };
        let has_more = evaluation.advance(end)?;
        if let Some(evaluation) = slot.take_if(|_| !has_more) {
            self.sides.get_or_init(|| evaluation.sides);
            self.ended.cancel();
        }
        Ok(has_more)
    }
}

impl Evaluation {
    fn advance(&mut self, end: Instant) -> Result<bool, Failure> {
        if let Some(local) = &self.local {
            self.query.enter(local)?;
            self.local = None;
        }
        for index in self.left.by_ref() {
            let matches =
                |side: Option<&Object>| side.map_or(Ok(false), |own| self.query.matches(own));
            let sides = self.entry.changes[index].1.sides().map(matches);
            self.sides.push(sides.map(|outcome| outcome.map_err(Box::new)));
            if Instant::now() >= end {
                break;
            }
        }
        Ok(!self.left.is_empty())
    }
}
