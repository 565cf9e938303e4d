//! Credentials: where they come from, how they are renewed, and that they stay secret.

mod exec;
pub(crate) mod oidc;
mod rotation;
mod secrecy;
