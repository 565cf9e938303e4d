//! Finding the objects of a snapshot that match a query.

use std::sync::Arc;

use fleetwatch::Object;

use super::{
    cursor::{Cursor, Sieve},
    filter::{Filter, Query},
    found::Found,
    scan::{Scanner, Visitor},
};
use crate::{
    failure::Failure,
    store::{Holding, Snapshot},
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
    ) -> Result<Sieve, Failure> {
        let mut sieve = Sieve { filter, found: None };
        if let Some(query) = sieve.filter.query.clone() {
            let search = Search { query, found: Found::default() };
            let Search { query, mut found } = self.walk(snapshot, sieve.clone(), search).await?;
            found.unseen = query.matcher.unseen().map(ToString::to_string).collect();
            found.unordered = query.matcher.unordered().map(str::to_owned).collect();
            sieve.found = Some(found.into());
        }
        Ok(sieve)
    }
}

impl Visitor for Search {
    fn enter(&mut self, holding: &Holding) -> Result<(), Failure> {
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
