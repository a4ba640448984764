//! A small MCP client. It starts the server that the brain's Claude Code is configured to start, and calls it as the model would.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader};
use tokio::sync::Mutex;

use crate::operator::untyped::exec::Attached;
use crate::shared::kube::Kube;
use crate::shared::names;
use crate::shared::untyped::Object;

struct Connection {
    attached: Attached,
    stdout: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    last_id: u64,
}

pub struct Mcp {
    connection: Mutex<Connection>,
    limit: Duration,
}

/// A tool's result, or the error that the model would read.
pub type Answer = Result<Value, String>;

impl Mcp {
    pub async fn start(kube: &Kube, brain: &Value, command: &[&str], limit: Duration) -> Result<Self> {
        let mut attached = kube.attach(brain, names::BRAIN, command).await?;
        let stdout = BufReader::new(std::mem::replace(&mut attached.stdout, Box::new(tokio::io::empty())));
        let client = Self { connection: Mutex::new(Connection { attached, stdout, last_id: 0 }), limit };
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bh verify", "version": env!("CARGO_PKG_VERSION")}});
        client.request("initialize", hello).await?;
        client.connection.lock().await.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await?;
        Ok(client)
    }

    async fn request(&self, method: &str, params: Value) -> Result<Value> {
        let mut connection = self.connection.lock().await;
        let mut answer = tokio::time::timeout(self.limit, connection.exchange(method, params))
            .await
            .with_context(|| format!("the hands server did not answer {method}"))??;
        match answer.get("error") {
            Some(error) => bail!("the hands server refused {method}: {}", error.text("/message")),
            None => Ok(answer["result"].take()),
        }
    }

    pub async fn tools(&self) -> Result<Vec<Value>> {
        Ok(self.request("tools/list", json!({})).await?.items("/tools").to_vec())
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Result<Answer> {
        let mut result = self.request("tools/call", json!({"name": tool, "arguments": arguments})).await?;
        Ok(if result["isError"] == true {
            Err(result.text("/content/0/text").to_owned())
        } else {
            Ok(result["structuredContent"].take())
        })
    }

    /// For a call that only prepares a check.
    pub async fn must(&self, tool: &str, arguments: Value) -> Result<Value> {
        self.call(tool, arguments).await?.map_err(|error| anyhow::anyhow!("{tool} failed: {error}"))
    }

    /// Ends the server, which releases what it claimed.
    pub async fn close(&self) {
        let mut connection = self.connection.lock().await;
        let closing = async {
            connection.attached.stdin.shutdown().await?;
            tokio::io::copy(&mut connection.stdout, &mut tokio::io::sink()).await
        };
        let _ = tokio::time::timeout(Duration::from_secs(8), closing).await;
    }
}

impl Connection {
    async fn send(&mut self, message: Value) -> Result<()> {
        Ok(self.attached.stdin.write_all(format!("{message}\n").as_bytes()).await?)
    }

    async fn exchange(&mut self, method: &str, params: Value) -> Result<Value> {
        self.last_id += 1;
        self.send(json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params})).await?;
        loop {
            let mut line = String::new();
            if self.stdout.read_line(&mut line).await? == 0 {
                bail!("the hands server has ended");
            }
            let message: Value =
                serde_json::from_str(&line).context("the hands server sent a line that is not JSON")?;
            if message["id"] == self.last_id {
                return Ok(message);
            }
        }
    }
}
