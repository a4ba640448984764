//! Asks the policy about a call and writes the call's lines, so that the two always have the same history.

use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use serde_json::Value;

use super::decider::{Decider, Party};
use crate::pod::journal::{AuditSink, AuditWriter};
use crate::pod::rules::RulesSource;
use crate::shared::audit::{AuditRecord, Decision, REFUSED_RULE, UNPOLICED_RULE};
use crate::shared::policy::Ruling;
use crate::shared::text::{causes, shorten};
use crate::shared::tools::{ErrorCode, ToolError};

pub const DENIED: &str = "Denied by the operator's policy";
pub const MAX_ERROR_CHARS: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enforcement {
    Policed,
    /// Every call is allowed, and still recorded. `bh verify` needs this, since a policy may deny what a check does.
    Unpoliced,
}

/// What a person has said of a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Consent {
    NotAsked,
    Given,
    Withheld,
}

pub struct Judge {
    pub party: Party,
    pub enforcement: Enforcement,
    pub sink: Arc<dyn AuditSink>,
    rules: RulesSource,
    /// This is `None` until the first use, and again after any failure.
    state: Mutex<Option<State>>,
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

    fn catch_up(&mut self) -> Result<()> {
        if let Some(decider) = self.decider.take() {
            self.decider = decider.caught_up()?;
        }
        Ok(())
    }
}

impl Judge {
    pub fn new(party: Party, rules: RulesSource, enforcement: Enforcement, sink: Arc<dyn AuditSink>) -> Self {
        Self { party, enforcement, sink, rules, state: Mutex::default() }
    }

    /// The record of a call that is yet to be decided.
    pub fn request(&self, tool: &str, input: Value) -> AuditRecord {
        let Party { session, role, history } = &self.party;
        let history = history.as_ref().map(|history| history.name.clone());
        AuditRecord { role: Some(*role), history, ..AuditRecord::request(session, tool, input) }
    }

    pub fn reads_history(&self) -> Result<bool> {
        self.ask(Decider::reads_history)
    }

    pub fn reads_outcome_of(&self, request: &AuditRecord) -> Result<bool> {
        self.ask(|decider| decider.reads_outcome_of(request))
    }

    /// Asks the policy, and puts its answer into the record and into the log.
    pub fn decide(&self, record: &mut AuditRecord, mut consent: Consent) -> Result<Ruling> {
        record.time = Timestamp::now();
        self.with_state(|state| {
            let ruling = match self.enforcement {
                Enforcement::Policed => self.decider(state)?.decide(record),
                Enforcement::Unpoliced => Ruling::allow(UNPOLICED_RULE),
            };
            let needs_other_approval = ruling.approval_wait.is_some() && ruling.rule != record.rule;
            if consent == Consent::Given && needs_other_approval {
                record.error = Some("Other rules ask for approval now. Make the call again.".into());
                consent = Consent::Withheld;
            }
            record.decision = decision(&ruling, consent);
            // A person's refusal is that of the rule which asked them, whatever the policy says by now.
            if consent != Consent::Withheld {
                record.rule = ruling.rule.clone();
            }
            if record.decision == Decision::Wait
                && let Some(decider) = &mut state.decider
            {
                decider.take_back_decision();
            } else {
                state.write(record)?;
            }
            Ok(ruling)
        })
    }

    /// Writes a line that is no part of the history.
    pub fn note(&self, record: &AuditRecord) -> Result<()> {
        self.with_state(|state| state.write(record))
    }

    pub fn record_outcome(&self, outcome: &AuditRecord) -> Result<()> {
        self.with_state(|state| {
            // The outcome must be written even so. The next call loads the history anew, and reports the fault.
            if let Err(error) = state.catch_up() {
                tracing::warn!(error = causes(error.as_ref()), "gate: the shared history cannot be read");
            }
            if let Some(decider) = &mut state.decider {
                decider.observe(outcome);
            }
            state.write(outcome)
        })
    }

    /// Records that a call is turned down without the policy, and returns the error for the caller.
    pub fn refuse(&self, request: &AuditRecord, error: ToolError) -> ToolError {
        // A call that lacks its approval keeps the rule which asked for that.
        let is_approved = request.approval.as_ref().is_some_and(|approval| approval.is_allowed == Some(true));
        let rule = if request.decision == Decision::Wait && !is_approved { &request.rule } else { REFUSED_RULE };
        let record = AuditRecord {
            time: Timestamp::now(),
            decision: Decision::Refuse,
            rule: rule.into(),
            error: Some(shorten(&error.message, MAX_ERROR_CHARS)),
            ..request.clone()
        };
        match self.note(&record) {
            Ok(()) => error,
            Err(failure) => ToolError::new(ErrorCode::GateUnavailable, causes(failure.as_ref())),
        }
    }

    /// No rule applies to an unpoliced session, so the answer there is no.
    fn ask(&self, question: impl FnOnce(&Decider) -> bool) -> Result<bool> {
        match self.enforcement {
            Enforcement::Policed => self.with_state(|state| Ok(question(self.decider(state)?))),
            Enforcement::Unpoliced => Ok(false),
        }
    }

    /// The policy that is in force now.
    fn decider<'a>(&self, state: &'a mut State) -> Result<&'a mut Decider> {
        let rules = self.rules.current()?;
        state.catch_up()?;
        let decider = match state.decider.take().filter(|decider| decider.applies(&rules)) {
            Some(decider) => decider,
            None => Decider::load(rules, &self.party, &*self.sink)?,
        };
        Ok(state.decider.insert(decider))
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

/// A call that waits. If it is cancelled meanwhile, it is still recorded.
pub struct Waiting<'a> {
    judge: &'a Judge,
    request: Option<&'a AuditRecord>,
    cancellation: &'static str,
}

impl<'a> Waiting<'a> {
    pub fn begin(judge: &'a Judge, request: &'a AuditRecord, cancellation: &'static str) -> Self {
        Self { judge, request: Some(request), cancellation }
    }

    /// Ends the wait, and records its failure as the call's refusal.
    pub fn end<T>(mut self, outcome: Result<T, ToolError>) -> Result<T, ToolError> {
        let request = self.request.take().expect("a wait ends once");
        outcome.map_err(|error| self.judge.refuse(request, error))
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(request) = self.request {
            self.judge.refuse(request, ToolError::new(ErrorCode::Cancelled, self.cancellation));
        }
    }
}

pub fn unavailable(error: impl Into<anyhow::Error>) -> ToolError {
    let message = format!("{DENIED}, which cannot be applied: {}", causes(error.into().as_ref()));
    ToolError::new(ErrorCode::GateUnavailable, message)
}

fn decision(ruling: &Ruling, consent: Consent) -> Decision {
    match (consent, ruling.approval_wait) {
        (Consent::Withheld, _) => Decision::Deny,
        (Consent::NotAsked, Some(_)) => Decision::Wait,
        (Consent::Given, Some(_)) => Decision::Allow,
        (_, None) if ruling.allowed => Decision::Allow,
        (_, None) => Decision::Deny,
    }
}
