//! What a request asks for. It is parsed once, before anything acts on it.

mod accept;
mod kubectl;
mod options;
mod params;
mod report;
pub(crate) mod route;
mod selection;
mod stream;
pub(crate) mod upgrade;
mod verb;

use std::{
    io,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use fleetwatch::{Filter, LabelSelector};
use http::{HeaderMap, Method, header, request::Parts};
use http_body_util::combinators::UnsyncBoxBody;

use self::route::Route;
pub(crate) use self::{
    accept::Shape,
    kubectl::Command,
    options::ReadOptions,
    params::{Include, Params},
    report::Report,
    route::{Document, OpenApi, Review, Target, View},
    selection::{ForwardedSelection, Selection},
    stream::Stream,
    upgrade::{Protocol, Upgrade},
    verb::Verb,
};
use crate::{failure::Failure, identity::Identity, members::CLUSTER_LABEL};

pub(crate) type RequestBody = UnsyncBoxBody<Bytes, io::Error>;

pub(crate) struct Request {
    pub(crate) info: RequestInfo,
    pub(crate) headers: HeaderMap,
    pub(crate) body: RequestBody,
    pub(crate) upgrade: Option<Upgrade>,
    pub(crate) audit_details: Arc<AuditDetails>,
}

/// What the inner layers find out about a request, for its audit.
#[derive(Default)]
pub(crate) struct AuditDetails {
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

#[derive(Debug)]
pub(crate) enum Action {
    Health,
    /// With the version of aggregated discovery, if the client wants that.
    Discovery(Document, Option<&'static str>),
    OpenApi(OpenApi),
    Review(Review),
    Read(Box<ReadOptions>),
    /// A read of the gateway's own list of members. It is parsed as a `Read`, and turns out to be
    /// this if no member caches a resource of that name.
    ReadMembers(Box<ReadOptions>),
    /// With the options that find its pod.
    Connect(Stream, Box<ReadOptions>),
    /// A write, or a subresource that only a member has. The options find the member to name.
    AskMember(Box<ReadOptions>),
    /// The request is malformed, or asks for what the gateway does not do. Only someone who has been
    /// authenticated is told so.
    Refuse(Failure, Option<Target>),
}

impl Request {
    /// Its bearer token.
    pub(crate) fn token(&self) -> Option<String> {
        let Some(authorization) = self.headers.get(header::AUTHORIZATION) else {
            return upgrade::subprotocol_token(&self.headers).filter(|token| !token.is_empty());
        };
        let (scheme, token) = authorization.to_str().ok()?.split_once(' ')?;
        let is_bearer = scheme.eq_ignore_ascii_case("bearer") && !token.trim().is_empty();
        is_bearer.then(|| token.trim().to_owned())
    }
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
            Some(_) if verb != Verb::Get => {
                refuse(Failure::not_allowed("the gateway is read-only"))
            }
            Some(Route::OpenApi(document)) => Action::OpenApi(document),
            Some(Route::Health) => Action::Health,
            Some(Route::Discovery(document)) => accept::aggregated(&parts.headers)
                .map_or_else(refuse, |aggregated| Action::Discovery(document, aggregated)),
        };
        Self { verb, selection: Selection::at(view, (None, None)), action }
    }

    fn for_objects(view: View, target: Target, parts: &Parts) -> Self {
        let (mut verb, command) = (Verb::of(&parts.method), Command::of(&parts.headers));
        let is_status = target.subresource.as_deref() == Some("status") && !target.has_more;
        if verb == Verb::Get && (target.subresource.is_none() || (is_status && !target.watch)) {
            return Self::for_read(view, target, parts);
        }
        let selection = Selection::at(view, (target.namespace.as_deref(), target.name.as_deref()));
        let action = match Stream::subresource(&target) {
            None => Action::AskMember(ReadOptions::to_find(target).into()),
            Some(subresource) => {
                let stream = check_namespace(&selection.view, &target, command)
                    .and_then(|()| Stream::parse(subresource, &target, parts));
                match stream {
                    Ok(stream) => {
                        verb = Verb::of_stream(subresource);
                        Action::Connect(stream, ReadOptions::to_find(target).into())
                    }
                    Err(failure) => Action::Refuse(failure, Some(target)),
                }
            }
        };
        Self { verb, selection, action }
    }

    fn for_read(view: View, target: Target, parts: &Parts) -> Self {
        let query = parts.uri.query().unwrap_or("");
        let params = Params::parse(query);
        let verb = match &target.name {
            _ if target.watch => Verb::Watch,
            Some(_) => Verb::Get,
            None if params.as_ref().is_ok_and(|params| params.watch) => Verb::Watch,
            None => Verb::List,
        };
        let address = (target.namespace.as_deref(), target.name.as_deref());
        let command = Command::of(&parts.headers);
        let options = check_namespace(&view, &target, command).and(params).and_then(|params| {
            match verb == Verb::List && accept::rows(&parts.headers) {
                true => Ok((Shape::Whole, Some(Report::parse(query)?), params)),
                false => Ok((Shape::negotiate(&parts.headers, params.include)?, None, params)),
            }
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
        let options =
            ReadOptions { target, params, shape, report, accepts_gzip, command, fleet: None };
        Self { verb, selection, action: Action::Read(Box::new(options)) }
    }

    /// The collection or the object in its path, if there is one.
    pub(crate) fn target(&self) -> Option<&Target> {
        match &self.action {
            Action::Read(options)
            | Action::ReadMembers(options)
            | Action::Connect(_, options)
            | Action::AskMember(options) => Some(&options.target),
            Action::Refuse(_, target) => target.as_ref(),
            Action::Health | Action::Discovery(..) | Action::OpenApi(_) | Action::Review(_) => None,
        }
    }

    pub(crate) fn stream(&self) -> Option<&Stream> {
        match &self.action {
            Action::Connect(stream, _) => Some(stream),
            _ => None,
        }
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
