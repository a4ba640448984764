//! One policy, with the history of one session.

use anyhow::Result;

use crate::pod::journal::AuditSink;
use crate::shared::audit::{AuditRecord, RecordKind};
use crate::shared::digest::sha256;
use crate::shared::ids::SessionId;
use crate::shared::policy::{Engine, Policy, Ruling};
use crate::shared::role::RoleName;

pub struct Decider {
    text: String,
    digest: String,
    engine: Engine,
}

impl Decider {
    /// Shows the policy all of the role's earlier calls in the session, whichever policy decided them.
    pub fn load(text: String, session: &SessionId, role: RoleName, sink: &dyn AuditSink) -> Result<Self> {
        let engine = Engine::new(Policy::parse("the policy", &text)?);
        let mut decider = Self { digest: sha256(&text), text, engine };
        if !decider.reads_history() {
            return Ok(decider);
        }
        sink.read_history(session, &mut |record| {
            if !record.was_policed() || record.role() != role {
                return;
            }
            if record.event == RecordKind::Outcome {
                decider.observe(&record);
            } else {
                decider.engine.remember(record.policy_call());
            }
        })?;
        Ok(decider)
    }

    pub fn applies(&self, text: &str) -> bool {
        self.text == text
    }

    pub fn reads_history(&self) -> bool {
        self.engine.reads_history()
    }

    pub fn reads_outcome_of(&self, request: &AuditRecord) -> bool {
        self.engine.reads_outcome_of(request.policy_call())
    }

    /// Decides a call, and notes in its record which policy that was.
    pub fn decide(&mut self, request: &mut AuditRecord) -> Ruling {
        request.policy = Some(self.digest.clone());
        self.engine.decide(request.policy_call())
    }

    pub fn observe(&mut self, outcome: &AuditRecord) {
        self.engine.observe(outcome.policy_call(), outcome.policy_outcome());
    }
}
