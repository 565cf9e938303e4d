//! Why some input cannot be converted.

/// The input cannot be converted exactly. The message never quotes a value, which may be a Secret's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] Cause);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Cause {
    #[error("{message} has the field number {number}, which is not known")]
    UnknownField { message: &'static str, number: u32 },
    #[error("an object is larger than {} MiB", MAX_OBJECT_BYTES >> 20)]
    TooLarge,
    #[error("an object has more than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("it is not written as an API server writes it: {0}")]
    Malformed(&'static str),
}

pub(crate) const MAX_OBJECT_BYTES: usize = 16 << 20;

/// Kubernetes' own objects nest about a third as deep.
pub(crate) const MAX_DEPTH: usize = 32;
