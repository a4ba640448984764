//! Takes one request from a sandbox through `HANDS_EGRESS` and the gate to its origin.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, EXPECT, HOST, UPGRADE};
use http::uri::PathAndQuery;
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as _, Incoming};
use serde::Serialize;
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use url::Url;

use super::admission::{Admission, admit};
use super::refusal::{MAX_URL_BYTES, Refusal};
use super::{push, response};
use crate::pod::egress::{Body, Broker, Hop, PolicyInput, whole_body};
use crate::pod::gate::{CallKind, Content, Gate, PolicyOutput, Summary};
use crate::shared::config::EgressOrigin;
use crate::shared::ids::ClaimName;
use crate::shared::policy::SANDBOX_REQUEST;
use crate::shared::rules::Rules;
use crate::shared::tools::{ErrorCode, ToolError};

/// The policy sees this for a body that does not say its length, so that such a body passes no limit on size.
const UNKNOWN_LENGTH: u64 = (1 << 53) - 1;
/// A request outlasts its connection, so the limit on connections does not bound these.
const MAX_UNANSWERED: usize = 128;
/// A body stays in the brain's memory while its request waits for approval.
const MAX_APPROVED_MIB: usize = 8;
const READ_AHEAD_TIMEOUT: Duration = Duration::from_secs(60);

/// What the tunnels of a session share.
pub struct Forwarder {
    pub gate: Arc<Gate>,
    broker: Arc<Broker>,
    unanswered: Arc<Semaphore>,
    /// How long an origin may take to start its answer. That includes the time to send it the request's body.
    answer_timeout: Duration,
}

#[derive(Serialize)]
struct SandboxRequestInput<'a> {
    sandbox_claim_name: &'a ClaimName,
    #[serde(flatten)]
    request: PolicyInput<'a>,
}

/// A request that `HANDS_EGRESS` allows.
struct Admitted {
    origin: EgressOrigin,
    hop: Hop,
    body: Body,
    length: u64,
}

impl Forwarder {
    pub fn new(gate: Arc<Gate>, broker: Arc<Broker>, answer_timeout: Duration) -> Self {
        Self { gate, broker, unanswered: Arc::new(Semaphore::new(MAX_UNANSWERED)), answer_timeout }
    }

    pub fn require_room_in_log(&self) -> Result<(), Refusal> {
        if self.gate.has_room_in_log()? { Ok(()) } else { Err(Refusal::LogFull) }
    }

    /// `on_leak` is called if a part of the answer has to be withheld.
    ///
    /// A request goes on if its program hangs up, which would otherwise hide its outcome from a rule that counts.
    /// One that waits for approval ends instead, since its program takes it to have failed.
    pub async fn forward(
        self: Arc<Self>,
        claim: ClaimName,
        origin: Url,
        request: Request<Incoming>,
        on_leak: impl Fn() + Send + 'static,
    ) -> Result<Response<Body>, Refusal> {
        let place = self.unanswered.clone().acquire_owned().await.expect("the semaphore is never closed");
        let hung_up = CancellationToken::new();
        let _while_connected = hung_up.clone().drop_guard();
        let exchange = async move {
            let _place = place;
            self.exchange(&claim, &origin, request, on_leak, hung_up).await
        };
        tokio::spawn(exchange.in_current_span()).await.map_err(anyhow::Error::from)?
    }

    async fn exchange(
        &self,
        claim: &ClaimName,
        origin: &Url,
        request: Request<Incoming>,
        on_leak: impl Fn() + Send + 'static,
        hung_up: CancellationToken,
    ) -> Result<Response<Body>, Refusal> {
        let rules = self.gate.rules.current()?;
        let Admitted { origin, hop, body, length } = Admitted::of(request, named(&rules, origin)?).await?;
        let credentials = self.broker.credentials(&rules)?;
        let body = Mutex::new(body);
        let awaits_approval = watch::Sender::new(false);
        let content = async {
            awaits_approval.send_replace(true);
            Ok(Content { head: hop.head(), body: read_ahead(&mut *body.lock().await).await? })
        };
        let send = async {
            awaits_approval.send_replace(false);
            // The rules may have changed while the request waited for its turn.
            if !self.gate.rules.current().is_ok_and(|rules| rules.hands_egress.contains(&origin)) {
                let message = format!("the operator has just changed the origin {}", hop.destination.origin());
                return Err(ToolError::new(ErrorCode::UnknownDestination, message));
            }
            let body = std::mem::take(&mut *body.lock().await);
            let Ok(answer) = timeout(self.answer_timeout, self.broker.send(&hop, body, &credentials)).await else {
                let message = format!("{} did not answer in {:?}", hop.destination.origin(), self.answer_timeout);
                return Err(ToolError::new(ErrorCode::TimedOut, message));
            };
            Ok(answer?)
        };
        // The gate's part ends with the head, or a program that reads slowly would hold up those behind it.
        let input = SandboxRequestInput { sandbox_claim_name: claim, request: hop.policy_input(length) };
        let abandoned = async {
            hung_up.cancelled().await;
            awaits_approval.subscribe().wait_for(|awaits| *awaits).await.map(drop)
        };
        let answer = tokio::select! {
            answer = self.gate.pass_action(SANDBOX_REQUEST, CallKind::Request, input, content, send) => answer,
            _ = abandoned => Err(ToolError::cancelled()),
        };
        let answer = response::passed_on(answer.map_err(Refusal::AtGate)?);
        match hop.credential() {
            Some(_) => response::guarded(answer, credentials.redactor().clone(), on_leak),
            None => Ok(answer),
        }
    }
}

/// Reads a body that an approver must see, and leaves those very bytes in its place.
async fn read_ahead(body: &mut Body) -> Result<Bytes, ToolError> {
    let limited = Limited::new(std::mem::take(body), MAX_APPROVED_MIB << 20).boxed_unsync();
    let Ok(Ok(whole)) = timeout(READ_AHEAD_TIMEOUT, limited.collect()).await else {
        let message = format!("the request needs approval, and its body broke off or is over {MAX_APPROVED_MIB} MiB");
        return Err(ToolError::new(ErrorCode::Denied, message));
    };
    let bytes = whole.to_bytes();
    *body = whole_body(bytes.clone());
    Ok(bytes)
}

pub fn named(rules: &Rules, origin: &Url) -> Result<EgressOrigin, Refusal> {
    match rules.hands_egress.iter().find(|named| named.destination.serves(origin)) {
        Some(named) => Ok(named.clone()),
        None => Err(Refusal::Unnamed { origin: origin.origin().ascii_serialization() }),
    }
}

impl Admitted {
    async fn of(request: Request<Incoming>, origin: EgressOrigin) -> Result<Self, Refusal> {
        let (head, body) = request.into_parts();
        let written = head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
        if !written.path().starts_with('/') {
            return Err(Refusal::NoOrigin);
        }
        if written.as_str().len() > MAX_URL_BYTES {
            return Err(Refusal::LongUrl);
        }
        if head.headers.get(UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket")) {
            return Err(Refusal::Upgrade);
        }

        // The origin is told the length that was really read, so that it cannot find a second request in the body.
        let length = body.size_hint().exact();
        let mut headers = head.headers;
        let said_length = headers.remove(CONTENT_LENGTH).is_some();
        response::remove_hop_by_hop(&mut headers);
        headers.remove(HOST);
        headers.remove(EXPECT);
        if said_length && let Some(length) = length {
            headers.insert(CONTENT_LENGTH, length.into());
        }

        let hop = Hop::new(origin.destination.clone(), head.method, written, headers)?;
        let body = match admit(&origin, &hop, length != Some(0))? {
            Admission::Admitted => body.map_err(Into::into).boxed_unsync(),
            Admission::DependsOnBranches => push::checked(&origin, body).await?,
        };
        Ok(Self { origin, hop, body, length: length.unwrap_or(UNKNOWN_LENGTH).min(UNKNOWN_LENGTH) })
    }
}

impl Summary for Response<Incoming> {
    fn output(&self) -> Option<PolicyOutput> {
        Some(PolicyOutput::Status(self.status().as_u16()))
    }
}
