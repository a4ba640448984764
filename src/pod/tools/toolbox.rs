//! Checks a call, and hands it to its tool.

use std::time::Duration;

use rmcp::model::{CallToolResult, ContentBlock, JsonObject};
use serde::Serialize;

use super::context::ToolContext;
use super::handlers::{
    create_sandbox, delete_sandbox, download_file, edit_file, execute_command, file_exists, get_sandbox_status,
    http_request, list_files, upload_file,
};
use crate::pod::gate::NoInput;
use crate::shared::text::join;
use crate::shared::tools::{CLAIM_ARGUMENT, Catalog, ErrorCode, ToolCall, ToolError};

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

pub struct Toolbox {
    pub context: ToolContext,
}

impl Toolbox {
    pub fn new(context: ToolContext) -> Self {
        Self { context }
    }

    /// The tools on offer, which follow the destinations.
    pub fn catalog(&self) -> Catalog {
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
            (rules.destinations, rules.hands_egress)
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

fn done() -> CallToolResult {
    CallToolResult::success(vec![ContentBlock::text("Done.")])
}
