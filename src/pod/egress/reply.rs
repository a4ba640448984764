//! Reads a server's answer to `http_request`, and redacts it.

use std::collections::BTreeMap;

use http::header::{CONTENT_ENCODING, HeaderMap, HeaderValue, LOCATION, SET_COOKIE};
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::credentials::Credentials;
use super::error::SendError;
use super::hop::Hop;
use super::redact::Redactor;
use crate::shared::text::shorten;

pub(super) const NO_COMPRESSION: HeaderValue = HeaderValue::from_static("identity");
const MAX_HEADERS: usize = 64;
const MAX_HEADER_CHARS: usize = 2048;

/// A server's answer. No part of it holds a credential.
pub struct HttpReply {
    pub status: StatusCode,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
    pub truncated: bool,
    /// Whether a credential was removed from the body.
    pub redacted: bool,
    /// The whole `Location`, which `headers` may hold shortened.
    location: Option<String>,
}

impl HttpReply {
    /// Keeps at most `max_bytes` of the body.
    pub async fn read(
        response: Response<Incoming>,
        hop: &Hop,
        credentials: &Credentials,
        max_bytes: usize,
    ) -> Result<Self, SendError> {
        let redactor = credentials.redactor();
        let (head, mut incoming) = response.into_parts();
        let mut reply = Self {
            status: head.status,
            headers: visible_headers(&head.headers, redactor),
            location: head.headers.get(LOCATION).map(|value| redact_bytes(value.as_bytes(), redactor)),
            body: Vec::new(),
            truncated: true,
            redacted: false,
        };
        if hop.credential().is_some() && is_compressed(&head.headers) {
            return Ok(reply);
        }
        let mut body = Vec::new();
        while body.len() <= max_bytes + redactor.longest()
            && let Some(frame) = incoming.frame().await
        {
            let frame = frame.map_err(|error| SendError::Failed(credentials.describe(&error)))?;
            body.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
        reply.truncated = body.len() > max_bytes;
        reply.body = redactor.redact_up_to(&body, max_bytes);
        reply.redacted = reply.body != body[..body.len().min(max_bytes)];
        Ok(reply)
    }

    /// Where the reply redirects to. That has been redacted too, so a credential cannot ride along in it.
    pub fn redirect(&self) -> Option<&str> {
        match self.status.as_u16() {
            301..=303 | 307 | 308 => self.location.as_deref(),
            _ => None,
        }
    }
}

/// A credential cannot be found in a compressed body.
pub fn is_compressed(headers: &HeaderMap) -> bool {
    headers.get_all(CONTENT_ENCODING).iter().any(|coding| coding != NO_COMPRESSION)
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
