//! What a policy is told about a tool call.

use jiff::Timestamp;
use serde_json::Value;

use crate::shared::role::RoleName;

/// A tool call as the policy sees it.
#[derive(Clone, Copy, Debug)]
pub struct PolicyCall<'a> {
    pub session: &'a str,
    pub role: RoleName,
    /// Pairs a call with its outcome.
    pub id: &'a str,
    pub tool: &'a str,
    pub time: Timestamp,
    /// The fields that `policies/tools.cedarschema` declares as this tool's input.
    pub input: &'a Value,
}

/// How a call that the policy allowed has ended.
#[derive(Clone, Copy, Debug)]
pub enum PolicyOutcome<'a> {
    /// The tool answered, with the fields that the schema declares as its output.
    Response(&'a Value),
    Error,
}
