//! An MCP session with one server.

use anyhow::{Result, anyhow};
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientCapabilities, ClientConfig, ContentBlock, Implementation, JsonObject,
    ProtocolVersion, Tool,
};
use rmcp::service::{ClientInitializeError, RunningService};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransport, StreamableHttpClientTransportConfig};
use rmcp::{RoleClient, ServiceError, ServiceExt};

use super::http::{HttpClient, MAX_MESSAGE_BYTES};
use super::sandboxed::{ServerSandbox, StartedServer};

const MAX_LISTING_PAGES: usize = 20;

pub struct Connection {
    client: RunningService<RoleClient, ClientConfig>,
    /// A remote server has none.
    sandbox: Option<ServerSandbox>,
}

impl Connection {
    pub async fn over_http(http: reqwest::Client, url: String) -> Result<Self> {
        let config = StreamableHttpClientTransportConfig::with_uri(url);
        let transport = StreamableHttpClientTransport::with_client(HttpClient(http), config);
        let client = introduction().serve(transport).await.map_err(explain_start)?;
        Ok(Self { client, sandbox: None })
    }

    pub async fn over_stdio(server: StartedServer) -> Result<Self> {
        let StartedServer { sandbox, stdin, stdout } = server;
        let transport = AsyncRwTransport::new_client(stdout, stdin).with_max_line_length(MAX_MESSAGE_BYTES);
        match introduction().serve(transport).await {
            Ok(client) => Ok(Self { client, sandbox: Some(sandbox) }),
            Err(error) => Err(with_stderr_tail(explain_start(error), Some(&sandbox))),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_transport_closed()
    }

    pub async fn tools(&self) -> Result<Vec<Tool>> {
        let listing = self.client.list_all_tools_with_max_pages(MAX_LISTING_PAGES).await;
        Ok(listing.map_err(|error| self.explain(error))?.items)
    }

    /// Fails only if the server gives no answer. Its refusal of the call is a result with `is_error`.
    pub async fn call(&self, tool: &str, arguments: JsonObject) -> Result<CallToolResult> {
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        match self.client.peer().call_tool(request).await {
            Ok(result) => Ok(result),
            Err(ServiceError::McpError(refusal)) => {
                Ok(CallToolResult::error(vec![ContentBlock::text(refusal.message)]))
            }
            Err(error) => Err(self.explain(error)),
        }
    }

    fn explain(&self, error: ServiceError) -> anyhow::Error {
        let error = match error {
            ServiceError::TransportSend(transport) => anyhow!("{}", transport.error),
            other => other.into(),
        };
        with_stderr_tail(error, self.sandbox.as_ref())
    }
}

/// `bh` declares no capability, so a server can ask it for neither the model, nor the user, nor any file.
fn introduction() -> ClientConfig {
    let identity = Implementation::new("bh", env!("CARGO_PKG_VERSION"));
    ClientConfig::new(ClientCapabilities::default(), identity).with_protocol_version(ProtocolVersion::V_2025_11_25)
}

/// rmcp wraps a transport's error in the names of its own types.
fn explain_start(error: ClientInitializeError) -> anyhow::Error {
    match error {
        ClientInitializeError::TransportError { error: transport, .. } => anyhow!("{}", transport.error),
        ClientInitializeError::ConnectionClosed(_) => anyhow!("it ended before it had greeted bh"),
        other => other.into(),
    }
}

fn with_stderr_tail(error: anyhow::Error, sandbox: Option<&ServerSandbox>) -> anyhow::Error {
    match sandbox.map(ServerSandbox::stderr_tail) {
        Some(tail) if !tail.is_empty() => anyhow!("{error:#}\nIts stderr ends with:\n{tail}"),
        _ => error,
    }
}
