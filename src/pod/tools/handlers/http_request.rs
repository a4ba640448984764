//! `http_request`: the brain makes the request, so that the hands still need no network.

use std::time::Duration;

use base64::prelude::*;
use bytes::Bytes;
use http::{Method, StatusCode};
use http_body_util::{BodyExt, Full};
use serde::Serialize;
use tokio::time::timeout;
use url::Url;

use super::file_call::FileCall;
use super::result_size::json_length;
use super::upload_file::upload;
use crate::pod::egress::{AgentRequest, Credentials, HttpReply};
use crate::pod::gate::{Content, NoInput, PolicyOutput, Sizes, Summary};
use crate::pod::sandbox::WorkspacePath;
use crate::pod::tools::context::ToolContext;
use crate::shared::rules::Rules;
use crate::shared::text::{causes, decode_cut_utf8};
use crate::shared::tools::limits::{MAX_INLINE_BYTES, MAX_RESULT_BYTES, MAX_SAVED_BYTES};
use crate::shared::tools::{ErrorCode, HttpBody, HttpRequest, HttpResponse, ToolError, ToolName};

const TOOL: ToolName = ToolName::HttpRequest;
const MAX_REDIRECTS: usize = 5;
/// The other half of a result is left for the headers.
const MAX_TEXT_BYTES: usize = MAX_RESULT_BYTES / 2;

/// What the log holds of a request that never reached the policy. Its query and any login are left out.
#[derive(Serialize)]
struct RefusedInput<'a> {
    host: Option<&'a str>,
    port: Option<u16>,
    method: &'a str,
    path: &'a str,
}

/// A request and its answer.
struct Exchange {
    request: AgentRequest,
    reply: HttpReply,
}

/// Sends the hops of one call, each through the gate, with the destinations and credentials of one moment.
struct Sender<'a> {
    context: &'a ToolContext,
    rules: Rules,
    credentials: Credentials,
    limit: Duration,
    max_bytes: usize,
}

struct FileContent(Vec<u8>);

pub async fn run(context: &ToolContext, call: HttpRequest) -> Result<HttpResponse, ToolError> {
    let refuse = |error| refuse(context, &call, error);
    let sender = Sender::new(context, &call).map_err(|error| refuse(failed(causes(error.as_ref()))))?;
    let mut request = AgentRequest::first(&call, &sender.rules.destinations).map_err(|error| refuse(error.into()))?;
    if !call.save_to.is_empty() {
        // The request may not be repeatable, so what would stop the save is found first.
        check_can_save(context, &call, &request).await.map_err(refuse)?;
    }
    if !call.body_from.is_empty() {
        if !call.body.is_empty() {
            return Err(refuse(ToolError::invalid_argument("Give either `body` or `body_from`.")));
        }
        request.body = read_body(context, &call).await?;
    }
    let exchange = sender.fetch(request).await?;
    if call.save_to.is_empty() {
        return Ok(exchange.describe(inline_body(&exchange.reply), None));
    }
    save(context, &call, exchange).await
}

async fn check_can_save(context: &ToolContext, call: &HttpRequest, request: &AgentRequest) -> Result<(), ToolError> {
    if request.hop.method == Method::HEAD {
        return Err(ToolError::invalid_argument("The answer to HEAD has no body to save."));
    }
    WorkspacePath::parse(&call.save_to)?;
    let claim = context.sandboxes.parse_name(&call.claim)?;
    context.sandboxes.get(&claim).await?;
    Ok(())
}

/// The gate sees this as a download, so that the policy's rules on reading a path hold for it.
async fn read_body(context: &ToolContext, call: &HttpRequest) -> Result<Bytes, ToolError> {
    let file = FileCall::new(context, TOOL, &call.claim, &call.body_from, call.timeout)?;
    let path = &file.path;
    let read = async {
        let start = file.perform(|files| async move { files.read(path, MAX_SAVED_BYTES).await }).await?;
        if !start.is_whole {
            let message = format!("{path} is larger than the {MAX_SAVED_BYTES} bytes that {TOOL} sends.");
            return Err(ToolError::new(ErrorCode::FileUnusable, message));
        }
        Ok(FileContent(start.bytes))
    };
    let FileContent(bytes) = context.gate.pass(ToolName::DownloadFile, file.policy_input(), read).await?;
    Ok(bytes.into())
}

/// Only a whole, successful answer is saved, since it replaces any file at that path.
async fn save(context: &ToolContext, call: &HttpRequest, mut exchange: Exchange) -> Result<HttpResponse, ToolError> {
    let reply = &mut exchange.reply;
    let status = reply.status;
    let has_whole_content = !matches!(status, StatusCode::NO_CONTENT | StatusCode::PARTIAL_CONTENT);
    if !status.is_success() || !has_whole_content {
        reply.truncated |= reply.body.len() > MAX_INLINE_BYTES;
        reply.body.truncate(MAX_INLINE_BYTES);
        let note = format!("Nothing was saved to {}, since the server answered {status}.", call.save_to);
        return Ok(exchange.describe(inline_body(&exchange.reply), Some(note)));
    }
    let not_saved = format!("the server answered {status}, but the body was not saved");
    if reply.truncated {
        return Err(failed(format!("{not_saved}: it is compressed, or larger than {MAX_SAVED_BYTES} bytes")));
    }
    let response = exchange.describe(HttpBody::SavedTo(call.save_to.clone()), None);
    let saved = upload(context, &call.claim, &call.save_to, call.timeout, exchange.reply.body).await;
    saved.map_err(|error| error.context(not_saved))?;
    Ok(response)
}

fn failed(message: String) -> ToolError {
    ToolError::new(ErrorCode::HttpFailed, message)
}

fn refuse(context: &ToolContext, call: &HttpRequest, error: ToolError) -> ToolError {
    let Ok(url) = Url::parse(&call.url) else {
        return context.gate.refuse(TOOL.as_str(), NoInput {}, error);
    };
    let port = url.port_or_known_default();
    let input = RefusedInput { host: url.host_str(), port, method: &call.method, path: url.path() };
    context.gate.refuse(TOOL.as_str(), input, error)
}

impl<'a> Sender<'a> {
    fn new(context: &'a ToolContext, call: &HttpRequest) -> anyhow::Result<Self> {
        let rules = context.gate.rules.current()?;
        Ok(Self {
            context,
            credentials: context.broker.credentials(&rules)?,
            rules,
            limit: call.timeout.resolve(context.limits()),
            max_bytes: if call.save_to.is_empty() { MAX_INLINE_BYTES } else { MAX_SAVED_BYTES },
        })
    }

    /// Sends the request and follows its redirects.
    async fn fetch(&self, request: AgentRequest) -> Result<Exchange, ToolError> {
        let first = self.send(request).await?;
        // Without this, the model could take a denied redirect for a request that never happened, and repeat it.
        let status = first.reply.status.as_u16();
        let was_sent = format!("The request was sent and answered {status}, but following its redirect failed");
        self.follow_redirects(first).await.map_err(|error| error.context(was_sent))
    }

    async fn send(&self, request: AgentRequest) -> Result<Exchange, ToolError> {
        let hop = &request.hop;
        let exchange = async {
            // The rules may have changed while the call waited for its turn, or for an earlier hop.
            if !self.context.rules().destinations.contains(&hop.destination) {
                let message = format!("the operator has just changed the destination {}", hop.destination.origin());
                return Err(ToolError::new(ErrorCode::UnknownDestination, message));
            }
            let body = Full::new(request.body.clone()).map_err(Into::into).boxed_unsync();
            let response = self.context.broker.send(hop, body, &self.credentials).await?;
            Ok(HttpReply::read(response, hop, &self.credentials, self.max_bytes).await?)
        };
        let in_time = async { timeout(self.limit, exchange).await.map_err(|_| self.timed_out())? };
        let input = hop.policy_input(request.body.len() as u64);
        let content = Content { head: hop.head(), body: request.body.clone() };
        let reply = self.context.gate.pass_with(TOOL, input, content, in_time).await?;
        Ok(Exchange { request, reply })
    }

    async fn follow_redirects(&self, mut exchange: Exchange) -> Result<Exchange, ToolError> {
        let mut followed = 0;
        while let Some(location) = exchange.reply.redirect() {
            if followed == MAX_REDIRECTS {
                return Err(failed(format!("there are more than {MAX_REDIRECTS}")));
            }
            let next = exchange.request.redirect(exchange.reply.status, location, &self.rules.destinations);
            let next = next.map_err(|error| self.context.gate.refuse(TOOL.as_str(), NoInput {}, error))?;
            exchange = self.send(next).await?;
            followed += 1;
        }
        Ok(exchange)
    }

    fn timed_out(&self) -> ToolError {
        let message = format!("{TOOL} timed out after {} s; the server may still act on it", self.limit.as_secs());
        ToolError::new(ErrorCode::TimedOut, message)
    }
}

impl Exchange {
    fn describe(&self, body: HttpBody, note: Option<String>) -> HttpResponse {
        let HttpReply { status, headers, truncated, redacted, .. } = &self.reply;
        let mut notes = Vec::from_iter(note);
        if *truncated {
            notes.push(truncation_note());
        }
        if *redacted {
            notes.push("A credential was removed from the body, so it is not exactly what the server sent.".to_owned());
        }
        HttpResponse {
            status: status.as_u16(),
            url: self.request.url.to_string(),
            headers: headers.clone(),
            bytes: self.reply.body.len(),
            truncated: *truncated,
            redacted: *redacted,
            note: (!notes.is_empty()).then(|| notes.join(" ")),
            body,
        }
    }
}

fn truncation_note() -> String {
    format!(
        "The body is cut: at most {MAX_INLINE_BYTES} bytes are returned, or {MAX_SAVED_BYTES} with save_to, and none \
         of a compressed one."
    )
}

/// The body is text if it is UTF-8, unless its escapes would make the result too long.
fn inline_body(reply: &HttpReply) -> HttpBody {
    let text = if reply.truncated { decode_cut_utf8(&reply.body) } else { String::from_utf8(reply.body.clone()).ok() };
    match text {
        Some(text) if json_length(&text) < MAX_TEXT_BYTES => HttpBody::Text(text),
        _ => HttpBody::Base64(BASE64_STANDARD.encode(&reply.body)),
    }
}

impl Summary for FileContent {
    fn sizes(&self) -> Option<Sizes> {
        Some(Sizes::Read { bytes_read: self.0.len() })
    }
}

impl Summary for HttpReply {
    fn output(&self) -> Option<PolicyOutput> {
        Some(PolicyOutput::Status(self.status.as_u16()))
    }

    fn sizes(&self) -> Option<Sizes> {
        Some(Sizes::Read { bytes_read: self.body.len() })
    }
}
