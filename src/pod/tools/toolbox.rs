//! Checks a call, and hands it to its tool.

use std::sync::Once;
use std::time::Duration;

use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool};
use serde::Serialize;

use super::context::ToolContext;
use super::handlers::result_size::fits;
use super::handlers::{
    create_sandbox, delete_sandbox, download_file, edit_file, execute_command, file_exists, get_sandbox_status,
    http_request, list_files, upload_file,
};
use crate::pod::gate::NoInput;
use crate::shared::mcp_servers::is_server_tool;
use crate::shared::text::join;
use crate::shared::tools::limits::MAX_RESULT_BYTES;
use crate::shared::tools::{CLAIM_ARGUMENT, Catalog, ErrorCode, ToolCall, ToolError, ToolName};

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

pub struct Toolbox {
    pub context: ToolContext,
    pub(super) warm_up: Once,
}

impl Toolbox {
    pub fn new(context: ToolContext) -> Self {
        Self { context, warm_up: Once::new() }
    }

    /// The answer to MCP's `tools/list`.
    pub async fn listing(&self) -> Vec<Tool> {
        let of_servers = self.context.server_tools.listing(&self.context.rules()).await;
        [self.catalog().listing(), of_servers].concat()
    }

    /// Whether the name is that of a tool of the hands, even one that is not on offer, or of a listed tool of a server.
    pub fn knows(&self, tool: &str) -> bool {
        let is_of_hands = ToolName::ALL.iter().any(|known| known.as_str() == tool);
        is_of_hands || self.context.rules().mcp_servers.find(self.context.gate.rules.role, tool).is_some()
    }

    /// Deletes the sandboxes that nothing else will.
    pub async fn release(&self) {
        tokio::join!(self.context.sandboxes.release_created(), self.context.server_tools.release());
    }

    /// The hands' tools on offer, which follow the destinations.
    fn catalog(&self) -> Catalog {
        let mut config = self.context.sandboxes.config.clone();
        config.rules = self.context.rules();
        Catalog::new(&config)
    }

    /// Calls `announce` after each change of the catalog, until that fails.
    pub async fn watch_catalog<Announcement, E>(&self, announce: impl Fn() -> Announcement)
    where
        Announcement: Future<Output = Result<(), E>>,
    {
        let origins = || {
            let rules = self.context.rules();
            (rules.destinations, rules.hands_egress, rules.mcp_servers)
        };
        let mut announced = origins();
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let current = origins();
            if current != announced && announce().await.is_err() {
                return;
            }
            announced = current;
        }
    }

    pub async fn call(&self, tool: &str, arguments: JsonObject) -> Result<CallToolResult, ToolError> {
        let context = &self.context;
        if is_server_tool(tool)
            && let Some(listed) = context.rules().mcp_servers.find(context.gate.rules.role, tool)
        {
            return context.server_tools.call(listed, arguments).await.map(within_size);
        }
        let call = self.read(tool, arguments).await.map_err(|error| context.gate.refuse(tool, NoInput {}, error))?;
        match call {
            ToolCall::CreateSandbox(call) => create_sandbox::run(context, call).await.map(structured),
            ToolCall::DeleteSandbox(call) => delete_sandbox::run(context, call).await.map(|()| done()),
            ToolCall::ExecuteCommand(call) => execute_command::run(context, call).await.map(structured),
            ToolCall::UploadFile(call) => upload_file::run(context, call).await.map(structured),
            ToolCall::DownloadFile(call) => download_file::run(context, call).await.map(structured),
            ToolCall::EditFile(call) => edit_file::run(context, call).await.map(structured),
            ToolCall::ListFiles(call) => list_files::run(context, call).await.map(structured),
            ToolCall::FileExists(call) => file_exists::run(context, call).await.map(structured),
            ToolCall::GetSandboxStatus(call) => get_sandbox_status::run(context, call).await.map(structured),
            ToolCall::HttpRequest(call) => http_request::run(context, call).await.map(structured),
        }
    }

    /// A claim's name that was left out is filled in here, so that the policy and the audit log always see one.
    async fn read(&self, tool: &str, arguments: JsonObject) -> Result<ToolCall, ToolError> {
        let mut call = self.catalog().parse(tool, arguments)?;
        // A deletion cannot be undone, so it is worth a question to the API server.
        let is_deletion = matches!(call, ToolCall::DeleteSandbox(_));
        if let Some(claim) = call.claim_mut()
            && claim.is_empty()
        {
            *claim = match self.context.sandboxes.only_known() {
                Some(known) if !is_deletion => known.to_string(),
                _ => self.only_claim().await?,
            };
        }
        Ok(call)
    }

    async fn only_claim(&self) -> Result<String, ToolError> {
        match self.context.sandboxes.held().await?.as_slice() {
            [only] => Ok(only.clone()),
            [] => Err(ToolError::new(ErrorCode::SandboxNotFound, "You have no sandbox. Call create_sandbox first.")),
            several => {
                let message = format!("You have several sandboxes, so give `{CLAIM_ARGUMENT}`: {}", join(several));
                Err(ToolError::invalid_argument(message))
            }
        }
    }
}

fn structured(result: impl Serialize) -> CallToolResult {
    CallToolResult::structured(serde_json::to_value(result).expect("a result is plain data"))
}

/// The call has succeeded, so the model must not be led to repeat it.
fn within_size(result: CallToolResult) -> CallToolResult {
    if fits(&result) {
        return result;
    }
    let notice = format!("The call succeeded, but its result is over {MAX_RESULT_BYTES} bytes and cannot be shown.");
    CallToolResult::success(vec![ContentBlock::text(notice)])
}

fn done() -> CallToolResult {
    CallToolResult::success(vec![ContentBlock::text("Done.")])
}
