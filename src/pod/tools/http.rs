//! `http_request`: the brain makes the call, so the hands still need no network.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::*;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::files;
use super::gate::Done;
use super::toolbox::Toolbox;
use crate::pod::egress::{Broker, Hop, Reply};
use crate::shared::tools::schema::{CLAIM, HTTP, RESULT_BYTES};
use crate::shared::untyped::Object;

use crate::shared::tools::limits::{MAX_INLINE_BYTES, MAX_SAVED_BYTES};
const MAX_REDIRECTS: usize = 5;

fn describe(reply: &Reply, hop: &Hop) -> Value {
    let mut result = json!({"status": reply.status.as_u16(), "url": hop.url().as_str(), "headers": reply.headers, "bytes": reply.body.len(), "truncated": reply.truncated});
    if reply.truncated {
        result["note"] = format!("The body is cut: at most {MAX_INLINE_BYTES} bytes are returned, or {MAX_SAVED_BYTES} with save_to, and none of a compressed one.").into();
    }
    result
}

impl Toolbox {
    fn broker(&self) -> Result<&Broker> {
        let broker = self
            .broker
            .get_or_init(|| Broker::new(&self.sandboxes.config.destinations).map_err(|error| format!("{error:#}")));
        broker.as_ref().map_err(|error| anyhow!("{error}"))
    }

    /// Records a request that never reaches the policy, without its query or any login in its URL.
    fn refuse(&self, input: &Value, error: anyhow::Error) -> anyhow::Error {
        let url = url::Url::parse(input.text("/url")).ok();
        let seen = url.map(|url| json!({"host": url.host_str(), "port": url.port_or_known_default(), "method": input["method"], "path": url.path()}));
        self.gate.refuse(HTTP, seen.unwrap_or(json!({})), error)
    }

    async fn send(&self, hop: &Hop, limit: Duration, most_bytes: usize) -> Result<Reply> {
        let exchange = async {
            let reply = timeout(limit, self.broker()?.send(hop, most_bytes)).await;
            let reply = reply.map_err(|_| {
                anyhow!("{HTTP} timed out after {} s; the server may still act on it", limit.as_secs())
            })??;
            Ok(Done {
                output: json!({"status": reply.status.as_u16()}),
                sizes: json!({"bytes_read": reply.body.len()}),
                result: reply,
            })
        };
        self.gate.pass(HTTP, hop.input(), exchange).await
    }

    async fn follow(&self, input: &Value, most_bytes: usize) -> Result<(Hop, Reply)> {
        let limit = Duration::from_secs(input["timeout"].as_u64().unwrap_or_default());
        let first = self.broker().and_then(|broker| {
            broker.first_hop(input.text("/url"), input.text("/method"), &input["headers"], input.text("/body").into())
        });
        let mut hop = first.map_err(|error| self.refuse(input, error))?;
        let mut reply = self.send(&hop, limit, most_bytes).await?;
        // Otherwise the model could take a denied redirect for a request that never happened, and repeat it.
        let sent =
            format!("The request was sent and answered {}, but following its redirect failed", reply.status.as_u16());
        for followed in 0.. {
            let Some(next) = self.broker()?.next_hop(hop.clone(), &reply) else { break };
            ensure!(followed < MAX_REDIRECTS, "{sent}: there are more than {MAX_REDIRECTS}");
            hop = next.map_err(|error| self.gate.refuse(HTTP, json!({}), error)).context(sent.clone())?;
            reply = self.send(&hop, limit, most_bytes).await.context(sent.clone())?;
        }
        Ok((hop, reply))
    }

    pub(super) async fn http_request(&self, input: &Value) -> Result<Value> {
        let path = input.text("/save_to");
        if path.is_empty() {
            let (hop, reply) = self.follow(input, MAX_INLINE_BYTES).await?;
            let mut result = describe(&reply, &hop);
            let text = match str::from_utf8(&reply.body) {
                Err(error) if error.error_len().is_none() && reply.truncated => {
                    str::from_utf8(&reply.body[..error.valid_up_to()]).ok()
                }
                text => text.ok(),
            };
            match text.filter(|text| json!(text).to_string().len() < RESULT_BYTES / 2) {
                Some(text) => result["body"] = text.into(),
                None => result["body_base64"] = BASE64_STANDARD.encode(&reply.body).into(),
            }
            return Ok(result);
        }
        // The request may not be repeatable, so what would stop the save is found first.
        let usable = async {
            ensure!(!input.text("/sandbox_claim_name").is_empty(), "save_to needs {CLAIM}");
            files::normalise(path).and(self.sandboxes.get(input.text("/sandbox_claim_name")).await)
        };
        usable.await.map_err(|error| self.refuse(input, error))?;
        let (hop, reply) = self.follow(input, MAX_SAVED_BYTES).await?;
        let mut result = describe(&reply, &hop);
        let upload = json!({CLAIM: input[CLAIM], "path": path, "timeout": input["timeout"]});
        self.sandbox_tool("upload_file", &upload, reply.body)
            .await
            .with_context(|| format!("the server answered {}, but the body was not saved", reply.status))?;
        result["saved_to"] = path.into();
        Ok(result)
    }
}
