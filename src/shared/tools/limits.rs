//! The sizes that bound a tool's result.

/// Claude Code replaces a longer result with a file path, which a model without `Read` cannot open.
pub const CLIENT_RESULT_CHARS: usize = 500_000;
/// The longest JSON that a tool returns. It stays well under what the client shows.
pub const MAX_RESULT_BYTES: usize = 350_000;
/// How much of a file `download_file` reads.
pub const MAX_DOWNLOAD_BYTES: usize = 200_000;
/// The largest file that `edit_file` reads or writes.
pub const MAX_EDITED_BYTES: usize = 8 << 20;
/// How much of a body `http_request` returns to the model.
pub const MAX_INLINE_BYTES: usize = 100_000;
/// The largest body that `http_request` writes to a sandbox, or reads from one.
pub const MAX_SAVED_BYTES: usize = 32 << 20;
