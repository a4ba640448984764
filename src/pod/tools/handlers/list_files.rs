//! `list_files`: lists as much of a directory as a result can hold.

use super::file_call::FileCall;
use super::result_size::json_length;
use crate::pod::gate::{Sizes, Summary};
use crate::pod::sandbox::DirectoryEntry;
use crate::pod::tools::context::ToolContext;
use crate::shared::tools::limits::MAX_RESULT_BYTES;
use crate::shared::tools::{FileEntry, FileListing, ListFiles, ToolError, ToolName};

const TOOL: ToolName = ToolName::ListFiles;
/// The room for the fields of a listing other than its entries.
const ENVELOPE_BYTES: usize = 100;
const MICROSECONDS_PER_SECOND: f64 = 1e6;

pub async fn run(context: &ToolContext, call: ListFiles) -> Result<FileListing, ToolError> {
    let file = FileCall::new(context, TOOL, &call.claim, &call.path, call.timeout)?;
    let path = &file.path;
    let list = file.perform(|files| async move { Ok(listing(files.list(path).await?, call.max_entries)) });
    context.gate.pass(TOOL, file.policy_input(), list).await
}

fn listing(directory: Vec<DirectoryEntry>, max_entries: usize) -> FileListing {
    let total_entries = directory.len();
    let mut entries = Vec::new();
    let mut result_bytes = ENVELOPE_BYTES;
    for entry in directory.into_iter().take(max_entries).map(describe) {
        result_bytes += json_length(&entry) + ",".len();
        if result_bytes > MAX_RESULT_BYTES {
            break;
        }
        entries.push(entry);
    }
    FileListing { truncated: entries.len() < total_entries, total_entries, entries }
}

fn describe(entry: DirectoryEntry) -> FileEntry {
    let mod_time = entry.modified().map(|time| time.as_microsecond() as f64 / MICROSECONDS_PER_SECOND);
    FileEntry { name: entry.name, size: entry.size, kind: entry.kind, mod_time }
}

impl Summary for FileListing {
    fn sizes(&self) -> Option<Sizes> {
        Some(Sizes::Listed { total_entries: self.total_entries })
    }
}
