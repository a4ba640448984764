//! `download_file`: reads as much of a file, or of a range of its lines, as a result can hold.

use base64::prelude::*;

use super::file_call::FileCall;
use super::result_size::{fits, shrink};
use crate::pod::gate::{Sizes, Summary};
use crate::pod::sandbox::{Excerpt, ExcerptEnd, FileStart, LineRange};
use crate::pod::tools::context::ToolContext;
use crate::shared::text::{count, decode_cut_utf8};
use crate::shared::tools::limits::MAX_DOWNLOAD_BYTES;
use crate::shared::tools::{Download, DownloadFile, ErrorCode, LinesRead, ToolError, ToolName, Truncation};

const TOOL: ToolName = ToolName::DownloadFile;

pub async fn run(context: &ToolContext, call: DownloadFile) -> Result<Download, ToolError> {
    let file = FileCall::new(context, TOOL, &call.claim, &call.path, call.timeout)?;
    let path = &file.path;
    let download = async {
        if call.first_line.is_none() && call.lines.is_none() {
            let start = file.perform(|files| async move { files.read(path, MAX_DOWNLOAD_BYTES).await }).await?;
            return result(&call, start);
        }
        let range = LineRange { first: call.first_line.unwrap_or(1), count: call.lines.unwrap_or(u64::MAX) };
        let read = file.perform(|files| async move { files.read_lines(path, range, MAX_DOWNLOAD_BYTES).await });
        ranged_result(&call, range, read.await?)
    };
    context.gate.pass(TOOL, file.policy_input(), download).await
}

fn ranged_result(call: &DownloadFile, range: LineRange, excerpt: Excerpt) -> Result<Download, ToolError> {
    // An empty file can still be read from its start.
    if range.first > excerpt.lines_seen.max(1) {
        let length = count(excerpt.lines_seen as usize, "line");
        return Err(ToolError::invalid_argument(format!("{} has only {length}", call.path)));
    }
    let start = FileStart { bytes: excerpt.bytes.clone(), is_whole: excerpt.end != ExcerptEnd::Cut, total_bytes: None };
    let mut download = result(call, start)?;
    download.range = Some(LinesRead {
        first_line: range.first,
        lines: excerpt.bytes[..download.bytes_read].split_inclusive(|byte| *byte == b'\n').count(),
        end_of_file: excerpt.end == ExcerptEnd::EndOfFile && download.truncation.is_none(),
    });
    Ok(download)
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
    let content = BASE64_STANDARD.encode(&start.bytes);
    Download { content, bytes_read: start.bytes.len(), truncation: None, range: None }
}

fn as_text(start: &FileStart, path: &str) -> Result<Download, ToolError> {
    let text = if start.is_whole { String::from_utf8(start.bytes.clone()).ok() } else { decode_cut_utf8(&start.bytes) };
    let Some(content) = text else {
        let message = format!("{path} is not UTF-8 text. Download it with binary=true.");
        return Err(ToolError::new(ErrorCode::FileUnusable, message));
    };
    Ok(Download { bytes_read: content.len(), content, truncation: None, range: None })
}

fn truncation(bytes_read: usize, total_bytes: Option<u64>) -> Truncation {
    let note =
        format!("Only the first {bytes_read} bytes are here. Read other parts with first_line, or execute_command.");
    Truncation { truncated: true, total_bytes, note }
}

impl Summary for Download {
    fn sizes(&self) -> Option<Sizes> {
        Some(Sizes::Read { bytes_read: self.bytes_read })
    }
}
