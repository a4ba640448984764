//! One line of the audit log. The order and the spelling of its fields are a stored format.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::shared::ids::{HistoryName, SessionId};
use crate::shared::mcp_servers::is_server_tool;
use crate::shared::policy::{PolicyCall, PolicyOutcome};
use crate::shared::random::random_hex;
use crate::shared::request_target::masked_query;
use crate::shared::role::RoleName;

pub(super) const FORMAT: u32 = 1;

/// Stands in place of a tool's name for the command of `bh run`.
pub const RUN_TOOL: &str = "run";
/// Stands in place of a rule's name for the calls of `bh verify` that skip the policy.
pub const UNPOLICED_RULE: &str = "verify";
/// Stands in place of a rule's name for a call that never reached the policy.
pub const REFUSED_RULE: &str = "refused";

/// Which of a call's lines a record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RecordKind {
    /// This line is written before the call runs, so that a crash cannot leave a call unrecorded.
    Decision,
    /// This line is written when a call that was allowed has ended.
    Outcome,
    /// A piece of an input that is too long for one line. The pieces come just before their decision.
    Input,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Deny,
    /// The call was turned down before the policy was asked, as for bad arguments or an unnamed destination.
    Refuse,
    /// The call waits for a person. A later line with the same `call` says what became of it.
    Wait,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Refuse => "refuse",
            Self::Wait => "wait",
        })
    }
}

/// A decision on a tool call, or its outcome.
///
/// `input`, `output` and `sizes` stay JSON: their fields differ from tool to tool, and a log may come from a `bh` with
/// other tools.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditRecord {
    /// The format's version. It comes first, and marks the line among the other lines of a log.
    pub bh_audit: u32,
    pub session: SessionId,
    /// The line's place in the session's chain, counted from zero.
    pub seq: u64,
    pub time: Timestamp,
    pub event: RecordKind,
    /// Pairs an outcome with its decision.
    pub call: String,
    pub tool: String,
    /// The claim as the caller spelt it, which need not be a valid name.
    pub claim: Option<String>,
    /// What the policy sees, but for the secrets in a query. No file content, header or body is in it.
    pub input: Value,
    /// The fields of `input` of which this line has only the start, each with its whole length in bytes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cut: BTreeMap<String, usize>,
    pub decision: Decision,
    pub rule: String,
    /// The digest of the policy that decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// What the policy sees of the result.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub output: Value,
    /// How much the call read, wrote or printed.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub sizes: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub millis: Option<u64>,
    /// The operator who drove the session, as their own `bh` named them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub install: Option<String>,
    /// The lines of an older brain have none, and are all of the default role.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<RoleName>,
    /// The shared history that the call is a part of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<HistoryName>,
    /// Only a call that has waited for a person has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// The hash of the session's previous line. It is empty on the first.
    pub prev: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    /// The digest of the call, which the answer names.
    pub digest: String,
    /// The person who has allowed or denied the call, if anybody has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approver: Option<String>,
    /// What that person has said. The policy can still deny a call that they have allowed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_allowed: Option<bool>,
}

impl Approval {
    /// Who has said what, if anybody has.
    pub fn answer(&self) -> Option<String> {
        Some(format!("{} by {}", if self.is_allowed? { "allowed" } else { "denied" }, self.approver.as_ref()?))
    }
}

/// What the lines of one call have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct CallKey {
    pub session: SessionId,
    call: String,
}

impl AuditRecord {
    /// A call that has not been decided yet. `ChainHead::seal` gives it its place in the chain.
    pub fn request(session: &SessionId, tool: &str, input: Value) -> Self {
        Self {
            bh_audit: FORMAT,
            session: session.clone(),
            seq: 0,
            time: Timestamp::now(),
            event: RecordKind::Decision,
            call: random_hex::<6>(),
            tool: tool.to_owned(),
            claim: input["sandbox_claim_name"].as_str().map(str::to_owned),
            input,
            cut: BTreeMap::new(),
            decision: Decision::Refuse,
            rule: String::new(),
            policy: None,
            output: Value::Null,
            sizes: Value::Null,
            error: None,
            millis: None,
            caller: None,
            install: None,
            role: None,
            history: None,
            approval: None,
            prev: String::new(),
        }
    }

    /// The record as a log may hold it.
    pub fn masked(&self) -> Self {
        let mut record = self.clone();
        if !is_server_tool(&record.tool)
            && let Some(Value::String(query)) = record.input.get_mut("query")
        {
            *query = masked_query(query);
        }
        record
    }

    pub fn role(&self) -> RoleName {
        self.role.unwrap_or_default()
    }

    pub(super) fn call_key(&self) -> CallKey {
        CallKey { session: self.session.clone(), call: self.call.clone() }
    }

    /// Whether this is the decision on a call that then ran.
    pub fn awaits_outcome(&self) -> bool {
        self.event == RecordKind::Decision && self.decision == Decision::Allow
    }

    /// Whether a policy was asked about the call, so that it is part of the session's history.
    pub fn was_policed(&self) -> bool {
        // An operator's rule can have the same name, and an older brain's lines never name their policy.
        let is_verifys =
            self.rule == UNPOLICED_RULE && self.policy.is_none() && self.session.as_str().starts_with("verify-");
        matches!(self.decision, Decision::Allow | Decision::Deny) && self.tool != RUN_TOOL && !is_verifys
    }

    /// The call, for `Engine::decide` and `Engine::observe`.
    pub fn policy_call(&self) -> PolicyCall<'_> {
        PolicyCall {
            session: self.session.as_str(),
            role: self.role(),
            id: &self.call,
            tool: &self.tool,
            time: self.time,
            input: &self.input,
        }
    }

    /// How the call ended, for `Engine::observe`.
    pub fn policy_outcome(&self) -> PolicyOutcome<'_> {
        match self.error {
            Some(_) => PolicyOutcome::Error,
            None => PolicyOutcome::Response(&self.output),
        }
    }
}
