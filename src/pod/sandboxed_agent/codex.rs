//! The preset `codex`: OpenAI's Codex CLI.

use anyhow::{Context, Result};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::invocation::{Addresses, Invocation, PresetAdapter, SandboxFile, TurnOrder};
use crate::pod::model::ToolLock;
use crate::pod::sandbox::Variables;
use crate::shared::agents::Preset;
use crate::shared::ids::ConversationId;
use crate::shared::link::agent::{AgentEvent, AgentOutcome, AgentResult};

const CONFIG: &str = include_str!("../../../templates/codex/config.toml");
/// Codex's own catalogue of models adds tools that no setting removes, so it is given one with this entry alone.
const CATALOGUE_ENTRY: &str = include_str!("../../../templates/codex/model.json");
/// Codex warns of a home under `/tmp`.
const HOME: &str = "/workspace/codex";
/// Codex adds these whenever it has an MCP server. They only ask that server, which has no resources.
const RESOURCE_TOOLS: [&str; 3] = ["list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource"];

#[derive(Default)]
pub struct Codex {
    last_message: String,
}

#[derive(Deserialize)]
#[serde(tag = "type")]
enum Line {
    #[serde(rename = "item.completed")]
    Item { item: Item },
    #[serde(rename = "turn.completed")]
    Completed {},
    #[serde(rename = "turn.failed")]
    Failed { error: Failure },
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item {
    AgentMessage { text: String },
}

#[derive(Deserialize)]
struct Failure {
    message: String,
}

/// The first line of a stored conversation.
#[derive(Deserialize)]
struct Opening {
    payload: Thread,
}

#[derive(Deserialize)]
struct Thread {
    id: ConversationId,
}

impl PresetAdapter for Codex {
    fn lock(&self) -> ToolLock {
        ToolLock { harmless: &RESOURCE_TOOLS }
    }

    fn invocation(&self, order: &TurnOrder, addresses: &Addresses, conversation: Option<Bytes>) -> Result<Invocation> {
        let file = |name: &str, content: Bytes| SandboxFile { path: format!("{HOME}/{name}"), content };
        let mut entry: Value = serde_json::from_str(CATALOGUE_ENTRY)?;
        entry["slug"] = json!(addresses.model);
        let catalogue = file("models.json", json!({"models": [entry]}).to_string().into());
        // Only the instructions in a file are read again when a conversation is continued.
        let instructions = file("instructions.md", order.instructions().into());

        let mut command = vec![Preset::Codex.path_in_sandbox(), "exec".into()];
        let mut files = vec![file("config.toml", CONFIG.into())];
        if let Some(conversation) = conversation {
            let thread = thread_of(&conversation)?;
            command.extend(["resume".into(), thread.to_string()]);
            // Codex finds a conversation by the id in its name, and needs some date there.
            files.push(file(&format!("sessions/2000/01/01/rollout-2000-01-01T00-00-00-{thread}.jsonl"), conversation));
        }
        command.extend(["--strict-config", "--json", "--skip-git-repo-check"].map(String::from));
        let settings = [
            ("model", &addresses.model),
            ("model_catalog_json", &catalogue.path),
            ("model_instructions_file", &instructions.path),
            ("model_providers.bh.base_url", &format!("{}/v1", addresses.origin)),
            ("mcp_servers.hands.url", &addresses.mcp_url),
        ];
        for (key, text) in settings {
            // A string in JSON is one in TOML too.
            command.extend(["-c".into(), format!("{key}={}", json!(text))]);
        }
        command.push("-".into());
        files.extend([catalogue, instructions]);
        let variables = Variables::from([("CODEX_HOME".into(), HOME.into())]);
        Ok(Invocation { command, variables, stdin: order.turn.prompt.clone(), files })
    }

    fn events(&mut self, line: &Value) -> Vec<AgentEvent> {
        let outcome = match Line::deserialize(line) {
            Ok(Line::Item { item: Item::AgentMessage { text } }) => {
                self.last_message.clone_from(&text);
                return vec![AgentEvent::Text(text)];
            }
            Ok(Line::Completed {}) => AgentOutcome::Answered(std::mem::take(&mut self.last_message)),
            Ok(Line::Failed { error }) => AgentOutcome::Failed(error.message),
            Err(_another_kind) => return Vec::new(),
        };
        vec![AgentEvent::Finished(AgentResult::new(outcome))]
    }

    fn conversation_pattern(&self) -> String {
        format!("{HOME}/sessions/*/*/*/rollout-*.jsonl")
    }
}

/// Codex chooses a conversation's id itself.
fn thread_of(conversation: &[u8]) -> Result<ConversationId> {
    let first_line = conversation.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let opening: Opening = serde_json::from_slice(first_line).ok().context("the conversation is not one of Codex's")?;
    Ok(opening.payload.id)
}
