//! Refuses what the user may not read.

use std::sync::Arc;

use tower::ServiceExt;

use super::{Middleware, Next};
use crate::{
    access::Authorizer,
    body::Reply,
    failure::Failure,
    request::{Action, Authenticated, RequestInfo},
};

pub(crate) struct Authorize(pub(crate) Arc<Authorizer>);

impl Middleware for Authorize {
    type Request = Authenticated;
    type Passed = Authenticated;

    async fn call(
        &self,
        known: Authenticated,
        next: Next<Authenticated>,
    ) -> Result<Reply, Failure> {
        let (identity, RequestInfo { verb, selection, action }) =
            (&known.identity, &known.request.info);
        match action {
            Action::Read(options) => {
                let attributes = options.attributes(*verb, selection);
                self.0.authorize(identity, &selection.members, &attributes).await?;
            }
            // Anyone known may see what the fleet caches, but not which members it has.
            Action::Health | Action::Discovery(..) if selection.view.member().is_some() => {
                self.0.authorize_members(identity, &selection.members).await?;
            }
            Action::Health | Action::Discovery(..) | Action::Review(_) | Action::Refuse(..) => {}
        }
        next.oneshot(known).await
    }
}
