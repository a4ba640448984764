//! What the two sides say. A connection starts with one JSON line each way; frames follow.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Raised whenever one side could misread the other. The `protocol` field of the two greetings never changes.
pub const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    /// Names the link, so that a new connection can take it over.
    #[serde(default)]
    pub link: String,
    /// Present on the first connection only.
    #[serde(default)]
    pub open: Option<Open>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Open {
    pub session: String,
    /// Leave the session's claims if the link is lost.
    pub keep: bool,
    /// The sandbox holds the only copy of some work, so the brain waits a whole lease for the operator to come back.
    pub holds_work: bool,
}

impl Open {
    /// A new session that ends with its link. `purpose` shows in `bh status`.
    pub fn once(purpose: &str) -> Self {
        Self {
            session: format!("{purpose}-{}", crate::shared::random::random_hex::<8>()),
            keep: false,
            holds_work: false,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub protocol: u32,
    #[serde(default)]
    pub version: String,
    /// The cluster's clock, which decides expiry. A laptop's may be off.
    #[serde(default)]
    pub now: Option<jiff::Timestamp>,
    #[serde(default)]
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Turn {
    pub prompt: String,
    pub max_turns: Option<u32>,
    pub max_budget_usd: Option<f64>,
    pub conversation: String,
    pub resume: bool,
    /// Added to the system prompt.
    pub briefing: Option<String>,
    /// A claim that holds the user's work, which the model may not delete.
    pub sandbox: Option<String>,
}

/// The result of `Job::Sandbox`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Claimed {
    pub claim: String,
    pub pod_uid: String,
    /// When its sandboxd started, to within a second or two, if the brain can tell.
    pub started: Option<jiff::Timestamp>,
}

/// A file that the brain keeps for a session, and loses when its pod is replaced.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Kept {
    Conversation(String),
    /// The session's audit lines, which are its policy's history.
    Journal,
}

/// One job runs at a time and ends with `Reply::Done` or `Reply::Failed`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Job {
    /// Connects to a claim of the session, or makes one. Done: `{claim, pod_uid}`.
    Sandbox { claim: Option<String>, ready_seconds: u64 },
    /// Data is the command's stdin and stdout. Done: the exit code, or null when time ran out.
    Run { claim: String, command: Vec<String>, seconds: Option<u64> },
    /// Done: `{exit_code, stderr}`.
    Turn(Turn),
    /// Data is the stdio of `bh mcp`.
    Mcp,
    /// Answers UDP datagrams until interrupted, after a `Reply::Listening`.
    Echo,
    /// Done: whether the file exists.
    Has(Kept),
    /// The same, after sending it as data.
    Save(Kept),
    /// Writes the data to the file.
    Restore(Kept),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Start(Job),
    EndOfData,
    Interrupt,
    /// Stops the job and, unless `keep`, releases the claims. Answered by `Reply::Closed`.
    Close {
        keep: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// A line of Claude Code's stream.
    Agent(Value),
    /// A line of the session's audit log.
    Audit(String),
    Listening(u16),
    Done(Value),
    Failed(String),
    /// The claims released, or why they may remain.
    Closed(Result<Vec<String>, String>),
}
