//! Which keys declare which watches.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Declaration, WatchSetInner};
use crate::{Watch, cluster::WatchRequest, federation::Interest, informer::CacheSet};

pub(super) struct Declarations<K> {
    by_key: BTreeMap<K, (Declaration, Arc<Interest>)>,
    by_watch: BTreeMap<Watch, DeclaredWatch<K>>,
}

struct DeclaredWatch<K> {
    keys: BTreeSet<K>,
    cache_set: Arc<CacheSet>,
}

impl<K> Default for Declarations<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_watch: BTreeMap::new() }
    }
}

impl<K> Declarations<K> {
    pub(super) fn interests(&self) -> Vec<Arc<Interest>> {
        self.by_key.values().map(|(_, interest)| Arc::clone(interest)).collect()
    }
}

impl<K: Ord + Clone> Declarations<K> {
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

    pub(super) fn watches(&self) -> impl ExactSizeIterator<Item = (&Watch, &Arc<CacheSet>)> {
        self.by_watch.iter().map(|(watch, declared)| (watch, &declared.cache_set))
    }

    pub(super) fn cache_set(&self, watch: &Watch) -> Option<&Arc<CacheSet>> {
        self.by_watch.get(watch).map(|declared| &declared.cache_set)
    }

    pub(super) fn keys(&self, watch: &Watch) -> impl Iterator<Item = &K> + use<'_, K> {
        self.by_watch.get(watch).into_iter().flat_map(|declared| &declared.keys)
    }

    /// Sets or withdraws each key's declaration, in one step for each member. Returns the watches
    /// that started, and those that stopped.
    pub(super) fn apply(
        &mut self,
        set: &WatchSetInner<K>,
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
                    self.by_watch.get_mut(&watch).map(|declared| declared.keys.remove(&key));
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
            set.federation.registry().fleet().update_watches(&added, &removed, true);
        }
        let_go.retain(|watch| self.keys(watch).next().is_none());
        let_go
            .iter()
            .filter_map(|watch| self.by_watch.remove(watch))
            .for_each(|w| w.cache_set.close());
        (started, let_go.into_iter().collect())
    }

    fn enter(
        &mut self,
        set: &WatchSetInner<K>,
        key: &K,
        declaration: &Declaration,
        started: &mut Vec<Watch>,
    ) -> Arc<Interest> {
        let mut requests = Vec::new();
        for watch in &declaration.watches {
            let declared = self.by_watch.entry(watch.clone()).or_insert_with(|| {
                started.push(watch.clone());
                DeclaredWatch {
                    keys: BTreeSet::new(),
                    cache_set: CacheSet::new(&set.federation.registry().fleet().host),
                }
            });
            declared.keys.insert(key.clone());
            if let Ok(watch) = set.confine(watch) {
                let request = |cache_set| WatchRequest {
                    watch: watch.clone(),
                    cache_set: Arc::clone(cache_set),
                };
                requests.extend([&set.all, &declared.cache_set].map(request));
            }
        }
        set.federation.select(declaration.clusters.clone()).interest(requests)
    }
}
