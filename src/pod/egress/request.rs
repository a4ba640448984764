//! One HTTP exchange. Redirects are the caller's to follow, since each is a new decision.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Client, Method, StatusCode};
use serde_json::{Value, json};
use url::Url;

use super::{Redactor, address};
use crate::shared::config::{CREDENTIALS_FOLDER, Destination};
use crate::shared::text::{causes, join};

/// Headers that would change what the policy saw, or let a credential come back in a form that cannot be found.
const RESERVED: &[&str] = &[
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
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

#[derive(Clone)]
pub struct Hop {
    url: Url,
    method: Method,
    headers: HeaderMap,
    body: Vec<u8>,
    destination: Destination,
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
    pub truncated: bool,
    /// Whole, where `headers` holds shortened values.
    location: Option<String>,
}

pub struct Broker {
    destinations: Vec<Destination>,
    credentials: BTreeMap<String, (HeaderName, HeaderValue)>,
    pub redactor: Redactor,
}

/// One spelling for each path, so that a rule about a path cannot be dodged. What servers disagree on is refused.
fn normalise(path: &str) -> Result<String> {
    let mut segments = Vec::new();
    for segment in path.split('/').filter(|segment| !segment.is_empty()) {
        let decoded = percent_decode_str(segment).decode_utf8().context("the path is not UTF-8")?;
        ensure!(
            !decoded.contains(['/', '\\', ';', '%', '?', '#']) && !decoded.contains(char::is_control),
            "the path has an encoded separator, a ; or a %, which servers read in different ways"
        );
        segments.push(decoded);
    }
    Ok(format!("/{}", segments.join("/")))
}

/// A presigned URL is a credential, and what the policy sees is also logged.
fn without_signatures(query: &str) -> String {
    let is_secret = |name: &str| {
        name == "sig"
            || ["signature", "token", "secret", "password", "credential"].iter().any(|word| name.contains(word))
    };
    let mask = |pair: &str| match pair.split_once('=') {
        Some((name, _)) if is_secret(&name.to_lowercase()) => format!("{name}=removed"),
        _ => pair.to_owned(),
    };
    query.split('&').map(mask).collect::<Vec<_>>().join("&")
}

impl Hop {
    /// What the policy sees.
    pub fn input(&self) -> Value {
        let (path, query) =
            (normalise(self.url.path()).unwrap_or_default(), without_signatures(self.url.query().unwrap_or_default()));
        json!({"host": self.destination.host, "port": self.destination.port, "method": self.method.as_str(), "path": path, "query": query, "bytes": self.body.len()})
    }

    pub fn url(&self) -> &Url {
        &self.url
    }
}

impl Broker {
    pub fn new(destinations: &[Destination]) -> Result<Self> {
        let mut credentials = BTreeMap::new();
        for name in destinations.iter().filter_map(|destination| destination.credential.as_ref()) {
            let line = std::fs::read_to_string(Path::new(CREDENTIALS_FOLDER).join(name))
                .with_context(|| format!("read the credential {name}"))?;
            let header = line.split_once(':').and_then(|(header, value)| {
                Some((header.trim().parse().ok()?, value.trim().parse::<HeaderValue>().ok()?))
            });
            credentials.insert(name.clone(), header.with_context(|| format!("the credential {name} is not a header"))?);
        }
        let redactor = Redactor::new(credentials.values().filter_map(|(_, value)| value.to_str().ok()));
        Ok(Self { destinations: destinations.to_vec(), credentials, redactor })
    }

    fn aim(&self, mut url: Url, method: Method, headers: HeaderMap, body: Vec<u8>) -> Result<Hop> {
        ensure!(url.username().is_empty() && url.password().is_none(), "the URL has a user or a password");
        let Some(destination) = self.destinations.iter().find(|destination| destination.serves(&url)) else {
            bail!(
                "{} is not a destination that the operator named. These are: {}",
                url.origin().ascii_serialization(),
                join(self.destinations.iter().map(Destination::origin))
            );
        };
        let path = normalise(url.path())?;
        url.set_path(&if url.path().ends_with('/') && path != "/" { path + "/" } else { path });
        url.set_fragment(None);
        Ok(Hop { url, method, headers, body, destination: destination.clone() })
    }

    pub fn first_hop(&self, url: &str, method: &str, given: &Value, body: Vec<u8>) -> Result<Hop> {
        let method = method.to_uppercase();
        ensure!(METHODS.contains(&method.as_str()), "the method must be one of: {}", METHODS.join(", "));
        let mut headers = HeaderMap::new();
        for (name, value) in given.as_object().into_iter().flatten() {
            let name: HeaderName = name.parse().with_context(|| format!("{name} is not a header's name"))?;
            let plain = name.as_str().replace('_', "-");
            ensure!(
                !RESERVED.contains(&plain.as_str()) && !plain.starts_with("x-forwarded-"),
                "the header {name} cannot be set"
            );
            headers.insert(
                &name,
                value
                    .as_str()
                    .and_then(|value| value.parse().ok())
                    .with_context(|| format!("the header {name} must be text on one line"))?,
            );
        }
        self.aim(Url::parse(url).context("the URL is not valid")?, method.parse()?, headers, body)
    }

    /// Where a redirect leads. Its `Location` has been cleaned, so a credential cannot ride along in it.
    pub fn next_hop(&self, hop: Hop, reply: &Reply) -> Option<Result<Hop>> {
        let location = reply.location.as_ref().filter(|_| matches!(reply.status.as_u16(), 301..=303 | 307 | 308))?;
        let follow = || {
            let url = hop.url.join(location).context("the redirect's location is not valid")?;
            let headers = if url.origin() == hop.url.origin() { hop.headers } else { HeaderMap::new() };
            match (reply.status.as_u16(), &hop.method) {
                (301 | 302, &Method::POST) | (303, _) if hop.method != Method::HEAD => {
                    self.aim(url, Method::GET, headers, Vec::new())
                }
                _ => self.aim(url, hop.method, headers, hop.body),
            }
        };
        Some(follow())
    }

    /// Everything that it returns, errors too, is free of credentials.
    pub async fn send(&self, hop: &Hop, most_bytes: usize) -> Result<Reply> {
        self.exchange(hop, most_bytes).await.map_err(|error| anyhow!(self.redactor.clean(&causes(error.as_ref()))))
    }

    async fn exchange(&self, hop: &Hop, most_bytes: usize) -> Result<Reply> {
        let addresses = address::resolve(&hop.destination).await?;
        // A slim base image has no certificates of its own.
        let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS
            .iter()
            .filter(|_| hop.destination.tls)
            .filter_map(|root| Certificate::from_der(root).ok());
        let builder = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .resolve_to_addrs(&hop.destination.host, &addresses);
        let builder = if hop.destination.tls { builder.tls_certs_merge(roots) } else { builder.tls_certs_only([]) };
        let mut headers = hop.headers.clone();
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if let Some((name, value)) = hop.destination.credential.as_ref().and_then(|name| self.credentials.get(name)) {
            headers.insert(name, value.clone());
        }
        let client = builder.user_agent(concat!("bh/", env!("CARGO_PKG_VERSION"))).build()?;
        let mut response =
            client.request(hop.method.clone(), hop.url.clone()).headers(headers).body(hop.body.clone()).send().await?;
        let encoded =
            response.headers().get_all(header::CONTENT_ENCODING).iter().any(|encoding| encoding != "identity");
        let withheld = encoded && !self.credentials.is_empty();
        let location = response
            .headers()
            .get(header::LOCATION)
            .map(|value| self.redactor.clean(&String::from_utf8_lossy(value.as_bytes())));
        // A cookie is a credential too.
        let headers = response.headers().iter().filter(|(name, _)| *name != header::SET_COOKIE).take(64);
        let clean =
            |bytes: &[u8]| crate::shared::text::shorten(&self.redactor.clean(&String::from_utf8_lossy(bytes)), 2048);
        let (headers, mut body) =
            (headers.map(|(name, value)| (clean(name.as_ref()), clean(value.as_bytes()))).collect(), Vec::new());
        while !withheld
            && body.len() <= most_bytes + self.redactor.longest()
            && let Some(chunk) = response.chunk().await?
        {
            body.extend_from_slice(&chunk);
        }
        Ok(Reply {
            location,
            status: response.status(),
            headers,
            truncated: withheld || body.len() > most_bytes,
            body: self.redactor.clean_up_to(&body, most_bytes),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hop(url: &str, headers: Value) -> Result<Hop> {
        Broker::new(&[Destination {
            tls: true,
            host: "api.example".into(),
            port: 443,
            private: false,
            credential: None,
        }])?
        .first_hop(url, "post", &headers, Vec::new())
    }

    #[test]
    fn every_spelling_of_a_path_is_one_to_the_policy() {
        for path in ["/a/b", "//a///b/", "/x/../a/./b", "/x/%2e%2e/%61/b", "/a\\b", "/a/b#c"] {
            let hop = hop(&format!("https://API.example:443{path}"), Value::Null).unwrap();
            assert_eq!(
                (&hop.input()["path"], hop.url.path().trim_end_matches('/')),
                (&json!("/a/b"), "/a/b"),
                "{path}"
            );
        }
        for path in ["/a%2Fb", "/a/b;x", "/a/%252e%252e", "/a%00", "/a%5Cb", "/a%3Fb"] {
            assert!(hop(&format!("https://api.example{path}"), Value::Null).is_err(), "{path}");
        }
    }

    #[test]
    fn a_signature_is_sent_but_not_shown() {
        let hop = hop("https://api.example/?a=1&X-Amz-Signature=abc", Value::Null).unwrap();
        assert_eq!(
            (hop.input()["query"].as_str(), hop.url.query()),
            (Some("a=1&X-Amz-Signature=removed"), Some("a=1&X-Amz-Signature=abc"))
        );
    }

    #[test]
    fn only_the_named_origin_and_harmless_headers_pass() {
        for url in [
            "http://api.example/",
            "https://api.example:444/",
            "https://api.example.evil.example/",
            "https://api.example@evil.example/",
            "file:///a",
        ] {
            assert!(hop(url, Value::Null).is_err(), "{url}");
        }
        for name in ["Host", "Range", "X-HTTP-Method-Override", "X_Forwarded_Host"] {
            assert!(hop("https://api.example/", json!({name: "x"})).is_err(), "{name}");
        }
    }
}
