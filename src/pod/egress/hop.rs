//! One request that has been checked. The server gets it as it was written, and the policy sees its canonical form.

use http::Method;
use http::header::{HeaderMap, HeaderName};
use http::uri::PathAndQuery;
use serde::Serialize;

use super::error::RequestError;
use crate::shared::config::Destination;
use crate::shared::request_target::{canonical_path, canonical_query};

/// `TRACE` is not among these, since it asks the server to send the credential back.
pub(super) const METHODS: &[&str] = &["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/// These ask a server to act on another request than the one that the policy saw.
const OVERRIDING_HEADERS: &[&str] =
    &["forwarded", "x-http-method", "x-http-method-override", "x-method-override", "x-original-url", "x-rewrite-url"];

/// One request to a named destination. Each redirect is a new hop, since each is a new decision of the policy.
pub struct Hop {
    pub destination: Destination,
    pub method: Method,
    pub written: PathAndQuery,
    pub headers: HeaderMap,
    /// The path and the query as the policy sees them.
    pub path: String,
    pub query: String,
}

/// A hop as `policies/tools.cedarschema` describes it.
#[derive(Serialize)]
pub struct PolicyInput<'a> {
    host: &'a str,
    port: u16,
    method: &'a str,
    path: &'a str,
    query: &'a str,
    bytes: u64,
}

impl Hop {
    pub fn new(
        destination: Destination,
        method: Method,
        written: PathAndQuery,
        headers: HeaderMap,
    ) -> Result<Self, RequestError> {
        if !METHODS.contains(&method.as_str()) {
            return Err(RequestError::Method { allowed: METHODS });
        }
        if let Some(name) = headers.keys().find(|name| overrides_the_request(name)) {
            return Err(RequestError::ReservedHeader(name.clone()));
        }
        let path = canonical_path(written.path())?;
        let query = canonical_query(written.query().unwrap_or_default());
        Ok(Self { destination, method, written, headers, path, query })
    }

    /// The name of the credential that goes with this request.
    pub fn credential(&self) -> Option<&str> {
        self.destination.credential_for(&self.path)
    }

    /// The request line and the headers, as they are before the credential is added.
    pub fn head(&self) -> String {
        let mut head = format!("{} {}{}", self.method, self.destination.origin(), self.written);
        for (name, value) in &self.headers {
            head += &format!("\n{name}: {}", value.as_bytes().escape_ascii());
        }
        head
    }

    /// `bytes` is the length of the body.
    pub fn policy_input(&self, bytes: u64) -> PolicyInput<'_> {
        PolicyInput {
            host: &self.destination.host,
            port: self.destination.port,
            method: self.method.as_str(),
            path: &self.path,
            query: &self.query,
            bytes,
        }
    }
}

/// Some servers read an underscore in a header's name as a dash.
pub(super) fn as_servers_read(name: &HeaderName) -> String {
    name.as_str().replace('_', "-")
}

fn overrides_the_request(name: &HeaderName) -> bool {
    let name = as_servers_read(name);
    OVERRIDING_HEADERS.contains(&name.as_str()) || name.starts_with("x-forwarded-")
}
