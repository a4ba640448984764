//! What GNU find says of one entry in a sandbox's workspace.

use itertools::Itertools;

/// What `-printf` must print: the entry's kind, size, time of change, inode, mode, time of modification and path.
pub const RECORD_FORMAT: &str = r"%y %s %C@ %i %m %T@ %p\0";

pub struct Record<'a> {
    pub kind: &'a str,
    pub size: u64,
    /// When the file or its metadata last changed, in seconds since 1970. No program can choose this time.
    pub changed: f64,
    pub inode: u64,
    pub modified: f64,
    /// All of the record but its path.
    pub metadata: &'a str,
    pub path: &'a str,
}

impl<'a> Record<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (metadata, path) = text.split_once(" ./")?;
        let (kind, size, changed, inode, _mode, modified) = metadata.split(' ').collect_tuple()?;
        Some(Self {
            kind,
            size: size.parse().ok()?,
            changed: changed.parse().ok()?,
            inode: inode.parse().ok()?,
            modified: modified.parse().ok()?,
            metadata,
            path,
        })
    }
}
