//! A tree of files, held as a tar archive on disk and an index of it in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::file_state::{FileState, link_target};
use super::paths;

pub const MAX_FILES: usize = 250_000;
pub const MAX_CONTENT_BYTES: u64 = 4 << 30;
/// Room for a file's tar headers, its name and its padding.
const OVERHEAD_BYTES_PER_FILE: u64 = 4096;
pub const MAX_ARCHIVE_BYTES: u64 = MAX_CONTENT_BYTES + OVERHEAD_BYTES_PER_FILE * MAX_FILES as u64;

/// An earlier `bh` marked a workspace with this empty file, which its sessions still have. It is never a change.
pub const OLD_MARKER: &str = ".bh-workspace";

/// Where an entry's content is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Location {
    /// The content starts at this byte of the archive.
    Offset(u64),
    /// The content is a link's target, which tar keeps in a header.
    Inline(Vec<u8>),
}

/// A file or a link in a snapshot. Named sessions keep entries on disk, so the serialised names are a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    #[serde(rename = "version")]
    pub state: FileState,
    #[serde(rename = "place")]
    pub(super) location: Location,
}

pub struct Snapshot {
    pub archive: File,
    /// The files and links, by their paths. Folders are not among them.
    pub entries: BTreeMap<String, Entry>,
}

impl Snapshot {
    pub fn state(&self, path: &str) -> Option<&FileState> {
        self.entries.get(path).map(|entry| &entry.state)
    }

    /// Fails unless a snapshot from elsewhere is safe to use, and holds the content that its entries name.
    pub fn check(&self) -> Result<()> {
        ensure!(self.entries.len() <= MAX_FILES, "it has more than {MAX_FILES} files");
        let mut bytes_left = MAX_ARCHIVE_BYTES;
        for (path, entry) in &self.entries {
            paths::check_inside(path)?;
            let state = &entry.state;
            ensure!(state.is_well_formed(), "{path:?} has no valid digest or mode");
            ensure!(state.size <= bytes_left, "its files are too large");
            bytes_left -= state.size;
            let found = FileState::of_file(state.mode, self.content(entry))?;
            ensure!(found.sha256 == state.sha256 && found.size == state.size, "{path:?} has another digest");
        }
        Ok(())
    }

    pub fn content<'a>(&'a self, entry: &'a Entry) -> Box<dyn Read + 'a> {
        match entry.location {
            Location::Inline(ref bytes) => Box::new(bytes.as_slice()),
            Location::Offset(offset) => Box::new(ReaderAt { file: &self.archive, offset }.take(entry.state.size)),
        }
    }

    /// Takes over what `folder` now holds at `path`, if a change set has offered just that. `None` offers a deletion.
    ///
    /// The user has then accepted the change, be it by `bh changes apply`, by `git apply` or by hand. Returns
    /// whether the snapshot has changed.
    pub fn accept(&mut self, folder: &Path, path: &str, offered: &[Option<FileState>]) -> Result<bool> {
        let local_path = folder.join(path);
        let local = FileState::on_disk(&local_path).ok().flatten();
        if !offered.contains(&local) || self.state(path) == local.as_ref() {
            return Ok(false);
        }
        match local {
            Some(state) if state.link => self.insert(path, state, link_target(&local_path)?.as_slice())?,
            Some(state) => self.insert(path, state, File::open(local_path)?)?,
            None => {
                self.entries.remove(path);
            }
        }
        Ok(true)
    }

    /// Records that `path` now holds `content`. It is appended with no header, so the archive cannot be uploaded again.
    pub(super) fn insert(&mut self, path: &str, state: FileState, mut content: impl Read) -> io::Result<()> {
        let offset = self.archive.seek(SeekFrom::End(0))?;
        io::copy(&mut content, &mut self.archive)?;
        self.entries.insert(path.to_owned(), Entry { state, location: Location::Offset(offset) });
        Ok(())
    }
}

/// Reads a file from an offset, without moving the cursor that the file's other users share.
struct ReaderAt<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for ReaderAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}
