//! Works out what a policy would have decided for the calls in an audit log.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::time::Instant;

use serde::Serialize;
use serde_json::Value;

use super::describe::subject;
use crate::shared::audit::{AuditRecord, ChainVerifier, Decision, RecordKind};
use crate::shared::ids::SessionId;
use crate::shared::policy::{Engine, Policy, PolicyError};

/// A recorded call, decided again. The fields are part of `bh policy replay --output json`.
#[derive(Debug, Serialize)]
pub struct ReplayedCall {
    pub session: SessionId,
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

pub struct Replay {
    pub calls: Vec<ReplayedCall>,
    /// What the log's hash chains say about how far it can be trusted.
    pub chains: ChainVerifier,
}

impl Replay {
    /// Decides every call in `log` again, with a history for each session.
    ///
    /// A call that is now denied loses its recorded outcome. One that is now allowed has none, since it never ran.
    pub fn run(policy: &Policy, log: &str) -> Result<Self, PolicyError> {
        let mut replay = Self { calls: Vec::new(), chains: ChainVerifier::default() };
        let mut engines = HashMap::new();
        let mut awaiting_outcome = HashSet::new();
        for line in log.lines() {
            let Some(line) = replay.chains.read(line) else { continue };
            let record = line.record;
            if record.decision == Decision::Refuse {
                // No policy ever sees a call that was refused.
                continue;
            }
            let engine = match engines.entry(record.session.clone()) {
                Entry::Occupied(engine) => engine.into_mut(),
                // An engine consumes its policy, and Dogwood cannot clone one.
                Entry::Vacant(place) => place.insert(Engine::new(Policy::parse("the policy", &policy.text)?)),
            };
            match record.event {
                RecordKind::Decision => {
                    let id = record.call.clone();
                    let call = decide_again(engine, record);
                    if call.decision == Decision::Allow {
                        awaiting_outcome.insert(id);
                    }
                    replay.calls.push(call);
                }
                RecordKind::Outcome => {
                    if awaiting_outcome.remove(&record.call) {
                        engine.observe(record.policy_call(), record.policy_outcome());
                    }
                }
            }
        }
        Ok(replay)
    }
}

fn decide_again(engine: &mut Engine, record: AuditRecord) -> ReplayedCall {
    let started = Instant::now();
    let ruling = engine.decide(record.policy_call());
    let micros = started.elapsed().as_micros();
    ReplayedCall {
        subject: subject(&record),
        session: record.session,
        seq: record.seq,
        tool: record.tool,
        input: record.input,
        recorded: record.decision,
        decision: if ruling.allowed { Decision::Allow } else { Decision::Deny },
        rule: ruling.rule,
        micros,
    }
}
