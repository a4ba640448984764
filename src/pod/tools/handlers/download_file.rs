//! `download_file`: reads as much of a file as a result can hold.

use base64::prelude::*;

use super::file_call::FileCall;
use super::result_size::{fits, shrink};
use crate::pod::sandbox::FileStart;
use crate::pod::tools::context::ToolContext;
use crate::pod::tools::summary::{Sizes, Summary};
use crate::shared::text::decode_cut_utf8;
use crate::shared::tools::limits::MAX_DOWNLOAD_BYTES;
use crate::shared::tools::{Download, DownloadFile, ErrorCode, ToolError, ToolName, Truncation};

const TOOL: ToolName = ToolName::DownloadFile;

pub async fn run(context: &ToolContext, call: DownloadFile) -> Result<Download, ToolError> {
    let file = FileCall::new(context, TOOL, &call.claim, &call.path, call.timeout)?;
    let path = &file.path;
    let download = async {
        let start = file.perform(|files| async move { files.read(path, MAX_DOWNLOAD_BYTES).await }).await?;
        result(&call, start)
    };
    context.gate.pass(TOOL, file.policy_input(), download).await
}

fn result(call: &DownloadFile, mut start: FileStart) -> Result<Download, ToolError> {
    loop {
        let mut download = if call.binary { as_base64(&start) } else { as_text(&start, &call.path)? };
        if !start.is_whole {
            download.truncation = Some(truncation(download.bytes_read, start.total_bytes));
        }
        if fits(&download) {
            return Ok(download);
        }
        start.bytes.truncate(shrink(download.bytes_read));
        start.is_whole = false;
    }
}

fn as_base64(start: &FileStart) -> Download {
    Download { content: BASE64_STANDARD.encode(&start.bytes), bytes_read: start.bytes.len(), truncation: None }
}

fn as_text(start: &FileStart, path: &str) -> Result<Download, ToolError> {
    let text = if start.is_whole { String::from_utf8(start.bytes.clone()).ok() } else { decode_cut_utf8(&start.bytes) };
    let Some(content) = text else {
        let message = format!("{path} is not UTF-8 text. Download it with binary=true.");
        return Err(ToolError::new(ErrorCode::FileUnusable, message));
    };
    Ok(Download { bytes_read: content.len(), content, truncation: None })
}

fn truncation(bytes_read: usize, total_bytes: Option<u64>) -> Truncation {
    let note = format!("Only the first {bytes_read} bytes are here. Read other parts with execute_command.");
    Truncation { truncated: true, total_bytes, note }
}

impl Summary for Download {
    fn sizes(&self) -> Option<Sizes> {
        Some(Sizes::Read { bytes_read: self.bytes_read })
    }
}
