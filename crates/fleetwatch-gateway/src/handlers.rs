//! Answers to the requests that the layers have let through.

mod discovery;
mod read;
mod review;

use std::sync::Arc;

use http::{HeaderValue, header};

pub(crate) use self::read::{Reads, Scans, Snapshots};
use self::review::Reviewer;
use crate::{
    access::Authorizer,
    backend::Backend,
    body::{Content, Reply},
    failure::Failure,
    members::Members,
    request::{Action, Authenticated, Request, RequestInfo, View},
};

pub(crate) struct Handlers {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) reads: Reads,
    pub(crate) authorizer: Arc<Authorizer>,
}

impl Handlers {
    pub(crate) async fn dispatch(&self, known: Authenticated) -> Result<Reply, Failure> {
        let Authenticated { identity, request: Request { info, headers, body, .. } } = known;
        let (RequestInfo { verb, selection, action }, backend) = (info, &*self.backend);
        let view = &selection.view;
        match action {
            Action::Refuse(failure, _) => Err(failure),
            Action::Health => self.check_open(view).map(|()| healthy()),
            Action::Discovery(document, aggregated) => {
                self.check_open(view)?;
                discovery::answer(backend, view, &document, aggregated)
            }
            // No right is needed for a review, so it does not tell whether its member exists.
            Action::Review(review) => {
                backend.check_ready(view.member())?;
                let reviewer =
                    Reviewer { backend, authorizer: &self.authorizer, identity: &identity, view };
                reviewer.answer(review, &headers, body).await
            }
            Action::Read(options) => {
                self.check_open(view)?;
                self.reads.answer(verb, selection, *options, &identity).await
            }
        }
    }

    fn check_open(&self, view: &View) -> Result<(), Failure> {
        self.backend.check_ready(view.member())?;
        let Some(name) = view.member().filter(|name| !self.backend.has_member(name)) else {
            return Ok(());
        };
        Err(match self.backend.unknown_members(&Members::one_or_all(Some(name))) {
            Some(cause) => Failure::unavailable(cause),
            None => Failure::not_found(format!("there is no member {name:?}")),
        })
    }
}

fn healthy() -> Reply {
    let mut reply = Content::whole("ok").into_reply(Vec::new());
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    reply
}
