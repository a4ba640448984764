//! One policy, with the history of one session and of those that it shares a history with.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use crate::pod::journal::{AuditSink, HistoryReader, SharedHistory};
use crate::shared::audit::{AuditRecord, RecordKind};
use crate::shared::digest::sha256;
use crate::shared::ids::SessionId;
use crate::shared::mcp_servers::McpServers;
use crate::shared::policy::{Engine, Policy, Ruling};
use crate::shared::role::RoleName;
use crate::shared::rules::Rules;

/// An engine gives a late event the time of the one before it. That is harmless only within this much.
const MAX_LATENESS: SignedDuration = SignedDuration::from_secs(5);

/// Whose calls a decider looks back on.
#[derive(Clone)]
pub struct Party {
    pub session: SessionId,
    pub role: RoleName,
    pub history: Option<SharedHistory>,
}

pub struct Decider {
    text: String,
    servers: McpServers,
    digest: String,
    engine: Engine,
    party: Party,
    others: Option<HistoryReader>,
    /// The time of the newest record that the engine has seen.
    latest: Timestamp,
}

impl Decider {
    /// Shows the policy all of the role's earlier calls, whichever policy decided them.
    pub fn load(rules: Rules, party: &Party, sink: &dyn AuditSink) -> Result<Self> {
        let Rules { policy: text, mcp_servers: servers, .. } = rules;
        let engine = Engine::new(Policy::parse("the policy", &text, &servers)?);
        let digest = sha256(&text);
        let mut decider =
            Self { digest, text, servers, engine, party: party.clone(), others: None, latest: Timestamp::MIN };
        if !decider.reads_history() {
            return Ok(decider);
        }
        let Some(history) = &party.history else {
            sink.read_history(&party.session, &mut |record| decider.recall(&record))?;
            return Ok(decider);
        };

        decider.others = Some(history.reader()?);
        let mut records = decider.news_of_others()?;
        sink.read_history(&party.session, &mut |record| {
            if decider.is_of_interest(&record) {
                records.push(record);
            }
        })?;
        records.sort_by_key(|record| record.time);
        for record in &records {
            decider.recall(record);
        }
        Ok(decider)
    }

    /// Shows the policy what other sessions have done meanwhile. This is `None` if the decider must be loaded anew.
    pub fn caught_up(mut self) -> Result<Option<Self>> {
        let Some(others) = &self.others else { return Ok(Some(self)) };
        if others.is_outdated()? {
            return Ok(None);
        }
        for record in self.news_of_others()? {
            if self.latest.duration_since(record.time) > MAX_LATENESS {
                return Ok(None);
            }
            self.recall(&record);
        }
        Ok(Some(self))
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
        self.latest = self.latest.max(request.time);
        self.engine.decide(request.policy_call())
    }

    pub fn take_back_decision(&mut self) {
        self.engine.take_back_decision();
    }

    pub fn observe(&mut self, outcome: &AuditRecord) {
        self.latest = self.latest.max(outcome.time);
        self.engine.observe(outcome.policy_call(), outcome.policy_outcome());
    }

    fn recall(&mut self, record: &AuditRecord) {
        if !self.counts(record) {
            return;
        }
        if record.event == RecordKind::Outcome {
            return self.observe(record);
        }
        self.latest = self.latest.max(record.time);
        self.engine.remember(record.policy_call());
    }

    /// A shared history can be long, so only the records that a rule looks back on are held in memory.
    fn news_of_others(&mut self) -> Result<Vec<AuditRecord>> {
        let mut news = Vec::new();
        while let Some(others) = &mut self.others
            && let Some(record) = others.next()?
        {
            if record.session != self.party.session && self.is_of_interest(&record) {
                news.push(record);
            }
        }
        Ok(news)
    }

    fn counts(&self, record: &AuditRecord) -> bool {
        record.was_policed() && record.role() == self.party.role
    }

    fn is_of_interest(&self, record: &AuditRecord) -> bool {
        let outcome = (record.event == RecordKind::Outcome).then(|| record.policy_outcome());
        self.counts(record) && self.engine.is_of_interest(record.policy_call(), outcome)
    }
}
