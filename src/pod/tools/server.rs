//! `bh mcp` in the brain: the tools over stdio.

use std::sync::Arc;

use anyhow::{Context, Result};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::toolbox::Toolbox;
use crate::pod::sandbox::sandboxes::{Sandboxes, Session};
use crate::shared::config::BrainConfig;
use crate::shared::pod_cli::McpOptions;
use crate::shared::signals::Signals;

struct Server(Arc<Toolbox>);

/// The model takes a while to make its first call, so what that call would wait for is done meanwhile.
fn warm_up(toolbox: Arc<Toolbox>) {
    let runtime = tokio::runtime::Handle::current();
    std::thread::spawn(move || {
        toolbox.gate.warm_up();
        // The first random byte costs tens of milliseconds of gathering entropy, which would block the runtime.
        let _ = rustls::crypto::aws_lc_rs::default_provider().secure_random.fill(&mut [0]);
        runtime.spawn(async move { toolbox.sandboxes.warm_up().await });
    });
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("bh", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        warm_up(self.0.clone());
        let tools: Result<_, _> = self.0.tools.iter().map(|tool| serde_json::from_value(tool.listing())).collect();
        tools.map(ListToolsResult::with_all_items).map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = self.0.call(&request.name, request.arguments.unwrap_or_default());
        let result = match context.ct.run_until_cancelled(call).await {
            Some(Ok(Value::Null)) => CallToolResult::success(vec![ContentBlock::text("Done.")]),
            Some(Ok(result)) => CallToolResult::structured(result),
            Some(Err(error)) => CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]),
            None => CallToolResult::error(vec![ContentBlock::text("The call was cancelled.")]),
        };
        Ok(result.into())
    }
}

// Only `bh verify` passes these.
pub async fn serve(options: McpOptions) -> Result<()> {
    let config =
        BrainConfig::load().context("`bh mcp` runs in the brain pod; from another machine, use `bh mcp --connect`")?;
    let toolbox =
        Arc::new(Toolbox::new(Sandboxes::new(config, Session::from_environment(options.session)), !options.unpoliced));
    let mut signals = Signals::listen()?;
    let served = async {
        let running = Server(toolbox.clone()).serve(stdio()).await.context("start the MCP session")?;
        running.waiting().await.map(drop).context("serve the MCP session")
    };
    let outcome = tokio::select! {
        outcome = served => outcome,
        () = signals.next() => Ok(()),
    };
    toolbox.sandboxes.release_created().await;
    tokio::io::stdout().flush().await.ok();
    outcome
}

type Transport = (Box<dyn tokio::io::AsyncRead + Send + Unpin>, Box<dyn tokio::io::AsyncWrite + Send + Unpin>);

/// Pipes are polled directly: tokio's own stdio costs two thread hand-overs per message.
fn stdio() -> Transport {
    use std::os::fd::AsFd;

    use tokio::net::unix::pipe;
    let input = std::io::stdin().as_fd().try_clone_to_owned().and_then(pipe::Receiver::from_owned_fd);
    let output = std::io::stdout().as_fd().try_clone_to_owned().and_then(pipe::Sender::from_owned_fd);
    (
        input.map_or_else(|_| Box::new(tokio::io::stdin()) as _, |pipe| Box::new(pipe) as _),
        output.map_or_else(|_| Box::new(tokio::io::stdout()) as _, |pipe| Box::new(pipe) as _),
    )
}
