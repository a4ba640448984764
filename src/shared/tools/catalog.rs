//! The tools as the model sees them. Names, arguments and bounds are upstream's, under the operator's ceilings.

use itertools::Itertools;
use rmcp::model::{JsonObject, MetaObject, Tool, ToolAnnotations};
use serde_json::Value;

use super::call::{
    DEFAULT_ENTRIES, DEFAULT_METHOD, DEFAULT_OUTPUT_CHARS, DEFAULT_READY_SECONDS, MAX_OUTPUT_CHARS, Timeout, ToolCall,
};
use super::error::{ErrorCode, ToolError};
use super::limits::{CLIENT_RESULT_CHARS, MAX_DOWNLOAD_BYTES, MAX_INLINE_BYTES, MAX_SAVED_BYTES};
use super::name::{CLAIM_ARGUMENT, ToolName};
use super::parameter::{Kind, Parameter};
use crate::shared::config::{BrainConfig, Destination, EgressOrigin, Limits};
use crate::shared::names::{GRPC_PORT, REST_PORT};

const EMPTY_BY_DEFAULT: Kind = Kind::OptionalText { default: "" };

/// The tools that a brain with one particular configuration offers.
pub struct Catalog(Vec<Definition>);

struct Definition {
    name: ToolName,
    description: String,
    parameters: Vec<Parameter>,
    /// Whether a call can touch anything outside the sandboxes.
    reaches_out: bool,
}

impl Catalog {
    pub fn new(config: &BrainConfig) -> Self {
        let is_offered = |name: &ToolName| *name != ToolName::HttpRequest || !config.rules.destinations.is_empty();
        let define = |name| Definition {
            name,
            description: description(name, config),
            parameters: parameters(name, &config.limits),
            reaches_out: match name {
                ToolName::HttpRequest => true,
                ToolName::ExecuteCommand => !config.rules.hands_egress.is_empty(),
                _ => false,
            },
        };
        Self(ToolName::ALL.into_iter().filter(is_offered).map(define).collect())
    }

    /// The answer to MCP's `tools/list`.
    pub fn listing(&self) -> Vec<Tool> {
        self.0.iter().map(Definition::listing).collect()
    }

    /// Checks a call against the listing.
    pub fn parse(&self, name: &str, arguments: JsonObject) -> Result<ToolCall, ToolError> {
        let Some(tool) = self.0.iter().find(|tool| tool.name.as_str() == name) else {
            return Err(ToolError::new(ErrorCode::UnknownTool, format!("there is no tool {name}")));
        };
        let arguments = tool.read(arguments)?;
        ToolCall::from_json(tool.name, arguments.into()).map_err(|error| ToolError::invalid_argument(error.to_string()))
    }
}

impl Definition {
    fn listing(&self) -> Tool {
        let mut properties = JsonObject::new();
        let mut required = Vec::new();
        for parameter in &self.parameters {
            properties.insert(parameter.name.into(), parameter.schema());
            if parameter.is_required() {
                required.push(parameter.name);
            }
        }
        let schema = object([
            ("type", "object".into()),
            ("properties", properties.into()),
            ("required", required.into()),
            ("additionalProperties", false.into()),
        ]);
        Tool::new(self.name.as_str(), self.description.clone(), schema)
            .with_annotations(hints(self.name).open_world(self.reaches_out))
            .with_meta(large_result_meta())
    }

    /// The arguments, each in its parameter's own type.
    fn read(&self, mut arguments: JsonObject) -> Result<JsonObject, ToolError> {
        let tool = self.name;
        for name in arguments.keys() {
            if !self.parameters.iter().any(|parameter| parameter.name == name) {
                return Err(ToolError::new(ErrorCode::UnknownArgument, format!("{tool} has no argument `{name}`")));
            }
        }
        let mut checked = JsonObject::new();
        for parameter in &self.parameters {
            let name = parameter.name;
            let value = match arguments.remove(name) {
                Some(given) => parameter.read(given)?,
                None if parameter.is_required() => {
                    return Err(ToolError::invalid_argument(format!("{tool} needs the argument `{name}`")));
                }
                None => None,
            };
            if let Some(value) = value {
                checked.insert(name.into(), value);
            }
        }
        Ok(checked)
    }
}

/// Lets a tool's result be as large as `bh` allows. Claude Code's own limit is lower.
pub fn large_result_meta() -> MetaObject {
    MetaObject(object([("anthropic/maxResultSizeChars", CLIENT_RESULT_CHARS.into())]))
}

fn object<const N: usize>(fields: [(&str, Value); N]) -> JsonObject {
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// A client takes a hint that is left out for the worst case, so each one is given.
fn hints(tool: ToolName) -> ToolAnnotations {
    use ToolName::{CreateSandbox, DeleteSandbox, DownloadFile, FileExists, GetSandboxStatus, ListFiles, UploadFile};
    let only_reads = matches!(tool, DownloadFile | ListFiles | FileExists | GetSandboxStatus);
    ToolAnnotations::new()
        .read_only(only_reads)
        .destructive(!only_reads && tool != CreateSandbox)
        .idempotent(only_reads || matches!(tool, DeleteSandbox | UploadFile))
}

fn description(tool: ToolName, config: &BrainConfig) -> String {
    let Limits { memory, workspace, sandboxes_per_session, .. } = &config.limits;
    let has_gateway = !config.rules.hands_egress.is_empty();
    let network = if has_gateway { "no open network" } else { "no network" };
    let gateway = if has_gateway { about_gateway(&config.rules.hands_egress) } else { String::new() };
    match tool {
        ToolName::CreateSandbox => format!(
            "Claims an isolated Linux sandbox with {network}, {memory} of memory and {workspace} in /workspace. \
             A session may hold {sandboxes_per_session}."
        ),
        ToolName::DeleteSandbox => "Destroys a sandbox and its files.".into(),
        ToolName::ExecuteCommand => format!(
            "Runs a command with sh -c in /workspace, with no stdin. Files and background jobs last between calls; \
             the directory and variables do not. What a job prints after the call is discarded, so redirect it to a \
             file to read it later. A timeout kills the command and returns its output so far. The ports {REST_PORT} \
             and {GRPC_PORT} are taken, so give a server another.{gateway}"
        ),
        ToolName::UploadFile => "Writes a file and its parent folders. To change part of one, use edit_file.".into(),
        ToolName::DownloadFile => {
            format!("Reads a file, or some of its lines. At most {MAX_DOWNLOAD_BYTES} bytes come back.")
        }
        ToolName::EditFile => {
            "Replaces exact text in a file. The text must be there just once, unless replace_all is true.".into()
        }
        ToolName::ListFiles => {
            "Lists a directory. Links that are broken or lead out of /workspace are left out; `ls` shows them.".into()
        }
        ToolName::FileExists => "Tells whether a path exists.".into(),
        ToolName::GetSandboxStatus => "Tells whether a sandbox is ready.".into(),
        ToolName::HttpRequest => {
            let origins = config.rules.destinations.iter().map(Destination::origin).join(", ");
            format!(
                "Makes an HTTP request from outside the sandbox, to one of: {origins}. Credentials are added for you. \
                 Up to {MAX_INLINE_BYTES} bytes of the body come back."
            )
        }
    }
}

fn about_gateway(origins: &[EgressOrigin]) -> String {
    let describe = |origin: &EgressOrigin| {
        let access = if origin.write { "read and write" } else { "read" };
        match origin.branches.as_slice() {
            [] => format!("{} ({access})", origin.destination.origin()),
            branches => format!("{} ({access}; git push only to {})", origin.destination.origin(), branches.join(", ")),
        }
    };
    format!(
        " Programs such as pip, npm and git reach only these, through a proxy that is set up and adds any credential: \
         {}. Install into /workspace. The result's `denials` say why a request failed.",
        origins.iter().map(describe).join(", ")
    )
}

fn parameters(tool: ToolName, limits: &Limits) -> Vec<Parameter> {
    let about_claim = "The name that create_sandbox returned. Leave it out if you have only one sandbox.";
    let claim = Parameter::new(CLAIM_ARGUMENT, EMPTY_BY_DEFAULT, about_claim);
    let path = Parameter::new("path", Kind::Text, "A path inside /workspace: relative to it, or absolute.");
    let binary = Parameter::new("binary", Kind::Flag, "The content is base64.");
    let default_timeout = Timeout::default().resolve(limits).as_secs();
    let seconds = Kind::Integer { default: default_timeout, min: 1, max: limits.command_seconds };
    let timeout = Parameter::new("timeout", seconds, "Seconds to allow.");
    match tool {
        ToolName::CreateSandbox => create_parameters(limits),
        ToolName::DeleteSandbox | ToolName::GetSandboxStatus => vec![claim],
        ToolName::ExecuteCommand => {
            let command = Parameter::new("command", Kind::Text, "The shell command.");
            let chars = Kind::Integer { default: DEFAULT_OUTPUT_CHARS as u64, min: 128, max: MAX_OUTPUT_CHARS as u64 };
            let max_output = Parameter::new("max_output_chars", chars, "Longer output keeps its head and tail.");
            vec![claim, command, timeout, max_output]
        }
        ToolName::UploadFile => {
            let content = Parameter::new("content", Kind::Text, "The whole file.");
            vec![claim, path, content, binary, timeout]
        }
        ToolName::DownloadFile => {
            let first_line = Parameter::new("first_line", Kind::Count, "The line to start at. The first is 1.");
            let lines = Parameter::new("lines", Kind::Count, "How many lines to read.");
            vec![claim, path, binary, first_line, lines, timeout]
        }
        ToolName::EditFile => {
            let old = Parameter::new("old", Kind::Text, "The text to replace, with its exact white space.");
            let new = Parameter::new("new", Kind::Text, "The text to put in its place.");
            let replace_all = Parameter::new("replace_all", Kind::Flag, "Replace every occurrence.");
            vec![claim, path, old, new, replace_all, timeout]
        }
        ToolName::ListFiles => {
            let entries = Kind::Integer { default: DEFAULT_ENTRIES as u64, min: 1, max: 10_000 };
            let max_entries = Parameter::new("max_entries", entries, "The most entries to return.");
            vec![claim, path, timeout, max_entries]
        }
        ToolName::FileExists => vec![claim, path, timeout],
        ToolName::HttpRequest => http_parameters(timeout),
    }
}

fn create_parameters(limits: &Limits) -> Vec<Parameter> {
    let ready_seconds = Kind::Integer { default: DEFAULT_READY_SECONDS, min: 1, max: 3600 };
    let lifetime = Kind::NullableInteger { default: limits.lease_seconds, min: 1 };
    let about_lifetime = format!(
        "Seconds until the sandbox deletes itself, unless a running session keeps it. At most {}.",
        limits.lifetime_seconds
    );
    vec![
        Parameter::new("sandbox_ready_timeout", ready_seconds, "Seconds to wait for it."),
        Parameter::new("shutdown_after_seconds", lifetime, about_lifetime),
    ]
}

fn http_parameters(timeout: Parameter) -> Vec<Parameter> {
    let method = Kind::OptionalText { default: DEFAULT_METHOD };
    let about_saving = format!("A path in a sandbox's /workspace to write the body to, up to {MAX_SAVED_BYTES} bytes.");
    vec![
        Parameter::new("url", Kind::Text, "The whole URL."),
        Parameter::new("method", method, "GET, HEAD, POST, PUT, PATCH, DELETE or OPTIONS."),
        Parameter::new("headers", Kind::TextMap, "The request's headers, by name."),
        Parameter::new("body", EMPTY_BY_DEFAULT, "The request's body."),
        Parameter::new("body_from", EMPTY_BY_DEFAULT, "A file in a sandbox's /workspace to send as the body."),
        Parameter::new("save_to", EMPTY_BY_DEFAULT, about_saving),
        Parameter::new(CLAIM_ARGUMENT, EMPTY_BY_DEFAULT, "The sandbox for either file, if you have several."),
        timeout,
    ]
}
