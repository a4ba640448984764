//! A call is decided by the policy, recorded, carried out, and recorded again.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::{MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio::time::{Instant, timeout};

use super::decider::Decider;
use super::summary::{PolicyOutput, Summary};
use crate::pod::journal::{AuditSink, AuditWriter, SocketSink};
use crate::pod::rules::RulesSource;
use crate::shared::audit::{AuditRecord, Decision, RecordKind, UNPOLICED_RULE};
use crate::shared::config::BrainConfig;
use crate::shared::ids::SessionId;
use crate::shared::policy::Ruling;
use crate::shared::role::RoleName;
use crate::shared::text::{causes, shorten};
use crate::shared::tools::{ErrorCode, ToolError, ToolName};

/// The audit logs of all sessions share the brain's disk, and each request adds to one.
pub const MAX_LOG_BYTES: u64 = 128 << 20;
const DENIED: &str = "Denied by the operator's policy";
/// This stands in a record in place of a rule, when the policy was not asked.
const REFUSED_RULE: &str = "refused";
const MAX_ERROR_CHARS: usize = 300;
const MAX_TOOL_NAME_CHARS: usize = 64;
/// The log keeps all that a policy has seen, so there is a limit to that. No command or path that can work is as long.
const MAX_INPUT_KIB: usize = 256;
/// A background job's slow request must not hold up the tool call that would end it.
const OUTCOMES_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enforcement {
    Policed,
    /// Every call is allowed, and still recorded. `bh verify` needs this, since a policy may deny what a check does.
    Unpoliced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// The call runs a program in a sandbox, whose requests pass the gate while the call lasts.
    RunsProgram,
    Other,
}

pub struct Gate {
    session: SessionId,
    pub rules: RulesSource,
    enforcement: Enforcement,
    sink: Arc<dyn AuditSink>,
    /// This is `None` until the first use, and again after any failure.
    state: Mutex<Option<State>>,
    /// A tool call holds this from decision to outcome. When rules read history it does so alone, so that parallel
    /// calls cannot all pass on the same count.
    turns: RwLock<()>,
    /// A request cannot wait for `turns`, which the command that makes it holds. So every call but a command holds this
    /// too, if a rule may read its outcome.
    outcomes: tokio::sync::Mutex<()>,
}

/// A call's hold on `Gate::turns`.
enum Turn<'a> {
    Shared { _guard: RwLockReadGuard<'a, ()> },
    Alone { _guard: RwLockWriteGuard<'a, ()> },
}

struct State {
    /// It has seen the same history as the log behind the writer holds.
    decider: Option<Decider>,
    writer: Box<dyn AuditWriter>,
}

impl State {
    fn write(&mut self, record: &AuditRecord) -> Result<()> {
        self.writer.write(&record.masked())
    }
}

impl Gate {
    pub fn in_pod(session: SessionId, config: &BrainConfig, enforcement: Enforcement) -> Self {
        Self::new(session, RulesSource::in_pod(config), enforcement, SocketSink::in_pod())
    }

    pub fn new(
        session: SessionId,
        rules: RulesSource,
        enforcement: Enforcement,
        sink: impl AuditSink + 'static,
    ) -> Self {
        Self::with_shared_sink(session, rules, enforcement, Arc::new(sink))
    }

    /// The gate of another role in the same session. It writes to the same log, and has that role's policy and history.
    pub fn of_role(&self, role: RoleName) -> Self {
        let rules = RulesSource { role, ..self.rules.clone() };
        Self::with_shared_sink(self.session.clone(), rules, self.enforcement, self.sink.clone())
    }

    fn with_shared_sink(
        session: SessionId,
        rules: RulesSource,
        enforcement: Enforcement,
        sink: Arc<dyn AuditSink>,
    ) -> Self {
        Self {
            session,
            rules,
            enforcement,
            sink,
            state: Mutex::default(),
            turns: RwLock::default(),
            outcomes: tokio::sync::Mutex::default(),
        }
    }

    /// Does the slow part ahead of the first call, which reports any error.
    pub fn warm_up(&self) {
        let _ = self.reads_history();
    }

    /// Runs `work` if the policy allows `input`. A call that cannot be decided or recorded does not run.
    pub async fn pass<T: Summary>(
        &self,
        tool: ToolName,
        input: impl Serialize,
        work: impl Future<Output = Result<T, ToolError>>,
    ) -> Result<T, ToolError> {
        let kind = if tool == ToolName::ExecuteCommand { CallKind::RunsProgram } else { CallKind::Other };
        self.pass_action(tool.as_str(), kind, input, work).await
    }

    /// Like `pass`, for a tool that need not be one of the hands'.
    pub async fn pass_action<T: Summary>(
        &self,
        action: &str,
        kind: CallKind,
        input: impl Serialize,
        work: impl Future<Output = Result<T, ToolError>>,
    ) -> Result<T, ToolError> {
        let input = to_json(input);
        if text_bytes(&input) > MAX_INPUT_KIB * 1024 {
            let message = format!("The arguments are longer than {MAX_INPUT_KIB} KiB. Put long text in a file.");
            return Err(self.refuse(action, input, ToolError::invalid_argument(message)));
        }
        let _turn = self.wait_for_turn(action, &input).await?;
        let _outcome_turn = match kind {
            CallKind::RunsProgram => None,
            CallKind::Other => self.wait_for_outcomes(action, &input).await?,
        };
        self.run(action, input, work).await
    }

    /// Like `pass`, for a request that a program in a sandbox makes. It never waits for a command.
    pub async fn pass_request<T: Summary>(
        &self,
        action: &str,
        input: impl Serialize,
        work: impl Future<Output = Result<T, ToolError>>,
    ) -> Result<T, ToolError> {
        let input = to_json(input);
        let _outcome_turn = self.wait_for_outcomes(action, &input).await?;
        self.run(action, input, work).await
    }

    async fn run<T: Summary>(
        &self,
        action: &str,
        input: Value,
        work: impl Future<Output = Result<T, ToolError>>,
    ) -> Result<T, ToolError> {
        let decision = self.decide(self.request(action, input))?;
        let mut running = RunningCall::start(self, decision);
        let outcome = work.await;
        match &outcome {
            Ok(result) => running.succeed(result),
            Err(error) => running.fail(error),
        }
        outcome
    }

    pub fn has_room_in_log(&self) -> Result<bool> {
        Ok(self.sink.length(&self.session)? < MAX_LOG_BYTES)
    }

    /// Records a call that is turned down before the policy sees it, and returns the error for the caller.
    pub fn refuse(&self, tool: &str, input: impl Serialize, error: impl Into<ToolError>) -> ToolError {
        let error = error.into();
        let record = AuditRecord {
            rule: REFUSED_RULE.into(),
            error: Some(shorten(&error.message, MAX_ERROR_CHARS)),
            ..self.request(&shorten(tool, MAX_TOOL_NAME_CHARS), to_json(input))
        };
        match self.with_state(|state| state.write(&record)) {
            Ok(()) => error,
            Err(failure) => ToolError::new(ErrorCode::GateUnavailable, causes(failure.as_ref())),
        }
    }

    fn request(&self, tool: &str, input: Value) -> AuditRecord {
        AuditRecord { role: Some(self.rules.role), ..AuditRecord::request(&self.session, tool, input) }
    }

    async fn wait_for_turn(&self, tool: &str, input: &Value) -> Result<Turn<'_>, ToolError> {
        let reads_history = || self.reads_history().map_err(|error| self.refuse(tool, input, unavailable(error)));
        loop {
            let must_be_alone = reads_history()?;
            let mut queued = QueuedCall { gate: self, tool, input, is_waiting: true };
            let turn = if must_be_alone {
                Turn::Alone { _guard: self.turns.write().await }
            } else {
                Turn::Shared { _guard: self.turns.read().await }
            };
            queued.is_waiting = false;
            // The policy may have changed during the wait.
            if reads_history()? == must_be_alone {
                return Ok(turn);
            }
        }
    }

    /// A call whose outcome no rule reads has all its effect on the history when it is decided, so it need not wait.
    async fn wait_for_outcomes(&self, tool: &str, input: &Value) -> Result<Option<MutexGuard<'_, ()>>, ToolError> {
        if self.enforcement == Enforcement::Unpoliced {
            return Ok(None);
        }
        let call = self.request(tool, input.clone());
        let is_read = self.with_state(|state| Ok(self.decider(state)?.reads_outcome_of(&call)));
        if !is_read.map_err(|error| self.refuse(tool, input, unavailable(error)))? {
            return Ok(None);
        }
        let mut queued = QueuedCall { gate: self, tool, input, is_waiting: true };
        let turn = timeout(OUTCOMES_TIMEOUT, self.outcomes.lock()).await;
        queued.is_waiting = false;
        let Ok(turn) = turn else {
            let message =
                format!("a rule needs the outcome of an earlier request, which has not come in {OUTCOMES_TIMEOUT:?}");
            return Err(self.refuse(tool, input, ToolError::new(ErrorCode::TimedOut, message)));
        };
        Ok(Some(turn))
    }

    fn reads_history(&self) -> Result<bool> {
        match self.enforcement {
            Enforcement::Policed => self.with_state(|state| Ok(self.decider(state)?.reads_history())),
            Enforcement::Unpoliced => Ok(false),
        }
    }

    /// The policy that is in force now.
    fn decider<'a>(&self, state: &'a mut State) -> Result<&'a mut Decider> {
        let rules = self.rules.current()?;
        let decider = match state.decider.take().filter(|decider| decider.applies(&rules)) {
            Some(decider) => decider,
            None => Decider::load(rules, &self.session, self.rules.role, &*self.sink)?,
        };
        Ok(state.decider.insert(decider))
    }

    /// Asks the policy and records its answer. Returns the record if the call is allowed.
    fn decide(&self, mut record: AuditRecord) -> Result<AuditRecord, ToolError> {
        let ruling = self.with_state(|state| {
            let ruling = match self.enforcement {
                Enforcement::Policed => self.decider(state)?.decide(&mut record),
                Enforcement::Unpoliced => Ruling { allowed: true, rule: UNPOLICED_RULE.into(), reason: String::new() },
            };
            record.decision = if ruling.allowed { Decision::Allow } else { Decision::Deny };
            record.rule = ruling.rule.clone();
            state.write(&record)?;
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
            None => State { decider: None, writer: self.sink.connect()? },
        };
        // A failure drops the state, so that the next call starts again from what the log really holds.
        let value = work(&mut state)?;
        *slot = Some(state);
        Ok(value)
    }
}

/// A call that waits for its turn. If it is cancelled there, it is still recorded.
struct QueuedCall<'a> {
    gate: &'a Gate,
    tool: &'a str,
    input: &'a Value,
    is_waiting: bool,
}

impl Drop for QueuedCall<'_> {
    fn drop(&mut self) {
        if self.is_waiting {
            let cancelled = ToolError::new(ErrorCode::Cancelled, "cancelled before its turn");
            self.gate.refuse(self.tool, self.input, cancelled);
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
            if let Some(decider) = &mut state.decider {
                decider.observe(outcome);
            }
            state.write(outcome)
        });
        if let Err(error) = recorded {
            tracing::warn!(error = causes(error.as_ref()), "the outcome of call {} is not recorded", outcome.call);
        }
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
