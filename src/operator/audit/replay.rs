//! Works out what a policy would have decided for the calls in an audit log.

use std::collections::{BTreeMap, HashSet};
use std::time::Instant;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use super::describe::subject;
use super::files::LogFiles;
use crate::shared::audit::{AuditRecord, ChainVerifier, Decision, InputJoiner, RecordKind};
use crate::shared::ids::{HistoryName, SessionId};
use crate::shared::mcp_servers::McpServers;
use crate::shared::policy::{Engine, Policy};
use crate::shared::role::RoleName;

/// A recorded call, decided again. The fields are part of `bh policy replay --output json`.
#[derive(Debug, Serialize)]
pub struct ReplayedCall {
    pub session: SessionId,
    pub role: RoleName,
    pub seq: u64,
    pub tool: String,
    pub input: Value,
    /// The decision in the log.
    pub recorded: Decision,
    /// The decision of the policy on trial.
    pub decision: Decision,
    pub rule: String,
    /// How long the policy took to decide.
    pub micros: u128,
    #[serde(skip)]
    pub subject: String,
}

impl ReplayedCall {
    pub fn is_changed(&self) -> bool {
        self.decision != self.recorded
    }
}

/// The calls of one role that the policy sees as one history.
#[derive(PartialEq, Eq, Hash)]
enum History {
    OfSession(SessionId, RoleName),
    Shared(HistoryName, RoleName),
}

impl History {
    fn of(record: &AuditRecord) -> Self {
        match &record.history {
            Some(name) => Self::Shared(name.clone(), record.role()),
            None => Self::OfSession(record.session.clone(), record.role()),
        }
    }
}

/// Decides the calls of a log again, with a history for each session, or for all sessions that have shared one.
///
/// A call that is now denied loses its recorded outcome. One that is now allowed has none, since it never ran.
#[derive(Default)]
pub struct Replay {
    pub calls: Vec<ReplayedCall>,
    /// What the log's hash chains say about how far it can be trusted.
    pub chains: ChainVerifier,
    /// The calls that could not be decided again, because the log lacks a part of their input.
    pub incomplete_calls: usize,
}

impl Replay {
    /// With a `role`, the calls of every other are left out.
    pub fn run(policy: &Policy, servers: &McpServers, log: &LogFiles, role: Option<RoleName>) -> Result<Self> {
        let mut replay = Self::default();
        let mut inputs = InputJoiner::default();
        let mut records = Vec::new();
        log.read(|line| {
            let record = replay.chains.read(line).and_then(|line| inputs.join(line.record));
            let is_wanted = |record: &AuditRecord| role.is_none_or(|role| role == record.role());
            records.extend(record.filter(AuditRecord::was_policed).filter(is_wanted));
        })?;

        // An engine is large, so the sessions take turns. Without history, one engine serves them all.
        let reads_history = policy.reads_history();
        let histories =
            records.into_iter().enumerate().into_group_map_by(|(_, record)| reads_history.then(|| History::of(record)));
        let mut calls = BTreeMap::new();
        for (owner, mut history) in histories {
            if let Some(History::Shared(..)) = owner {
                history.sort_by_key(|(_, record)| record.time);
            }
            // An engine consumes its policy, and Dogwood cannot clone one.
            let mut engine = Engine::new(Policy::parse("the policy", &policy.text, servers)?);
            let mut awaiting_outcome = HashSet::new();
            for (place, record) in history {
                if record.event == RecordKind::Outcome {
                    if awaiting_outcome.remove(&record.call) {
                        engine.observe(record.policy_call(), record.policy_outcome());
                    }
                } else if record.cut.is_empty() {
                    let id = record.call.clone();
                    let call = decide_again(&mut engine, record);
                    if call.decision != Decision::Deny {
                        awaiting_outcome.insert(id);
                    }
                    calls.insert(place, call);
                } else {
                    replay.incomplete_calls += 1;
                }
            }
        }
        replay.calls = calls.into_values().collect();
        Ok(replay)
    }
}

fn decide_again(engine: &mut Engine, record: AuditRecord) -> ReplayedCall {
    let started = Instant::now();
    let ruling = engine.decide(record.policy_call());
    let micros = started.elapsed().as_micros();
    let decision = match ruling.approval_wait {
        // The person who was asked then would answer the same.
        Some(_) => match &record.approval {
            Some(approval) if approval.is_allowed == Some(true) && record.error.is_none() => Decision::Allow,
            Some(_) => Decision::Deny,
            None => Decision::Wait,
        },
        None if ruling.allowed => Decision::Allow,
        None => Decision::Deny,
    };
    ReplayedCall {
        subject: subject(&record),
        role: record.role(),
        session: record.session,
        seq: record.seq,
        tool: record.tool,
        input: record.input,
        recorded: record.decision,
        decision,
        rule: ruling.rule,
        micros,
    }
}
