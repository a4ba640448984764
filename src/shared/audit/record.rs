//! One line of the audit log. The order and the spelling of its fields are a stored format.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::shared::ids::SessionId;
use crate::shared::policy::{PolicyCall, PolicyOutcome};
use crate::shared::random::random_hex;

pub(super) const FORMAT: u32 = 1;

/// Which of a call's two lines a record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RecordKind {
    /// This line is written before the call runs, so that a crash cannot leave a call unrecorded.
    Decision,
    /// This line is written when a call that was allowed has ended.
    Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Deny,
    /// The call was turned down before the policy was asked, for bad arguments or a destination that is not named.
    Refuse,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Refuse => "refuse",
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
    /// Exactly what the policy sees. No file content, header or body is in it.
    pub input: Value,
    pub decision: Decision,
    pub rule: String,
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
    /// The hash of the session's previous line. It is empty on the first.
    pub prev: String,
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
            decision: Decision::Refuse,
            rule: String::new(),
            output: Value::Null,
            sizes: Value::Null,
            error: None,
            millis: None,
            prev: String::new(),
        }
    }

    /// The call, for `Engine::decide` and `Engine::observe`.
    pub fn policy_call(&self) -> PolicyCall<'_> {
        PolicyCall {
            session: self.session.as_str(),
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
