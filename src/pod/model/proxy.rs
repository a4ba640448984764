//! Takes each model call of one turn through its checks and the gate to the provider.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use serde::Serialize;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::answer::{Answer, LAST_EVENTS_TIME};
use super::ledger::{CallEnd, Charge, Ledger};
use super::offered_tools::ToolLock;
use super::provider::Provider;
use super::refusal::{Refusal, Stop};
use super::request::{Allowance, ModelRequest};
use crate::pod::egress::{Body, Broker, whole_body};
use crate::pod::gate::{CallKind, Content, Gate, PolicyOutput, Summary};
use crate::pod::json_body;
use crate::shared::agents::{self, AgentName, ModelRules};
use crate::shared::ids::ClaimName;
use crate::shared::link::agent::{AgentEvent, AgentOutcome, Tokens};
use crate::shared::model_api::{Api, Route};
use crate::shared::policy::MODEL_CALL;
use crate::shared::rules::Rules;
use crate::shared::text::{causes, join, shorten};
use crate::shared::tools::{ErrorCode, ToolError};

const MAX_REQUEST_MIB: usize = 16;
/// Each call holds its request in memory.
const MAX_CALLS_AT_ONCE: usize = 4;
const MAX_QUOTED_CHARS: usize = 256;

/// Whose calls the proxy takes, and what they are held to.
pub struct Terms {
    pub agent: AgentName,
    /// The sandbox in which the agent runs.
    pub claim: ClaimName,
    pub rules: ModelRules,
    pub provider: Provider,
    pub lock: Option<ToolLock>,
    pub ledger: Ledger,
}

pub struct ModelProxy {
    pub terms: Terms,
    /// While this holds `true`, no new call goes out.
    pub paused: watch::Sender<bool>,
    pub gate: Arc<Gate>,
    pub broker: Arc<Broker>,
    events: mpsc::UnboundedSender<AgentEvent>,
    places: Semaphore,
    stop: watch::Sender<Option<Stop>>,
    calls: TaskTracker,
    closing: CancellationToken,
}

/// A call's `input` in `policies/tools.cedarschema`.
#[derive(Serialize)]
struct CallInput<'a> {
    sandbox_claim_name: &'a ClaimName,
    agent: AgentName,
    model: &'a str,
    api: Api,
    bytes: usize,
}

/// What the log holds of a call that never reached the policy.
#[derive(Serialize)]
struct RefusedInput<'a> {
    sandbox_claim_name: &'a ClaimName,
    agent: AgentName,
    path: String,
}

struct CallResult {
    status: StatusCode,
    tokens: Tokens,
}

/// The way to the agent for the head of one answer. It is empty once that has been sent.
struct Reply(Option<oneshot::Sender<Response<Body>>>);

impl ModelProxy {
    pub fn new(terms: Terms, gate: Arc<Gate>, broker: Arc<Broker>, events: mpsc::UnboundedSender<AgentEvent>) -> Self {
        // Calls that run side by side would each be let through on the same count.
        let places = Semaphore::new(if terms.ledger.has_budget() { 1 } else { MAX_CALLS_AT_ONCE });
        let stop = watch::Sender::new(None);
        Self {
            terms,
            paused: watch::Sender::new(false),
            gate,
            broker,
            events,
            places,
            stop,
            calls: TaskTracker::new(),
            closing: CancellationToken::new(),
        }
    }

    /// The call goes on in a task of its own, since it lasts for as long as the answer's body.
    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let (sender, response) = oneshot::channel();
        let proxy = self.clone();
        let call = async move { proxy.closing.run_until_cancelled(proxy.serve(request, Reply(Some(sender)))).await };
        self.calls.spawn(call.in_current_span());
        response.await.unwrap_or_else(|_| Refusal::from(anyhow::anyhow!("the turn has ended")).response())
    }

    /// Whether the session's audit log can take more. If not, this ends the turn.
    pub fn require_room_in_log(&self) -> Result<(), Box<Response<Body>>> {
        let refusal = match self.gate.has_room_in_log() {
            Ok(true) => return Ok(()),
            Ok(false) => Refusal::Stop(Stop::LogFull),
            Err(error) => Refusal::Unavailable(error),
        };
        self.announce(&refusal);
        Err(Box::new(refusal.response()))
    }

    /// Waits until a call has met a limit or broken a rule that ends the turn.
    pub async fn stopped(&self) -> AgentOutcome {
        let mut stop = self.stop.subscribe();
        let stop = stop.wait_for(Option::is_some).await.expect("the sender is a field of this proxy");
        stop.clone().expect("the wait was for a reason").into()
    }

    /// Cuts off the calls that are under way. The ledger and the audit log are whole once this returns.
    pub async fn close(&self) {
        self.calls.close();
        let _ = timeout(LAST_EVENTS_TIME, self.calls.wait()).await;
        self.closing.cancel();
        self.calls.wait().await;
    }

    async fn serve(&self, request: Request<Incoming>, mut reply: Reply) {
        let is_call = request.method() == Method::POST;
        let path = shorten(request.uri().path(), MAX_QUOTED_CHARS);
        let Err(refusal) = self.exchange(request, &mut reply).await else { return };
        if is_call && !matches!(refusal, Refusal::AtGate(_)) {
            let input = RefusedInput { sandbox_claim_name: &self.terms.claim, agent: self.terms.agent, path };
            // The call stays refused even if that cannot be recorded.
            self.gate.refuse(MODEL_CALL, input, ToolError::new(ErrorCode::Denied, refusal.reason()));
        }
        self.announce(&refusal);
        reply.send(refusal.response());
    }

    async fn exchange(&self, request: Request<Incoming>, reply: &mut Reply) -> Result<(), Refusal> {
        let Terms { agent, claim, provider, ledger, .. } = &self.terms;
        let (head, body) = request.into_parts();
        let route = self.route(&head.method, head.uri.path())?;
        let _place = tokio::select! {
            place = self.wait_for_place() => place,
            () = reply.abandoned() => return Ok(()),
        };
        let body = json_body::read(body, MAX_REQUEST_MIB).await?;
        let rules = self.rules_if_unchanged()?;
        let allowance =
            Allowance { model: &provider.model, extra_fields: &self.terms.rules.extra_fields, lock: self.terms.lock };
        let ModelRequest { api, body, has_added_usage } = allowance.judge(&route, &body)?;
        let mut charge = ledger.begin_call()?;

        let input =
            CallInput { sandbox_claim_name: claim, agent: *agent, model: &provider.model, api, bytes: body.len() };

        let request = provider.request(api, &head.headers, body.clone())?;
        let content = async { Ok(Content::of_body(body)) };
        let call = async {
            let outcome = self.call(request, &rules, has_added_usage, &mut charge, reply).await;
            outcome.map_err(|error| ToolError::new(ErrorCode::HttpFailed, causes(error.as_ref())))
        };
        self.gate.pass_action(MODEL_CALL, CallKind::Request, input, content, call).await.map_err(Refusal::AtGate)?;
        Ok(())
    }

    async fn wait_for_place(&self) -> SemaphorePermit<'_> {
        let place = self.places.acquire().await.expect("the semaphore is never closed");
        self.paused.subscribe().wait_for(|paused| !paused).await.expect("the sender is a field of this proxy");
        place
    }

    fn route(&self, method: &Method, path: &str) -> Result<Route, Refusal> {
        let provider = &self.terms.provider;
        match Route::of(path) {
            Some(route) if method == Method::POST && provider.has(route.api) => Ok(route),
            _ => Err(Refusal::NoSuchApi { paths: join(provider.apis().map(Api::path_pattern)) }),
        }
    }

    fn rules_if_unchanged(&self) -> Result<Rules, Refusal> {
        if let Some(stop) = self.stop.borrow().clone() {
            return Err(stop.into());
        }
        let rules = self.gate.rules.current()?;
        let current = agents::find(&rules.agents, self.terms.agent, self.gate.rules.role);
        if !current.is_ok_and(|current| current.model == self.terms.rules) {
            return Err(Stop::AgentChanged.into());
        }
        Ok(rules)
    }

    async fn call(
        &self,
        mut request: Request<Bytes>,
        rules: &Rules,
        hides_count: bool,
        charge: &mut Charge<'_>,
        reply: &mut Reply,
    ) -> Result<CallResult> {
        let login = self.terms.provider.login(&self.broker.credentials(rules)?).await?;
        login.add_to(&mut request)?;
        charge.end = CallEnd::Abandoned;
        let sent = tokio::select! {
            sent = self.broker.send_as_it_is(self.terms.provider.destination(), request.map(whole_body)) => sent,
            () = reply.abandoned() => anyhow::bail!("the agent hung up before the answer had begun"),
        };
        let answer = Answer::new(sent.inspect_err(|_| charge.end = CallEnd::NotTaken)?, login.redactor);
        let status = answer.status();
        if status.is_success() {
            let (response, stream) = answer.split();
            reply.send(response);
            let passed = stream.pass_on(charge, hides_count).await;
            passed.with_context(|| format!("after {} counted tokens", charge.usage.tokens.total()))?;
        } else {
            charge.end = CallEnd::NotTaken;
            let error = answer.into_error().await;
            self.warn(format!("the model's provider answered {status}: {}", shorten(&error.message, MAX_QUOTED_CHARS)));
            reply.send(error.response);
        }
        Ok(CallResult { status, tokens: charge.usage.tokens })
    }

    fn announce(&self, refusal: &Refusal) {
        match refusal {
            Refusal::Stop(stop) => self.stop.send_modify(|first| {
                first.get_or_insert(stop.clone());
            }),
            // Agents ask for lists of models and for counts of tokens, and do well without.
            Refusal::NoSuchApi { .. } => {}
            _ => self.warn(format!("a model call failed: {}", refusal.reason())),
        }
    }

    fn warn(&self, message: String) {
        // Nobody listens once the turn has ended.
        let _ = self.events.send(AgentEvent::Warning(message));
    }
}

impl Reply {
    fn send(&mut self, response: Response<Body>) {
        if let Some(sender) = self.0.take() {
            // The agent may be gone.
            let _ = sender.send(response);
        }
    }

    async fn abandoned(&mut self) {
        if let Some(sender) = &mut self.0 {
            sender.closed().await;
        }
    }
}

impl Summary for CallResult {
    fn output(&self) -> Option<PolicyOutput> {
        let Tokens { output, cache_read, cache_write, .. } = self.tokens;
        Some(PolicyOutput::ModelCall {
            status: self.status.as_u16(),
            input_tokens: self.tokens.all_input(),
            output_tokens: output,
            cache_read_tokens: cache_read,
            cache_write_tokens: cache_write,
        })
    }
}
