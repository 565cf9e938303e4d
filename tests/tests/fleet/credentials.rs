//! Credentials: where they come from, how they are renewed, and that they stay secret.

mod exec;
pub(crate) mod oidc;
pub(crate) mod plugin;
mod rotation;
mod secrecy;
pub(crate) mod witness;
