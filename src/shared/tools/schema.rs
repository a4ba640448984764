//! The tools as the model sees them. Names, arguments and bounds are upstream's, under the operator's ceilings.

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};

use super::limits::{MAX_DOWNLOAD_BYTES, MAX_INLINE_BYTES, MAX_SAVED_BYTES};
use crate::shared::config::BrainConfig;
use crate::shared::text::join;

/// Claude Code replaces a larger result with a file path, which a model without `Read` cannot open.
const CLIENT_RESULT_CHARS: usize = 500_000;
pub const RESULT_BYTES: usize = 350_000;
pub const HTTP: &str = "http_request";
pub const CLAIM: &str = "sandbox_claim_name";

pub struct Tool {
    pub name: &'static str,
    description: String,
    read_only: bool,
    /// An argument without a default is required.
    arguments: Vec<(&'static str, Value)>,
}

fn text(description: &str) -> Value {
    json!({"type": "string", "description": description})
}

fn number(description: &str, default: u64, least: u64, most: u64) -> Value {
    json!({"type": "integer", "description": description, "default": default.min(most), "minimum": least, "maximum": most})
}

pub fn tools(config: &BrainConfig) -> Vec<Tool> {
    let limits = &config.limits;
    let claim = || (CLAIM, text("The name that create_sandbox returned."));
    let path = || ("path", text("A path inside /workspace: relative to it, or absolute."));
    let timeout = || ("timeout", number("Seconds to allow.", 60, 1, limits.command_seconds));
    let binary = || ("binary", json!({"type": "boolean", "description": "The content is base64.", "default": false}));
    let tool = |name, read_only, description: &str, arguments| Tool {
        name,
        description: description.into(),
        read_only,
        arguments,
    };
    let lifetime = json!({
        "type": ["integer", "null"], "default": limits.lease_seconds, "minimum": 1,
        "description": format!("When the sandbox deletes itself, unless a running session keeps it. At most {}, which null also means.", limits.lifetime_seconds),
    });
    let create = format!(
        "Claims an isolated Linux sandbox with no network, {} of memory and {} in /workspace. A session may hold {}.",
        limits.memory, limits.workspace, limits.sandboxes_per_session
    );
    let mut tools = vec![
        tool(
            "create_sandbox",
            false,
            &create,
            vec![
                ("sandbox_ready_timeout", number("Seconds to wait for it.", 180, 1, 3600)),
                ("shutdown_after_seconds", lifetime),
            ],
        ),
        tool("delete_sandbox", false, "Destroys a sandbox and its files.", vec![claim()]),
        tool(
            "execute_command",
            false,
            "Runs a command with sh -c in /workspace, with no stdin. Files and background jobs last between calls; the directory and variables do not. What a job prints after the call is discarded, so redirect it to a file to read it later. A timeout kills the command and returns its output so far.",
            vec![
                claim(),
                ("command", text("The shell command.")),
                timeout(),
                ("max_output_chars", number("Longer output keeps its head and tail.", 30_000, 128, 300_000)),
            ],
        ),
        tool(
            "upload_file",
            false,
            "Writes a file and its parent folders.",
            vec![claim(), path(), ("content", text("The whole file.")), binary(), timeout()],
        ),
        tool(
            "download_file",
            true,
            &format!("Reads a file, up to its first {MAX_DOWNLOAD_BYTES} bytes."),
            vec![claim(), path(), binary(), timeout()],
        ),
        tool(
            "list_files",
            true,
            "Lists a directory. Links that are broken or lead out of /workspace are left out; `ls` shows them.",
            vec![claim(), path(), timeout(), ("max_entries", number("The most entries to return.", 1000, 1, 10_000))],
        ),
        tool("file_exists", true, "Tells whether a path exists.", vec![claim(), path(), timeout()]),
        tool("get_sandbox_status", true, "Tells whether a sandbox is ready.", vec![claim()]),
    ];
    if !config.destinations.is_empty() {
        let optional = |description: &str, default: &str| json!({"type": "string", "description": description, "default": default});
        let origins = join(config.destinations.iter().map(|destination| destination.origin()));
        let description = format!(
            "Makes an HTTP request from outside the sandbox, to one of: {origins}. Credentials are added for you. Up to {MAX_INLINE_BYTES} bytes of the body come back."
        );
        let arguments = vec![
            ("url", text("The whole URL.")),
            ("method", optional("GET, HEAD, POST, PUT, PATCH, DELETE or OPTIONS.", "GET")),
            ("headers", json!({"type": "object", "additionalProperties": {"type": "string"}, "default": {}})),
            ("body", optional("The request's body.", "")),
            (
                "save_to",
                optional(
                    &format!("A path in a sandbox's /workspace to write the body to, up to {MAX_SAVED_BYTES} bytes."),
                    "",
                ),
            ),
            (CLAIM, optional("The sandbox for save_to.", "")),
            timeout(),
        ];
        tools.push(tool(HTTP, false, &description, arguments));
    }
    tools
}

impl Tool {
    /// The tool as MCP lists it.
    pub fn listing(&self) -> Value {
        let properties: Map<String, Value> =
            self.arguments.iter().map(|(name, schema)| ((*name).into(), schema.clone())).collect();
        let required: Vec<&str> = self
            .arguments
            .iter()
            .filter(|(_, schema)| schema.get("default").is_none())
            .map(|(name, _)| *name)
            .collect();
        json!({
            "name": self.name,
            "description": self.description,
            "inputSchema": {"type": "object", "properties": properties, "required": required, "additionalProperties": false},
            "annotations": {"readOnlyHint": self.read_only},
            "_meta": {"anthropic/maxResultSizeChars": CLIENT_RESULT_CHARS},
        })
    }

    /// The arguments, checked against the schema and with defaults filled in.
    pub fn complete(&self, mut given: Map<String, Value>) -> Result<Value> {
        if let Some(unknown) = given.keys().find(|key| !self.arguments.iter().any(|(name, _)| name == key)) {
            bail!("{} has no argument `{unknown}`", self.name);
        }
        for (name, schema) in &self.arguments {
            let Some(value) = given.get(*name) else {
                match schema.get("default") {
                    Some(default) => given.insert((*name).into(), default.clone()),
                    None => bail!("{} needs the argument `{name}`", self.name),
                };
                continue;
            };
            let (least, most) =
                (schema["minimum"].as_u64().unwrap_or(0), schema["maximum"].as_u64().unwrap_or(i64::MAX as u64));
            match schema["type"].as_str() {
                Some("string") if !value.is_string() => bail!("`{name}` must be a string"),
                Some("boolean") if !value.is_boolean() => bail!("`{name}` must be true or false"),
                Some("object") if !value.is_object() => bail!("`{name}` must be an object"),
                Some("string" | "boolean" | "object") => {}
                None if value.is_null() => {}
                _ if value.as_u64().is_some_and(|value| (least..=most).contains(&value)) => {}
                _ if schema.get("maximum").is_some() => {
                    bail!("`{name}` must be a whole number from {least} to {most}; that limit cannot be raised")
                }
                _ => bail!("`{name}` must be a whole number of at least {least}"),
            }
        }
        Ok(Value::Object(given))
    }
}
