//! Makes an apply all or nothing.
//!
//! New files are first written to a staging folder inside the user's folder, and from then on only renames touch the
//! user's files. The renames are written down beforehand, so that whoever next takes the folder's lock can undo them.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::file_state::FileState;
use super::paths::STAGING_PREFIX;
use crate::operator::folders::{StateFolder, read_versioned, write_json};
use crate::shared::digest::sha256;
use crate::shared::random::random_hex;

const FORMAT: u32 = 1;

/// One step of an apply. Each has a slot in the staging folder, named by the step's number.
///
/// Whether the slot exists shows whether the step was taken. The shape of the variants is a stored format.
#[derive(Serialize, Deserialize)]
pub enum Move {
    /// Moves the path into the slot. It must hold the given state, or be a folder if that is `None`.
    Out(String, Option<FileState>),
    /// Creates a folder. An empty file in the slot says that an undo may remove the folder.
    Folder(String),
    /// Moves the staged file, which has the given state, from the slot to the path.
    In(String, FileState),
}

impl Move {
    fn path(&self) -> &str {
        let (Self::Out(path, _) | Self::Folder(path) | Self::In(path, _)) = self;
        path
    }

    fn perform(&self, target: &Path, slot: &Path) -> io::Result<()> {
        match self {
            Self::Out(_, expected) => {
                fs::rename(target, slot)?;
                // Staging takes time, in which an editor may have saved the file.
                if FileState::on_disk(slot)? != *expected {
                    return Err(io::Error::other("it changed meanwhile"));
                }
                Ok(())
            }
            Self::Folder(_) => {
                File::create(slot)?;
                fs::create_dir(target)
            }
            Self::In(..) if exists(target) => Err(io::ErrorKind::AlreadyExists.into()),
            Self::In(..) => fs::rename(slot, target),
        }
    }

    fn was_taken(&self, slot: &Path) -> bool {
        match self {
            Self::Out(..) | Self::Folder(_) => exists(slot),
            Self::In(..) => !exists(slot),
        }
    }

    /// Takes the step back. It then reads as not taken, so an undo that is itself killed can be repeated.
    fn undo(&self, target: &Path, slot: &Path) -> io::Result<()> {
        match self {
            Self::Out(..) => {
                set_aside(target)?;
                fs::rename(slot, target)
            }
            Self::Folder(_) => {
                // The folder may never have been made, or the user may have put something in it since.
                if let Err(error) = fs::remove_dir(target) {
                    tracing::warn!(%error, "the undo did not remove the folder {target:?}");
                }
                fs::remove_file(slot)
            }
            Self::In(_, staged) if exists(target) && !was_edited(target, staged) => fs::rename(target, slot),
            Self::In(..) => {
                set_aside(target)?;
                File::create(slot)?;
                Ok(())
            }
        }
    }
}

fn exists(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}

/// A file that cannot be read counts as not edited, since the set may have given it a mode that forbids reading.
fn was_edited(path: &Path, staged: &FileState) -> bool {
    FileState::on_disk(path).is_ok_and(|state| state.as_ref() != Some(staged))
}

/// Renames whatever the user has written at `path` since the apply was killed, so that it stays beside the original.
fn set_aside(path: &Path) -> io::Result<()> {
    if exists(path) {
        fs::rename(path, path.with_added_extension(format!("{}.kept", random_hex::<3>())))?;
    }
    Ok(())
}

/// What a journal's file holds.
#[derive(Serialize, Deserialize)]
struct JournalState {
    format: u32,
    /// The user's folder.
    root: PathBuf,
    /// The name of the staging folder in `root`.
    staging: String,
    /// The steps to undo. The list is empty before the first step and after the last.
    unfinished: Vec<Move>,
}

/// An apply in progress. It holds the lock of its folder.
pub struct Journal {
    path: PathBuf,
    state: JournalState,
    _lock: File,
}

impl Journal {
    /// Starts a journal for `root` in the folder `journals`, once any other apply to `root` has ended or is undone.
    pub fn begin(journals: &Path, root: &Path) -> Result<Self> {
        let path = journals.join(sha256(root.as_os_str().as_encoded_bytes())).with_extension("json");
        let lock = lock(&path)?;
        recover(&path, &lock)?;

        let staging = format!("{STAGING_PREFIX}{}", random_hex::<6>());
        let state = JournalState { format: FORMAT, root: root.to_owned(), staging, unfinished: Vec::new() };
        write_json(&path, &state)?;
        Ok(Self { path, state, _lock: lock })
    }

    fn staging(&self) -> PathBuf {
        self.state.root.join(&self.state.staging)
    }

    pub fn create_staging(&self) -> Result<()> {
        fs::create_dir(self.staging()).with_context(|| format!("write in {}", self.state.root.display()))
    }

    /// The slot of the step with this number.
    pub fn slot(&self, number: usize) -> PathBuf {
        self.staging().join(number.to_string())
    }

    /// Writes the steps down and takes them. If one fails, `finish` undoes those before it.
    pub fn perform(&mut self, moves: Vec<Move>) -> Result<()> {
        self.state.unfinished = moves;
        write_json(&self.path, &self.state)?;
        for (number, step) in self.state.unfinished.iter().enumerate() {
            let target = self.state.root.join(step.path());
            step.perform(&target, &self.slot(number))
                .with_context(|| format!("nothing was applied: cannot write {:?}", step.path()))?;
        }
        self.clear_unfinished()
    }

    /// Undoes any unfinished steps, and removes the staging folder and the journal.
    pub fn finish(mut self) -> Result<()> {
        let staging = self.staging();
        if exists(&staging) {
            self.undo_unfinished().with_context(|| {
                format!("undo an interrupted apply; the original files are in {}", staging.display())
            })?;
            // Without their slots the steps would be misread, so they are cleared first.
            self.clear_unfinished()?;
            fs::remove_dir_all(staging)?;
        }
        Ok(fs::remove_file(&self.path)?)
    }

    fn undo_unfinished(&self) -> io::Result<()> {
        for (number, step) in self.state.unfinished.iter().enumerate().rev() {
            let slot = self.slot(number);
            if step.was_taken(&slot) {
                step.undo(&self.state.root.join(step.path()), &slot)?;
            }
        }
        Ok(())
    }

    /// Forgets the steps, on disk first. If that fails, they are still there for `finish` to undo.
    fn clear_unfinished(&mut self) -> Result<()> {
        let cleared = JournalState {
            format: FORMAT,
            root: self.state.root.clone(),
            staging: self.state.staging.clone(),
            unfinished: Vec::new(),
        };
        write_json(&self.path, &cleared)?;
        self.state = cleared;
        Ok(())
    }
}

/// The folder that holds the user's own journals.
pub fn user_folder() -> Result<PathBuf> {
    StateFolder::Own.open("applying")
}

/// Finishes every journal in `journals`, and returns the folders in which steps had to be undone.
pub fn recover_all(journals: &Path) -> Result<Vec<PathBuf>> {
    let mut undone = Vec::new();
    for entry in fs::read_dir(journals)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "json") {
            let lock = lock(&path)?;
            undone.extend(recover(&path, &lock)?);
        }
    }
    Ok(undone)
}

/// Takes the lock of the journal at `path`, which waits for any apply that is running on the same folder.
fn lock(path: &Path) -> Result<File> {
    let file = File::create(path.with_extension("lock"))?;
    file.lock().context("lock the folder")?;
    Ok(file)
}

/// Finishes the journal that a killed apply left at `path`, if any. Returns its folder if steps had to be undone.
fn recover(path: &Path, lock: &File) -> Result<Option<PathBuf>> {
    if !path.exists() {
        return Ok(None);
    }
    let state: JournalState = read_versioned(&fs::read(path)?, FORMAT, "the record of an interrupted apply")?;
    let undone = if state.unfinished.is_empty() { None } else { Some(state.root.clone()) };
    Journal { path: path.to_owned(), state, _lock: lock.try_clone()? }.finish()?;
    Ok(undone)
}
