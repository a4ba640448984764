//! Sends one hop with its credential, and redacts the answer.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use reqwest::header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderMap, HeaderValue, LOCATION, SET_COOKIE};
use reqwest::{Certificate, Client, Response, StatusCode, redirect, retry};
use webpki_root_certs::TLS_SERVER_ROOT_CERTS;

use super::credentials::Credentials;
use super::hop::{Hop, Request};
use super::redact::Redactor;
use crate::shared::config::Destination;
use crate::shared::text::shorten;

const USER_AGENT: &str = concat!("bh/", env!("CARGO_PKG_VERSION"));
const NO_COMPRESSION: &str = "identity";
const MAX_HEADERS: usize = 64;
const MAX_HEADER_CHARS: usize = 2048;

/// A server's answer. No part of it holds a credential.
pub struct HttpReply {
    pub status: StatusCode,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
    pub truncated: bool,
    /// The whole `Location`, which `headers` may hold shortened.
    location: Option<String>,
}

impl HttpReply {
    /// Where the reply redirects to. That has been redacted too, so a credential cannot ride along in it.
    pub(super) fn redirect(&self) -> Option<&str> {
        match self.status.as_u16() {
            301..=303 | 307 | 308 => self.location.as_deref(),
            _ => None,
        }
    }
}

/// Connects to exactly `addresses`, so that a second answer from DNS cannot differ from the one that was checked.
pub async fn exchange(
    hop: &Hop,
    addresses: &[SocketAddr],
    credentials: &Credentials,
    max_bytes: usize,
) -> reqwest::Result<HttpReply> {
    let Request { url, method, mut headers, body } = hop.request.clone();
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static(NO_COMPRESSION));
    if let Some(credential) = credentials.of(&hop.destination) {
        headers.insert(&credential.header, credential.value.clone());
    }
    let client = client(&hop.destination, addresses)?;
    let response = client.request(method, url).headers(headers).body(body).send().await?;
    read_reply(response, credentials, max_bytes).await
}

/// A client that sends one request, once, and only to `addresses`.
fn client(destination: &Destination, addresses: &[SocketAddr]) -> reqwest::Result<Client> {
    let builder = Client::builder()
        .user_agent(USER_AGENT)
        .no_proxy()
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .resolve_to_addrs(&destination.host, addresses);
    if !destination.tls {
        return builder.tls_certs_only([]).build();
    }
    // A slim base image has no certificates of its own.
    let roots = TLS_SERVER_ROOT_CERTS.iter().filter_map(|root| Certificate::from_der(root).ok());
    builder.tls_certs_merge(roots).build()
}

async fn read_reply(mut response: Response, credentials: &Credentials, max_bytes: usize) -> reqwest::Result<HttpReply> {
    let redactor = &credentials.redactor;
    let mut reply = HttpReply {
        status: response.status(),
        headers: visible_headers(response.headers(), redactor),
        location: response.headers().get(LOCATION).map(|value| redact_bytes(value.as_bytes(), redactor)),
        body: Vec::new(),
        truncated: true,
    };
    // A credential cannot be found in a compressed body, so none of that is returned.
    let is_compressed = response.headers().get_all(CONTENT_ENCODING).iter().any(|coding| coding != NO_COMPRESSION);
    if is_compressed && !credentials.is_empty() {
        return Ok(reply);
    }
    let mut body = Vec::new();
    while body.len() <= max_bytes + redactor.longest()
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    reply.truncated = body.len() > max_bytes;
    reply.body = redactor.redact_up_to(&body, max_bytes);
    Ok(reply)
}

fn visible_headers(headers: &HeaderMap, redactor: &Redactor) -> BTreeMap<String, String> {
    let visible = |bytes: &[u8]| shorten(&redact_bytes(bytes, redactor), MAX_HEADER_CHARS);
    // A cookie is a credential too.
    let shown = headers.iter().filter(|(name, _)| *name != SET_COOKIE).take(MAX_HEADERS);
    shown.map(|(name, value)| (visible(name.as_ref()), visible(value.as_bytes()))).collect()
}

fn redact_bytes(bytes: &[u8], redactor: &Redactor) -> String {
    redactor.redact(&String::from_utf8_lossy(bytes))
}
