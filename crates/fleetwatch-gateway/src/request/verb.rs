//! What a request does, in the words of Kubernetes' authorization.

use http::Method;

use crate::pass_through::Subresource;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Get,
    List,
    Watch,
    /// One that changes something, or that Kubernetes does not have.
    Other(&'static str),
}

impl Verb {
    pub(super) fn of(method: &Method) -> Self {
        Self::Other(match *method {
            Method::GET => return Self::Get,
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ => "other",
        })
    }

    pub(super) fn of_stream(subresource: Subresource) -> Self {
        match subresource.verb() {
            "get" => Self::Get,
            other => Self::Other(other),
        }
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Other(verb) => verb,
        }
    }
}
