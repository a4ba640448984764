//! Follows the agent's events through a turn, and keeps what the report needs.

use serde::Serialize;
use serde_json::Value;

use crate::operator::ui::Failure;
use crate::shared::link::agent::{AgentEvent, AgentResult, CallId, HandsStatus};

/// What a user would want to see while a turn runs.
#[derive(Debug)]
pub enum TurnEvent<'a> {
    Queued {
        place: usize,
    },
    Admitted,
    ModelRetry {
        http_status: Option<u16>,
        error: &'a str,
    },
    Warning(&'a str),
    /// The model said this before a tool call.
    Commentary(&'a str),
    ToolCalled(&'a RecordedCall),
    ToolAnswered {
        call: &'a RecordedCall,
        /// Other calls are waiting too, so the result alone does not show which call it answers.
        among_others: bool,
    },
}

/// The model chooses a tool's input and a sandbox shapes its result, so neither has a schema here.
#[derive(Clone, Debug, Serialize)]
pub struct RecordedCall {
    #[serde(skip)]
    id: CallId,
    pub tool: String,
    pub input: Value,
    /// A JSON object, or else the tool's text. It is null until the tool has answered.
    pub result: Value,
    pub is_error: bool,
}

#[derive(Default)]
pub struct Transcript {
    pub calls: Vec<RecordedCall>,
    pub result: Option<AgentResult>,
    /// The turn waits in the brain's queue, so the agent has not started.
    pub is_queued: bool,
    /// Text is commentary if a tool call follows it, and otherwise the answer, which the result repeats.
    unshown_text: Vec<String>,
}

impl Transcript {
    /// Takes the next event. Fails if the agent has started with the wrong tools, and must not go on.
    pub fn record(&mut self, event: AgentEvent, observe: &mut impl FnMut(TurnEvent)) -> Result<(), Failure> {
        match event {
            AgentEvent::Queued { place } => {
                self.is_queued = true;
                observe(TurnEvent::Queued { place });
            }
            AgentEvent::Admitted => {
                self.is_queued = false;
                observe(TurnEvent::Admitted);
            }
            AgentEvent::Started { hands, foreign_tools } => check_tools(&hands, &foreign_tools)?,
            AgentEvent::ModelRetry { http_status, error } => {
                observe(TurnEvent::ModelRetry { http_status, error: &error });
            }
            AgentEvent::Warning(text) => observe(TurnEvent::Warning(&text)),
            AgentEvent::Text(text) => self.unshown_text.push(text),
            AgentEvent::ToolCall { id, tool, input } => {
                for text in self.unshown_text.drain(..) {
                    observe(TurnEvent::Commentary(&text));
                }
                let call = RecordedCall { id, tool, input, result: Value::Null, is_error: false };
                observe(TurnEvent::ToolCalled(&call));
                self.calls.push(call);
            }
            AgentEvent::ToolResult { id, content, is_error } => {
                let waiting = self.calls.iter().filter(|call| call.result.is_null()).count();
                if let Some(call) = self.calls.iter_mut().rfind(|call| call.id == id) {
                    call.result = object_or_text(content);
                    call.is_error = is_error;
                    observe(TurnEvent::ToolAnswered { call, among_others: waiting > 1 });
                }
            }
            AgentEvent::Finished(result) => self.result = Some(result),
        }
        Ok(())
    }

    /// What the model has said since its last tool call.
    pub fn last_words(&self) -> String {
        self.unshown_text.join("\n")
    }
}

/// An agent may carry on, and report success, when its MCP server is missing. Claude Code does.
fn check_tools(hands: &HandsStatus, foreign_tools: &[String]) -> Result<(), Failure> {
    let problem = match hands {
        HandsStatus::Connected if foreign_tools.is_empty() => return Ok(()),
        HandsStatus::Connected => {
            format!("the agent has tools of its own ({}), so it may not run", foreign_tools.join(", "))
        }
        HandsStatus::NotConnected { status } => {
            format!("the hands server did not connect (its status is {status}), so the agent may not run")
        }
    };
    Err(Failure::failed(problem).hint("bh verify --only brain"))
}

fn object_or_text(content: String) -> Value {
    match serde_json::from_str(&content) {
        Ok(fields) => Value::Object(fields),
        Err(_) => Value::String(content),
    }
}
