//! Turns Kubernetes' protobuf into the JSON that the API server would have sent, byte for byte.
//!
//! A [`Schema`] describes one built-in kind in one version of Kubernetes. A [`Converter`] uses it to
//! convert a list or a watch as that arrives.
//!
//! ```
//! use fleetwatch_protobuf::{Converter, Schema};
//!
//! let pods = Schema::find(34, "v1", "Pod").expect("pods are built in");
//! let (mut converter, mut json) = (Converter::list(pods.into()), Vec::new());
//! let mut input = &b"k8s\0\x0a\x0d\x0a\x02v1\x12\x07PodList\x12\x05\x0a\x03\x12\x017"[..];
//! while converter.convert(&mut input, &mut json)? {}
//! assert_eq!(json, br#"{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"7"},"items":[]}"#);
//! # Ok::<(), fleetwatch_protobuf::Error>(())
//! ```
//!
//! It never guesses. Whatever it cannot convert exactly, such as a field that a newer server has
//! added, is an [`Error`], and the caller should then ask for JSON.
//!
//! # Limits
//!
//! An object may take 16 MiB as protobuf, and as much as JSON, and may nest 32 messages deep. Memory
//! grows only with the bytes that have arrived, and never with a length that they claim.

mod converter;
mod error;
mod message;
mod object;
mod scalar;
mod schema;
mod tables;
#[cfg(test)]
mod tests;
mod wire;

pub use crate::{converter::Converter, error::Error, schema::Schema};
