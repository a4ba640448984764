//! Lists the files of a local folder that a sandbox gets, and opens them.

use std::fs::{self, File, Metadata};
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::exclusions::Exclusions;
use super::left_out::{LeftOut, Reason};
use super::paths::{self, PathKind};
use super::secrets;
use super::snapshot::{MAX_CONTENT_BYTES, MAX_FILES, OLD_MARKER};
use crate::operator::ui::Failure;

/// A file, a link or a folder.
pub struct Listed {
    pub path: String,
    pub metadata: Metadata,
}

pub struct LocalFolder {
    pub root: PathBuf,
    pub left_out: LeftOut,
    exclusions: Exclusions,
}

impl LocalFolder {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), left_out: LeftOut::default(), exclusions: Exclusions::new(root) }
    }

    pub fn of_input(root: &Path) -> Self {
        Self { root: root.to_owned(), left_out: LeftOut::default(), exclusions: Exclusions::of_input(root) }
    }

    pub fn git_failures(&self) -> &[String] {
        self.exclusions.git_failures()
    }

    /// Lists the files, the links and the folders with nothing to send in them, in the order of their paths.
    ///
    /// No file is read, so a folder of more than `max_bytes` is refused quickly.
    pub fn list(&mut self, max_bytes: u64) -> Result<Vec<Listed>> {
        let max_bytes = max_bytes.min(MAX_CONTENT_BYTES);
        let mut found = Vec::new();
        let mut total_bytes = 0;
        let mut unvisited = self.entries_of("")?;
        while let Some(listed) = unvisited.pop() {
            if listed.metadata.is_dir() {
                let entries = self.entries_of(&listed.path);
                let Some(entries) = self.unless_forbidden(&listed.path, entries)? else { continue };
                if !entries.is_empty() {
                    unvisited.extend(entries);
                    continue;
                }
            } else {
                total_bytes += listed.metadata.len();
            }
            found.push(listed);
            self.check_limits(found.len(), total_bytes, max_bytes)?;
        }
        found.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(found)
    }

    /// Opens a file that was listed, unless it turns out to be one that is left out.
    pub fn open(&mut self, path: &str) -> Result<Option<impl Read + use<>>> {
        let full_path = self.root.join(path);
        let opened = File::open(&full_path).with_context(|| format!("open {}", full_path.display()));
        let Some(mut file) = self.unless_forbidden(path, opened)? else { return Ok(None) };
        let start = secrets::read_start(path, &mut file)?;
        if self.exclusions.excludes_content(path, &start)? {
            self.left_out.add(Reason::Secret, path);
            return Ok(None);
        }
        Ok(Some(Cursor::new(start).chain(file)))
    }

    /// The entries of a folder that are not left out.
    fn entries_of(&mut self, folder: &str) -> Result<Vec<Listed>> {
        let full_path = self.root.join(folder);
        let mut entries = Vec::new();
        for entry in fs::read_dir(&full_path).with_context(|| format!("list {}", full_path.display()))? {
            entries.extend(self.admit(folder, &entry?)?);
        }
        Ok(entries)
    }

    fn admit(&mut self, folder: &str, entry: &fs::DirEntry) -> Result<Option<Listed>> {
        let name = entry.file_name();
        let path = paths::join(folder, &name.to_string_lossy());
        let metadata = entry.metadata()?;
        let kind = if metadata.is_dir() { PathKind::Folder } else { PathKind::File };
        let is_special = !(metadata.is_dir() || metadata.is_file() || metadata.is_symlink());

        let reason = match self.exclusions.outermost(&path, kind)? {
            Some(excluded) => excluded.reason,
            None if path == OLD_MARKER => return Ok(None),
            None if name.to_str().is_none() => Reason::NameNotUtf8,
            None if is_special => Reason::SpecialFile,
            None => return Ok(Some(Listed { path, metadata })),
        };
        self.left_out.add(reason, &path);
        Ok(None)
    }

    /// Leaves out what the user may not read, such as the volume of a database that runs in a container.
    fn unless_forbidden<T>(&mut self, path: &str, outcome: Result<T>) -> Result<Option<T>> {
        let is_forbidden = |error: &io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        match outcome {
            Err(error) if error.downcast_ref().is_some_and(is_forbidden) => {
                self.left_out.add(Reason::Unreadable, path);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    fn check_limits(&self, files: usize, bytes: u64, max_bytes: u64) -> Result<()> {
        let root = self.root.display();
        let excess = if files > MAX_FILES {
            format!("{root} has more than {MAX_FILES} files")
        } else if bytes > max_bytes {
            format!("{root} holds more than the {} MiB that fit in a sandbox", max_bytes >> 20)
        } else {
            return Ok(());
        };
        bail!(Failure::usage(excess).hint("list what the agent does not need in .bhignore"))
    }
}
