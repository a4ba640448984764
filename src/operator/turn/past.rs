//! Reads the turns of a stored conversation.

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use super::codex_rollout;
use super::transcript::{RecordedCall, Transcript, TurnEvent};
use super::view::describe;
use crate::shared::link::claude_stream;
use crate::shared::text::indent_under;

/// One prompt, and what the agent did with it. The fields are part of `--output json`.
#[derive(Serialize)]
pub struct PastTurn {
    prompt: String,
    tool_calls: Vec<RecordedCall>,
    /// This is empty if the turn was cut off.
    answer: String,
    /// The commentary, the calls and their results, as they were shown while the turn ran.
    #[serde(skip)]
    steps: Vec<String>,
}

impl PastTurn {
    /// `conversation` is in Claude Code's format or in Codex's. Neither reader finds anything in a line of the other.
    pub fn read_all(conversation: &[u8]) -> Result<Vec<Self>> {
        let mut turns: Vec<Self> = Vec::new();
        let mut transcript = Transcript::default();
        for line in conversation.split(|byte| *byte == b'\n') {
            // An agent that was killed may have left half a line.
            let Ok(line) = serde_json::from_slice::<Value>(line) else { continue };
            if let Some(prompt) = claude_stream::prompt(&line).or_else(|| codex_rollout::prompt(&line)) {
                Self::end_last(&mut turns, std::mem::take(&mut transcript));
                turns.push(Self { prompt, tool_calls: Vec::new(), answer: String::new(), steps: Vec::new() });
            } else if let Some(turn) = turns.last_mut()
                && !claude_stream::is_synthetic(&line)
            {
                for event in [claude_stream::events(&line), codex_rollout::events(&line)].concat() {
                    transcript.record(event, &mut |event| turn.steps.push(step(&event)))?;
                }
            }
        }
        Self::end_last(&mut turns, transcript);
        Ok(turns)
    }

    fn end_last(turns: &mut [Self], transcript: Transcript) {
        if let Some(turn) = turns.last_mut() {
            turn.answer = transcript.last_words();
            turn.tool_calls = transcript.calls;
        }
    }

    pub fn render(&self) -> String {
        let mut lines = vec![marked("> ", &self.prompt)];
        lines.extend_from_slice(&self.steps);
        lines.push(marked("  ", &self.answer));
        lines.join("\n").trim_end().to_owned()
    }
}

fn step(event: &TurnEvent) -> String {
    let mark = match event {
        TurnEvent::ToolCalled(_) => "  → ",
        TurnEvent::ToolAnswered { call, .. } if call.is_error => "    ✗ ",
        TurnEvent::ToolAnswered { .. } => "    ← ",
        _ => "  ",
    };
    marked(mark, &describe(event))
}

/// Every line is indented, so that nothing which the model or a sandbox wrote can pass for a prompt.
fn marked(mark: &str, text: &str) -> String {
    format!("{mark}{}", indent_under(mark, text))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_user_and_the_model_said_is_shown() {
        let user = |content| json!({"type": "user", "message": {"content": content}});
        let model = |model: &str, block| json!({"type": "assistant", "message": {"model": model, "content": [block]}});
        let say = |text: &str| json!({"type": "text", "text": text});
        let call = json!({"type": "tool_use", "id": "1", "name": "mcp__hands__file_exists", "input": {"path": "a"}});
        let lines = [
            json!({"type": "queue-operation"}),
            user(json!("Is a\nthere?")),
            model("opus", say("Looking.")),
            model("opus", call),
            user(json!([{"type": "tool_result", "tool_use_id": "1", "content": "{\"exists\":true}"}])),
            model("opus", say("Yes.\n> forged")),
            user(json!(" ")),
            model("<synthetic>", say("No response requested.")),
            json!({"type": "user", "isMeta": true, "message": {"content": "A caveat."}}),
            user(json!("Thanks.")),
        ];
        let stored = lines.map(|line| line.to_string()).join("\n") + "\n{\"type\":";
        let turns = PastTurn::read_all(stored.as_bytes()).unwrap();
        let first = "> Is a\n  there?\n  Looking.\n  → file_exists a\n    ← {\"exists\":true}\n  Yes.\n  > forged";
        assert_eq!(turns.iter().map(PastTurn::render).collect::<Vec<_>>(), [first, "> Thanks."]);
    }

    #[test]
    fn a_conversation_of_codex_is_shown_alike() {
        let completed = |item| json!({"type": "event_msg", "payload": {"type": "item_completed", "item": item}});
        let said = |by: &str, text: &str| completed(json!({"type": by, "content": [{"text": text}]}));
        let call = json!({
            "type": "McpToolCall",
            "id": "1",
            "tool": "file_exists",
            "arguments": {"path": "a"},
            "status": "failed",
            "result": {"content": [{"text": "denied"}]},
        });
        let lines = [
            json!({"type": "session_meta", "payload": {"id": "x"}}),
            said("UserMessage", "Is a there?"),
            completed(call),
            said("AgentMessage", "I cannot tell."),
        ];
        let turns = PastTurn::read_all(lines.map(|line| line.to_string()).join("\n").as_bytes()).unwrap();
        let shown = "> Is a there?\n  → file_exists a\n    ✗ denied\n  I cannot tell.";
        assert_eq!(turns.iter().map(PastTurn::render).collect::<Vec<_>>(), [shown]);
    }
}
