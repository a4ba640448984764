//! Tells the operator of each tool call of an agent in a sandbox, whose own word for it could not be trusted.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use rmcp::model::{CallToolResult, JsonObject};
use serde_json::Value;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use crate::shared::link::agent::{AgentEvent, CallId};
use crate::shared::text::shorten;
use crate::shared::tools::{ErrorCode, ToolError};

/// A call outlasts its connection, so the limit on connections does not bound these.
const MAX_CALLS_AT_ONCE: u32 = 32;
const MAX_NAME_CHARS: usize = 64;
/// The events wait in the brain's main process for an operator who is slow, and an agent can make them very fast.
const MAX_SHOWN_BYTES: usize = 64 << 20;
const NOT_SHOWN: &str = "(not shown, since this turn's calls and results are over 64 MiB)";

pub struct CallFeed {
    events: mpsc::UnboundedSender<AgentEvent>,
    next_id: AtomicU64,
    shown_bytes: AtomicUsize,
    places: Semaphore,
    closing: CancellationToken,
}

impl CallFeed {
    pub fn new(events: mpsc::UnboundedSender<AgentEvent>) -> Self {
        let places = Semaphore::new(MAX_CALLS_AT_ONCE as usize);
        Self {
            events,
            next_id: AtomicU64::default(),
            shown_bytes: AtomicUsize::default(),
            places,
            closing: CancellationToken::new(),
        }
    }

    pub async fn follow<Call: Future<Output = Result<CallToolResult, ToolError>>>(
        &self,
        tool: &str,
        arguments: JsonObject,
        call: impl FnOnce(JsonObject) -> Call,
    ) -> Result<CallToolResult, ToolError> {
        let Ok(_place) = self.places.try_acquire() else {
            let message = format!("At most {MAX_CALLS_AT_ONCE} calls can run at once. Wait for some to end.");
            return Err(ToolError::new(ErrorCode::CeilingReached, message));
        };
        let id = CallId(self.next_id.fetch_add(1, Ordering::Relaxed).to_string());
        let tool = shorten(tool, MAX_NAME_CHARS);
        let input = Value::from(arguments.clone());
        let input = if self.has_room_for(&input.to_string()) { input } else { NOT_SHOWN.into() };
        self.send(AgentEvent::ToolCall { id: id.clone(), tool, input });
        let outcome = self.closing.run_until_cancelled(call(arguments)).await;
        let outcome = outcome.unwrap_or_else(|| Err(ToolError::cancelled()));
        let content = outcome.as_ref().map_or_else(|error| error.message.clone(), text_of);
        let content = if self.has_room_for(&content) { content } else { NOT_SHOWN.into() };
        self.send(AgentEvent::ToolResult { id, content, is_error: outcome.is_err() });
        outcome
    }

    /// Cancels the calls that are under way and all later ones. Their outcomes are on record once this returns.
    pub async fn close(&self) {
        self.closing.cancel();
        drop(self.places.acquire_many(MAX_CALLS_AT_ONCE).await);
    }

    fn has_room_for(&self, text: &str) -> bool {
        self.shown_bytes.fetch_add(text.len(), Ordering::Relaxed) < MAX_SHOWN_BYTES
    }

    fn send(&self, event: AgentEvent) {
        // Nobody listens once the turn has ended.
        let _ = self.events.send(event);
    }
}

fn text_of(result: &CallToolResult) -> String {
    match &result.structured_content {
        Some(fields) => fields.to_string(),
        None => result.content.iter().filter_map(|block| block.as_text()).map(|block| block.text.as_str()).collect(),
    }
}
