//! Calls the hands' tools as the model would, through an MCP server that runs in the brain.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::BoxFuture;
use rmcp::model::{
    CallToolRequestParams, ClientCapabilities, ClientConfig, Implementation, JsonObject, ProtocolVersion, Tool,
};
use rmcp::service::RunningService;
use rmcp::{RoleClient, ServiceError, ServiceExt};
use serde_json::Value;
use tokio::io::{AsyncWrite, AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::operator::target::exec::Pipes;
use crate::shared::tools::{ToolArguments, ToolError, ToolName, error_of};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(8);
const PIPE_BYTES: usize = 64 * 1024;

/// A tool's result, or the error that the model would read. An outer `Result` says whether the server answered at all.
pub type Answer<T> = Result<T, ToolError>;

/// A client that makes one call at a time, so that a call's deadline never includes the wait for another.
pub struct McpClient {
    server: Mutex<Server>,
    call_timeout: Duration,
}

struct Server {
    service: RunningService<RoleClient, ClientConfig>,
    /// Resolves once the server has exited.
    exit: BoxFuture<'static, String>,
}

impl McpClient {
    /// Opens an MCP session over the stdio of `process`.
    pub async fn connect(process: Pipes, call_timeout: Duration) -> Result<Self> {
        let Pipes { stdin, stdout, ended: exit } = process;
        let identity = Implementation::new("bh verify", env!("CARGO_PKG_VERSION"));
        let config = ClientConfig::new(ClientCapabilities::default(), identity)
            .with_protocol_version(ProtocolVersion::V_2025_11_25);
        let service = timeout(call_timeout, config.serve((stdout, shut_down_on_drop(stdin))))
            .await
            .context("the hands server did not answer initialize")?
            .context("the hands server did not start")?;
        Ok(Self { server: Mutex::new(Server { service, exit }), call_timeout })
    }

    pub async fn tools(&self) -> Result<Vec<Tool>> {
        let server = self.server.lock().await;
        self.answer_to("tools/list", server.service.list_all_tools()).await
    }

    pub async fn call<A: ToolArguments>(&self, arguments: A) -> Result<Answer<A::Output>> {
        let output = match self.call_unchecked(A::TOOL, as_object(&arguments)).await? {
            Ok(output) => output,
            Err(error) => return Ok(Err(error)),
        };
        let output = serde_json::from_value(output).with_context(|| format!("read the result of {}", A::TOOL))?;
        Ok(Ok(output))
    }

    /// Makes a call that only prepares a check, so that its failure says nothing about the claim.
    pub async fn prepare<A: ToolArguments>(&self, arguments: A) -> Result<A::Output> {
        self.call(arguments).await?.with_context(|| format!("{} failed", A::TOOL))
    }

    /// Makes a call that should be refused, and returns the refusal. Any other result counts as a success, even one
    /// that cannot be read.
    pub async fn refusal_of<A: ToolArguments>(&self, arguments: A) -> Result<Option<ToolError>> {
        Ok(self.call_unchecked(A::TOOL, as_object(&arguments)).await?.err())
    }

    /// Makes a call with arguments that the tool may not have.
    pub async fn call_unchecked(&self, tool: ToolName, arguments: JsonObject) -> Result<Answer<Value>> {
        let request = CallToolRequestParams::new(tool.as_str()).with_arguments(arguments);
        let server = self.server.lock().await;
        tracing::debug!("verify: calling {tool}");
        let result = self.answer_to("tools/call", server.service.call_tool(request)).await?;
        Ok(match error_of(&result) {
            Some(error) => Err(error),
            None => Ok(result.structured_content.unwrap_or_default()),
        })
    }

    /// Closes the server's stdin and waits for it to exit, by when it has released what it claimed.
    pub async fn close(&self) {
        let mut server = self.server.lock().await;
        let exit = async {
            // Whether or not the client's task ends cleanly, its end closes the pipe.
            let _ = server.service.close().await;
            server.exit.as_mut().await;
        };
        if timeout(CLOSE_TIMEOUT, exit).await.is_err() {
            tracing::warn!("verify: a hands server did not exit, so its claims are deleted for it");
        }
    }

    async fn answer_to<T>(&self, method: &str, request: impl Future<Output = Result<T, ServiceError>>) -> Result<T> {
        match timeout(self.call_timeout, request).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(ServiceError::McpError(error))) => bail!("the hands server refused {method}: {}", error.message),
            Ok(Err(ServiceError::TransportClosed)) => bail!("the hands server has ended"),
            Ok(Err(error)) => Err(error).with_context(|| format!("ask the hands server for {method}")),
            Err(_) => bail!("the hands server did not answer {method}"),
        }
    }
}

/// rmcp ends a session by dropping its writer, but the stdin of an exec stays open until it is shut down.
fn shut_down_on_drop(mut stdin: impl AsyncWrite + Send + Unpin + 'static) -> DuplexStream {
    let (writer, mut written) = duplex(PIPE_BYTES);
    tokio::spawn(async move {
        // A broken connection shows in the next call, so these errors add nothing.
        let _ = tokio::io::copy(&mut written, &mut stdin).await;
        let _ = stdin.shutdown().await;
    });
    writer
}

fn as_object(arguments: &impl ToolArguments) -> JsonObject {
    match serde_json::to_value(arguments) {
        Ok(Value::Object(fields)) => fields,
        _ => unreachable!("a tool's arguments are a struct of plain data"),
    }
}

/// The part of a tool's error that says what happened. The rest advises the model.
pub fn first_sentence(error: &ToolError) -> &str {
    error.message.split(". ").next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::io::{AsyncBufReadExt, BufReader, split};
    use tokio::time::Instant;

    use super::*;
    use crate::shared::tools::{DeleteSandbox, ErrorCode, FileExists};

    const CALL_TIMEOUT: Duration = Duration::from_secs(60);

    /// A client of a server that gives every tool call this result, or no answer. It exits when its stdin closes.
    async fn client_of(result: Option<Value>) -> McpClient {
        let (client_end, server_input) = duplex(PIPE_BYTES);
        // While its other half lives, a drop does not close this pipe. The stdin of an exec behaves in the same way.
        let (other_half, stdin) = split(client_end);
        let (mut server_output, stdout) = duplex(PIPE_BYTES);
        let server = tokio::spawn(async move {
            let _other_half = other_half;
            let mut lines = BufReader::new(server_input).lines();
            while let Some(line) = lines.next_line().await.unwrap() {
                let request: Value = serde_json::from_str(&line).unwrap();
                let result = match (request["method"].as_str().unwrap(), &result) {
                    ("initialize", _) => json!({
                        "protocolVersion": "2025-11-25",
                        "capabilities": {"tools": {}},
                        "serverInfo": {"name": "bh", "version": "0.1.0"},
                    }),
                    ("tools/call", Some(result)) => result.clone(),
                    _ => continue,
                };
                let answer = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
                server_output.write_all(format!("{answer}\n").as_bytes()).await.unwrap();
            }
        });
        let ended = Box::pin(async {
            server.await.unwrap();
            String::new()
        });
        McpClient::connect(Pipes { stdin: Box::new(stdin), stdout: Box::new(stdout), ended }, CALL_TIMEOUT)
            .await
            .unwrap()
    }

    fn text(text: &str) -> Value {
        json!([{"type": "text", "text": text}])
    }

    #[tokio::test]
    async fn a_result_is_read_as_its_tools_type() {
        let client = client_of(Some(json!({"content": text(""), "structuredContent": {"exists": true}}))).await;
        assert!(client.prepare(FileExists::default()).await.unwrap().exists);
        let client = client_of(Some(json!({"content": text("Done.")}))).await;
        assert_eq!(client.call(DeleteSandbox { claim: "a".into() }).await.unwrap(), Ok(()));
    }

    #[tokio::test]
    async fn the_error_of_a_brain_without_codes_still_has_one() {
        let message = "Sandbox claim 'a' is not found in namespace 'agents'. Create a new sandbox.";
        let client = client_of(Some(json!({"content": text(message), "isError": true}))).await;
        let refusal = client.refusal_of(FileExists::default()).await.unwrap().unwrap();
        assert_eq!(refusal.code, ErrorCode::SandboxNotFound);
        assert_eq!(first_sentence(&refusal), "Sandbox claim 'a' is not found in namespace 'agents'");
    }

    #[tokio::test]
    async fn a_result_that_cannot_be_read_is_no_refusal() {
        let client = client_of(Some(json!({"content": text(""), "structuredContent": {}}))).await;
        assert_eq!(client.refusal_of(FileExists::default()).await.unwrap(), None);
        assert!(client.call(FileExists::default()).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn silence_is_no_refusal_and_does_not_delay_the_close() {
        let client = client_of(None).await;
        let error = client.refusal_of(FileExists::default()).await.unwrap_err();
        assert_eq!(error.to_string(), "the hands server did not answer tools/call");
        let started = Instant::now();
        client.close().await;
        assert_eq!(started.elapsed(), Duration::ZERO);
    }
}
