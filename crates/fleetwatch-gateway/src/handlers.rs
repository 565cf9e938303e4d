//! Answers to the requests that the layers have let through.

mod discovery;
mod members;
mod openapi;
mod read;
mod review;
pub(crate) mod stream;
mod websocket;

use std::{collections::BTreeSet, sync::Arc};

use http::{HeaderValue, header};

pub(crate) use self::{
    members::MemberReads,
    openapi::Schemas,
    read::{Parts, Reads, Scans, Snapshots},
};
use self::{review::Reviewer, websocket::Handshake};
use crate::{
    access::Authorizer,
    backend::Backend,
    body::{Content, Reply},
    failure::Failure,
    members::Members,
    pass_through::PassThrough,
    request::{Action, Authenticated, Request, RequestInfo, Verb, View},
};

pub(crate) struct Handlers {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) reads: Arc<Reads>,
    pub(crate) members: MemberReads,
    pub(crate) schemas: Arc<Schemas>,
    pub(crate) authorizer: Arc<Authorizer>,
    pub(crate) pass_through: BTreeSet<PassThrough>,
}

impl Handlers {
    pub(crate) async fn dispatch(&self, known: Authenticated) -> Result<Reply, Failure> {
        let Authenticated { identity, request: Request { info, headers, body, upgrade, .. } } =
            known;
        let (RequestInfo { verb, selection, action }, backend) = (info, &*self.backend);
        let view = &selection.view;
        let handshake = Handshake::of(upgrade.filter(|_| verb == Verb::Watch), &headers)?;
        let reply = match action {
            Action::Refuse(failure, _) => Err(failure),
            Action::Connect(..) => Err(Failure::no_route()),
            Action::AskMember(options) => {
                Err(self.reads.ask_member(&selection, &options, &identity).await)
            }
            Action::Health => {
                // Saved data opens the fleet view early, but does not make the gateway ready.
                backend.check_ready(view.member(), false)?;
                check_open(backend, view).map(|()| healthy())
            }
            Action::Discovery(document, aggregated) => {
                check_open(backend, view)?;
                discovery::answer(backend, view, &document, aggregated)
            }
            Action::OpenApi(document) => {
                check_open(backend, view)?;
                self.schemas.answer(backend, &selection, &document, &headers, &identity).await
            }
            // No right is needed for a review, so it does not tell whether its member exists.
            Action::Review(review) => {
                backend.check_ready(view.member(), !view.is_strict())?;
                let (authorizer, pass_through) = (&*self.authorizer, &self.pass_through);
                let reviewer =
                    Reviewer { backend, authorizer, pass_through, identity: &identity, view };
                reviewer.answer(review, &headers, body).await
            }
            Action::Read(options) => {
                check_open(backend, view)?;
                self.reads.answer(verb, selection, *options, &identity).await
            }
            Action::ReadMembers(options) => {
                check_open(backend, view)?;
                self.members.answer(backend, verb, selection, &options, &identity)
            }
        }?;
        Ok(match handshake {
            Some(handshake) => handshake.accept(reply),
            None => reply,
        })
    }
}

/// Refuses a view that is not served now, or whose member does not exist.
pub(crate) fn check_open(backend: &dyn Backend, view: &View) -> Result<(), Failure> {
    backend.check_ready(view.member(), !view.is_strict())?;
    let Some(name) = view.member().filter(|name| !backend.has_member(name)) else {
        return Ok(());
    };
    Err(match backend.unknown_members(&Members::one_or_all(Some(name))) {
        Some(cause) => Failure::unavailable(cause),
        None => Failure::not_found(format!("there is no member {name:?}")),
    })
}

fn healthy() -> Reply {
    let mut reply = Content::whole("ok").into_reply(Vec::new());
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    reply
}
