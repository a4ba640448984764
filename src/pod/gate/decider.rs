//! One policy, with the history of one session.

use anyhow::Result;

use crate::pod::journal::AuditSink;
use crate::shared::audit::{AuditRecord, RecordKind};
use crate::shared::digest::sha256;
use crate::shared::ids::SessionId;
use crate::shared::mcp_servers::McpServers;
use crate::shared::policy::{Engine, Policy, Ruling};
use crate::shared::role::RoleName;
use crate::shared::rules::Rules;

pub struct Decider {
    text: String,
    servers: McpServers,
    digest: String,
    engine: Engine,
}

impl Decider {
    /// Shows the policy all of the role's earlier calls in the session, whichever policy decided them.
    pub fn load(rules: Rules, session: &SessionId, role: RoleName, sink: &dyn AuditSink) -> Result<Self> {
        let Rules { policy: text, mcp_servers: servers, .. } = rules;
        let engine = Engine::new(Policy::parse("the policy", &text, &servers)?);
        let mut decider = Self { digest: sha256(&text), text, servers, engine };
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

    pub fn applies(&self, rules: &Rules) -> bool {
        self.text == rules.policy && self.servers == rules.mcp_servers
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
