//! Why a brokered request is refused, or fails.

use http::header::{HeaderName, InvalidHeaderName};
use http::uri::InvalidUri;
use itertools::Itertools;

use crate::shared::request_target::PathError;
use crate::shared::text::causes;
use crate::shared::tools::{ErrorCode, ToolError};

/// A request that is turned down before the policy sees it.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{origin} is not a destination that the operator named. These are: {}", named.iter().join(", "))]
    UnknownDestination { origin: String, named: Vec<String> },
    #[error("the method must be one of: {}", allowed.join(", "))]
    Method { allowed: &'static [&'static str] },
    #[error("{name} is not a header's name")]
    HeaderName { name: String, source: InvalidHeaderName },
    #[error("the header {0} cannot be set")]
    ReservedHeader(HeaderName),
    #[error("the header {0} must be text on one line")]
    HeaderValue(HeaderName),
    #[error("the URL is not valid")]
    Url(#[source] url::ParseError),
    #[error("the redirect's location is not valid")]
    Location(#[source] url::ParseError),
    #[error("the URL has a user or a password")]
    Login,
    #[error("the URL is not valid")]
    Target(#[source] InvalidUri),
    #[error(transparent)]
    Path(#[from] PathError),
}

/// A request that was allowed, and failed. It holds redacted text and no source, which could quote a credential.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// The destination resolves to an address that the operator has not allowed, so nothing was sent.
    #[error("{0}")]
    AddressRefused(String),
    #[error("{0}")]
    Failed(String),
}

impl From<RequestError> for ToolError {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::UnknownDestination { .. } => Self::new(ErrorCode::UnknownDestination, error.to_string()),
            _ => Self::invalid_argument(causes(&error)),
        }
    }
}

impl From<SendError> for ToolError {
    fn from(error: SendError) -> Self {
        match error {
            SendError::AddressRefused(message) => Self::new(ErrorCode::AddressRefused, message),
            SendError::Failed(message) => Self::new(ErrorCode::HttpFailed, message),
        }
    }
}
