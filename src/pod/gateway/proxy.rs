//! Speaks to a sandbox's programs as an HTTP proxy does. After a `CONNECT` it answers as the origin, TLS included.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use http::header::HOST;
use http::{Method, Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::Serialize;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use url::Url;

use super::authority::Authority;
use super::denials::Denials;
use super::forward::{Forwarder, named};
use super::refusal::Refusal;
use super::response;
use crate::pod::egress::Body;
use crate::pod::tunnel::Connection;
use crate::shared::config::Destination;
use crate::shared::ids::ClaimName;
use crate::shared::policy::SANDBOX_REQUEST;
use crate::shared::text::{causes, shorten};
use crate::shared::tools::{ErrorCode, ToolError};

/// A connection is closed if a handshake or the next request's head takes this long, which frees its place.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// This bounds a request's head, and what is read ahead of a slow origin.
const MAX_BUFFER_BYTES: usize = 64 << 10;
/// The log keeps this much of each field of a request that was refused.
const MAX_REFUSED_CHARS: usize = 256;

/// The proxy of one sandbox.
pub struct Proxy {
    pub forwarder: Arc<Forwarder>,
    pub claim: ClaimName,
    pub authority: Authority,
    pub denials: Arc<Denials>,
}

/// A `CONNECT` that was accepted.
struct Connect {
    upgrade: OnUpgrade,
    destination: Destination,
}

/// What the log holds of a request that never reached the policy. Its query is left out.
#[derive(Serialize)]
struct RefusedInput<'a> {
    sandbox_claim_name: &'a ClaimName,
    host: Option<String>,
    port: Option<u16>,
    method: String,
    path: String,
}

impl Proxy {
    pub async fn serve(self: Arc<Self>, connection: impl Connection) {
        if let Err(error) = self.serve_as_proxy(connection).await {
            tracing::debug!(error = causes(error.as_ref()), "gateway: a connection from {} failed", self.claim);
        }
    }

    async fn serve_as_proxy(&self, connection: impl Connection) -> Result<()> {
        let accepted = Mutex::new(None);
        let answer = async |mut request: Request<Incoming>| {
            if request.method() != Method::CONNECT {
                return self.answer(origin_in_target(&request), request).await;
            }
            let authority = request.uri().authority().map_or("", |authority| authority.as_str()).to_owned();
            match self.destination_at(&authority) {
                Ok(destination) => {
                    let connect = Connect { upgrade: hyper::upgrade::on(&mut request), destination };
                    *accepted.lock().expect("nothing panics while it holds the request") = Some(connect);
                    response::with_text(String::new())
                }
                Err(refusal) => {
                    let subject =
                        Subject { origin: likely_origin(&authority), method: Method::CONNECT, path: String::new() };
                    self.refuse(&subject, &refusal)
                }
            }
        };
        let service = service_fn(|request| async { Ok::<_, Infallible>(answer(request).await) });
        server().serve_connection(TokioIo::new(connection), service).with_upgrades().await?;

        let Some(Connect { upgrade, destination }) = accepted.into_inner()? else { return Ok(()) };
        let inner = TokioIo::new(upgrade.await?);
        if !destination.tls {
            return self.serve_as_origin(inner, &destination).await;
        }
        let handshake = TlsAcceptor::from(self.authority.server_for(&destination.host)?).accept(inner);
        let secured = timeout(HEAD_TIMEOUT, handshake).await?.inspect_err(|error| {
            let reason = format!("TLS failed, perhaps since the program does not trust $SSL_CERT_FILE: {error}");
            self.denials.add(&format!("CONNECT {}", destination.origin()), &reason, None);
        });
        self.serve_as_origin(secured?, &destination).await
    }

    async fn serve_as_origin(&self, connection: impl Connection, destination: &Destination) -> Result<()> {
        let origin: Url = destination.origin().parse()?;
        let service =
            service_fn(|request| async { Ok::<_, Infallible>(self.answer(Some(origin.clone()), request).await) });
        server().serve_connection(TokioIo::new(connection), service).await.context("serve a request")
    }

    /// Some clients send `CONNECT` for a plain origin too. Each request inside is judged by itself.
    fn destination_at(&self, authority: &str) -> Result<Destination, Refusal> {
        self.forwarder.require_room_in_log()?;
        let rules = self.forwarder.gate.rules.current()?;
        for scheme in ["https", "http"] {
            if let Some(origin) = bare_origin(scheme, authority)
                && let Ok(named) = named(&rules, &origin)
            {
                return Ok(named.destination);
            }
        }
        let origin = likely_origin(authority).ok_or(Refusal::NoOrigin)?;
        Err(Refusal::Unnamed { origin: origin.origin().ascii_serialization() })
    }

    async fn answer(&self, origin: Option<Url>, request: Request<Incoming>) -> Response<Body> {
        let subject = Subject { origin, method: request.method().clone(), path: request.uri().path().to_owned() };
        match self.forward(&subject, request).await {
            Ok(response) => response,
            Err(refusal) => self.refuse(&subject, &refusal),
        }
    }

    async fn forward(&self, subject: &Subject, request: Request<Incoming>) -> Result<Response<Body>, Refusal> {
        self.forwarder.require_room_in_log()?;
        let origin = subject.origin.clone().ok_or(Refusal::NoOrigin)?;
        if !names_only(&origin, &request) {
            return Err(Refusal::OtherHost);
        }
        let denials = self.denials.clone();
        let description = subject.describe();
        let on_leak = move || denials.add(&description, &Refusal::Leak.reason(), None);
        self.forwarder.clone().forward(self.claim.clone(), origin, request, on_leak).await
    }

    fn refuse(&self, subject: &Subject, refusal: &Refusal) -> Response<Body> {
        if refusal.needs_a_record() {
            let origin = subject.origin.as_ref();
            let input = RefusedInput {
                sandbox_claim_name: &self.claim,
                host: origin.and_then(Url::host_str).map(|host| shorten(host, MAX_REFUSED_CHARS)),
                port: origin.and_then(Url::port_or_known_default),
                method: shorten(subject.method.as_str(), MAX_REFUSED_CHARS),
                path: shorten(&subject.path, MAX_REFUSED_CHARS),
            };
            // The request stays refused even if that cannot be recorded.
            self.forwarder.gate.refuse(SANDBOX_REQUEST, input, ToolError::new(ErrorCode::Denied, refusal.reason()));
        }
        let to_allow = refusal.to_allow(self.forwarder.gate.rules.role);
        self.denials.add(&subject.describe(), &refusal.reason(), to_allow.as_deref());
        response::for_refusal(refusal, to_allow.as_deref())
    }
}

/// What a request was for, as far as that could be read.
struct Subject {
    origin: Option<Url>,
    method: Method,
    path: String,
}

impl Subject {
    fn describe(&self) -> String {
        let origin = self.origin.as_ref().map(|origin| origin.origin().ascii_serialization());
        format!("{} {}{}", self.method, origin.unwrap_or_default(), self.path)
    }
}

fn server() -> http1::Builder {
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_BUFFER_BYTES);
    server.auto_date_header(false);
    server
}

/// The origin of a request whose target is a whole URL.
fn origin_in_target(request: &Request<Incoming>) -> Option<Url> {
    let scheme = request.uri().scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"))?;
    bare_origin(scheme, request.uri().authority()?.as_str())
}

/// A `CONNECT` names no scheme, so its port has to tell.
fn likely_origin(authority: &str) -> Option<Url> {
    bare_origin(if authority.ends_with(":80") { "http" } else { "https" }, authority)
}

/// This is `None` if `authority` is more than a host and a port.
fn bare_origin(scheme: &str, authority: &str) -> Option<Url> {
    if authority.contains(['@', '/', '\\', '?', '#']) {
        return None;
    }
    Url::parse(&format!("{scheme}://{authority}")).ok()
}

/// Servers that share an address pick a site by the request's own words, so those must agree with where it is sent.
fn names_only(origin: &Url, request: &Request<Incoming>) -> bool {
    let is_it = |authority: &str| bare_origin(origin.scheme(), authority).as_ref() == Some(origin);
    let mut hosts = request.headers().get_all(HOST).iter();
    let target_agrees = request.uri().authority().is_none_or(|authority| is_it(authority.as_str()));
    target_agrees && hosts.all(|host| host.to_str().is_ok_and(is_it))
}
