//! The messages that the two sides exchange over a link.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::agent::AgentEvent;
use super::jobs::{Job, JobResult};

/// The version is raised whenever one side could misread the other.
pub const VERSION: u32 = 1;

/// What the operator's side says.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// One job runs at a time, and ends with `Reply::Done` or `Reply::Failed`.
    Start(Job),
    /// The running job gets no more data.
    EndOfData,
    Interrupt,
    /// Stops the job and, unless `keep`, releases the claims. The brain answers with `Reply::Closed`.
    Close {
        keep: bool,
    },
}

/// What the brain says.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// What the agent did, in a turn that asked for `EventFormat::Neutral`.
    Event(AgentEvent),
    /// A line of Claude Code's own stream. A brain that does not know `EventFormat` always sends these.
    #[serde(rename = "Agent")]
    NativeEvent(Value),
    /// A line of the session's audit log.
    Audit(String),
    /// The port that an `Echo` job has opened.
    Listening(u16),
    Done(JobResult),
    Failed(String),
    /// The names of the claims that were released, or why they may remain.
    Closed(Result<Vec<String>, String>),
}
