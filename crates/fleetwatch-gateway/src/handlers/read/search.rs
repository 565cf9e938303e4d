//! Finding the objects of a snapshot that match a query.

use std::sync::Arc;

use fleetwatch::Object;

use super::{
    cursor::{Cursor, Matches},
    filter::{Filter, Query},
    found::Found,
    scan::{Scanner, Visitor},
};
use crate::{
    failure::Failure,
    store::{MemberSnapshot, Snapshot},
};

struct Search {
    query: Query,
    found: Found,
}

impl Scanner {
    /// The whole snapshot is searched before anything is sent, since only then is it known what to
    /// warn of. Without a query there is nothing to do.
    pub(super) async fn search(
        &self,
        snapshot: &Arc<Snapshot>,
        filter: Filter,
    ) -> Result<Matches, Failure> {
        let mut matching = Matches { filter, found: None };
        if let Some(query) = matching.filter.query.clone() {
            let search = Search { query, found: Found::default() };
            let Search { query, mut found } = self.walk(snapshot, matching.clone(), search).await?;
            found.unseen = query.matcher.unseen().map(ToString::to_string).collect();
            found.unordered = query.matcher.unordered().map(str::to_owned).collect();
            matching.found = Some(found.into());
        }
        Ok(matching)
    }
}

impl Visitor for Search {
    fn enter(&mut self, holding: &MemberSnapshot) -> Result<(), Failure> {
        if !self.query.varies() {
            return Ok(());
        }
        let local = self.query.vocabulary.local(&holding.cluster, &holding.labels);
        self.query.enter(&local)
    }

    fn visit(&mut self, at: Cursor, object: &Object) -> Result<(), Failure> {
        self.found.has_examined = true;
        if self.query.matches(object)? {
            self.found.insert(at.holding, at.place);
        }
        Ok(())
    }
}
