//! Which entries the log has to give up.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use foldhash::HashMap;
use tokio::time::Instant;

use crate::{resource::ResourceKey, version::Version};

/// How long a list, a join or a leave is left out of the log's size, so that it expires no watch.
const GRACE: Duration = Duration::from_mins(1);

/// No client needs more history than this.
const MAX_AGE: Duration = Duration::from_mins(15);

/// Once nothing has changed for this long, the open watches have caught up. The log then shrinks to
/// this size, so that the process gives back the memory of what was deleted.
const QUIET: Duration = Duration::from_secs(30);
const QUIET_BYTES: usize = 8 << 20;

/// A member loses at least this fraction of the limit at a time, which spares a search for each entry.
const STEPS: usize = 256;

/// One limit for the whole log. The member that takes the most of it loses its oldest entries
/// first, so one that floods does not shorten the history of the others.
#[derive(Debug)]
pub(super) struct Budget {
    accounts: HashMap<Arc<str>, MemberUsage>,
    /// The member and the last version of each entry in its time of grace, oldest first.
    graced: VecDeque<(Instant, Arc<str>, Version)>,
    bytes: usize,
    /// Those of `bytes` that count against the limit.
    counted: usize,
    limit: usize,
    /// The time and the last version of the newest entry.
    newest: Option<(Instant, Version)>,
}

#[derive(Debug, Default)]
struct MemberUsage {
    /// Oldest first.
    entries: VecDeque<EntrySize>,
    counted: usize,
}

/// Stands for one entry.
#[derive(Debug)]
pub(super) struct EntrySize {
    pub(super) resource: ResourceKey,
    pub(super) last: Version,
    time: Instant,
    bytes: usize,
    is_counted: bool,
}

impl EntrySize {
    pub(super) fn new(resource: ResourceKey, last: Version, bytes: usize) -> Self {
        Self { resource, last, time: Instant::now(), bytes, is_counted: true }
    }

    fn counted(&self) -> usize {
        if self.is_counted { self.bytes } else { 0 }
    }
}

impl Budget {
    pub(super) fn new(limit: usize) -> Self {
        let (accounts, graced) = Default::default();
        Self { accounts, graced, bytes: 0, counted: 0, limit, newest: None }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn charge(&mut self, cluster: &Arc<str>, mut receipt: EntrySize, is_bulk: bool) {
        if is_bulk {
            receipt.is_counted = false;
            self.graced.push_back((receipt.time, Arc::clone(cluster), receipt.last));
        }
        let account = self.accounts.entry(Arc::clone(cluster)).or_default();
        account.counted += receipt.counted();
        self.counted += receipt.counted();
        self.bytes += receipt.bytes;
        self.newest = Some((receipt.time, receipt.last));
        // The entries of one update come by resource, and not by version.
        let at = account.entries.partition_point(|own| own.last < receipt.last);
        account.entries.insert(at, receipt);
    }

    /// Takes out what is past the limit. The newest entry may be of any size, while it is new.
    pub(super) fn take_excess(&mut self) -> Vec<EntrySize> {
        self.end_grace();
        let Some((time, newest)) = self.newest else { return Vec::new() };
        let limit = if time.elapsed() < QUIET { self.limit } else { self.limit.min(QUIET_BYTES) };
        let is_spared = |receipt: &EntrySize| receipt.last == newest && time.elapsed() < QUIET;
        let mut taken = Vec::new();
        while self.counted > limit {
            let largest = self.accounts.values_mut().max_by_key(|account| account.counted);
            // The others lose nothing for one member's entry that is too large by itself.
            let Some(account) = largest.filter(|own| !own.entries.front().is_none_or(is_spared))
            else {
                break;
            };
            let goal = account.counted.saturating_sub(1 + limit / STEPS);
            while account.counted > goal
                && let Some(receipt) = account.entries.pop_front_if(|own| !is_spared(own))
            {
                account.counted -= receipt.counted();
                self.counted -= receipt.counted();
                self.bytes -= receipt.bytes;
                taken.push(receipt);
            }
        }
        taken
    }

    pub(super) fn take_expired(&mut self) -> Vec<EntrySize> {
        let (now, mut taken) = (Instant::now(), Vec::new());
        self.accounts.retain(|_, account| {
            while let Some(receipt) = account.entries.pop_front_if(|own| now - own.time >= MAX_AGE)
            {
                account.counted -= receipt.counted();
                self.counted -= receipt.counted();
                self.bytes -= receipt.bytes;
                taken.push(receipt);
            }
            account.entries.shrink_to(4 * account.entries.len());
            !account.entries.is_empty()
        });
        taken
    }

    fn end_grace(&mut self) {
        while let Some((_, cluster, last)) =
            self.graced.pop_front_if(|(time, ..)| time.elapsed() >= GRACE)
        {
            if let Some(account) = self.accounts.get_mut(&cluster)
                && let Ok(at) = account.entries.binary_search_by_key(&last, |own| own.last)
            {
                account.entries[at].is_counted = true;
                account.counted += account.entries[at].bytes;
                self.counted += account.entries[at].bytes;
            }
        }
    }
}
