//! From the events of other informers to keys.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind},
};

use futures::{Stream, StreamExt, future::Either, stream, stream::BoxStream};
use serde::Deserialize;

use super::{
    Predicate,
    gate::{Gain, Gate},
    priority::{Priorities, Priority, Trigger},
};
use crate::{CacheState, CacheStatus, Event, Federation, Informer, Key, Object, Query};

/// A source of triggers, which starts once it is known which keys the replica may run.
pub(super) type Feed = Box<dyn FnOnce(&Gate) -> BoxStream<'static, Trigger> + Send>;

pub(super) fn keys(triggers: impl Stream<Item = Trigger> + Send + 'static) -> Feed {
    Box::new(|_| triggers.boxed())
}

/// Triggers the objects of `informer` that become this replica's when it gains a member or the
/// leadership.
pub(super) fn gained(informer: Informer) -> Feed {
    Box::new(|gate| {
        let objects = move |gain| {
            let queries = match gain {
                Gain::Leadership => vec![Query::all()],
                Gain::Members(names) => {
                    names.iter().map(|name| Query::all().cluster(name)).collect()
                }
            };
            stream::iter(Vec::from_iter(queries.iter().flat_map(|query| informer.snapshot(query))))
        };
        gate.gains().flat_map(objects).map(|object| (object.key(), Priority::Routine)).boxed()
    })
}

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
    let triggers = move |names: BTreeSet<String>| {
        let mut has_changed = false;
        for name in names {
            let labels = fleet.registry().get(&name).map(|member| member.labels());
            has_changed |= match labels.filter(|labels| fleet.selects(&name, labels)) {
                Some(labels) => known.insert(name, labels.clone()) != Some(labels),
                None => known.remove(&name).is_some(),
            };
        }
        let all = has_changed.then(|| informer.snapshot(&Query::all()));
        stream::iter(all.into_iter().flatten().map(|object| (object.key(), Priority::Routine)))
    };
    keys(changes.flat_map(triggers))
}

/// The keys that `map` gives for each event. When the replica gains keys, it also gives those that
/// a new subscriber would hear of.
fn mapped<M>(informer: &Informer, predicate: Predicate, map: M) -> Feed
where
    M: Fn(&Event) -> Vec<Key> + Send + 'static,
{
    let (informer, mut priorities) = (informer.clone(), Priorities::default());
    let keys_of = move |event: &Event| {
        let keys = || if predicate.passes(event) { map(event) } else { Vec::new() };
        catch_unwind(AssertUnwindSafe(keys)).unwrap_or_else(|_| {
            tracing::error!(cluster = event.cluster(), "a function that maps to keys panicked");
            Vec::new()
        })
    };
    Box::new(move |gate| {
        let inputs =
            stream::select(informer.events().map(Either::Left), gate.gains().map(Either::Right));
        let triggers = inputs.flat_map(move |input| {
            let (keys, priority) = match input {
                Either::Left(event) => (keys_of(&event), priorities.of(&event)),
                Either::Right(gain) => {
                    let keys = present(&informer).flat_map(|event| keys_of(&event));
                    (keys.filter(|key| gain.includes(key.cluster())).collect(), Priority::Routine)
                }
            };
            stream::iter(keys.into_iter().map(move |key| (key, priority)))
        });
        triggers.boxed()
    })
}

/// The events with which a subscription would begin.
fn present(informer: &Informer) -> impl Iterator<Item = Event> + use<> {
    let snapshot = informer.snapshot(&Query::all());
    let states = snapshot.report().caches().to_vec();
    snapshot.into_iter().map(Event::Added).chain(states.into_iter().map(Event::State))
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
        let resource = owners.cache_set().with_caches_of(object.cluster(), |caches| {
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
