//! A sandbox's files, through sandboxd's REST API.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, Response, StatusCode};
use serde::Deserialize;

use super::endpoint::read_capped;
use super::error::SandboxError;
use super::lines::{Excerpt, ExcerptEnd, LineRange};
use super::path::WorkspacePath;
use super::sandboxd::Sandboxd;
use crate::shared::names::WORKSPACE;

const MAX_LISTING_BYTES: usize = 16 << 20;
const MAX_REFUSAL_BYTES: usize = 4096;
/// sandboxd's words for a full disk, which it does not always report with a status of its own.
const NO_SPACE: &str = "no space left";
/// sandboxd's words for a path that exists, but is neither a file nor a directory.
const SPECIAL_FILE: &str = "unsupported file type";

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("{0} does not exist")]
    NotFound(String),
    #[error("{0} is a directory. Use list_files.")]
    IsDirectory(String),
    #[error("{0} is a file, not a directory")]
    IsFile(String),
    #[error("{0} has too many entries to list. Use execute_command with find or ls.")]
    TooManyEntries(String),
    #[error("the sandbox sent a listing that is not JSON")]
    BadListing(#[source] serde_json::Error),
    #[error("the workspace is full")]
    NoSpace,
    #[error("{path} is not permitted, or leads outside {WORKSPACE} through a link: {message}")]
    Forbidden { path: String, message: String },
    #[error("{path}: {message} (HTTP {})", status.as_u16())]
    Refused { path: String, status: StatusCode, message: String },
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
}

/// The first bytes of a file.
pub struct FileStart {
    pub bytes: Vec<u8>,
    pub is_whole: bool,
    pub total_bytes: Option<u64>,
}

#[derive(Deserialize)]
pub struct DirectoryEntry {
    pub name: String,
    #[serde(default)]
    pub size: u64,
    #[serde(rename = "type")]
    pub kind: String,
    /// This stays text, so that one file with a time out of range does not spoil a listing.
    modified_at: Option<String>,
}

#[derive(Deserialize)]
struct Directory {
    entries: Option<Vec<DirectoryEntry>>,
}

#[derive(Default, Deserialize)]
struct Refusal {
    message: String,
}

impl DirectoryEntry {
    pub fn modified(&self) -> Option<Timestamp> {
        self.modified_at.as_ref()?.parse().ok()
    }
}

pub struct Files {
    sandboxd: Arc<Sandboxd>,
}

impl Files {
    pub fn of(sandboxd: Arc<Sandboxd>) -> Self {
        Self { sandboxd }
    }

    /// Writes a file and its parent folders.
    pub async fn write(&self, path: &WorkspacePath, content: Bytes) -> Result<(), FileError> {
        let response = self.send(Method::PUT, path, content).await?;
        require_success(response, path).await?;
        Ok(())
    }

    pub async fn read(&self, path: &WorkspacePath, max_bytes: usize) -> Result<FileStart, FileError> {
        let response = self.get_file(path).await?;
        let total_bytes = response.content_length();
        let mut bytes = read_capped(response, max_bytes).await?;
        let is_whole = bytes.len() <= max_bytes;
        bytes.truncate(max_bytes);
        Ok(FileStart { bytes, is_whole, total_bytes })
    }

    pub async fn read_lines(
        &self,
        path: &WorkspacePath,
        range: LineRange,
        max_bytes: usize,
    ) -> Result<Excerpt, FileError> {
        let mut response = self.get_file(path).await?;
        let mut excerpt = Excerpt::default();
        while excerpt.end == ExcerptEnd::EndOfFile
            && let Some(chunk) = response.chunk().await.map_err(SandboxError::lost)?
        {
            excerpt.extend(&chunk, range, max_bytes);
        }
        Ok(excerpt)
    }

    pub async fn list(&self, path: &WorkspacePath) -> Result<Vec<DirectoryEntry>, FileError> {
        let response = self.get(path).await?;
        if !is_directory(&response) {
            return Err(FileError::IsFile(path.to_string()));
        }
        let body = read_capped(response, MAX_LISTING_BYTES).await?;
        if body.len() > MAX_LISTING_BYTES {
            return Err(FileError::TooManyEntries(path.to_string()));
        }
        let directory: Directory = serde_json::from_slice(&body).map_err(FileError::BadListing)?;
        Ok(directory.entries.unwrap_or_default())
    }

    pub async fn exists(&self, path: &WorkspacePath) -> Result<bool, FileError> {
        let status = self.send(Method::HEAD, path, Bytes::new()).await?.status();
        if status.is_success() {
            return Ok(true);
        }
        if status == StatusCode::NOT_FOUND {
            return Ok(false);
        }
        // A refused HEAD has no body, so a GET has to say why.
        match self.get(path).await {
            Ok(_) => Ok(true),
            Err(FileError::Refused { message, .. }) if message.contains(SPECIAL_FILE) => Ok(true),
            Err(error) => Err(error),
        }
    }

    async fn get_file(&self, path: &WorkspacePath) -> Result<Response, FileError> {
        let response = self.get(path).await?;
        if is_directory(&response) {
            return Err(FileError::IsDirectory(path.to_string()));
        }
        Ok(response)
    }

    async fn get(&self, path: &WorkspacePath) -> Result<Response, FileError> {
        let response = self.send(Method::GET, path, Bytes::new()).await?;
        require_success(response, path).await
    }

    async fn send(&self, method: Method, path: &WorkspacePath, body: Bytes) -> Result<Response, SandboxError> {
        self.sandboxd.confirm_pod().await?;
        tracing::debug!("sandboxd: {method} a file at {}", self.sandboxd.endpoint.address);
        let request = self.sandboxd.endpoint.request(method, &path.url_path()).body(body);
        request.send().await.map_err(SandboxError::lost)
    }
}

async fn require_success(response: Response, path: &WorkspacePath) -> Result<Response, FileError> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body = read_capped(response, MAX_REFUSAL_BYTES).await?;
    let Refusal { message } = serde_json::from_slice(&body).unwrap_or_default();
    let path = path.to_string();
    Err(match status {
        StatusCode::NOT_FOUND => FileError::NotFound(path),
        StatusCode::INSUFFICIENT_STORAGE => FileError::NoSpace,
        _ if message.contains(NO_SPACE) => FileError::NoSpace,
        StatusCode::FORBIDDEN => FileError::Forbidden { path, message },
        _ => FileError::Refused { path, status, message },
    })
}

/// sandboxd serves a directory as JSON, and any file as a stream of bytes.
fn is_directory(response: &Response) -> bool {
    response.headers().get(CONTENT_TYPE).is_some_and(|media| media.as_bytes().starts_with(b"application/json"))
}
