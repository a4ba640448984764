//! The file tools, over sandboxd's REST API.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::*;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, Response, StatusCode, header};
use serde_json::{Value, json};

use crate::pod::sandbox::command::full_workspace;
use crate::pod::sandbox::sandboxd::{Sandboxd, lost};
use crate::shared::config::Limits;
use crate::shared::names::WORKSPACE;
use crate::shared::tools::schema::RESULT_BYTES;
use crate::shared::untyped::Object;

use crate::shared::tools::limits::MAX_DOWNLOAD_BYTES;
const MAX_LISTING_BYTES: usize = 16 << 20;

/// sandboxd would put `/tmp/a` at `/workspace/tmp/a`, where no command looks. Such paths are refused.
pub fn normalise(path: &str) -> Result<String> {
    let inside = match path.strip_prefix(WORKSPACE) {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => rest,
        _ if path.starts_with('/') || path == "~" || path.starts_with("~/") => {
            bail!(
                "{path} is outside {WORKSPACE}, the only folder that the file tools reach. Use a path inside it, or execute_command."
            )
        }
        _ => path,
    };
    let segments: Vec<&str> = inside.split('/').filter(|segment| !matches!(*segment, "" | ".")).collect();
    ensure!(
        !segments.contains(&".."),
        "{path} contains `..`, which the file tools do not follow. Give the path from {WORKSPACE}."
    );
    ensure!(!path.contains('\0'), "the path contains a NUL character");
    Ok(segments.join("/"))
}

fn url_path(path: &str) -> Result<String> {
    let encoded: Vec<String> =
        normalise(path)?.split('/').map(|segment| utf8_percent_encode(segment, NON_ALPHANUMERIC).to_string()).collect();
    Ok(format!("/v1/files/{}", encoded.join("/")))
}

/// Reads until the body ends or exceeds `most`; the caller sees the latter by the length.
pub async fn read_capped(mut response: Response, most: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while bytes.len() <= most
        && let Some(chunk) = response.chunk().await.map_err(lost)?
    {
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

fn is_listing(response: &Response) -> bool {
    response.headers().get(header::CONTENT_TYPE).is_some_and(|media| media.as_bytes().starts_with(b"application/json"))
}

pub struct Files<'a> {
    pub sandbox: &'a Sandboxd,
    pub limits: &'a Limits,
}

impl Files<'_> {
    async fn send(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Response> {
        let request = self.sandbox.endpoint.request(method, &url_path(path)?).body(body);
        self.sandbox.confirm_pod().await?;
        request.send().await.map_err(lost)
    }

    async fn expect_success(&self, response: Response, path: &str) -> Result<Response> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let answer: Value = serde_json::from_slice(&read_capped(response, 4096).await?).unwrap_or_default();
        let message = answer.text("/message");
        Err(match status {
            StatusCode::NOT_FOUND => anyhow!("{path} does not exist"),
            _ if status == StatusCode::INSUFFICIENT_STORAGE || message.contains("no space left") => {
                anyhow!(full_workspace(self.limits))
            }
            StatusCode::FORBIDDEN => {
                anyhow!("{path} is not permitted, or leads outside {WORKSPACE} through a link: {message}")
            }
            _ => anyhow!("{path}: {message} (HTTP {})", status.as_u16()),
        })
    }

    async fn get(&self, path: &str) -> Result<Response> {
        self.expect_success(self.send(Method::GET, path, Vec::new()).await?, path).await
    }

    pub async fn upload(&self, path: &str, content: Vec<u8>) -> Result<Value> {
        let length = content.len();
        self.expect_success(self.send(Method::PUT, path, content).await?, path).await?;
        Ok(json!({"bytes_written": length}))
    }

    pub async fn download(&self, path: &str, binary: bool) -> Result<Value> {
        let response = self.get(path).await?;
        ensure!(!is_listing(&response), "{path} is a directory. Use list_files.");
        let total = response.content_length();
        let bytes = read_capped(response, MAX_DOWNLOAD_BYTES).await?;
        let mut kept = bytes.len().min(MAX_DOWNLOAD_BYTES);
        loop {
            let content = match str::from_utf8(&bytes[..kept]) {
                _ if binary => BASE64_STANDARD.encode(&bytes[..kept]),
                Ok(text) => text.to_owned(),
                Err(error) if error.error_len().is_none() && kept < bytes.len() => {
                    kept = error.valid_up_to();
                    continue;
                }
                Err(_) => bail!("{path} is not UTF-8 text. Download it with binary=true."),
            };
            let mut result = json!({"content": content, "bytes_read": kept});
            if kept < bytes.len() {
                result["truncated"] = true.into();
                result["total_bytes"] = total.into();
                result["note"] =
                    format!("Only the first {kept} bytes are here. Read other parts with execute_command.").into();
            }
            if result.to_string().len() <= RESULT_BYTES {
                return Ok(result);
            }
            kept = kept * 2 / 3;
        }
    }

    pub async fn list(&self, path: &str, most: usize) -> Result<Value> {
        let response = self.get(path).await?;
        ensure!(is_listing(&response), "{path} is a file, not a directory");
        let bytes = read_capped(response, MAX_LISTING_BYTES).await?;
        ensure!(
            bytes.len() <= MAX_LISTING_BYTES,
            "{path} has too many entries to list. Use execute_command with find or ls."
        );
        let listing: Value = serde_json::from_slice(&bytes).context("the sandbox sent a listing that is not JSON")?;
        let all = listing.items("/entries");
        let describe = |entry: &Value| {
            let modified = entry.time("/modified_at").map(|time| time.as_microsecond() as f64 / 1e6);
            json!({"name": entry["name"], "size": entry["size"].as_u64().unwrap_or(0), "type": entry["type"], "mod_time": modified})
        };
        let mut bytes = 100;
        let fits = |entry: &Value| {
            bytes += entry.to_string().len() + 1;
            bytes <= RESULT_BYTES
        };
        let entries: Vec<Value> = all.iter().take(most).map(describe).take_while(fits).collect();
        Ok(json!({"truncated": entries.len() < all.len(), "total_entries": all.len(), "entries": entries}))
    }

    pub async fn exists(&self, path: &str) -> Result<Value> {
        let response = self.send(Method::HEAD, path, Vec::new()).await?;
        let exists = match response.status() {
            StatusCode::NOT_FOUND => false,
            status if status.is_success() => true,
            // A refused HEAD has no body; GET says why.
            _ => match self.get(path).await {
                Err(error) if !error.to_string().contains("unsupported file type") => return Err(error),
                _ => true,
            },
        };
        Ok(json!({"exists": exists}))
    }
}

#[cfg(test)]
mod tests {
    use super::url_path;

    #[test]
    fn a_path_means_what_it_means_to_a_command() {
        for path in ["a/b c", "./a//b c", "/workspace/a/b c"] {
            assert_eq!(url_path(path).unwrap(), "/v1/files/a/b%20c");
        }
        assert_eq!(url_path("/workspace").unwrap(), "/v1/files/");
        assert_eq!(url_path("50%?#").unwrap(), "/v1/files/50%25%3F%23");
        for path in ["/tmp/a", "/workspace2/a", "~/a", "../a", "a/../b"] {
            assert!(url_path(path).is_err(), "{path}");
        }
    }
}
