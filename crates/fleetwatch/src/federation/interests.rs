//! Which watches are wanted in which members.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use indexmap::IndexMap;

use crate::{ClusterSelector, Member, cluster::WatchRequest};

/// Some watches, and the members in which they are to run.
pub(crate) struct Interest {
    pub(crate) selector: ClusterSelector,
    pub(crate) requests: Vec<WatchRequest>,
}

/// Interests by their addresses.
type Set = IndexMap<usize, Arc<Interest>>;

/// All the interests of a registry. A program may have one for each member, so those whose
/// selectors name their members are kept under those names, and are never compared with other
/// members.
#[derive(Default)]
pub(super) struct Interests {
    by_name: BTreeMap<String, Set>,
    unnamed: Set,
}

impl Interest {
    pub(super) fn selects(&self, member: &Member) -> bool {
        #[cfg(test)]
        tests::COMPARISONS.set(tests::COMPARISONS.get() + 1);
        self.selector.matches(&member.name, &member.labels)
    }

    /// The values in `members` whose names the selector could match.
    pub(super) fn candidates<'a, T>(&self, members: &'a BTreeMap<Arc<str>, T>) -> Vec<&'a T> {
        match self.selector.required_names() {
            Some(names) => names.into_iter().filter_map(|name| members.get(name)).collect(),
            None => members.values().collect(),
        }
    }
}

impl Interests {
    pub(super) fn insert(&mut self, interest: &Arc<Interest>) {
        let file = |set: &mut Set| drop(set.insert(address(interest), Arc::clone(interest)));
        let Some(names) = interest.selector.required_names() else {
            return file(&mut self.unnamed);
        };
        names.into_iter().for_each(|name| file(self.by_name.entry(name.to_owned()).or_default()));
    }

    pub(super) fn remove(&mut self, interest: &Arc<Interest>) {
        self.unnamed.swap_remove(&address(interest));
        for name in interest.selector.required_names().into_iter().flatten() {
            if let Entry::Occupied(mut set) = self.by_name.entry(name.to_owned()) {
                set.get_mut().swap_remove(&address(interest));
                if set.get().is_empty() {
                    set.remove();
                }
            }
        }
    }

    /// The watches of the interests that select `member`, leaving out those that also select
    /// `other`. With a member's new and old description, those are the watches that it gains.
    pub(super) fn requests<'a>(
        &'a self,
        member: &'a Member,
        other: Option<&'a Member>,
    ) -> impl Iterator<Item = &'a WatchRequest> {
        let named = self.by_name.get(&*member.name).into_iter().flat_map(Set::values);
        (self.unnamed.values().chain(named))
            .filter(move |own| own.selects(member) && !other.is_some_and(|m| own.selects(m)))
            .flat_map(|interest| &interest.requests)
    }
}

fn address(interest: &Arc<Interest>) -> usize {
    Arc::as_ptr(interest).addr()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use crate::{
        ClusterRegistry, ClusterSelector, Connection, Error, Federation, Member, Reason, WatchSet,
    };

    thread_local! {
        /// How often an interest has been held against a member.
        pub(super) static COMPARISONS: Cell<usize> = const { Cell::new(0) };
    }

    #[tokio::test]
    async fn a_declaration_for_one_member_is_held_against_no_other_whichever_comes_first() {
        const MEMBERS: usize = 100;
        let registry = ClusterRegistry::default();
        let set = WatchSet::new(Federation::new(registry.clone()));
        let off = Connection::unusable(Error::new(Reason::Unreachable, "switched off"));
        let join = |name: &str| registry.insert(Member::new(name, off.clone()));
        let declare = |name: &str| {
            let pods = ["pods".parse().unwrap()];
            set.declare(name.to_owned(), pods, ClusterSelector::names([name])).unwrap();
        };
        for number in 0..MEMBERS / 2 {
            let (early, late) = (format!("early-{number}"), format!("late-{number}"));
            join(&early);
            declare(&early);
            declare(&late);
            join(&late);
        }
        assert_eq!((set.all().report().caches().len(), COMPARISONS.get()), (MEMBERS, MEMBERS));

        set.withdraw("late-7");
        registry.remove("late-7");
        join("late-7");
        assert_eq!(set.all().report().caches().len(), MEMBERS - 1);
    }
}
