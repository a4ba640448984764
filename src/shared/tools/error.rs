//! How a tool call fails: a text for the model, and a code for programs.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// What kind of failure it is. Clients rely on these names, so none may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    UnknownTool,
    UnknownArgument,
    /// An argument is missing, of the wrong type, out of bounds or otherwise unusable.
    InvalidArgument,
    /// The policy forbids the call. The error names the rule.
    Denied,
    /// The call did not run, because it could not be decided or recorded.
    GateUnavailable,
    Cancelled,
    TimedOut,
    /// The claim does not exist, has expired, or is another session's.
    SandboxNotFound,
    /// The session or the install holds as many sandboxes as the operator allows.
    CeilingReached,
    /// The sandbox holds the user's work, and the model may not delete it.
    SandboxPinned,
    /// The sandbox did not become ready, or cannot be used as it is.
    SandboxUnavailable,
    /// The connection broke, and the call may or may not have taken effect.
    SandboxLost,
    SandboxReplaced,
    SandboxCrashed,
    /// The Kubernetes API failed or refused.
    Cluster,
    FileNotFound,
    /// The path is there, but cannot be used in this way.
    FileUnusable,
    /// The text that an edit replaces is not in the file.
    NoMatch,
    /// The text that an edit replaces is in the file more than once.
    SeveralMatches,
    WorkspaceFull,
    /// The URL's origin is not one that the operator named.
    UnknownDestination,
    /// The destination resolves to an address that the operator has not allowed.
    AddressRefused,
    HttpFailed,
    /// One of the operator's MCP servers says that the call has failed.
    ToolFailed,
    /// Such a server gave no answer, and the call may or may not have taken effect.
    ServerFailed,
    /// Any other failure, and any code that a later `bh` has added.
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ToolError {
    pub code: ErrorCode,
    /// The text that the model reads.
    pub message: String,
    /// The `@id` of the rule that denied the call.
    pub rule: Option<String>,
}

impl ToolError {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), rule: None }
    }

    pub fn cancelled() -> Self {
        Self::new(ErrorCode::Cancelled, "The call was cancelled.")
    }

    pub fn invalid_argument(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidArgument, message)
    }

    /// Puts `context` before the message, and keeps the code.
    pub fn context(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}
