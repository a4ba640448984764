use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::shared::random::random_hex;

pub const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Written before the call runs, so that a crash cannot leave a call unrecorded.
    Decision,
    Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Deny,
    /// Turned down before the policy was asked: bad arguments, or a destination that is not named.
    Refuse,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// The format's version. It comes first, and marks the line among others in a log.
    pub bh_audit: u32,
    pub session: String,
    pub seq: u64,
    pub time: Timestamp,
    pub event: Kind,
    /// Pairs an outcome with its decision.
    pub call: String,
    pub tool: String,
    pub claim: Option<String>,
    /// Exactly what the policy sees. No file content, header or body is in it.
    pub input: Value,
    pub decision: Decision,
    pub rule: String,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub output: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub sizes: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub millis: Option<u64>,
    /// The hash of the session's previous line; empty on its first.
    pub prev: String,
}

impl Record {
    /// A call that has not been decided yet. The journal gives it its place in the chain.
    pub fn request(session: &str, tool: &str, input: Value) -> Self {
        Self {
            bh_audit: FORMAT,
            session: session.into(),
            seq: 0,
            time: Timestamp::now(),
            event: Kind::Decision,
            call: random_hex::<6>(),
            tool: tool.into(),
            claim: input["sandbox_claim_name"].as_str().map(Into::into),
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
}
