//! `upload_file`: writes a file and its parent folders.

use base64::prelude::*;
use bytes::Bytes;
use serde::Serialize;

use super::file_call::FileCall;
use crate::pod::gate::{Content, NoInput, PathInput, Sizes, Summary};
use crate::pod::tools::context::ToolContext;
use crate::shared::tools::{Timeout, ToolError, ToolName, Upload, UploadFile};

const TOOL: ToolName = ToolName::UploadFile;

/// What the policy sees of a write.
#[derive(Serialize)]
pub struct UploadInput<'a> {
    sandbox_claim_name: &'a str,
    bytes: usize,
    path: &'a str,
}

impl<'a> UploadInput<'a> {
    pub fn new(file: &'a FileCall, bytes: usize) -> Self {
        let PathInput { sandbox_claim_name, path } = file.policy_input();
        Self { sandbox_claim_name, bytes, path }
    }
}

pub async fn run(context: &ToolContext, call: UploadFile) -> Result<Upload, ToolError> {
    let content = if call.binary {
        decode_base64(&call.content).map_err(|error| context.gate.refuse(TOOL.as_str(), NoInput {}, error))?
    } else {
        call.content.into_bytes()
    };
    upload(context, &call.claim, &call.path, call.timeout, content).await
}

/// `http_request` writes through this too, so that the policy's rules on uploads hold for it.
pub async fn upload(
    context: &ToolContext,
    claim: &str,
    path: &str,
    timeout: Timeout,
    content: Vec<u8>,
) -> Result<Upload, ToolError> {
    let file = FileCall::new(context, TOOL, claim, path, timeout)?;
    let path = &file.path;
    let bytes = content.len();
    let content = Bytes::from(content);
    let shown = Content::of_body(content.clone());
    let write = file.perform(|files| async move {
        files.write(path, content).await?;
        Ok(Upload { bytes_written: bytes })
    });
    context.gate.pass_with(TOOL, UploadInput::new(&file, bytes), shown, write).await
}

/// Line breaks are allowed, since `base64(1)` writes them.
fn decode_base64(content: &str) -> Result<Vec<u8>, ToolError> {
    let encoded: String = content.split_ascii_whitespace().collect();
    let decoded = BASE64_STANDARD.decode(encoded);
    decoded
        .map_err(|error| ToolError::invalid_argument(format!("binary is true, but the content is not base64: {error}")))
}

impl Summary for Upload {
    fn sizes(&self) -> Option<Sizes> {
        Some(Sizes::Written { bytes_written: self.bytes_written })
    }
}
