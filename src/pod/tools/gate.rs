//! Every tool call passes here: it is decided by the policy, recorded, carried out, and recorded again.

use std::sync::Mutex;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::{Mutex as AsyncMutex, MutexGuard as AsyncMutexGuard};
use tokio::time::Instant;

use super::summary::{PolicyOutput, Summary};
use crate::pod::journal::{AuditSink, AuditWriter};
use crate::shared::audit::{AuditRecord, Decision, RecordKind, UNPOLICED_RULE};
use crate::shared::digest::sha256;
use crate::shared::ids::SessionId;
use crate::shared::policy::{Engine, Policy, Ruling};
use crate::shared::text::{causes, shorten};
use crate::shared::tools::{ErrorCode, ToolError, ToolName};

const DENIED: &str = "Denied by the operator's policy";
/// This stands in a record in place of a rule, when the policy was not asked.
const REFUSED_RULE: &str = "refused";
const MAX_ERROR_CHARS: usize = 300;
const MAX_TOOL_NAME_CHARS: usize = 64;
/// The log keeps all that a policy has seen, so there is a limit to that. No command or path that can work is as long.
const MAX_INPUT_KIB: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enforcement {
    Policed,
    /// Every call is allowed, and still recorded. `bh verify` needs this, since a policy may deny what a check does.
    Unpoliced,
}

pub struct Gate {
    session: SessionId,
    policy: String,
    enforcement: Enforcement,
    sink: Box<dyn AuditSink>,
    /// This is `None` until the first use, and again after any failure.
    state: Mutex<Option<State>>,
    /// Held from decision to outcome when rules read history, so that parallel calls cannot all pass on the same count.
    turn: AsyncMutex<()>,
}

/// A policy engine that has seen the same history as the log behind the writer holds.
struct State {
    engine: Engine,
    writer: Box<dyn AuditWriter>,
}

impl Gate {
    pub fn new(session: SessionId, policy: String, enforcement: Enforcement, sink: impl AuditSink + 'static) -> Self {
        let sink = Box::new(sink);
        Self { session, policy, enforcement, sink, state: Mutex::default(), turn: AsyncMutex::default() }
    }

    /// Does the slow part ahead of the first call, which reports any error.
    pub fn warm_up(&self) {
        let _ = self.with_state(|_| Ok(()));
    }

    /// Runs `work` if the policy allows `input`. A call that cannot be decided or recorded does not run.
    pub async fn pass<T: Summary>(
        &self,
        tool: ToolName,
        input: impl Serialize,
        work: impl Future<Output = Result<T, ToolError>>,
    ) -> Result<T, ToolError> {
        let input = to_json(input);
        if text_bytes(&input) > MAX_INPUT_KIB * 1024 {
            let message = format!("The arguments are longer than {MAX_INPUT_KIB} KiB. Put long text in a file.");
            return Err(self.refuse(tool.as_str(), input, ToolError::invalid_argument(message)));
        }
        let _turn = self.wait_for_turn(tool, &input).await?;
        let decision = self.decide(AuditRecord::request(&self.session, tool.as_str(), input))?;
        let mut running = RunningCall::start(self, decision);
        let outcome = work.await;
        match &outcome {
            Ok(result) => running.succeed(result),
            Err(error) => running.fail(error),
        }
        outcome
    }

    /// Records a call that is turned down before the policy sees it, and returns the error for the caller.
    pub fn refuse(&self, tool: &str, input: impl Serialize, error: impl Into<ToolError>) -> ToolError {
        let error = error.into();
        let record = AuditRecord {
            rule: REFUSED_RULE.into(),
            error: Some(shorten(&error.message, MAX_ERROR_CHARS)),
            ..AuditRecord::request(&self.session, &shorten(tool, MAX_TOOL_NAME_CHARS), to_json(input))
        };
        match self.with_state(|state| state.writer.write(&record)) {
            Ok(()) => error,
            Err(failure) => ToolError::new(ErrorCode::GateUnavailable, causes(failure.as_ref())),
        }
    }

    /// Returns `None` if calls need not take turns.
    async fn wait_for_turn(&self, tool: ToolName, input: &Value) -> Result<Option<AsyncMutexGuard<'_, ()>>, ToolError> {
        let reads_history = self.with_state(|state| Ok(state.engine.reads_history())).map_err(unavailable)?;
        if !reads_history {
            return Ok(None);
        }
        let mut queued = QueuedCall { gate: self, tool, input, is_waiting: true };
        let turn = self.turn.lock().await;
        queued.is_waiting = false;
        Ok(Some(turn))
    }

    /// Asks the policy and records its answer. Returns the record if the call is allowed.
    fn decide(&self, mut record: AuditRecord) -> Result<AuditRecord, ToolError> {
        let ruling = self.with_state(|state| {
            let ruling = match self.enforcement {
                Enforcement::Policed => {
                    record.policy = Some(sha256(&self.policy));
                    state.engine.decide(record.policy_call())
                }
                Enforcement::Unpoliced => Ruling { allowed: true, rule: UNPOLICED_RULE.into(), reason: String::new() },
            };
            record.decision = if ruling.allowed { Decision::Allow } else { Decision::Deny };
            record.rule = ruling.rule.clone();
            state.writer.write(&record)?;
            Ok(ruling)
        });
        let ruling = ruling.map_err(unavailable)?;
        tracing::debug!(rule = ruling.rule, "gate: {} {}", record.decision, record.tool);
        if ruling.allowed { Ok(record) } else { Err(denial(ruling)) }
    }

    fn with_state<T>(&self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut slot = self.state.lock().map_err(|_| anyhow!("the policy engine crashed"))?;
        let mut state = match slot.take() {
            Some(state) => state,
            None => self.load_state()?,
        };
        // A failure drops the state, so that the next call starts again from what the log really holds.
        let value = work(&mut state)?;
        *slot = Some(state);
        Ok(value)
    }

    fn load_state(&self) -> Result<State> {
        let mut engine = Engine::new(Policy::parse("the policy", &self.policy)?);
        if engine.reads_history() {
            for record in self.sink.history(&self.session)? {
                replay(&mut engine, &record);
            }
        }
        Ok(State { engine, writer: self.sink.connect()? })
    }
}

/// A call that waits for its turn. If it is cancelled there, it is still recorded.
struct QueuedCall<'a> {
    gate: &'a Gate,
    tool: ToolName,
    input: &'a Value,
    is_waiting: bool,
}

impl Drop for QueuedCall<'_> {
    fn drop(&mut self) {
        if self.is_waiting {
            let cancelled = ToolError::new(ErrorCode::Cancelled, "cancelled before its turn");
            self.gate.refuse(self.tool.as_str(), self.input, cancelled);
        }
    }
}

/// A call that was allowed. However it ends, its outcome is recorded as this is dropped.
struct RunningCall<'a> {
    gate: &'a Gate,
    outcome: AuditRecord,
    started: Instant,
}

impl<'a> RunningCall<'a> {
    /// The call counts as cancelled until it has succeeded or failed.
    fn start(gate: &'a Gate, decision: AuditRecord) -> Self {
        let outcome = AuditRecord { event: RecordKind::Outcome, error: Some("cancelled".into()), ..decision };
        Self { gate, outcome, started: Instant::now() }
    }

    fn succeed(&mut self, result: &impl Summary) {
        let output = result.output();
        if let Some(PolicyOutput::SandboxClaimName(created)) = &output {
            self.outcome.claim = Some(created.to_string());
        }
        self.outcome.error = None;
        self.outcome.output = to_json(output);
        self.outcome.sizes = to_json(result.sizes());
    }

    fn fail(&mut self, error: &ToolError) {
        // Later lines hold what a command printed.
        let first_line = error.message.lines().next().unwrap_or_default();
        self.outcome.error = Some(shorten(first_line, MAX_ERROR_CHARS));
    }
}

impl Drop for RunningCall<'_> {
    fn drop(&mut self) {
        let outcome = &mut self.outcome;
        outcome.time = Timestamp::now();
        outcome.millis = self.started.elapsed().as_millis().try_into().ok();
        let recorded = self.gate.with_state(|state| {
            state.engine.observe(outcome.policy_call(), outcome.policy_outcome());
            state.writer.write(outcome)
        });
        if let Err(error) = recorded {
            tracing::warn!(error = causes(error.as_ref()), "the outcome of call {} is not recorded", outcome.call);
        }
    }
}

/// Shows the engine an earlier record, as it saw that at the time.
fn replay(engine: &mut Engine, record: &AuditRecord) {
    if !record.was_policed() {
        return;
    }
    match record.event {
        RecordKind::Decision => {
            engine.decide(record.policy_call());
        }
        RecordKind::Outcome => engine.observe(record.policy_call(), record.policy_outcome()),
        RecordKind::Input => {}
    }
}

fn text_bytes(input: &Value) -> usize {
    let fields = input.as_object().into_iter().flat_map(|fields| fields.values());
    fields.filter_map(Value::as_str).map(str::len).sum()
}

fn denial(Ruling { rule, reason, .. }: Ruling) -> ToolError {
    let message = format!("{DENIED} (rule: {rule}). {reason}");
    ToolError { rule: Some(rule), ..ToolError::new(ErrorCode::Denied, message.trim_end()) }
}

fn unavailable(error: anyhow::Error) -> ToolError {
    let message = format!("{DENIED}, which cannot be applied: {}", causes(error.as_ref()));
    ToolError::new(ErrorCode::GateUnavailable, message)
}

fn to_json(value: impl Serialize) -> Value {
    serde_json::to_value(value).expect("a summary of a call is plain data")
}
