//! Where `bh` keeps files on the operator's machine, and how it writes and reads them.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::ui::Failure;
use crate::shared::env::env_var;

/// The folders hold the user's source code and conversations.
const OWNER_ONLY: u32 = 0o700;

pub fn home() -> Result<PathBuf> {
    std::env::home_dir().context("there is no home folder; set HOME")
}

/// The folder for what can be downloaded again.
pub fn cache() -> Result<PathBuf> {
    create_private(xdg_folder("XDG_CACHE_HOME", ".cache")?.join("bh"))
}

/// Holds what must last: change sets, sessions and audit logs.
#[derive(Clone, Debug)]
pub enum StateFolder {
    /// It holds what this machine keeps by itself.
    Own,
    /// It is this machine's copy of a team's store.
    WorkingCopy(PathBuf),
}

impl StateFolder {
    /// A folder in it is made only when it is first used, so a command that keeps nothing needs no writable home.
    pub fn open(&self, name: &str) -> Result<PathBuf> {
        let top = match self {
            Self::Own => xdg_folder("XDG_STATE_HOME", ".local/state")?.join("bh"),
            Self::WorkingCopy(top) => top.clone(),
        };
        create_private(top.join(name))
    }

    /// The last folder is named as the machine's own is, so `XDG_STATE_HOME` can lead to a copy whose store has gone.
    pub fn working_copy(&self, name: &str) -> Result<Self> {
        self.open(&format!("stores/{name}/bh")).map(Self::WorkingCopy)
    }
}

/// Closing a file does not free its lock while a child process that is being started still has a copy of it.
pub struct LockFile(pub File);

impl Drop for LockFile {
    fn drop(&mut self) {
        // If this fails, the lock still ends with the file's last copy.
        let _ = self.0.unlock();
    }
}

fn xdg_folder(variable: &str, default_in_home: &str) -> Result<PathBuf> {
    match env_var(variable) {
        Some(folder) => Ok(folder.into()),
        None => Ok(home()?.join(default_in_home)),
    }
}

fn create_private(folder: PathBuf) -> Result<PathBuf> {
    let created = DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(&folder);
    created.with_context(|| format!("create {}", folder.display()))?;
    Ok(folder)
}

/// The whole path of a folder that the user gave with `flag`. It must be UTF-8, because it is stored as JSON.
pub fn resolve(flag: &str, folder: &Path) -> Result<PathBuf, Failure> {
    match folder.canonicalize() {
        Ok(path) if path.is_dir() && path.to_str().is_some() => Ok(path),
        _ => Err(Failure::usage(format!("{flag} {} is not a folder", folder.display()))),
    }
}

pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("read {}", path.display())),
    }
}

pub fn remove_if_present(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("remove {}", path.display())),
    }
}

/// Replaces a file in one step, so that a crash leaves either the old content or the new.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    write_then_rename(path, bytes).with_context(|| format!("write {}", path.display()))
}

fn write_then_rename(path: &Path, bytes: &[u8]) -> io::Result<()> {
    write_beside(path, |file| file.write_all(bytes))?.persist(path)?;
    Ok(())
}

/// Creates a file in one step, and fails if there is one at `path` already.
pub fn write_new(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    let written = write_beside(path, write).and_then(|file| Ok(file.persist_noclobber(path)?));
    written.with_context(|| format!("create {}", path.display()))?;
    Ok(())
}

/// Fills a temporary file in the folder of `path`.
fn write_beside(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<NamedTempFile> {
    let folder = match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    };
    let mut file = NamedTempFile::new_in(folder)?;
    write(file.as_file_mut())?;
    file.as_file().sync_data()?;
    Ok(file)
}

pub fn append_line(path: &Path, line: &str) -> Result<()> {
    let file = File::options().create(true).append(true).open(path);
    let written = file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()));
    written.with_context(|| format!("write {}", path.display()))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_whole(path, &serde_json::to_vec(value)?)
}

/// The field that every stored document has.
#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

/// Parses a stored document, unless a later `bh` wrote it in a format that this one would misread.
///
/// `name` is what a message calls the document.
pub fn read_versioned<T: DeserializeOwned>(json: &[u8], known_format: u32, name: &str) -> Result<T> {
    let damaged = || format!("{name} is damaged");
    let Versioned { format } = serde_json::from_slice(json).with_context(damaged)?;
    if format != known_format {
        let message = format!("{name} has format {format}, and this bh reads format {known_format}");
        bail!(Failure::failed(message).hint("upgrade bh"));
    }
    serde_json::from_slice(json).with_context(damaged)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[derive(Debug, PartialEq, Deserialize)]
    struct Document {
        count: u32,
    }

    #[test]
    fn a_later_format_is_not_mistaken_for_damage() {
        let read = |json: &str| read_versioned::<Document>(json.as_bytes(), 1, "the record");
        assert_eq!(read(r#"{"format": 1, "count": 7}"#).unwrap(), Document { count: 7 });
        assert_eq!(read(r#"{"format": 1}"#).unwrap_err().to_string(), "the record is damaged");
        let later = Failure::of(&read(r#"{"format": 2}"#).unwrap_err());
        assert_eq!(later.message, "the record has format 2, and this bh reads format 1");
        assert_eq!(later.hint.as_deref(), Some("upgrade bh"));
    }

    #[test]
    fn a_lock_ends_although_its_file_has_a_copy() {
        let file = NamedTempFile::new().unwrap();
        let lock = LockFile(file.reopen().unwrap());
        lock.0.try_lock().unwrap();
        let _inherited = lock.0.try_clone().unwrap();
        drop(lock);
        file.as_file().try_lock().unwrap();
    }

    #[test]
    fn a_file_is_replaced_whole_and_only_its_owner_can_read_it() {
        let base = tempfile::tempdir().unwrap();
        let folder = create_private(base.path().join("a/b")).unwrap();
        let path = folder.join("file");
        write_whole(&path, b"the old content").unwrap();
        write_whole(&path, b"new").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        for private in [folder, path] {
            assert_eq!(fs::metadata(private).unwrap().permissions().mode() & 0o077, 0);
        }
    }
}
