//! Makes an apply all or nothing. New files are staged inside the folder, and then only renames touch it.
//! The renames are written down first, so that whoever next takes the folder's lock can undo them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::paths::STAGING_PREFIX;
use super::snapshot::Version;
use crate::operator::folders::{read_versioned, write_json};
use crate::shared::digest::sha256;
use crate::shared::random::random_hex;

const FORMAT: u32 = 1;

/// The nth move uses the nth slot of the staging folder.
#[derive(Serialize, Deserialize)]
pub enum Move {
    /// With what the path must hold, unless it is a folder.
    Out(String, Option<Version>),
    Folder(String),
    In(String, Version),
}

#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    root: PathBuf,
    staging: String,
    /// Empty before the first move and after the last.
    unfinished: Vec<Move>,
}

pub struct Journal {
    path: PathBuf,
    record: Record,
    _lock: File,
}

fn exists(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}

/// Waits for any other apply to the same folder.
fn lock(path: &Path) -> Result<File> {
    let file = File::create(path.with_extension("lock"))?;
    file.lock().context("lock the folder")?;
    Ok(file)
}

/// Finishes what a killed apply left. Returns its folder if changes had to be undone.
fn recover(path: &Path, lock: &File) -> Result<Option<PathBuf>> {
    if !path.exists() {
        return Ok(None);
    }
    let record: Record = read_versioned(&fs::read(path)?, FORMAT, "the record of an interrupted apply")?;
    let undone = (!record.unfinished.is_empty()).then(|| record.root.clone());
    Journal { path: path.to_owned(), record, _lock: lock.try_clone()? }.finish()?;
    Ok(undone)
}

pub fn recover_all(journals: &Path) -> Result<Vec<PathBuf>> {
    let mut undone = Vec::new();
    for entry in fs::read_dir(journals)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "json") {
            undone.extend(recover(&path, &lock(&path)?)?);
        }
    }
    Ok(undone)
}

impl Journal {
    pub fn begin(journals: &Path, root: &Path) -> Result<Self> {
        let path = journals.join(sha256(root.as_os_str().as_encoded_bytes())).with_extension("json");
        let lock = lock(&path)?;
        recover(&path, &lock)?;
        let record = Record {
            format: FORMAT,
            root: root.to_owned(),
            staging: format!("{STAGING_PREFIX}{}", random_hex::<6>()),
            unfinished: Vec::new(),
        };
        write_json(&path, &record)?;
        Ok(Self { path, record, _lock: lock })
    }

    fn staging(&self) -> PathBuf {
        self.record.root.join(&self.record.staging)
    }

    pub fn create_staging(&self) -> Result<()> {
        fs::create_dir(self.staging()).with_context(|| format!("write in {}", self.record.root.display()))
    }

    pub fn slot(&self, index: usize) -> PathBuf {
        self.staging().join(index.to_string())
    }

    pub fn perform(&mut self, moves: Vec<Move>) -> Result<()> {
        self.record.unfinished = moves;
        write_json(&self.path, &self.record)?;
        for (index, step) in self.record.unfinished.iter().enumerate() {
            let (Move::Out(path, _) | Move::Folder(path) | Move::In(path, _)) = step;
            let (place, slot) = (self.record.root.join(path), self.slot(index));
            let moved = match step {
                // Staging takes time, in which an editor may have saved.
                Move::Out(_, before) => {
                    fs::rename(place, &slot).and_then(|()| match Version::on_disk(&slot)? == *before {
                        true => Ok(()),
                        false => Err(std::io::Error::other("it changed meanwhile")),
                    })
                }
                Move::In(..) if exists(&place) => Err(std::io::ErrorKind::AlreadyExists.into()),
                // The slot says that this folder is ours to remove again.
                Move::Folder(_) => File::create(slot).and_then(|_| fs::create_dir(place)),
                Move::In(..) => fs::rename(slot, place),
            };
            moved.with_context(|| format!("nothing was applied: cannot write {path:?}"))?;
        }
        self.settle()
    }

    fn settle(&mut self) -> Result<()> {
        let settled = Record {
            unfinished: Vec::new(),
            root: self.record.root.clone(),
            staging: self.record.staging.clone(),
            format: FORMAT,
        };
        write_json(&self.path, &settled)?;
        self.record = settled;
        Ok(())
    }

    /// Each step checks whether it happened, so an undo that is itself killed can be repeated.
    fn undo(&self, index: usize, step: &Move) -> std::io::Result<()> {
        let (slot, place) = (self.slot(index), |path: &str| self.record.root.join(path));
        // What the user wrote since the kill is kept beside the restored file.
        let set_aside = |path: &str| fs::rename(place(path), place(&format!("{path}.{}.kept", random_hex::<3>())));
        match step {
            Move::In(path, version) if !exists(&slot) => {
                if Version::on_disk(&place(path)).map_or(true, |now| now.as_ref() == Some(version))
                    && exists(&place(path))
                {
                    return fs::rename(place(path), slot);
                }
                if exists(&place(path)) {
                    set_aside(path)?;
                }
                File::create(slot).map(drop)
            }
            Move::Folder(path) if exists(&slot) => {
                let _ = fs::remove_dir(place(path));
                fs::remove_file(slot)
            }
            Move::Out(path, _) if exists(&slot) => {
                if exists(&place(path)) {
                    set_aside(path)?;
                }
                fs::rename(slot, place(path))
            }
            _ => Ok(()),
        }
    }

    /// Undoes any unfinished moves, and removes the staging folder and the record.
    pub fn finish(mut self) -> Result<()> {
        if exists(&self.staging()) {
            for (index, step) in self.record.unfinished.iter().enumerate().rev() {
                self.undo(index, step).with_context(|| {
                    format!("undo an interrupted apply; the original files are in {}", self.staging().display())
                })?;
            }
            self.settle()?;
            fs::remove_dir_all(self.staging())?;
        }
        Ok(fs::remove_file(&self.path)?)
    }
}
