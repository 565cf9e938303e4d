//! Which source gets a name that several claim.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{Error, Member, Reason};

/// Numbers the sources in the order in which they were made. A lower number wins a clash.
pub(super) type SourceId = usize;

#[derive(Default)]
pub(super) struct NameClaims {
    /// For each name, every member that claims it, with the winner first.
    by_name: BTreeMap<Arc<str>, Vec<(SourceId, Member)>>,
}

impl NameClaims {
    pub(super) fn winner(&self, name: &str) -> Option<&Member> {
        self.by_name.get(name)?.first().map(|(_, member)| member)
    }

    /// Replaces the source's claim of the same name and origin, if it has one.
    pub(super) fn insert(&mut self, source: SourceId, member: Member) {
        let claims = self.by_name.entry(Arc::clone(&member.name)).or_default();
        match claims.iter_mut().find(|(own, old)| *own == source && old.origin == member.origin) {
            Some((_, old)) => *old = member,
            None => claims.push((source, member)),
        }
        claims.sort_by_key(|(source, member)| (*source, member.created));
    }

    pub(super) fn remove(&mut self, source: SourceId, name: &str) {
        if let Some(claims) = self.by_name.get_mut(name) {
            claims.retain(|(own, _)| *own != source);
            if claims.is_empty() {
                self.by_name.remove(name);
            }
        }
    }

    /// Sets all of a source's claims, and returns the names that this may concern.
    pub(super) fn replace(&mut self, source: SourceId, members: Vec<Member>) -> BTreeSet<Arc<str>> {
        let claimed =
            self.by_name.iter().filter(|(_, all)| all.iter().any(|(own, _)| *own == source));
        let mut names: BTreeSet<_> = claimed.map(|(name, _)| Arc::clone(name)).collect();
        // A claim that stays is updated in place, so that it still wins over later claims of the
        // same rank.
        let staying: BTreeSet<_> = members.iter().map(|new| (&new.name, &new.origin)).collect();
        self.by_name.retain(|name, claims| {
            claims.retain(|(own, old)| *own != source || staying.contains(&(name, &old.origin)));
            !claims.is_empty()
        });
        for member in members {
            names.insert(Arc::clone(&member.name));
            self.insert(source, member);
        }
        names
    }

    /// One error for each claim that lost.
    pub(super) fn clashes(&self, source_name: impl Fn(SourceId) -> String) -> Vec<Error> {
        let origin = |(source, member): &(SourceId, Member)| match member.origin.as_str() {
            "" => source_name(*source),
            origin => origin.to_owned(),
        };
        let contested =
            self.by_name.iter().filter_map(|(name, all)| Some((name, all.split_first()?)));
        let mut clashes = Vec::new();
        for (name, (winner, losers)) in contested {
            clashes.extend(losers.iter().map(|loser| {
                let (winner, loser) = (origin(winner), origin(loser));
                let message = format!(
                    "the member name {name:?} is taken by {winner}, so {loser} is ignored; rename one of them"
                );
                Error::new(Reason::Conflict, message)
            }));
        }
        clashes
    }
}
