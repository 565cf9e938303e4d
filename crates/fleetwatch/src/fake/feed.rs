//! Lists and watches, as they go on the wire.

use std::{collections::BTreeMap, future::ready, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream, stream::BoxStream};
use kube::core::{DynamicObject, ListMeta, ObjectMeta, TypeMeta};
use serde::{Deserialize, Serialize};

use super::{
    failure::{Failure, WireStatus, bad_request, too_large},
    request::{Parameters, Selection, Target},
    store::{Change, Name, Store},
};

/// How much of each object the client has asked for.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Whole,
    Metadata,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Shown {
    Whole(Arc<DynamicObject>),
    Metadata {
        #[serde(flatten)]
        types: TypeMeta,
        metadata: Box<ObjectMeta>,
    },
}

impl Form {
    pub(super) fn show(self, object: Arc<DynamicObject>) -> Shown {
        match self {
            Self::Whole => Shown::Whole(object),
            Self::Metadata => {
                Shown::Metadata { types: partial(), metadata: Box::new(object.metadata.clone()) }
            }
        }
    }

    fn types(self, target: &Target) -> TypeMeta {
        match self {
            Self::Whole => target.definition.types(),
            Self::Metadata => partial(),
        }
    }
}

fn partial() -> TypeMeta {
    TypeMeta { api_version: "meta.k8s.io/v1".into(), kind: "PartialObjectMetadata".into() }
}

#[derive(Serialize)]
pub(super) struct List {
    #[serde(flatten)]
    types: TypeMeta,
    metadata: ListMeta,
    items: Vec<Shown>,
}

/// Where the next page of a list begins.
#[derive(Serialize, Deserialize)]
struct Token {
    version: u64,
    from: Name,
}

pub(super) fn list(
    store: &Store,
    target: &Target,
    parameters: &Parameters,
    form: Form,
) -> Result<List, Failure> {
    let selection = Selection::new(target, parameters)?;
    let Token { version, from } = match &parameters.token {
        Some(token) => serde_json::from_str(token)
            .map_err(|_| bad_request("the continue token is not one of this server's"))?,
        None => {
            let asked = reached(store, parameters)?.filter(|_| parameters.exact);
            Token { version: asked.unwrap_or(store.version()), from: Name::default() }
        }
    };
    let objects = store.collection(target.definition.resource())?.at(version)?;
    let mut selected = objects.range::<&Name, _>(&from..).filter(|(_, o)| selection.matches(o));
    let page = selected.by_ref().take(parameters.limit.unwrap_or(usize::MAX));
    let items = page.map(|(_, object)| form.show(Arc::clone(object))).collect();
    let next = selected.next().map(|(name, _)| Token { version, from: Name::clone(name) });
    let metadata = ListMeta {
        resource_version: Some(version.to_string()),
        continue_: next.and_then(|token| serde_json::to_string(&token).ok()),
        ..Default::default()
    };
    let TypeMeta { api_version, kind } = form.types(target);
    Ok(List { types: TypeMeta { api_version, kind: kind + "List" }, metadata, items })
}

/// The version that was asked for, which must not lie in the future.
pub(super) fn reached(store: &Store, parameters: &Parameters) -> Result<Option<u64>, Failure> {
    match parameters.version {
        Some(version) if version > store.version() => Err(too_large(version)),
        version => Ok(version),
    }
}

#[derive(Serialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
enum Event {
    Added(Shown),
    Modified(Shown),
    Deleted(Shown),
    Bookmark(Shown),
    Error(WireStatus),
}

pub(super) fn watch(
    store: &mut Store,
    target: &Target,
    parameters: &Parameters,
    form: Form,
) -> Result<BoxStream<'static, serde_json::Result<Bytes>>, Failure> {
    let (selection, resource) = (Selection::new(target, parameters)?, target.definition.resource());
    let (mut version, mut initial) = (parameters.version.unwrap_or(store.version()), Vec::new());
    if parameters.initial_events.unwrap_or(parameters.version.is_none()) {
        reached(store, parameters)?;
        version = store.version();
        let objects = store.collection(resource)?.at(version)?.into_values();
        let selected = objects.filter(|object| selection.matches(object));
        initial.extend(selected.map(|object| Event::Added(form.show(Arc::clone(object)))));
        if parameters.initial_events.is_some() && parameters.bookmarks {
            initial.push(end_of_initial_events(form.types(target), version));
        }
    }
    let events = match store.follow(resource, version) {
        Ok(changes) => changes
            .filter(move |change| ready(change.version > version))
            .filter_map(move |change| ready(describe(change, &selection, form)))
            .left_stream(),
        // A server accepts the watch before it finds that the version has expired.
        Err(failure) => stream::iter([Event::Error(failure.into())]).right_stream(),
    };
    let end = tokio::time::sleep(parameters.timeout.unwrap_or(Duration::MAX));
    let line = |event| serde_json::to_string(&event).map(|json| Bytes::from(json + "\n"));
    Ok(stream::iter(initial).chain(events).take_until(end).map(line).boxed())
}

fn end_of_initial_events(types: TypeMeta, version: u64) -> Event {
    let metadata = ObjectMeta {
        resource_version: Some(version.to_string()),
        annotations: Some(BTreeMap::from([("k8s.io/initial-events-end".into(), "true".into())])),
        ..Default::default()
    };
    Event::Bookmark(Shown::Metadata { types, metadata: Box::new(metadata) })
}

/// Entering the selection is an add. Leaving it is a delete, with the old body and the new version.
fn describe(change: Change, selection: &Selection, form: Form) -> Option<Event> {
    let selected = |side: Option<Arc<DynamicObject>>| side.filter(|o| selection.matches(o));
    match (selected(change.old), selected(change.new)) {
        (None, None) => None,
        (None, Some(new)) => Some(Event::Added(form.show(new))),
        (Some(_), Some(new)) => Some(Event::Modified(form.show(new))),
        (Some(mut old), None) => {
            Arc::make_mut(&mut old).metadata.resource_version = Some(change.version.to_string());
            Some(Event::Deleted(form.show(old)))
        }
    }
}
