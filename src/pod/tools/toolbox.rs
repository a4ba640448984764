//! Carries out tool calls.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::*;
use serde_json::{Map, Value, json};

use super::files;
use super::files::Files;
use super::gate::{Done, Gate};
use crate::pod::egress::Broker;
use crate::pod::sandbox::command::Execution;
use crate::pod::sandbox::sandboxes::Sandboxes;
use crate::shared::tools::schema;
use crate::shared::tools::schema::{CLAIM, HTTP, Tool};
use crate::shared::untyped::Object;
use std::sync::OnceLock;

pub struct Toolbox {
    pub sandboxes: Sandboxes,
    pub tools: Vec<Tool>,
    pub gate: Gate,
    pub(super) broker: OnceLock<Result<Broker, String>>,
}

fn number(input: &Value, name: &str) -> u64 {
    input[name].as_u64().unwrap_or_default()
}

fn time_limit(input: &Value) -> Duration {
    Duration::from_secs(number(input, "timeout"))
}

fn content(input: &Value) -> Result<Vec<u8>> {
    if input["binary"] != true {
        return Ok(input.text("/content").into());
    }
    let encoded: String = input.text("/content").split_ascii_whitespace().collect();
    BASE64_STANDARD.decode(encoded).context("binary is true, but the content is not base64")
}

/// A call as `policies/tools.cedarschema` describes it.
fn policy_input(tool: &str, input: &Value, bytes: usize) -> Result<Value> {
    let mut seen = match tool {
        "create_sandbox" => json!({}),
        "execute_command" => json!({CLAIM: input[CLAIM], "command": input["command"], "timeout": input["timeout"]}),
        "upload_file" => json!({CLAIM: input[CLAIM], "bytes": bytes}),
        _ => json!({CLAIM: input[CLAIM]}),
    };
    if let Some(path) = input["path"].as_str() {
        seen["path"] = files::normalise(path)?.into();
    }
    Ok(seen)
}

impl Toolbox {
    pub fn new(sandboxes: Sandboxes, policed: bool) -> Self {
        let gate = Gate::new(&sandboxes.session.id, &sandboxes.config.policy, policed);
        Self { tools: schema::tools(&sandboxes.config), sandboxes, gate, broker: OnceLock::new() }
    }

    pub async fn call(&self, name: &str, arguments: Map<String, Value>) -> Result<Value> {
        let tool = self.tools.iter().find(|tool| tool.name == name).with_context(|| format!("there is no tool {name}"));
        let checked = tool.and_then(|tool| tool.complete(arguments)).and_then(|input| Ok((content(&input)?, input)));
        let (content, input) = checked.map_err(|error| self.gate.refuse(name, json!({}), error))?;
        if name == HTTP { self.http_request(&input).await } else { self.sandbox_tool(name, &input, content).await }
    }

    /// `content` is what `upload_file` writes.
    pub(super) async fn sandbox_tool(&self, tool: &str, input: &Value, content: Vec<u8>) -> Result<Value> {
        let seen = policy_input(tool, input, content.len())
            .map_err(|error| self.gate.refuse(tool, json!({CLAIM: input[CLAIM]}), error))?;
        self.gate.pass(tool, seen, async { self.perform(tool, input, content).await.map(Done::of_sandbox_tool) }).await
    }

    async fn perform(&self, tool: &str, input: &Value, content: Vec<u8>) -> Result<Value> {
        let claim = input[CLAIM].as_str().unwrap_or_default();
        match tool {
            "create_sandbox" => self.create(input).await,
            "delete_sandbox" if self.sandboxes.session.pinned.as_deref() == Some(claim) => {
                bail!("This sandbox holds the user's work, so it stays. It is released for you.")
            }
            "delete_sandbox" => self.sandboxes.delete(claim).await.map(|()| Value::Null),
            "get_sandbox_status" => self.sandboxes.status(claim).await,
            "execute_command" => self.execute(claim, input).await,
            _ => self.use_file(tool, claim, input, content).await,
        }
    }

    async fn create(&self, input: &Value) -> Result<Value> {
        let limits = &self.sandboxes.config.limits;
        let asked = input["shutdown_after_seconds"].as_u64().unwrap_or(u64::MAX);
        // A shorter time could pass between two renewals.
        let least = if self.sandboxes.session.supervised { limits.lease_seconds } else { 1 };
        let ready_within = Duration::from_secs(number(input, "sandbox_ready_timeout"));
        let mut result =
            json!({CLAIM: self.sandboxes.create(ready_within, asked.max(least).min(limits.lifetime_seconds)).await?});
        if asked > limits.lifetime_seconds {
            result["note"] = format!(
                "The operator lets a sandbox live {} s at most, so this one expires then.",
                limits.lifetime_seconds
            )
            .into();
        }
        Ok(result)
    }

    async fn execute(&self, claim: &str, input: &Value) -> Result<Value> {
        let sandbox = self.sandboxes.get(claim).await?;
        let mut execution = Execution::new(number(input, "max_output_chars") as usize);
        match execution.run(&sandbox, input.text("/command"), time_limit(input)).await {
            Ok(code) => Ok(execution.result(code, time_limit(input), &self.sandboxes.config.limits)),
            Err(error) => {
                Err(anyhow!("{:#}{}", self.sandboxes.explain(claim, &sandbox, error).await, execution.salvage()))
            }
        }
    }

    async fn use_file(&self, tool: &str, claim: &str, input: &Value, content: Vec<u8>) -> Result<Value> {
        let sandbox = self.sandboxes.get(claim).await?;
        let files = Files { sandbox: &sandbox, limits: &self.sandboxes.config.limits };
        let (path, binary) = (input.text("/path"), input["binary"] == true);
        let work = async {
            match tool {
                "upload_file" => files.upload(path, content).await,
                "download_file" => files.download(path, binary).await,
                "list_files" => files.list(path, number(input, "max_entries") as usize).await,
                _ => files.exists(path).await,
            }
        };
        match tokio::time::timeout(time_limit(input), work).await {
            Ok(Ok(result)) => Ok(result),
            Ok(Err(error)) => Err(self.sandboxes.explain(claim, &sandbox, error).await),
            Err(_) => Err(anyhow!(
                "{tool} timed out after {} s. If {path} is a named pipe, use execute_command.",
                number(input, "timeout")
            )),
        }
    }
}
