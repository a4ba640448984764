//! A call is decided by the policy, recorded, carried out, and recorded again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::approval::{Approvals, Content};
use super::decider::Party;
use super::judge::{Consent, DENIED, Enforcement, Judge, MAX_ERROR_CHARS, Waiting, unavailable};
use super::summary::{PolicyOutput, Summary};
use super::turns::{CallKind, Turn, Turns};
use crate::pod::journal::{AuditSink, SharedHistory, SocketSink};
use crate::pod::rules::RulesSource;
use crate::pod::sandbox::Session;
use crate::shared::approval::Answer;
use crate::shared::audit::{Approval, AuditRecord, Decision, RecordKind};
use crate::shared::config::BrainConfig;
use crate::shared::ids::SessionId;
use crate::shared::policy::Ruling;
use crate::shared::role::RoleName;
use crate::shared::text::{causes, duration, shorten};
use crate::shared::tools::{ErrorCode, ToolError, ToolName};

/// The audit logs of all sessions share the brain's disk, and each request adds to one.
pub const MAX_LOG_BYTES: u64 = 128 << 20;
const MAX_TOOL_NAME_CHARS: usize = 64;
/// The log keeps all that a policy has seen, so there is a limit to that. No command or path that can work is as long.
const MAX_INPUT_KIB: usize = 256;
/// A program in a sandbox could otherwise bury people in questions, and fill the brain's memory with bodies.
const MAX_AWAITED_APPROVALS: usize = 8;

pub struct Gate {
    pub rules: RulesSource,
    judge: Judge,
    turns: Turns,
    approvals: Approvals,
    room_to_await_approval: Semaphore,
}

/// A call that the policy has been asked about.
struct Decided<'a> {
    ruling: Ruling,
    _turn: Turn<'a>,
}

impl Gate {
    pub fn in_pod(session: &Session, config: &BrainConfig, enforcement: Enforcement) -> Self {
        let gate = Self::new(session.id.clone(), RulesSource::in_pod(config), enforcement, SocketSink::in_pod());
        gate.with_history(session.history.clone().map(SharedHistory::in_pod))
    }

    pub fn new(
        session: SessionId,
        rules: RulesSource,
        enforcement: Enforcement,
        sink: impl AuditSink + 'static,
    ) -> Self {
        Self::of_party(Party { session, role: rules.role, history: None }, rules, enforcement, Arc::new(sink))
    }

    pub(super) fn with_history(mut self, history: Option<SharedHistory>) -> Self {
        self.judge.party.history = history;
        self
    }

    #[cfg(test)]
    pub fn with_approvals(self, approvals: Approvals) -> Self {
        Self { approvals, ..self }
    }

    /// The gate of another role in the same session. It writes to the same log, and has that role's policy and history.
    pub fn of_role(&self, role: RoleName) -> Self {
        let party = Party { role, ..self.judge.party.clone() };
        let rules = RulesSource { role, ..self.rules.clone() };
        Self::of_party(party, rules, self.judge.enforcement, self.judge.sink.clone())
    }

    fn of_party(party: Party, rules: RulesSource, enforcement: Enforcement, sink: Arc<dyn AuditSink>) -> Self {
        Self {
            judge: Judge::new(party, rules.clone(), enforcement, sink),
            rules,
            turns: Turns::default(),
            approvals: Approvals::in_pod(),
            room_to_await_approval: Semaphore::new(MAX_AWAITED_APPROVALS),
        }
    }

    /// Does the slow part ahead of the first call, which reports any error.
    pub fn warm_up(&self) {
        let _ = self.judge.reads_history();
    }

    /// Runs `work` if the policy allows `input`. A call that cannot be decided or recorded does not run.
    pub async fn pass<T: Summary>(
        &self,
        tool: ToolName,
        input: impl Serialize,
        work: impl Future<Output = Result<T, ToolError>>,
    ) -> Result<T, ToolError> {
        self.pass_with(tool, input, Content::default(), work).await
    }

    /// Like `pass`, for a call that sends or writes more than its input says.
    pub async fn pass_with<T: Summary>(
        &self,
        tool: ToolName,
        input: impl Serialize,
        content: Content,
        work: impl Future<Output = Result<T, ToolError>>,
    ) -> Result<T, ToolError> {
        let kind = if tool == ToolName::ExecuteCommand { CallKind::RunsProgram } else { CallKind::Other };
        self.pass_action(tool.as_str(), kind, input, async { Ok(content) }, work).await
    }

    /// Like `pass`, for any action of the policy's. `content` is awaited only if a person must see it.
    pub async fn pass_action<T: Summary>(
        &self,
        action: &str,
        kind: CallKind,
        input: impl Serialize,
        content: impl Future<Output = Result<Content, ToolError>>,
        work: impl Future<Output = Result<T, ToolError>>,
    ) -> Result<T, ToolError> {
        let mut record = self.judge.request(action, to_json(input));
        if text_bytes(&record.input) > MAX_INPUT_KIB * 1024 {
            let message = format!("The arguments are longer than {MAX_INPUT_KIB} KiB. Put long text in a file.");
            return Err(self.judge.refuse(&record, ToolError::invalid_argument(message)));
        }

        let mut decided = self.decide(&mut record, kind, Consent::NotAsked).await?;
        if let Some(wait) = decided.ruling.approval_wait {
            // Other calls go on while a person thinks, and may change what the policy says of this one.
            let reason = std::mem::take(&mut decided.ruling.reason);
            drop(decided);
            let consent = self.ask_a_person(&mut record, content, &reason, wait).await?;
            decided = self.decide(&mut record, kind, consent).await?;
        }
        tracing::debug!(rule = record.rule, "gate: {} {}", record.decision, record.tool);
        if record.decision != Decision::Allow {
            return Err(denial(record, &decided.ruling));
        }

        let mut running = RunningCall::start(&self.judge, record);
        let outcome = work.await;
        match &outcome {
            Ok(result) => running.succeed(result),
            Err(error) => running.fail(error),
        }
        outcome
    }

    pub fn has_room_in_log(&self) -> Result<bool> {
        Ok(self.judge.sink.length(&self.judge.party.session)? < MAX_LOG_BYTES)
    }

    /// Records a call that is turned down before the policy sees it, and returns the error for the caller.
    pub fn refuse(&self, tool: &str, input: impl Serialize, error: impl Into<ToolError>) -> ToolError {
        self.judge.refuse(&self.judge.request(&shorten(tool, MAX_TOOL_NAME_CHARS), to_json(input)), error.into())
    }

    async fn decide(
        &self,
        record: &mut AuditRecord,
        kind: CallKind,
        consent: Consent,
    ) -> Result<Decided<'_>, ToolError> {
        let waiting = Waiting::begin(&self.judge, record, "cancelled before its turn");
        let mut turn = waiting.end(self.turns.take(&self.judge, record, kind).await)?;
        let ruling = match self.judge.decide(record, consent) {
            Ok(ruling) => ruling,
            Err(error) if consent == Consent::NotAsked => return Err(unavailable(error)),
            // The log says that this call waits, and must also say that it no longer does.
            Err(error) => return Err(self.judge.refuse(record, unavailable(error))),
        };
        turn.end_decision();
        Ok(Decided { ruling, _turn: turn })
    }

    /// Notes in `record` who has answered, and why the call is denied if it is.
    async fn ask_a_person(
        &self,
        record: &mut AuditRecord,
        content: impl Future<Output = Result<Content, ToolError>>,
        reason: &str,
        wait: Duration,
    ) -> Result<Consent, ToolError> {
        let asking = async {
            let Ok(_room) = self.room_to_await_approval.try_acquire() else {
                let message = format!("{MAX_AWAITED_APPROVALS} calls wait for a person's approval already.");
                return Err(ToolError::new(ErrorCode::Denied, message));
            };
            let content = content.await?;
            let request = content.request(record, reason, wait);
            let approval = Approval { digest: request.digest.clone(), approver: None, is_allowed: None };
            // Whoever reads this line asks for the request, so that is posted first.
            let posted = self.approvals.post(&request, &content.body).map_err(unavailable)?;
            self.judge
                .note(&AuditRecord { approval: Some(approval.clone()), ..record.clone() })
                .map_err(unavailable)?;
            Ok((approval, posted.answer(wait).await))
        };
        let waiting = Waiting::begin(&self.judge, record, "cancelled while it waited for approval");
        let (mut approval, answer) = waiting.end(asking.await)?;

        record.error = match &answer {
            Some(Answer { is_allowed: true, .. }) => None,
            Some(Answer { is_allowed: false, .. }) => Some("A person has denied this call.".to_owned()),
            None => Some(format!("Nobody has approved this call within {}.", duration(wait))),
        };
        approval.is_allowed = answer.as_ref().map(|answer| answer.is_allowed);
        approval.approver = answer.map(|answer| answer.approver);
        record.approval = Some(approval);
        Ok(if record.error.is_none() { Consent::Given } else { Consent::Withheld })
    }
}

/// A call that was allowed. However it ends, its outcome is recorded as this is dropped.
struct RunningCall<'a> {
    judge: &'a Judge,
    outcome: AuditRecord,
    started: Instant,
}

impl<'a> RunningCall<'a> {
    /// The call counts as cancelled until it has succeeded or failed.
    fn start(judge: &'a Judge, decision: AuditRecord) -> Self {
        let outcome = AuditRecord { event: RecordKind::Outcome, error: Some("cancelled".into()), ..decision };
        Self { judge, outcome, started: Instant::now() }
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
        if let Err(error) = self.judge.record_outcome(outcome) {
            tracing::warn!(error = causes(error.as_ref()), "the outcome of call {} is not recorded", outcome.call);
        }
    }
}

fn text_bytes(input: &Value) -> usize {
    let fields = input.as_object().into_iter().flat_map(|fields| fields.values());
    fields.filter_map(Value::as_str).map(str::len).sum()
}

fn denial(AuditRecord { rule, error, .. }: AuditRecord, ruling: &Ruling) -> ToolError {
    let message = format!("{DENIED} (rule: {rule}). {}", error.as_ref().unwrap_or(&ruling.reason));
    ToolError { rule: Some(rule), ..ToolError::new(ErrorCode::Denied, message.trim_end()) }
}

fn to_json(value: impl Serialize) -> Value {
    serde_json::to_value(value).expect("a summary of a call is plain data")
}
