//! What a request asks for. It is parsed once, before anything acts on it.

mod accept;
mod kubectl;
mod params;
mod report;
pub(crate) mod route;
mod selection;

use std::{
    io,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use fleetwatch::{Filter, LabelSelector};
use http::{HeaderMap, Method, request::Parts};
use http_body_util::combinators::UnsyncBoxBody;

use self::route::Route;
pub(crate) use self::{
    accept::Shape,
    kubectl::Command,
    params::{Include, Params},
    report::Report,
    route::{Document, Review, Target, View},
    selection::Selection,
};
use crate::{
    access::Attributes, failure::Failure, identity::Identity, members::CLUSTER_LABEL, store::Wanted,
};

pub(crate) type RequestBody = UnsyncBoxBody<Bytes, io::Error>;

pub(crate) struct Request {
    pub(crate) info: RequestInfo,
    pub(crate) headers: HeaderMap,
    pub(crate) body: RequestBody,
    pub(crate) findings: Arc<Findings>,
}

/// What the inner layers find out about a request, for its audit.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) sender: OnceLock<Identity>,
    /// Set if the request turns out to select something other than it seemed to.
    pub(crate) selection: OnceLock<Selection>,
}

/// A request whose sender is known.
pub(crate) struct Authenticated {
    pub(crate) identity: Identity,
    pub(crate) request: Request,
}

#[derive(Debug)]
pub(crate) struct RequestInfo {
    pub(crate) verb: Verb,
    pub(crate) selection: Selection,
    pub(crate) action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Get,
    List,
    Watch,
    /// One that changes something, or that Kubernetes does not have.
    Other(&'static str),
}

#[derive(Debug)]
pub(crate) enum Action {
    Health,
    /// With the version of aggregated discovery, if the client wants that.
    Discovery(Document, Option<&'static str>),
    Review(Review),
    Read(Box<ReadOptions>),
    /// The request is malformed, or asks for what the gateway does not do. Only someone who has been
    /// authenticated is told so.
    Refuse(Failure, Option<Target>),
}

/// What a get, a list or a watch asks for besides its [`Selection`].
#[derive(Debug)]
pub(crate) struct ReadOptions {
    pub(crate) target: Target,
    pub(crate) params: Params,
    pub(crate) shape: Shape,
    /// Set if a list is to be answered with rows, and not with objects.
    pub(crate) report: Option<Report>,
    pub(crate) accepts_gzip: bool,
    pub(crate) command: Command,
    /// Whether the user may read every member. It is asked only for a command that follows names.
    pub(crate) may_read_fleet: bool,
}

impl RequestInfo {
    pub(crate) fn parse(parts: &Parts) -> Self {
        let (view, route) = route::parse(parts.uri.path());
        let verb = Verb::of(&parts.method);
        let refuse = |failure| Action::Refuse(failure, None);
        let action = match route {
            None => refuse(Failure::no_route()),
            Some(Route::Objects(target)) => return Self::for_objects(view, target, parts),
            Some(Route::Review(review)) if parts.method == Method::POST => Action::Review(review),
            Some(Route::Review(_)) => refuse(Failure::not_allowed("a review can only be created")),
            Some(_) if verb != Verb::Get => refuse(read_only()),
            Some(Route::Health) => Action::Health,
            Some(Route::Discovery(document)) => accept::aggregated(&parts.headers)
                .map_or_else(refuse, |aggregated| Action::Discovery(document, aggregated)),
        };
        Self { verb, selection: Selection::at(view, (None, None)), action }
    }

    fn for_objects(view: View, target: Target, parts: &Parts) -> Self {
        let query = parts.uri.query().unwrap_or("");
        let params = Params::parse(query);
        let verb = match (Verb::of(&parts.method), &target.name) {
            (other @ Verb::Other(_), _) => other,
            _ if target.watch => Verb::Watch,
            (_, Some(_)) => Verb::Get,
            (_, None) if params.as_ref().is_ok_and(|params| params.watch) => Verb::Watch,
            (_, None) => Verb::List,
        };
        let address = (target.namespace.as_deref(), target.name.as_deref());
        let command = Command::of(&parts.headers);
        let options = check_readable(verb, &target)
            .and_then(|()| check_namespace(&view, &target, command))
            .and(params)
            .and_then(|params| match verb == Verb::List && accept::rows(&parts.headers) {
                true => Ok((Shape::Whole, Some(Report::parse(query)?), params)),
                false => Ok((Shape::negotiate(&parts.headers, params.include)?, None, params)),
            });
        let (shape, report, mut params) = match options {
            Ok(options) => options,
            Err(failure) => {
                let selection = Selection::at(view, address);
                return Self { verb, selection, action: Action::Refuse(failure, Some(target)) };
            }
        };
        let (mut labels, mut query) =
            (std::mem::take(&mut params.labels), std::mem::take(&mut params.query));
        if verb == Verb::Get {
            // A get takes no selectors, except to leave members out.
            let members = view.member().is_none().then(|| labels.split_off(CLUSTER_LABEL));
            (labels, query) = (members.unwrap_or_else(LabelSelector::default), Filter::default());
        }
        let selection = Selection::new(view, address, labels, query);
        let accepts_gzip = accept::gzip(&parts.headers);
        let options = ReadOptions {
            target,
            params,
            shape,
            report,
            accepts_gzip,
            command,
            may_read_fleet: false,
        };
        Self { verb, selection, action: Action::Read(Box::new(options)) }
    }

    /// The collection or the object in its path, if there is one.
    pub(crate) fn target(&self) -> Option<&Target> {
        match &self.action {
            Action::Read(options) => Some(&options.target),
            Action::Refuse(_, target) => target.as_ref(),
            Action::Health | Action::Discovery(..) | Action::Review(_) => None,
        }
    }
}

impl ReadOptions {
    /// What the user has to be allowed. As on a server, a namespace counts only if it is in the path.
    pub(crate) fn attributes<'a>(&'a self, verb: Verb, selection: &'a Selection) -> Attributes<'a> {
        Attributes {
            verb: verb.as_str(),
            resource: &self.target.resource.resource,
            namespace: self.target.namespace.as_ref().and(selection.namespace.as_deref()),
            name: selection.name.as_deref(),
        }
    }

    /// The snapshot that answers it.
    pub(crate) fn wanted<'a>(
        &'a self,
        selection: &'a Selection,
        takes_any_kind: bool,
    ) -> Wanted<'a> {
        Wanted {
            resource: &self.target.resource,
            members: &selection.members,
            is_namespaced: self.target.is_namespaced(),
            has_own_discovery: selection.view.member().is_some(),
            takes_any_kind,
        }
    }
}

impl Verb {
    fn of(method: &Method) -> Self {
        Self::Other(match *method {
            Method::GET => return Self::Get,
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ => "other",
        })
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Other(verb) => verb,
        }
    }
}

fn check_readable(verb: Verb, target: &Target) -> Result<(), Failure> {
    match (&target.subresource, verb) {
        (Some(subresource), _) => Err(Failure::not_allowed(format!(
            "the gateway serves no subresources, so ask the member itself for {}/{subresource}",
            target.resource.resource.plural()
        ))),
        (None, Verb::Other(_)) => Err(read_only()),
        (None, _) => Ok(()),
    }
}

/// Refuses a namespace that would give an empty answer, or one that the client would misread.
fn check_namespace(view: &View, target: &Target, command: Command) -> Result<(), Failure> {
    let Some(namespace) = &target.namespace else { return Ok(()) };
    Err(Failure::bad_request(match (view, namespace.contains('@')) {
        (View::Partitioned, false) => format!(
            "namespaces in this view are NAMESPACE@CLUSTER, so ask for {namespace}@CLUSTER with \
             the name of a member, or for all namespaces"
        ),
        (View::Member(_), true) => {
            format!("this view has one member, so leave the @CLUSTER out of {namespace:?}")
        }
        // It would look for the objects under the namespace that it asked for, and find none.
        (View::Fleet | View::Qualified, true) if command.follows_names() => format!(
            "this command takes the namespace {namespace:?} only under /partitioned, which is the \
             context fleet-partitioned"
        ),
        _ => return Ok(()),
    }))
}

fn read_only() -> Failure {
    Failure::not_allowed("the gateway is read-only, so write to the member itself")
}
