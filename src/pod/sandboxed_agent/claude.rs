//! The preset `claude-sandboxed`: the Claude Code of the brain's image, with the same settings, in a sandbox.

use anyhow::Result;
use bytes::Bytes;
use serde_json::{Value, json};

use super::invocation::{Addresses, Invocation, PresetAdapter, SandboxFile, TurnOrder};
use crate::pod::agents::{prompt_line, turn_arguments};
use crate::pod::model::ToolLock;
use crate::pod::sandbox::Variables;
use crate::shared::agents::Preset;
use crate::shared::link::agent::AgentEvent;
use crate::shared::link::claude_stream;
use crate::shared::link::jobs::Turn;
use crate::shared::names::HANDS;

const SETTINGS: &str = include_str!("../../../templates/claude-code/managed-settings.json");
/// Claude Code files a conversation in its home, under its working folder.
const CONVERSATIONS: &str = "/tmp/.claude/projects/-workspace";
/// With Anthropic's API, Claude Code lists this empty tool, which the model cannot load.
const PLACEHOLDER_TOOL: &str = "DeferredToolPlaceholder";
/// Claude Code would otherwise try other models at its start, and fall back on them. The brain would refuse each.
const ONE_MODEL_FLAGS: [&str; 3] = [
    "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST",
    "CLAUDE_CODE_DISABLE_MODEL_ACCESS_FALLBACK",
    "CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK",
];

pub struct SandboxedClaude;

impl PresetAdapter for SandboxedClaude {
    fn lock(&self) -> ToolLock {
        ToolLock { harmless: &[PLACEHOLDER_TOOL] }
    }

    fn invocation(&self, order: &TurnOrder, addresses: &Addresses, conversation: Option<Bytes>) -> Result<Invocation> {
        let turn = Turn {
            briefing: Some(order.instructions()),
            // The brain holds the agent to its limits, but for a budget at prices that only Claude Code knows.
            max_turns: None,
            max_budget_usd: order.turn.max_budget_usd.filter(|_| order.rules.model.prices.is_none()),
            ..order.turn.clone()
        };
        let mut settings: Value = serde_json::from_str(SETTINGS)?;
        settings["model"] = json!(addresses.model);
        settings["availableModels"] = json!([addresses.model]);
        let servers = json!({"mcpServers": {HANDS: {"type": "http", "url": addresses.mcp_url}}});

        let mut command = vec![Preset::ClaudeSandboxed.path_in_sandbox()];
        command.extend(turn_arguments(&turn));
        command.extend(["--settings".into(), settings.to_string(), "--mcp-config".into(), servers.to_string()]);
        command.push("--strict-mcp-config".into());

        let mut variables: Variables = ONE_MODEL_FLAGS.map(|flag| (flag.into(), "1".into())).into();
        variables.insert("ANTHROPIC_DEFAULT_HAIKU_MODEL".into(), addresses.model.clone());
        if addresses.is_bedrock {
            variables.insert("CLAUDE_CODE_USE_BEDROCK".into(), "1".into());
        }
        let path = format!("{CONVERSATIONS}/{}.jsonl", turn.conversation);
        let files = Vec::from_iter(conversation.map(|content| SandboxFile { path, content }));
        Ok(Invocation { command, variables, stdin: prompt_line(&turn.prompt), files })
    }

    fn events(&mut self, line: &Value) -> Vec<AgentEvent> {
        claude_stream::events(line)
    }

    fn conversation_pattern(&self) -> String {
        format!("{CONVERSATIONS}/*.jsonl")
    }
}
