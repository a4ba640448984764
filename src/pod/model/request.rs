//! Judges the body of a model call. It stays a JSON tree, since it must be passed on whole in any of five APIs.
//!
//! A provider can be asked to reach the network, to call another model, or to work on where nobody counts the tokens.
//! Providers keep adding such fields, so only those that are known to do none of this pass.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::offered_tools::{self, OfferedTool, ToolLock, fields};
use super::refusal::{Refusal, Stop};
use crate::shared::model_api::{Api, Route};
use crate::shared::text::join;

/// The names are separated by white space, and a line that starts with `#` is a comment.
const PLAIN_FIELDS: &str = include_str!("../../../policies/model-fields.txt");
const CONTENT_FIELDS: [&str; 5] = ["messages", "input", "system", "instructions", "toolConfig"];
/// Converse hands this field to the model as a body of its own.
const NATIVE_FIELDS: &str = "additionalModelRequestFields";
/// Within the content, these hold a tool's arguments or its result, which the provider does not act on.
const DATA_FIELDS: [&str; 3] = ["input", "arguments", "json"];
const URL_FIELDS: [&str; 5] = ["url", "image_url", "file_url", "video_url", "audio_url"];

/// What an agent may ask of its provider.
pub struct Allowance<'a> {
    pub model: &'a str,
    pub extra_fields: &'a BTreeSet<String>,
    pub lock: Option<ToolLock>,
}

/// A call that may go to the provider.
pub struct ModelRequest {
    pub api: Api,
    /// This is written anew from what was judged, so a provider cannot read it in another way.
    pub body: Bytes,
    /// The answer will end with a count of tokens that the agent has not asked for, and may not expect.
    pub has_added_usage: bool,
}

impl Allowance<'_> {
    pub fn judge(&self, route: &Route, body: &[u8]) -> Result<ModelRequest, Refusal> {
        let mut body: Map<String, Value> = serde_json::from_slice(body).map_err(|_| Refusal::NotJson)?;
        let in_body = body.get("model").and_then(Value::as_str);
        self.require_model(route.model.as_deref().or(in_body).unwrap_or("none"))?;
        let mut tools = Vec::new();
        self.read_fields(&body, &mut tools)?;
        self.judge_tools(&tools)?;
        let has_added_usage = route.api == Api::ChatCompletions && ask_for_usage(&mut body);
        let body = serde_json::to_vec(&body).expect("the body was JSON").into();
        Ok(ModelRequest { api: route.api, body, has_added_usage })
    }

    fn require_model(&self, asked: &str) -> Result<(), Refusal> {
        if asked != self.model {
            return Err(Refusal::OtherModel { allowed: self.model.to_owned(), asked: asked.to_owned() });
        }
        Ok(())
    }

    fn read_fields(&self, body: &Map<String, Value>, tools: &mut Vec<OfferedTool>) -> Result<(), Refusal> {
        for (name, value) in body {
            match (name.as_str(), value) {
                (_, Value::Null) => {}
                ("model", Value::String(model)) => self.require_model(model)?,
                ("tools" | "functions", _) => tools.extend(offered_tools::read_list(value)),
                (NATIVE_FIELDS, Value::Object(native)) => self.read_fields(native, tools)?,
                // In Responses, an object here names a stored prompt, which can bring tools of its own.
                ("prompt", Value::String(_)) => {}
                (name, _) if CONTENT_FIELDS.contains(&name) => read_content(value, tools)?,
                (name, _) if is_plain_field(name) || self.extra_fields.contains(name) => {}
                _ => return Err(Refusal::UnknownField(name.clone())),
            }
        }
        Ok(())
    }

    fn judge_tools(&self, tools: &[OfferedTool]) -> Result<(), Refusal> {
        if let Some(lock) = self.lock {
            let foreign: Vec<&str> = tools.iter().filter(|tool| !lock.allows(tool)).map(OfferedTool::name).collect();
            if !foreign.is_empty() {
                return Err(Stop::ForeignTools(join(foreign)).into());
            }
        }
        match tools.iter().find(|tool| matches!(tool, OfferedTool::Providers(_))) {
            Some(tool) => Err(Refusal::ProviderTool(tool.name().to_owned())),
            None => Ok(()),
        }
    }
}

fn is_plain_field(name: &str) -> bool {
    PLAIN_FIELDS
        .lines()
        .filter(|line| !line.starts_with('#'))
        .flat_map(str::split_whitespace)
        .any(|known| known == name)
}

/// Collects the tools that are listed within the content, and refuses what the provider would have to fetch.
fn read_content(content: &Value, tools: &mut Vec<OfferedTool>) -> Result<(), Refusal> {
    match content {
        Value::Array(items) => items.iter().try_for_each(|item| read_content(item, tools)),
        Value::Object(object) => {
            if let Some(field) = remote_field(content) {
                return Err(Refusal::RemoteContent(field.to_owned()));
            }
            for (name, value) in object {
                if name.eq_ignore_ascii_case("tools") && !value.is_null() {
                    tools.extend(offered_tools::read_list(value));
                } else if name.eq_ignore_ascii_case("definition") {
                    // Messages can add a tool in mid-conversation.
                    tools.extend(offered_tools::read_tool(value));
                } else if !DATA_FIELDS.contains(&name.as_str()) {
                    read_content(value, tools)?;
                }
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

fn remote_field(part: &Value) -> Option<&'static str> {
    if fields(part, "s3Location").next().is_some() {
        return Some("s3Location");
    }
    let is_remote = |value: &Value| value.as_str().is_some_and(|url| !url.starts_with("data:"));
    URL_FIELDS.into_iter().find(|name| fields(part, name).any(is_remote))
}

/// A stream of Chat Completions counts no tokens unless it is asked to. Returns whether the agent had not asked.
fn ask_for_usage(body: &mut Map<String, Value>) -> bool {
    if body.get("stream") != Some(&Value::Bool(true)) {
        return false;
    }
    let earlier = body.insert("stream_options".into(), json!({"include_usage": true}));
    earlier.is_none_or(|options| options["include_usage"] != true)
}
