//! Get, list and watch, and the steps that they share.

mod cursor;
mod get;
mod list;
mod snapshots;
mod watch;

use std::sync::Arc;

use fleetwatch::{Discovery, FieldSelector, LabelSelector};
use http::{HeaderMap, Response};

pub(crate) use self::snapshots::Snapshots;
use crate::{
    Body,
    accept::{self, Shape},
    access::{Attributes, Identity},
    coverage::Coverage,
    encode::Encoder,
    failure::Failure,
    fields::Fields,
    gateway::Shared,
    index::{Snapshot, Version},
    params::Params,
    route::{Target, View},
    selection::{CLUSTER_LABEL, Filter, Selection},
};

/// How many bytes are gathered before they are sent.
const CHUNK: usize = 64 << 10;

/// Room for a chunk and for the object that fills it, so that the buffer seldom has to grow.
const CHUNK_ROOM: usize = CHUNK + CHUNK / 4;

/// How many objects are looked at between two chances for other work.
const STRIDE: usize = 512;

/// A request that has been allowed.
struct Read {
    shared: Arc<Shared>,
    target: Target,
    params: Params,
    selection: Selection,
    shape: Shape,
}

/// What it takes to answer from one snapshot.
struct Plan {
    filter: Filter,
    encoder: Encoder,
    coverage: Coverage,
}

pub(crate) async fn answer(
    shared: Arc<Shared>,
    identity: &Identity,
    (view, target): (View, Target),
    query: &str,
    headers: &HeaderMap,
) -> Result<Response<Body>, Failure> {
    let mut params = Params::parse(query)?;
    let shape = Shape::negotiate(headers, params.include)?;
    let verb = match target.name {
        _ if target.watch => "watch",
        Some(_) => "get",
        None if params.watch => "watch",
        None => "list",
    };
    let permit = match verb {
        "watch" => shared.watches.admit()?,
        _ => shared.requests.admit()?,
    };
    let (mut labels, mut fields) =
        (std::mem::take(&mut params.labels), std::mem::take(&mut params.fields));
    if verb == "get" {
        // A get takes no selectors, except to leave members out.
        let members = view.member().is_none().then(|| labels.split_off(CLUSTER_LABEL));
        (labels, fields) =
            (members.unwrap_or_else(LabelSelector::default), FieldSelector::default());
    }
    let address = (target.namespace.as_deref(), target.name.as_deref());
    let selection = Selection::new(view, address, labels, fields);
    let attributes = Attributes {
        verb,
        resource: &target.resource.resource,
        namespace: target.namespace.as_deref(),
        name: selection.name.as_deref(),
    };
    shared.access.authorize(identity, &selection.members, &attributes).await?;
    shared.check_member(&selection.view)?;

    let read = Read { shared, target, params, selection, shape };
    match verb {
        "get" => read.get(),
        "list" => read.list(accept::gzip(headers), permit).await,
        _ => read.watch(identity, permit),
    }
}

impl Read {
    /// The present state of the resource in the selected members.
    fn snapshot(&self) -> Result<Snapshot, Failure> {
        let members = &self.selection.members;
        let index = self.shared.index.read();
        let Some(mut snapshot) = index.snapshot(&self.target.resource, members) else {
            let unresolved = index.unresolved(members).cloned();
            drop(index);
            return Err(match unresolved {
                Some(cache) => Failure::unavailable(format!("there is no data ({cache})")),
                None => self.not_cached(),
            });
        };
        // A member without any cache is not in the index, and must not pass for an empty one.
        let named = members.named().into_iter().flatten().filter(|name| members.contains(name));
        let unknown: Vec<_> = named.filter(|n| !index.members.contains_key(n.as_str())).collect();
        drop(index);
        for name in unknown.into_iter().filter(|name| self.shared.registry.get(name).is_some()) {
            snapshot.add_idle_member(name);
        }
        Ok(snapshot)
    }

    /// Clients take a 404 for one object to mean that it is absent. So that is the answer only if
    /// each member is known not to serve the resource.
    fn not_cached(&self) -> Failure {
        let key = &self.target.resource;
        let message = format!("the gateway does not cache {} at {}", key.resource, key.version);
        let lacks_it = |own: &Discovery| {
            own.is_complete_for(key.resource.group())
                && own.resources().all(|info| *info.group_resource() != key.resource)
        };
        let is_served_nowhere = || {
            let members = self.shared.registry.members().into_iter();
            let mut selected = members.filter(|each| self.selection.members.contains(each.name()));
            selected.all(|member| member.discovery().is_some_and(|own| lacks_it(&own)))
        };
        match self.target.name.is_none() || is_served_nowhere() {
            true => Failure::not_found(message),
            false => Failure::bad_request(message),
        }
    }

    fn plan(&self, snapshot: &Snapshot) -> Result<Plan, Failure> {
        let Self { shared, target, selection, shape, .. } = self;
        let resource = &snapshot.resource;
        let is_misplaced = match resource.is_namespaced() {
            true => target.namespace.is_none() && target.name.is_some(),
            false => target.namespace.is_some(),
        };
        if is_misplaced {
            return Err(Failure::no_route());
        }
        let definition = shared.definitions.for_snapshot(snapshot);
        let (group, version, crd) = (resource.group(), resource.version(), definition.as_deref());
        let fields = match selection.fields.is_empty() {
            true => Default::default(),
            false => Fields::for_resource(group, version, resource.plural(), crd)
                .check(&selection.fields)
                .map_err(Failure::bad_request)?,
        };
        let filter = Filter::new(selection.clone(), fields);
        Ok(Plan {
            coverage: Coverage::assess(snapshot, &filter, shape.has_whole_objects()),
            encoder: Encoder::new(Arc::clone(shared), &selection.view, *shape, resource, crd),
            filter,
        })
    }

    /// Refuses a version that this gateway has not given out.
    fn check_version(&self, now: Version) -> Result<(), Failure> {
        match self.params.version {
            Some(version) if !now.descends_from(version) => Err(Failure::expired(format!(
                "resource version {version} is not from this run of this gateway; list again"
            ))),
            _ => Ok(()),
        }
    }

    fn is_strict(&self) -> bool {
        self.selection.view.is_strict()
    }
}

fn too_old(version: Version) -> Failure {
    Failure::expired(format!(
        "too old resource version: {version}: the changes since are past the size or age limit of \
         the gateway's log"
    ))
}
