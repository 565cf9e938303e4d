//! Which keys declare which watches.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Declaration, Shared};
use crate::{Watch, cluster::Demand, federation::Interest, informer::View};

pub(super) struct Ledger<K> {
    by_key: BTreeMap<K, (Declaration, Arc<Interest>)>,
    by_watch: BTreeMap<Watch, Wanted<K>>,
}

struct Wanted<K> {
    keys: BTreeSet<K>,
    view: Arc<View>,
}

impl<K> Default for Ledger<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_watch: BTreeMap::new() }
    }
}

impl<K> Ledger<K> {
    pub(super) fn interests(&self) -> Vec<Arc<Interest>> {
        self.by_key.values().map(|(_, interest)| Arc::clone(interest)).collect()
    }
}

impl<K: Ord + Clone> Ledger<K> {
    pub(super) fn declaration(&self, key: &K) -> Option<&Declaration> {
        self.by_key.get(key).map(|(declaration, _)| declaration)
    }

    pub(super) fn key<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&K>
    where
        K: Borrow<Q>,
    {
        self.by_key.get_key_value(key).map(|(key, _)| key)
    }

    pub(super) fn all_keys(&self) -> impl Iterator<Item = &K> {
        self.by_key.keys()
    }

    pub(super) fn watches(&self) -> impl ExactSizeIterator<Item = (&Watch, &Arc<View>)> {
        self.by_watch.iter().map(|(watch, wanted)| (watch, &wanted.view))
    }

    pub(super) fn view(&self, watch: &Watch) -> Option<&Arc<View>> {
        self.by_watch.get(watch).map(|wanted| &wanted.view)
    }

    pub(super) fn keys(&self, watch: &Watch) -> impl Iterator<Item = &K> + use<'_, K> {
        self.by_watch.get(watch).into_iter().flat_map(|wanted| &wanted.keys)
    }

    /// Sets or withdraws each key's declaration, all in one exchange with the members. Returns the
    /// watches that started, and those that stopped.
    pub(super) fn apply(
        &mut self,
        set: &Shared<K>,
        changes: impl IntoIterator<Item = (K, Option<Declaration>)>,
    ) -> (Vec<Watch>, Vec<Watch>) {
        let (mut added, mut removed) = (Vec::new(), Vec::new());
        let (mut started, mut let_go) = (Vec::new(), BTreeSet::new());
        for (key, declaration) in changes {
            if self.declaration(&key) == declaration.as_ref() {
                continue;
            }
            if let Some((old, interest)) = self.by_key.remove(&key) {
                for watch in old.watches {
                    self.by_watch.get_mut(&watch).map(|wanted| wanted.keys.remove(&key));
                    let_go.insert(watch);
                }
                removed.push(interest);
            }
            if let Some(declaration) = declaration {
                let interest = self.enter(set, &key, &declaration, &mut started);
                added.push(Arc::clone(&interest));
                self.by_key.insert(key, (declaration, interest));
            }
        }
        if !added.is_empty() || !removed.is_empty() {
            set.federation.registry().fleet().exchange(&added, &removed, true);
        }
        let_go.retain(|watch| self.keys(watch).next().is_none());
        let_go.iter().filter_map(|watch| self.by_watch.remove(watch)).for_each(|w| w.view.close());
        (started, let_go.into_iter().collect())
    }

    fn enter(
        &mut self,
        set: &Shared<K>,
        key: &K,
        declaration: &Declaration,
        started: &mut Vec<Watch>,
    ) -> Arc<Interest> {
        let mut demands = Vec::new();
        for watch in &declaration.watches {
            let wanted = self.by_watch.entry(watch.clone()).or_insert_with(|| {
                started.push(watch.clone());
                Wanted {
                    keys: BTreeSet::new(),
                    view: View::new(&set.federation.registry().fleet().host),
                }
            });
            wanted.keys.insert(key.clone());
            if let Ok(watch) = set.confine(watch) {
                let demand = |view| Demand { watch: watch.clone(), view: Arc::clone(view) };
                demands.extend([&set.all, &wanted.view].map(demand));
            }
        }
        set.federation.select(declaration.clusters.clone()).interest(demands)
    }
}
