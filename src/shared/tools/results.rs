//! The result of each tool. Names and order of the fields are upstream's, and `bh`'s own come last.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::shared::ids::ClaimName;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CreatedSandbox {
    #[serde(rename = "sandbox_claim_name")]
    pub claim: ClaimName,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SandboxStatusReport {
    pub status: Readiness,
    pub ready: bool,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Readiness {
    #[serde(rename = "SandboxReady")]
    Ready,
    #[serde(rename = "SandboxNotReady")]
    NotReady,
    /// The claim exists, but its Sandbox does not.
    #[serde(rename = "SandboxNotFound")]
    NotFound,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CommandResult {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
    pub stdout_total_chars: usize,
    pub stderr_total_chars: usize,
    pub stdout_truncated: bool,
    pub stderr_truncated: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub timed_out: bool,
    /// Names the limit that the command seems to have met.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub denials: Vec<Denial>,
}

/// Requests from a sandbox that the gateway refused, or could not carry out, for one reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Denial {
    /// The method and the URL of the first, without its query.
    pub request: String,
    pub count: usize,
    pub reason: String,
    /// What the operator would have to change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_allow: Option<String>,
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.request)?;
        if self.count > 1 {
            write!(f, " and {} more", self.count - 1)?;
        }
        write!(f, ": {}", self.reason)?;
        match &self.to_allow {
            Some(change) => write!(f, "\nto allow it, {change} and run `bh setup`"),
            None => Ok(()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upload {
    pub bytes_written: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Download {
    pub content: String,
    pub bytes_read: usize,
    #[serde(flatten)]
    pub truncation: Option<Truncation>,
    #[serde(flatten)]
    pub range: Option<LinesRead>,
}

/// The fields that a download has only when lines were asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LinesRead {
    pub first_line: u64,
    /// The last of these is incomplete if the download is truncated.
    pub lines: usize,
    pub end_of_file: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    pub replacements: usize,
}

/// The fields that a download has only when it holds a part of the file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Truncation {
    pub truncated: bool,
    pub total_bytes: Option<u64>,
    pub note: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileListing {
    pub truncated: bool,
    pub total_entries: usize,
    pub entries: Vec<FileEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileEntry {
    pub name: String,
    pub size: u64,
    /// This is sandboxd's word, such as `file` or `directory`.
    #[serde(rename = "type")]
    pub kind: String,
    /// This is in seconds since 1970.
    pub mod_time: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Existence {
    pub exists: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HttpResponse {
    pub status: u16,
    /// The URL that gave this answer, after any redirects.
    pub url: String,
    pub headers: BTreeMap<String, String>,
    pub bytes: usize,
    pub truncated: bool,
    /// Whether a credential was removed from the body.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub redacted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(flatten)]
    pub body: HttpBody,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HttpBody {
    #[serde(rename = "body")]
    Text(String),
    #[serde(rename = "body_base64")]
    Base64(String),
    /// The body is in the sandbox, at this path.
    #[serde(rename = "saved_to")]
    SavedTo(String),
}
