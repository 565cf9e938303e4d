//! A walk through a snapshot that can be put down and taken up.

use std::{
    ops::{ControlFlow, Range},
    sync::Arc,
};

use super::{STRIDE, filter::Filter, found::Found};
use crate::{
    request::Selection,
    store::{MemberSnapshot, Snapshot, Stored},
};

/// The next object to look at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cursor {
    pub(super) holding: usize,
    pub(super) place: usize,
}

/// Tells which objects of one snapshot a request is about.
#[derive(Clone)]
pub(super) struct Matches {
    pub(super) filter: Filter,
    /// What a scan has made of the filter's query. Without it, the query is not looked at.
    pub(super) found: Option<Arc<Found>>,
}

impl Cursor {
    /// Offers the matches among the next few objects to `take`. One at which that breaks is offered
    /// again by the next call. Returns whether there may be more.
    pub(super) fn step(
        &mut self,
        snapshot: &Snapshot,
        Matches { filter, found }: &Matches,
        mut take: impl FnMut(Self, &Stored) -> ControlFlow<()>,
    ) -> bool {
        let mut budget = STRIDE;
        while let Some(holding) = snapshot.holdings.get(self.holding) {
            let range = self.rest_of(holding, &filter.selection);
            for (place, stored) in holding.objects.iter(range) {
                self.place = place;
                let matches = || match found {
                    Some(found) => found.contains(self.holding, place),
                    None => filter.matches_header(&stored.object),
                };
                if budget == 0 || (matches() && take(*self, stored).is_break()) {
                    return true;
                }
                budget -= 1;
            }
            *self = Self { holding: self.holding + 1, place: 0 };
        }
        false
    }

    /// Touches the objects of the next step. In a loop this tight, their waits for memory overlap.
    pub(super) fn warm(self, snapshot: &Snapshot, selection: &Selection) {
        let Some(holding) = snapshot.holdings.get(self.holding) else { return };
        let next = holding.objects.iter(self.rest_of(holding, selection)).take(STRIDE);
        std::hint::black_box(next.map(|(_, stored)| stored.object.cluster().len()).sum::<usize>());
    }

    /// How many objects are left, before selectors.
    pub(super) fn remaining(self, snapshot: &Snapshot, selection: &Selection) -> usize {
        let cursors = std::iter::once(self).chain(std::iter::repeat(Self::default()));
        let holdings = snapshot.holdings.iter().skip(self.holding).zip(cursors);
        holdings
            .map(|(holding, cursor)| holding.objects.count(cursor.rest_of(holding, selection)))
            .sum()
    }

    fn rest_of(self, holding: &MemberSnapshot, selection: &Selection) -> Range<usize> {
        let all = holding.objects.range(selection.namespace.as_deref(), selection.name.as_deref());
        all.start.max(self.place)..all.end
    }
}
