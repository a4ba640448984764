//! `edit_file`: replaces exact text in a file.
//!
//! The gate sees an edit as a download and then an upload, so each rule on reading or writing a path holds for it.

use bytes::Bytes;
use memchr::memmem;

use super::file_call::FileCall;
use super::upload_file::UploadInput;
use crate::pod::gate::{Content, NoInput, Sizes, Summary};
use crate::pod::tools::context::ToolContext;
use crate::shared::text::count;
use crate::shared::tools::limits::MAX_EDITED_BYTES;
use crate::shared::tools::{Edit, EditFile, ErrorCode, ToolError, ToolName, Upload};

const TOOL: ToolName = ToolName::EditFile;

/// A file's new content, which is not written yet.
struct Edited {
    content: Bytes,
    replacements: usize,
    original: Vec<u8>,
}

pub async fn run(context: &ToolContext, call: EditFile) -> Result<Edit, ToolError> {
    if call.old.is_empty() {
        let error = ToolError::invalid_argument("`old` is empty. To write a whole file, use upload_file.");
        return Err(context.gate.refuse(TOOL.as_str(), NoInput {}, error));
    }
    let file = FileCall::new(context, TOOL, &call.claim, &call.path, call.timeout)?;
    let path = &file.path;
    let read_and_replace = async {
        let start = file.perform(|files| async move { files.read(path, MAX_EDITED_BYTES).await }).await?;
        if !start.is_whole {
            return Err(too_large(&call));
        }
        replace(start.bytes, &call)
    };

    let _editing = context.editing.lock().await;
    let edited = context.gate.pass(ToolName::DownloadFile, file.policy_input(), read_and_replace).await?;
    let replacements = edited.replacements;
    let input = UploadInput::new(&file, edited.content.len());
    let places = count(replacements, "place");
    let head = format!("edit {path} of {} in {places}\n--- old\n{}\n--- new\n{}", call.claim, call.old, call.new);
    let content = Content { head, body: edited.content.clone() };
    context.gate.pass_with(ToolName::UploadFile, input, content, write_unless_changed(&file, edited)).await?;
    Ok(Edit { replacements })
}

/// Another call can run between an edit's two passes through the gate, and its work must not be overwritten.
async fn write_unless_changed(file: &FileCall<'_>, edited: Edited) -> Result<Upload, ToolError> {
    let path = &file.path;
    let current = file.perform(|files| async move { files.read(path, MAX_EDITED_BYTES).await }).await?;
    if !current.is_whole || current.bytes != edited.original {
        let message = format!("{path} changed during the edit, so nothing was written. Try again.");
        return Err(ToolError::new(ErrorCode::FileUnusable, message));
    }
    let bytes_written = edited.content.len();
    file.perform(|files| async move { files.write(path, edited.content).await }).await?;
    Ok(Upload { bytes_written })
}

/// Works on bytes, so that the rest of a file stays as it is, whatever its encoding.
fn replace(original: Vec<u8>, call: &EditFile) -> Result<Edited, ToolError> {
    let old_text = with_line_ends_of(&original, &call.old);
    let new_text = with_line_ends_of(&original, &call.new);
    let old = memmem::Finder::new(&old_text);
    let Some(first) = old.find(&original) else { return Err(no_match(&original, call)) };
    // A second match may overlap the first.
    if !call.replace_all && old.find(&original[first + 1..]).is_some() {
        let message = format!(
            "`old` is in {} more than once, so nothing was changed. Include more of the text around it, or set \
             replace_all.",
            call.path
        );
        return Err(ToolError::new(ErrorCode::SeveralMatches, message));
    }

    let mut content = Vec::new();
    let mut replacements = 0;
    let mut copied = 0;
    for start in old.find_iter(&original) {
        content.extend_from_slice(&original[copied..start]);
        content.extend_from_slice(new_text.as_bytes());
        replacements += 1;
        copied = start + old_text.len();
        if content.len() > MAX_EDITED_BYTES {
            return Err(too_large(call));
        }
    }
    content.extend_from_slice(&original[copied..]);
    Ok(Edited { content: content.into(), replacements, original })
}

/// A model writes line feeds, which must not get into a file whose lines all end as on Windows.
fn with_line_ends_of(file: &[u8], text: &str) -> String {
    let lines = memchr::memchr_iter(b'\n', file).count();
    if lines == 0 || memmem::find_iter(file, b"\r\n").count() < lines {
        return text.to_owned();
    }
    text.replace("\r\n", "\n").replace('\n', "\r\n")
}

fn no_match(original: &[u8], call: &EditFile) -> ToolError {
    let matches_with_crlf = memmem::find(original, call.old.replace('\n', "\r\n").as_bytes()).is_some();
    let advice = if matches_with_crlf {
        r"Those lines end with \r\n, so the lines of `old` and `new` must too."
    } else {
        "Read the lines again, and copy them with their white space."
    };
    ToolError::new(ErrorCode::NoMatch, format!("`old` is not in {}, so nothing was changed. {advice}", call.path))
}

fn too_large(call: &EditFile) -> ToolError {
    let mebibytes = MAX_EDITED_BYTES >> 20;
    let message = format!("{TOOL} works on files of up to {mebibytes} MiB. Change {} with execute_command.", call.path);
    ToolError::new(ErrorCode::FileUnusable, message)
}

impl Summary for Edited {
    fn sizes(&self) -> Option<Sizes> {
        Some(Sizes::Read { bytes_read: self.original.len() })
    }
}
