//! Serves a toolbox over MCP.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, JsonObject, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig, SubscriptionFilter,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use super::call_feed::CallFeed;
use super::toolbox::Toolbox;
use crate::shared::tools::ToolError;

/// Many clients give up on a call after a minute of silence.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

/// Serves one client until it leaves or `stop` completes, and then releases the sandboxes that nothing else will.
pub async fn serve_session(
    toolbox: Toolbox,
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let toolbox = Arc::new(toolbox);
    let serving = async {
        let server = Server::new(toolbox.clone(), None, Span::current());
        let session = server.serve((input, output)).await.context("start the MCP session")?;
        session.waiting().await.context("serve the MCP session")?;
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = serving => outcome,
        () = stop => Ok(()),
    };
    toolbox.release().await;
    outcome
}

pub struct Server {
    toolbox: Arc<Toolbox>,
    /// The built-in agent tells of its calls by itself, and has none.
    feed: Option<Arc<CallFeed>>,
    /// rmcp runs each call in a task of its own, outside the span of the session.
    span: Span,
    catalog_watch: OnceLock<AbortOnDropHandle<()>>,
}

impl Server {
    pub fn new(toolbox: Arc<Toolbox>, feed: Option<Arc<CallFeed>>, span: Span) -> Self {
        Self { toolbox, feed, span, catalog_watch: OnceLock::new() }
    }

    async fn call(
        &self,
        tool: &str,
        arguments: JsonObject,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResult, ToolError> {
        // This future is large, and each wrapper below would hold a copy of it on the stack.
        let call = Box::pin(self.toolbox.call(tool, arguments));
        let finished = tokio::select! {
            finished = context.ct.run_until_cancelled(call).instrument(self.span.clone()) => finished,
            never = report_progress(context) => match never {},
        };
        finished.unwrap_or_else(|| Err(ToolError::cancelled()))
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build();
        let info =
            ServerConfig::new(capabilities).with_server_info(Implementation::new("bh", env!("CARGO_PKG_VERSION")));
        match &self.toolbox.context.sandboxes.session.briefing {
            Some(briefing) => info.with_instructions(briefing),
            None => info,
        }
    }

    /// A client of the protocols up to 2025 is told of new tools without asking.
    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let toolbox = self.toolbox.clone();
        let watch = async move { toolbox.watch_catalog(|| context.peer.notify_tool_list_changed()).await };
        self.catalog_watch.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(watch)));
    }

    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(requested.clone())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        tokio::select! {
            () = self.toolbox.watch_catalog(|| context.sink().notify_tool_list_changed()) => {}
            () = context.cancelled() => {}
        }
        Ok(())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        self.toolbox.warm_up.call_once(|| warm_up(self.toolbox.clone()));
        Ok(ListToolsResult::with_all_items(self.toolbox.listing().await))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = request.arguments.unwrap_or_default();
        let call = |arguments| self.call(&request.name, arguments, &context);
        let outcome = match &self.feed {
            Some(feed) => feed.follow(&request.name, arguments, call).await,
            None => call(arguments).await,
        };
        // A tool that is only not offered fails with a result, which is what an older `bh verify` looks for.
        match outcome {
            Err(error) if !self.toolbox.knows(&request.name) => Err(error.into_protocol_error()),
            outcome => Ok(outcome.unwrap_or_else(ToolError::into_result).into()),
        }
    }
}

/// Tells a client that has asked for progress how many seconds its call has taken so far.
async fn report_progress(context: &RequestContext<RoleServer>) -> Infallible {
    let Some(token) = context.meta.get_progress_token() else { return std::future::pending().await };
    let started = Instant::now();
    loop {
        sleep(PROGRESS_INTERVAL).await;
        let progress = ProgressNotificationParam::new(token.clone(), started.elapsed().as_secs_f64().floor());
        if let Err(error) = context.peer.notify_progress(progress).await {
            tracing::debug!(%error, "mcp: the client was not told of a call's progress");
        }
    }
}

/// The model takes a while to make its first call, so what that call would wait for is done meanwhile.
fn warm_up(toolbox: Arc<Toolbox>) {
    let runtime = tokio::runtime::Handle::current();
    std::thread::spawn(move || {
        toolbox.context.gate.warm_up();
        // Unless the build has turned that off, the first random byte costs tens of milliseconds of gathering entropy.
        let _ = rustls::crypto::aws_lc_rs::default_provider().secure_random.fill(&mut [0]);
        runtime.spawn(async move { toolbox.context.sandboxes.warm_up().await });
    });
}
