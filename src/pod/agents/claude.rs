//! The adapter for Claude Code.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tokio::process::Command;

use super::adapter::Agent;
use crate::shared::ids::ConversationId;
use crate::shared::link::agent::AgentEvent;
use crate::shared::link::claude_stream;
use crate::shared::link::jobs::Turn;
use crate::shared::names::HANDS;

pub struct ClaudeCode {
    program: PathBuf,
    conversations: PathBuf,
    /// Claude Code logs each connection to the hands in a file of this folder.
    mcp_logs: PathBuf,
}

impl ClaudeCode {
    /// `home` and `working_folder` are those that the program inherits from this process.
    pub fn new(program: impl Into<PathBuf>, home: &Path, working_folder: &str) -> Self {
        // Claude Code files a conversation under its working folder, with a dash for each slash.
        let project = working_folder.replace('/', "-");
        let conversations = home.join(".claude/projects").join(&project);
        let mcp_logs = home.join(".cache/claude-cli-nodejs").join(&project).join(format!("mcp-logs-{HANDS}"));
        Self { program: program.into(), conversations, mcp_logs }
    }
}

impl Agent for ClaudeCode {
    fn name(&self) -> &'static str {
        "Claude Code"
    }

    fn command(&self, turn: &Turn) -> Command {
        let mut command = Command::new(&self.program);
        command.args(turn_arguments(turn));
        command
    }

    /// Claude Code answers a blank message by itself, and leaves it out of what the model later sees.
    fn tools_request(&self) -> String {
        user_message(" ")
    }

    fn input(&self, prompt: &str) -> String {
        prompt_line(prompt)
    }

    fn events(&self, line: &Value) -> Vec<AgentEvent> {
        claude_stream::events(line)
    }

    fn conversation_file(&self, conversation: &ConversationId) -> PathBuf {
        self.conversations.join(format!("{conversation}.jsonl"))
    }

    fn transcript_folders(&self) -> Vec<PathBuf> {
        vec![self.conversations.clone(), self.mcp_logs.clone()]
    }
}

pub fn turn_arguments(turn: &Turn) -> Vec<String> {
    let mut arguments = Vec::from(["-p", "--verbose"].map(String::from));
    let mut set = |flag: &str, value: &str| arguments.extend([flag, value].map(String::from));
    set("--input-format", "stream-json");
    set("--output-format", "stream-json");
    // Otherwise a resumed conversation keeps its first briefing, which may name a sandbox that has expired.
    set("--system-prompt-snapshot", "off");
    set(if turn.resume { "--resume" } else { "--session-id" }, turn.conversation.as_str());
    if let Some(turns) = turn.max_turns {
        set("--max-turns", &turns.to_string());
    }
    if let Some(budget) = turn.max_budget_usd {
        set("--max-budget-usd", &budget.to_string());
    }
    if let Some(briefing) = &turn.briefing {
        set("--append-system-prompt", briefing);
    }
    arguments
}

/// A leading slash would run one of Claude Code's own commands, such as `/heapdump`. A space makes it plain text.
pub fn prompt_line(prompt: &str) -> String {
    if prompt.starts_with('/') { user_message(&format!(" {prompt}")) } else { user_message(prompt) }
}

/// One line of Claude Code's `stream-json` input.
fn user_message(text: &str) -> String {
    let message = json!({"type": "user", "message": {"role": "user", "content": text}});
    format!("{message}\n")
}
