//! Carries out tool calls.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::prelude::*;
use serde_json::{Map, Value, json};

use super::command::Execution;
use super::files::Files;
use super::sandboxes::Sandboxes;
use super::schema::{self, CLAIM, Tool};
use crate::cluster::Object;

pub struct Toolbox {
    pub sandboxes: Sandboxes,
    pub tools: Vec<Tool>,
}

fn number(input: &Value, name: &str) -> u64 {
    input[name].as_u64().unwrap_or_default()
}

fn time_limit(input: &Value) -> Duration {
    Duration::from_secs(number(input, "timeout"))
}

impl Toolbox {
    pub fn new(sandboxes: Sandboxes) -> Self {
        Self { tools: schema::tools(&sandboxes.config), sandboxes }
    }

    pub async fn call(&self, name: &str, arguments: Map<String, Value>) -> Result<Value> {
        let tool =
            self.tools.iter().find(|tool| tool.name == name).with_context(|| format!("there is no tool {name}"))?;
        self.perform(name, &tool.complete(arguments)?).await
    }

    async fn perform(&self, tool: &str, input: &Value) -> Result<Value> {
        let claim = input[CLAIM].as_str().unwrap_or_default();
        match tool {
            "create_sandbox" => self.create(input).await,
            "delete_sandbox" => self.sandboxes.delete(claim).await.map(|()| Value::Null),
            "get_sandbox_status" => self.sandboxes.status(claim).await,
            "execute_command" => self.execute(claim, input).await,
            _ => self.use_file(tool, claim, input).await,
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

    async fn use_file(&self, tool: &str, claim: &str, input: &Value) -> Result<Value> {
        let sandbox = self.sandboxes.get(claim).await?;
        let files = Files { sandbox: &sandbox, limits: &self.sandboxes.config.limits };
        let (path, binary) = (input.text("/path"), input["binary"] == true);
        let work = async {
            match tool {
                "upload_file" if binary => {
                    let encoded: String = input.text("/content").split_ascii_whitespace().collect();
                    files
                        .upload(
                            path,
                            BASE64_STANDARD.decode(encoded).context("binary is true, but the content is not base64")?,
                        )
                        .await
                }
                "upload_file" => files.upload(path, input.text("/content").into()).await,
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
