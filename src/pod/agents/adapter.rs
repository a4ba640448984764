//! What the brain must know of an agent to run its turns.

use std::path::PathBuf;

use serde_json::Value;
use tokio::process::Command;

use crate::shared::ids::ConversationId;
use crate::shared::link::agent::AgentEvent;
use crate::shared::link::jobs::Turn;

/// A program that reads a prompt on stdin, works with the hands' tools, and prints JSON lines as it goes.
pub trait Agent: Send + Sync {
    /// The agent's name in messages.
    fn name(&self) -> &'static str;

    /// The program and the arguments of one turn.
    fn command(&self, turn: &Turn) -> Command;

    /// What the program gets on stdin first. It then announces its tools and finishes, without calling the model.
    fn tools_request(&self) -> String;

    /// What the program gets on stdin for a prompt, once its tools have been judged.
    fn input(&self, prompt: &str) -> String;

    /// The neutral events in one line of the program's output.
    fn events(&self, line: &Value) -> Vec<AgentEvent>;

    /// The file in which the program keeps a conversation.
    fn conversation_file(&self, conversation: &ConversationId) -> PathBuf;

    /// The folders in which the program leaves something at each turn, which it never needs once that is old.
    fn transcript_folders(&self) -> Vec<PathBuf>;
}
