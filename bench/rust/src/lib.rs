//! What the benchmark and its peers agree on.

pub mod digest;
pub mod protocol;

/// Has every client in this process use the TLS provider that Fleetwatch ships with.
pub fn install_tls() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}
