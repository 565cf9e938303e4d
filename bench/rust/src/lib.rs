//! What the benchmark and its peers agree on.

pub mod digest;
pub mod protocol;

/// Has every client in this process use the TLS provider that Fleetwatch ships with.
pub fn install_tls() {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which is not measured")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
