//! The sizes that bound a tool's result.

pub const MAX_DOWNLOAD_BYTES: usize = 200_000;
pub const MAX_INLINE_BYTES: usize = 100_000;
pub const MAX_SAVED_BYTES: usize = 32 << 20;
