//! Whose a token is, and what its user may do. Unless it is the gateway's own, the hub decides.

mod answers;
mod authenticator;
mod authorizer;
mod hub;
mod reviews;
mod rights;

pub(crate) use self::{
    answers::Fingerprint,
    authenticator::Authenticator,
    authorizer::{Authorizer, Extent},
    rights::{Attributes, Right},
};
