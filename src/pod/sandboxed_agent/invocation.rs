//! How an agent's program is started for one turn, and what the brain must know of a preset.

use std::path::PathBuf;

use anyhow::Result;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::pod::model::ToolLock;
use crate::pod::sandbox::Variables;
use crate::shared::agents::{AgentName, AgentRules};
use crate::shared::ids::ClaimName;
use crate::shared::link::agent::{AgentEvent, AgentOutcome, AgentResult};
use crate::shared::link::jobs::Turn;

/// What every agent is told of the hands. The built-in one has it as a file of its own.
const HANDS_GUIDE: &str = include_str!("../../../templates/claude-code/CLAUDE.md");

/// What the brain's main process asks of `bh pod agent`, in one line. Each further line says whether to pause.
#[derive(Serialize, Deserialize)]
pub struct TurnOrder {
    pub agent: AgentName,
    pub rules: AgentRules,
    /// The sandbox in which the agent runs.
    pub claim: ClaimName,
    pub turn: Turn,
    /// Where the brain keeps a preset's conversation between turns.
    pub conversation_file: PathBuf,
}

/// What an agent finds on its loopback.
pub struct Addresses {
    /// The scheme, host and port of the model's APIs.
    pub origin: String,
    pub mcp_url: String,
    pub model: String,
    pub is_bedrock: bool,
}

pub struct Invocation {
    pub command: Vec<String>,
    /// These are added to those that every agent gets.
    pub variables: Variables,
    pub stdin: String,
    /// These are written before the command starts.
    pub files: Vec<SandboxFile>,
}

pub struct SandboxFile {
    pub path: String,
    pub content: Bytes,
}

/// A program that `bh` brings, which prints JSON lines and keeps its conversation in one file.
pub trait PresetAdapter {
    fn lock(&self) -> ToolLock;

    /// `conversation` is what the turn continues.
    fn invocation(&self, order: &TurnOrder, addresses: &Addresses, conversation: Option<Bytes>) -> Result<Invocation>;

    /// The neutral events in the program's next line.
    fn events(&mut self, line: &Value) -> Vec<AgentEvent>;

    /// A pattern of the shell that matches the conversation's file in the sandbox.
    fn conversation_pattern(&self) -> String;
}

impl TurnOrder {
    /// What belongs in the model's system prompt.
    pub fn instructions(&self) -> String {
        match &self.turn.briefing {
            Some(briefing) => format!("{HANDS_GUIDE}\n{briefing}"),
            None => HANDS_GUIDE.to_owned(),
        }
    }
}

pub fn failed(error: &anyhow::Error) -> AgentResult {
    AgentResult::new(AgentOutcome::FailedInSandbox(format!("{error:#}")))
}
