//! One request that has been checked, in the form in which the policy sees it and the server gets it.

use itertools::Itertools;
use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName};
use reqwest::{Method, StatusCode};
use serde::Serialize;
use serde_json::{Map, Value};
use url::Url;

use super::error::RequestError;
use crate::shared::config::Destination;
use crate::shared::tools::HttpRequest;

const METHODS: &[&str] = &["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/// These would change what the policy saw, or let a credential come back in a form that cannot be found.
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
    "forwarded",
    "proxy-authorization",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];
/// Servers disagree on what these mean inside a segment of a path.
const AMBIGUOUS_IN_PATHS: [char; 6] = ['/', '\\', ';', '%', '?', '#'];
/// A query parameter whose name holds one of these words is taken for a secret.
const SECRET_WORDS: [&str; 5] = ["signature", "token", "secret", "password", "credential"];

/// One request to a named destination. Each redirect is a new hop, since each is a new decision of the policy.
pub struct Hop {
    pub(super) request: Request,
    pub(super) destination: Destination,
    /// The URL's path, decoded and without a trailing slash.
    path: String,
}

#[derive(Clone)]
pub(super) struct Request {
    pub url: Url,
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// A hop as `policies/tools.cedarschema` describes it.
#[derive(Serialize)]
pub struct PolicyInput<'a> {
    host: &'a str,
    port: u16,
    method: &'a str,
    path: &'a str,
    query: String,
    bytes: usize,
}

impl Hop {
    pub(super) fn first(call: &HttpRequest, destinations: &[Destination]) -> Result<Self, RequestError> {
        let method = parse_method(&call.method)?;
        let headers = parse_headers(&call.headers)?;
        let url = Url::parse(&call.url).map_err(RequestError::Url)?;
        Self::validate(Request { url, method, headers, body: call.body.clone().into_bytes() }, destinations)
    }

    /// The hop that a redirect leads to, as a browser would make it.
    pub(super) fn redirect(
        &self,
        status: StatusCode,
        location: &str,
        destinations: &[Destination],
    ) -> Result<Self, RequestError> {
        let url = self.url().join(location).map_err(RequestError::Location)?;
        let mut request = Request { url, ..self.request.clone() };
        if request.url.origin() != self.url().origin() {
            request.headers.clear();
        }
        let becomes_get = match status {
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => request.method == Method::POST,
            StatusCode::SEE_OTHER => request.method != Method::HEAD,
            _ => false,
        };
        if becomes_get {
            request.method = Method::GET;
            request.body.clear();
        }
        Self::validate(request, destinations)
    }

    fn validate(mut request: Request, destinations: &[Destination]) -> Result<Self, RequestError> {
        let url = &mut request.url;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(RequestError::Login);
        }
        let Some(destination) = destinations.iter().find(|destination| destination.serves(url)) else {
            let named = destinations.iter().map(Destination::origin).collect();
            return Err(RequestError::UnknownDestination { origin: url.origin().ascii_serialization(), named });
        };
        // The server gets the spelling that the policy saw, and the trailing slash that some servers need.
        let path = normalise_path(url.path())?;
        if url.path().ends_with('/') && path != "/" {
            url.set_path(&format!("{path}/"));
        } else {
            url.set_path(&path);
        }
        url.set_fragment(None);
        Ok(Self { request, destination: destination.clone(), path })
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    pub fn url(&self) -> &Url {
        &self.request.url
    }

    pub fn policy_input(&self) -> PolicyInput<'_> {
        PolicyInput {
            host: &self.destination.host,
            port: self.destination.port,
            method: self.request.method.as_str(),
            path: &self.path,
            query: self.url().query().unwrap_or_default().split('&').map(mask_secret).join("&"),
            bytes: self.request.body.len(),
        }
    }
}

fn parse_method(given: &str) -> Result<Method, RequestError> {
    match given.to_uppercase().parse::<Method>() {
        Ok(method) if METHODS.contains(&method.as_str()) => Ok(method),
        _ => Err(RequestError::Method { allowed: METHODS }),
    }
}

fn parse_headers(given: &Map<String, Value>) -> Result<HeaderMap, RequestError> {
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        let name: HeaderName =
            name.parse().map_err(|source| RequestError::HeaderName { name: name.clone(), source })?;
        if is_reserved(&name) {
            return Err(RequestError::ReservedHeader(name));
        }
        let Some(value) = value.as_str().and_then(|value| value.parse().ok()) else {
            return Err(RequestError::HeaderValue(name));
        };
        headers.insert(name, value);
    }
    Ok(headers)
}

fn is_reserved(name: &HeaderName) -> bool {
    // Some servers read an underscore in a header's name as a dash.
    let name = name.as_str().replace('_', "-");
    RESERVED_HEADERS.contains(&name.as_str()) || name.starts_with("x-forwarded-")
}

/// Gives each path one spelling, so that a rule about a path cannot be dodged.
fn normalise_path(path: &str) -> Result<String, RequestError> {
    let mut segments = Vec::new();
    for segment in path.split('/').filter(|segment| !segment.is_empty()) {
        let decoded = percent_decode_str(segment).decode_utf8().map_err(RequestError::PathNotUtf8)?;
        if decoded.contains(AMBIGUOUS_IN_PATHS) || decoded.contains(char::is_control) {
            return Err(RequestError::AmbiguousPath);
        }
        segments.push(decoded);
    }
    Ok(format!("/{}", segments.join("/")))
}

/// Hides the value of a query's `name=value`. A presigned URL is a credential, and what the policy sees is also logged.
fn mask_secret(parameter: &str) -> String {
    match parameter.split_once('=') {
        Some((name, _)) if is_secret(&name.to_lowercase()) => format!("{name}=removed"),
        _ => parameter.to_owned(),
    }
}

fn is_secret(name: &str) -> bool {
    name == "sig" || SECRET_WORDS.iter().any(|word| name.contains(word))
}
