//! Why a brokered request is refused, or fails.

use std::str::Utf8Error;

use itertools::Itertools;
use reqwest::header::{HeaderName, InvalidHeaderName};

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
    #[error("the path is not UTF-8")]
    PathNotUtf8(#[source] Utf8Error),
    #[error("the path has an encoded separator, a ; or a %, which servers read in different ways")]
    AmbiguousPath,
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
