//! From the events of other informers to keys.

use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::{StreamExt, stream, stream::BoxStream};
use serde::Deserialize;

use crate::{CacheState, CacheStatus, Event, Informer, Key, Object, Query};

pub(super) type Feed = BoxStream<'static, Key>;

pub(super) fn objects<I, M>(informer: &Informer, map: M) -> Feed
where
    I: IntoIterator<Item = Key>,
    M: Fn(&Object) -> I + Send + 'static,
{
    mapped(informer, move |event| versions(event).flat_map(&map).collect())
}

pub(super) fn states<I, M>(informer: &Informer, map: M) -> Feed
where
    I: IntoIterator<Item = Key>,
    M: Fn(&CacheStatus) -> I + Send + 'static,
{
    mapped(informer, move |event| match event {
        Event::State(status) | Event::Detached(status) => map(status).into_iter().collect(),
        _ => Vec::new(),
    })
}

pub(super) fn owners(owners: Informer, owned: &Informer) -> Feed {
    mapped(owned, move |event| match event {
        Event::State(status) if status.state() == CacheState::Synced => {
            let all = owners.snapshot(&Query::all().cluster(status.cluster()));
            all.objects().iter().map(Object::key).collect()
        }
        _ => versions(event).flat_map(|object| owners_of(object, &owners)).collect(),
    })
}

fn mapped<M>(informer: &Informer, map: M) -> Feed
where
    M: Fn(&Event) -> Vec<Key> + Send + 'static,
{
    let keys = move |event: Event| {
        stream::iter(catch_unwind(AssertUnwindSafe(|| map(&event))).unwrap_or_else(|_| {
            tracing::error!(cluster = event.cluster(), "a function that maps to keys panicked");
            Vec::new()
        }))
    };
    informer.events().flat_map(keys).boxed()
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
