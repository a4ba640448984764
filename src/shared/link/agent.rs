//! What an agent does in a turn, in terms that are the same for every agent.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AgentEvent {
    /// The brain runs as many turns as fit its memory, so this one waits. The turn that starts next has place 1.
    Queued {
        place: usize,
    },
    /// A turn that was queued now starts.
    Admitted,
    /// The agent has loaded its tools.
    Started {
        hands: HandsStatus,
        /// The tools that do not come from the hands, and so would bypass the policy.
        foreign_tools: Vec<String>,
    },
    /// A call to the model has failed, and the agent tries again.
    ModelRetry {
        http_status: Option<u16>,
        error: String,
    },
    /// The model said something.
    Text(String),
    /// The model called a tool. The model chooses the input, so that has no schema.
    ToolCall {
        id: CallId,
        tool: String,
        input: Value,
    },
    /// A tool answered. `content` is the text that the model gets.
    ToolResult {
        id: CallId,
        content: String,
        is_error: bool,
    },
    Finished(AgentResult),
}

/// Pairs a tool's result with its call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallId(pub String);

/// Whether the agent reached the MCP server of the hands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HandsStatus {
    Connected,
    /// `status` is the agent's own word for the server's state.
    NotConnected {
        status: String,
    },
}

/// The agent's own account of a turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentResult {
    pub outcome: AgentOutcome,
    pub tokens: Tokens,
    /// The cost of the whole conversation so far, and not only of this turn.
    pub conversation_cost_usd: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AgentOutcome {
    Answered(String),
    OutOfTurns,
    OutOfBudget,
    Failed(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}
