//! The arguments of each tool.
//!
//! A claim's name is a plain string here. The model can send any text, which the policy sees and the audit log records
//! before it is found to name no claim. An empty name stands for the session's only sandbox.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, from_value};

use super::name::ToolName;
use super::results::{
    CommandResult, CreatedSandbox, Download, Edit, Existence, FileListing, HttpResponse, SandboxStatusReport, Upload,
};
use crate::shared::config::Limits;

/// With the pool empty, a sandbox may have to wait for a new node, which takes minutes.
pub(super) const DEFAULT_READY_SECONDS: u64 = 600;
pub const DEFAULT_OUTPUT_CHARS: usize = 30_000;
pub const MAX_OUTPUT_CHARS: usize = 300_000;
pub(super) const DEFAULT_ENTRIES: usize = 1000;
pub(super) const DEFAULT_METHOD: &str = "GET";
const DEFAULT_TIMEOUT_SECONDS: u64 = 60;

/// A call whose arguments fit its tool's schema.
#[derive(Clone, Debug, PartialEq)]
pub enum ToolCall {
    CreateSandbox(CreateSandbox),
    DeleteSandbox(DeleteSandbox),
    ExecuteCommand(ExecuteCommand),
    UploadFile(UploadFile),
    DownloadFile(DownloadFile),
    EditFile(EditFile),
    ListFiles(ListFiles),
    FileExists(FileExists),
    GetSandboxStatus(GetSandboxStatus),
    HttpRequest(HttpRequest),
}

impl ToolCall {
    pub(super) fn from_json(tool: ToolName, arguments: Value) -> serde_json::Result<Self> {
        Ok(match tool {
            ToolName::CreateSandbox => Self::CreateSandbox(from_value(arguments)?),
            ToolName::DeleteSandbox => Self::DeleteSandbox(from_value(arguments)?),
            ToolName::ExecuteCommand => Self::ExecuteCommand(from_value(arguments)?),
            ToolName::UploadFile => Self::UploadFile(from_value(arguments)?),
            ToolName::DownloadFile => Self::DownloadFile(from_value(arguments)?),
            ToolName::EditFile => Self::EditFile(from_value(arguments)?),
            ToolName::ListFiles => Self::ListFiles(from_value(arguments)?),
            ToolName::FileExists => Self::FileExists(from_value(arguments)?),
            ToolName::GetSandboxStatus => Self::GetSandboxStatus(from_value(arguments)?),
            ToolName::HttpRequest => Self::HttpRequest(from_value(arguments)?),
        })
    }

    /// The name of the claim that the call works in, if it works in one.
    pub fn claim_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::CreateSandbox(_) => None,
            Self::HttpRequest(call) if call.save_to.is_empty() && call.body_from.is_empty() => None,
            Self::DeleteSandbox(DeleteSandbox { claim })
            | Self::ExecuteCommand(ExecuteCommand { claim, .. })
            | Self::UploadFile(UploadFile { claim, .. })
            | Self::DownloadFile(DownloadFile { claim, .. })
            | Self::EditFile(EditFile { claim, .. })
            | Self::ListFiles(ListFiles { claim, .. })
            | Self::FileExists(FileExists { claim, .. })
            | Self::GetSandboxStatus(GetSandboxStatus { claim })
            | Self::HttpRequest(HttpRequest { claim, .. }) => Some(claim),
        }
    }
}

/// Ties a tool's arguments to its name and its result, for a client.
pub trait ToolArguments: Serialize {
    const TOOL: ToolName;
    type Output: DeserializeOwned;
}

macro_rules! tool_outputs {
    ($($tool:ident => $output:ty,)*) => {$(
        impl ToolArguments for $tool {
            const TOOL: ToolName = ToolName::$tool;
            type Output = $output;
        }
    )*};
}

tool_outputs! {
    CreateSandbox => CreatedSandbox,
    DeleteSandbox => (),
    ExecuteCommand => CommandResult,
    UploadFile => Upload,
    DownloadFile => Download,
    EditFile => Edit,
    ListFiles => FileListing,
    FileExists => Existence,
    GetSandboxStatus => SandboxStatusReport,
    HttpRequest => HttpResponse,
}

/// The seconds that a call may take. The default depends on the operator's ceiling, so a client leaves it out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeout(Option<u64>);

impl Timeout {
    pub fn seconds(seconds: u64) -> Self {
        Self(Some(seconds))
    }

    pub fn resolve(self, limits: &Limits) -> Duration {
        let default = DEFAULT_TIMEOUT_SECONDS.min(limits.command_seconds);
        Duration::from_secs(self.0.unwrap_or(default))
    }

    fn is_default(&self) -> bool {
        self.0.is_none()
    }
}

/// How long a new sandbox should live if nothing renews it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Lifetime {
    /// The argument is `null`, which asks for as long as the operator allows.
    Longest,
    Seconds(u64),
    /// The argument is left out, which asks for one lease.
    #[default]
    #[serde(skip)]
    Lease,
}

impl Lifetime {
    fn is_default(&self) -> bool {
        *self == Self::Lease
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CreateSandbox {
    #[serde(rename = "sandbox_ready_timeout")]
    pub ready_seconds: u64,
    #[serde(rename = "shutdown_after_seconds", skip_serializing_if = "Lifetime::is_default")]
    pub lifetime: Lifetime,
}

impl Default for CreateSandbox {
    fn default() -> Self {
        Self { ready_seconds: DEFAULT_READY_SECONDS, lifetime: Lifetime::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeleteSandbox {
    #[serde(rename = "sandbox_claim_name", default)]
    pub claim: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GetSandboxStatus {
    #[serde(rename = "sandbox_claim_name", default)]
    pub claim: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecuteCommand {
    #[serde(rename = "sandbox_claim_name")]
    pub claim: String,
    pub command: String,
    #[serde(skip_serializing_if = "Timeout::is_default")]
    pub timeout: Timeout,
    pub max_output_chars: usize,
}

impl Default for ExecuteCommand {
    fn default() -> Self {
        Self {
            claim: String::new(),
            command: String::new(),
            timeout: Timeout::default(),
            max_output_chars: DEFAULT_OUTPUT_CHARS,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UploadFile {
    #[serde(rename = "sandbox_claim_name")]
    pub claim: String,
    pub path: String,
    pub content: String,
    /// Whether `content` is base64.
    pub binary: bool,
    #[serde(skip_serializing_if = "Timeout::is_default")]
    pub timeout: Timeout,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DownloadFile {
    #[serde(rename = "sandbox_claim_name")]
    pub claim: String,
    pub path: String,
    /// Whether the content should come back as base64.
    pub binary: bool,
    /// Lines are counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_line: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<u64>,
    #[serde(skip_serializing_if = "Timeout::is_default")]
    pub timeout: Timeout,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EditFile {
    #[serde(rename = "sandbox_claim_name")]
    pub claim: String,
    pub path: String,
    pub old: String,
    pub new: String,
    pub replace_all: bool,
    #[serde(skip_serializing_if = "Timeout::is_default")]
    pub timeout: Timeout,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ListFiles {
    #[serde(rename = "sandbox_claim_name")]
    pub claim: String,
    pub path: String,
    #[serde(skip_serializing_if = "Timeout::is_default")]
    pub timeout: Timeout,
    pub max_entries: usize,
}

impl Default for ListFiles {
    fn default() -> Self {
        Self { claim: String::new(), path: String::new(), timeout: Timeout::default(), max_entries: DEFAULT_ENTRIES }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileExists {
    #[serde(rename = "sandbox_claim_name")]
    pub claim: String,
    pub path: String,
    #[serde(skip_serializing_if = "Timeout::is_default")]
    pub timeout: Timeout,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HttpRequest {
    pub url: String,
    pub method: String,
    /// The broker checks each value, so that its refusal names the header and is recorded with the request's host.
    pub headers: Map<String, Value>,
    pub body: String,
    /// A file in the sandbox that is sent in place of `body`. An older brain does not know this argument.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub body_from: String,
    /// Where in the sandbox the body is written. When this is empty, the body is returned.
    pub save_to: String,
    #[serde(rename = "sandbox_claim_name")]
    pub claim: String,
    #[serde(skip_serializing_if = "Timeout::is_default")]
    pub timeout: Timeout,
}

impl Default for HttpRequest {
    fn default() -> Self {
        Self {
            url: String::new(),
            method: DEFAULT_METHOD.into(),
            headers: Map::new(),
            body: String::new(),
            body_from: String::new(),
            save_to: String::new(),
            claim: String::new(),
            timeout: Timeout::default(),
        }
    }
}
