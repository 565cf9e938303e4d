//! Finds out who is asking, and refuses everyone else.

use std::sync::Arc;

use tower::ServiceExt;

use super::{Middleware, Next};
use crate::{
    access::Authenticator,
    body::Reply,
    failure::Failure,
    request::{Authenticated, Request},
};

pub(crate) struct Authenticate(pub(crate) Arc<Authenticator>);

impl Middleware for Authenticate {
    type Request = Request;
    type Passed = Authenticated;

    async fn call(&self, request: Request, next: Next<Authenticated>) -> Result<Reply, Failure> {
        let token = request.token().ok_or_else(Failure::unauthorized)?;
        let identity = self.0.identify(&token).await?;
        request.audit_details.sender.get_or_init(|| identity.clone());
        // To ignore these would answer with the caller's own rights, as if they were the other's.
        if request.headers.keys().any(|name| name.as_str().starts_with("impersonate-")) {
            return Err(Failure::forbidden("the gateway does not support impersonation"));
        }
        next.oneshot(Authenticated { identity, request }).await
    }
}
