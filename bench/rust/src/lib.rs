//! What the benchmark and its peers agree on.

pub mod digest;
pub mod protocol;
