//! A walk through a snapshot that can be put down and taken up.

use std::ops::{ControlFlow, Range};

use super::{STRIDE, filter::Filter};
use crate::{
    request::Selection,
    store::{Holding, Snapshot, Stored},
};

/// The next object to look at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Cursor {
    pub(super) holding: usize,
    pub(super) place: usize,
}

impl Cursor {
    /// Offers the matches among the next few objects to `take`. One at which that breaks is offered
    /// again by the next call. Returns whether there may be more.
    pub(super) fn step(
        &mut self,
        snapshot: &Snapshot,
        filter: &Filter,
        mut take: impl FnMut(&Stored) -> ControlFlow<()>,
    ) -> bool {
        let mut budget = STRIDE;
        while let Some(holding) = snapshot.holdings.get(self.holding) {
            let range = self.rest_of(holding, &filter.selection);
            for (place, stored) in holding.objects.iter(range) {
                self.place = place;
                if budget == 0 || (filter.matches(&stored.object) && take(stored).is_break()) {
                    return true;
                }
                budget -= 1;
            }
            *self = Self { holding: self.holding + 1, place: 0 };
        }
        false
    }

    /// How many objects are left, before selectors.
    pub(super) fn remaining(self, snapshot: &Snapshot, selection: &Selection) -> usize {
        let cursors = std::iter::once(self).chain(std::iter::repeat(Self::default()));
        let holdings = snapshot.holdings.iter().skip(self.holding).zip(cursors);
        holdings
            .map(|(holding, cursor)| holding.objects.count(cursor.rest_of(holding, selection)))
            .sum()
    }

    fn rest_of(self, holding: &Holding, selection: &Selection) -> Range<usize> {
        let all = holding.objects.range(selection.namespace.as_deref(), selection.name.as_deref());
        all.start.max(self.place)..all.end
    }
}
