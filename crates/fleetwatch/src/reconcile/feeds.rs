//! From the events of other informers to keys.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind},
};

use futures::{StreamExt, stream, stream::BoxStream};
use serde::Deserialize;

use super::{
    Predicate,
    priority::{Priorities, Priority, Trigger},
};
use crate::{CacheState, CacheStatus, Event, Federation, Informer, Key, Object, Query};

pub(super) type Feed = BoxStream<'static, Trigger>;

pub(super) fn objects<I, M>(informer: &Informer, predicate: Predicate, map: M) -> Feed
where
    I: IntoIterator<Item = Key>,
    M: Fn(&Object) -> I + Send + 'static,
{
    mapped(informer, predicate, move |event| versions(event).flat_map(&map).collect())
}

pub(super) fn states<I, M>(informer: &Informer, map: M) -> Feed
where
    I: IntoIterator<Item = Key>,
    M: Fn(&CacheStatus) -> I + Send + 'static,
{
    mapped(informer, Predicate::always(), move |event| match event {
        Event::State(status) | Event::Detached(status) => map(status).into_iter().collect(),
        _ => Vec::new(),
    })
}

pub(super) fn owners(owners: Informer, owned: &Informer, predicate: Predicate) -> Feed {
    mapped(owned, predicate, move |event| match event {
        Event::State(status) if status.state() == CacheState::Synced => {
            let all = owners.snapshot(&Query::all().cluster(status.cluster()));
            all.objects().iter().map(Object::key).collect()
        }
        _ => versions(event).flat_map(|object| owners_of(object, &owners)).collect(),
    })
}

/// Every object of `informer`, whenever `fleet` gains or loses a member or one is relabelled.
pub(super) fn members(informer: Informer, fleet: Federation) -> Feed {
    let (changes, mut known) = (fleet.registry().member_changes(), BTreeMap::new());
    let keys = move |names: BTreeSet<String>| {
        let mut has_changed = false;
        for name in names {
            let labels = fleet.registry().get(&name).map(|member| member.labels());
            has_changed |= match labels.filter(|labels| fleet.selects(&name, labels)) {
                Some(labels) => known.insert(name, labels.clone()) != Some(labels),
                None => known.remove(&name).is_some(),
            };
        }
        let all = has_changed.then(|| informer.snapshot(&Query::all()));
        stream::iter(all.into_iter().flatten().map(|object| (object.key(), Priority::Review)))
    };
    changes.flat_map(keys).boxed()
}

fn mapped<M>(informer: &Informer, predicate: Predicate, map: M) -> Feed
where
    M: Fn(&Event) -> Vec<Key> + Send + 'static,
{
    let mut priorities = Priorities::default();
    let triggers = move |event: Event| {
        let priority = priorities.of(&event);
        let keys = || if predicate.passes(&event) { map(&event) } else { Vec::new() };
        let keys = catch_unwind(AssertUnwindSafe(keys)).unwrap_or_else(|_| {
            tracing::error!(cluster = event.cluster(), "a function that maps to keys panicked");
            Vec::new()
        });
        stream::iter(keys.into_iter().map(move |key| (key, priority)))
    };
    informer.events().flat_map(triggers).boxed()
}

fn versions(event: &Event) -> impl Iterator<Item = &Object> {
    let old = match event {
        Event::Updated { old, .. } if !event.is_resync() => Some(old),
        _ => None,
    };
    old.into_iter().chain(event.object())
}

/// A reference names a kind, which the owners' caches map to its resource. An owner whose cache
/// has not been resolved yet is passed over: it runs anyway when that syncs.
fn owners_of(object: &Object, owners: &Informer) -> Vec<Key> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Reference {
        api_version: String,
        kind: String,
        name: String,
    }
    let key = |reference: Reference| {
        let group = reference.api_version.split_once('/').map_or("", |(group, _)| group);
        let resource = owners.view().with_caches_of(object.cluster(), |caches| {
            let mut resources = caches.filter_map(|cache| cache.spec().resource.as_ref());
            resources.find(|own| own.group() == group && own.kind() == reference.kind).cloned()
        })?;
        let namespace = if resource.is_namespaced() { object.namespace()? } else { "" };
        let resource = resource.group_resource().clone();
        Some(Key::new(object.cluster(), resource, &reference.name).within(namespace))
    };
    let references = object.field::<Vec<Reference>>("/metadata/ownerReferences").ok().flatten();
    references.into_iter().flatten().filter_map(key).collect()
}
