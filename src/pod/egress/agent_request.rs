//! A request that the model has written for `http_request`, and those that its redirects lead to.

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use http::{Method, StatusCode};
use serde_json::{Map, Value};
use url::{Position, Url};

use super::error::RequestError;
use super::hop::{Hop, METHODS, as_servers_read};
use super::reply::NO_COMPRESSION;
use crate::shared::config::Destination;
use crate::shared::tools::HttpRequest;

const OWN_NAME: &str = concat!("bh/", env!("CARGO_PKG_VERSION"));
/// These belong to the connection, or would let a credential come back in a form that cannot be found.
const RESERVED_HEADERS: &[&str] = &[
    "host",
    "connection",
    "upgrade",
    "te",
    "trailer",
    "expect",
    "transfer-encoding",
    "content-length",
    "accept-encoding",
    "accept-charset",
    "range",
    "if-range",
    "proxy-authorization",
];

pub struct AgentRequest {
    pub url: Url,
    pub hop: Hop,
    pub body: Bytes,
}

impl AgentRequest {
    pub fn first(call: &HttpRequest, destinations: &[Destination]) -> Result<Self, RequestError> {
        let method = call.method.to_uppercase().parse().map_err(|_| RequestError::Method { allowed: METHODS })?;
        let headers = parse_headers(&call.headers)?;
        let url = Url::parse(&call.url).map_err(RequestError::Url)?;
        Self::new(url, method, headers, call.body.clone().into(), destinations)
    }

    /// The request that a redirect leads to, as a browser would make it.
    pub fn redirect(
        &self,
        status: StatusCode,
        location: &str,
        destinations: &[Destination],
    ) -> Result<Self, RequestError> {
        let url = self.url.join(location).map_err(RequestError::Location)?;
        let headers = if url.origin() == self.url.origin() { self.hop.headers.clone() } else { HeaderMap::new() };
        let becomes_get = match status {
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => self.hop.method == Method::POST,
            StatusCode::SEE_OTHER => self.hop.method != Method::HEAD,
            _ => false,
        };
        if becomes_get {
            return Self::new(url, Method::GET, headers, Bytes::new(), destinations);
        }
        Self::new(url, self.hop.method.clone(), headers, self.body.clone(), destinations)
    }

    fn new(
        mut url: Url,
        method: Method,
        mut headers: HeaderMap,
        body: Bytes,
        destinations: &[Destination],
    ) -> Result<Self, RequestError> {
        if !url.username().is_empty() || url.password().is_some() {
            return Err(RequestError::Login);
        }
        let Some(destination) = destinations.iter().find(|destination| destination.serves(&url)) else {
            let named = destinations.iter().map(Destination::origin).collect();
            return Err(RequestError::UnknownDestination { origin: url.origin().ascii_serialization(), named });
        };
        url.set_fragment(None);
        let written = url[Position::BeforePath..].parse().map_err(RequestError::Target)?;
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(OWN_NAME));
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        headers.insert(ACCEPT_ENCODING, NO_COMPRESSION);
        let hop = Hop::new(destination.clone(), method, written, headers)?;
        Ok(Self { url, hop, body })
    }
}

fn parse_headers(given: &Map<String, Value>) -> Result<HeaderMap, RequestError> {
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        let name: HeaderName =
            name.parse().map_err(|source| RequestError::HeaderName { name: name.clone(), source })?;
        if RESERVED_HEADERS.contains(&as_servers_read(&name).as_str()) {
            return Err(RequestError::ReservedHeader(name));
        }
        let Some(value) = value.as_str().and_then(|value| value.parse().ok()) else {
            return Err(RequestError::HeaderValue(name));
        };
        headers.insert(name, value);
    }
    Ok(headers)
}
