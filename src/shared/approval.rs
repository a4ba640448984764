//! A call that waits for a person, and that person's answer.
//!
//! An answer travels as an annotation of the brain's pod, which the kubelet mounts read-only. To give one thus takes
//! the right to patch that pod, which neither the brain nor a run has.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::digest::sha256;
use super::ids::SessionId;
use super::role::RoleName;

/// The fields are part of `--output json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovalRequest {
    /// The call has this id in the audit log too.
    pub id: String,
    /// This covers the id and all that the call would send, so an answer fits no other call.
    pub digest: String,
    pub session: SessionId,
    pub role: RoleName,
    pub tool: String,
    /// What the policy has seen of the call. Its fields differ from tool to tool.
    pub input: Value,
    /// The line and the headers of an HTTP request, or what an edit replaces.
    pub head: String,
    /// The start of the body, or of the file that the call writes.
    pub body: String,
    pub body_bytes: usize,
    pub body_sha256: String,
    /// The `@id` of each rule that asks for approval.
    pub rule: String,
    /// Their `@description`.
    pub reason: String,
    pub expires: Timestamp,
}

impl ApprovalRequest {
    /// What `digest` must be, for the call that the other fields show.
    pub fn digest_of_call(&self) -> String {
        let Self { id, session, role, tool, input, head, body, body_bytes, body_sha256, rule, .. } = self;
        sha256(json!([id, session, role, tool, input, head, body, body_bytes, body_sha256, rule]).to_string())
    }

    /// A body is not shown whole if it is long, or is not text.
    pub fn shows_whole_body(&self) -> bool {
        sha256(&self.body) == self.body_sha256
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub digest: String,
    pub is_allowed: bool,
    pub approver: String,
    /// The call has stopped waiting by then, so the answer can be removed.
    pub expires: Timestamp,
}

/// What `bh pod approvals` prints.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ApprovalList {
    pub waiting: Vec<ApprovalRequest>,
    /// The digests of the calls that have lately taken an answer.
    pub answered: Vec<String>,
}
