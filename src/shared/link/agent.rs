//! What an agent does in a turn, in terms that are the same for every agent.

use std::ops::AddAssign;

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
    /// Something has gone wrong, and the turn goes on. Only an agent in a sandbox has these.
    Warning(String),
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

/// The account of a turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentResult {
    pub outcome: AgentOutcome,
    pub tokens: Tokens,
    /// The cost of the whole conversation so far, and not only of this turn.
    pub conversation_cost_usd: Option<f64>,
    /// The cost of this turn, where the brain has counted it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn_cost_usd: Option<f64>,
    /// The model's provider has marked its last answer as a refusal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_refusal: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AgentOutcome {
    Answered(String),
    OutOfTurns,
    OutOfBudget,
    OutOfTokens,
    Failed(String),
    /// An agent of `bh.toml` has failed. What helps the built-in agent with the same words may not help this one.
    FailedInSandbox(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

/// An amount of US dollars.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cost {
    OfTurn(f64),
    OfConversation(f64),
}

impl Cost {
    pub fn usd(self) -> f64 {
        let (Self::OfTurn(usd) | Self::OfConversation(usd)) = self;
        usd
    }
}

impl AgentResult {
    /// A result that says nothing of what was spent.
    pub fn new(outcome: AgentOutcome) -> Self {
        Self { outcome, tokens: Tokens::default(), conversation_cost_usd: None, turn_cost_usd: None, is_refusal: false }
    }

    /// The brain's own count outranks the agent's.
    pub fn cost(&self) -> Option<Cost> {
        self.turn_cost_usd.map(Cost::OfTurn).or(self.conversation_cost_usd.map(Cost::OfConversation))
    }
}

impl Tokens {
    /// The input, cached or not.
    pub fn all_input(self) -> u64 {
        self.input.saturating_add(self.cache_read).saturating_add(self.cache_write)
    }

    pub fn total(self) -> u64 {
        self.all_input().saturating_add(self.output)
    }
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, more: Self) {
        self.input = self.input.saturating_add(more.input);
        self.output = self.output.saturating_add(more.output);
        self.cache_read = self.cache_read.saturating_add(more.cache_read);
        self.cache_write = self.cache_write.saturating_add(more.cache_write);
    }
}
