//! Refusals, as the `Status` objects that Kubernetes clients expect.

use std::borrow::Cow;

use fleetwatch::ResourceInfo;
use http::{HeaderValue, StatusCode, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Status, StatusDetails};

use crate::{
    body::{Content, Reply},
    warning::warning,
};

const MAX_WARNING_CHARS: usize = 1200;

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    code: StatusCode,
    reason: Cow<'static, str>,
    message: String,
    details: Option<Box<StatusDetails>>,
    warnings: Vec<HeaderValue>,
}

impl Failure {
    pub(crate) fn new(code: StatusCode, reason: &'static str, message: impl ToString) -> Self {
        Self {
            code,
            reason: reason.into(),
            message: message.to_string(),
            details: None,
            warnings: Vec::new(),
        }
    }

    pub(crate) fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    pub(crate) fn unauthorized() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "Unauthorized", "Unauthorized")
    }

    pub(crate) fn forbidden(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, "Forbidden", message)
    }

    pub(crate) fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, "NotFound", message)
    }

    pub(crate) fn no_route() -> Self {
        Self::not_found("the server could not find the requested resource")
    }

    pub(crate) fn not_allowed(message: impl ToString) -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message)
    }

    pub(crate) fn expired(message: impl ToString) -> Self {
        Self::new(StatusCode::GONE, "Expired", message)
    }

    pub(crate) fn too_many(message: impl ToString) -> Self {
        let details = StatusDetails { retry_after_seconds: Some(1), ..StatusDetails::default() };
        Self {
            details: Some(Box::new(details)),
            ..Self::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message)
        }
    }

    /// It has no `Retry-After`, on which kubectl would try ten times before it showed the message.
    pub(crate) fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", message)
    }

    pub(crate) fn shutting_down() -> Self {
        Self::unavailable("the gateway is shutting down")
    }

    pub(crate) fn conflict(message: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, "Conflict", message)
    }

    /// A member has given an answer that cannot be passed on.
    pub(crate) fn bad_gateway(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "InternalError", message)
    }

    pub(crate) fn timeout(message: impl ToString) -> Self {
        Self::new(StatusCode::GATEWAY_TIMEOUT, "Timeout", message)
    }

    /// Another replica's refusal, to be passed on as it is.
    pub(crate) fn relayed(code: StatusCode, status: Status) -> Self {
        let (reason, message) =
            (status.reason.unwrap_or_default().into(), status.message.unwrap_or_default());
        Self { code, reason, message, details: status.details.map(Box::new), warnings: Vec::new() }
    }

    /// Names the object that it concerns.
    pub(crate) fn about(self, resource: &ResourceInfo, name: &str) -> Self {
        let details = StatusDetails {
            name: Some(name.to_owned()),
            group: Some(resource.group().to_owned()).filter(|group| !group.is_empty()),
            kind: Some(resource.plural().to_owned()),
            ..StatusDetails::default()
        };
        Self { details: Some(Box::new(details)), ..self }
    }

    pub(crate) fn with_warnings(self, warnings: Vec<HeaderValue>) -> Self {
        Self { warnings, ..self }
    }

    /// Says its message in a warning too, for a client that would pass over the failure in silence.
    pub(crate) fn repeated_as_warning(mut self, what: &str) -> Self {
        let text: String =
            format!("{what}: {}", self.message).chars().take(MAX_WARNING_CHARS).collect();
        self.warnings.extend(warning(&text));
        self
    }

    pub(crate) fn code(&self) -> u16 {
        self.code.as_u16()
    }

    pub(crate) fn message(&self) -> &str {
        &self.message
    }

    pub(crate) fn status(&self) -> Status {
        Status {
            status: Some("Failure".to_owned()),
            code: Some(self.code().into()),
            reason: Some(self.reason.to_string()),
            message: Some(self.message.clone()),
            details: self.details.as_deref().cloned(),
            ..Status::default()
        }
    }

    pub(crate) fn into_reply(self) -> Reply {
        let mut response = Content::json(&self.status()).into_reply(self.warnings);
        *response.status_mut() = self.code;
        let (name, value) = match self.code {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

/// Makes `None` of a refusal for lack of rights. A failure to get a decision stays a failure.
pub(crate) fn unless_forbidden<T>(decision: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match decision {
        Err(failure) if failure.code == StatusCode::FORBIDDEN => Ok(None),
        decision => decision.map(Some),
    }
}
