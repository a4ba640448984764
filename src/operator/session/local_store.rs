//! Keeps sessions on this machine, in a folder for each.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::record::{FORMAT, SessionRecord};
use super::state::SessionState;
use super::store::{LockedSession, SessionName, SessionStore};
use crate::operator::changes::{KnownFiles, Snapshot};
use crate::operator::folders;
use crate::operator::target::Target;
use crate::operator::ui::Failure;
use crate::shared::digest::sha256;

const STATE_FILE: &str = "session.json";
const CONVERSATION_FILE: &str = "conversation.jsonl";
const BASELINE_ARCHIVE: &str = "base.tar";
const BASELINE_INDEX: &str = "base.json";
const KNOWN_FILES: &str = "known.json";
const LOCK_FILE: &str = "lock";
/// How much of the digest of a cluster's name goes into the name of an install's folder.
const CLUSTER_DIGITS: usize = 12;
/// A folder that is younger than this may belong to a run that has yet to lock it.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub struct LocalStore {
    folder: PathBuf,
    kind: StoreKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreKind {
    /// It holds the sessions that the user has named.
    Sessions,
    /// It holds unnamed sessions under their ids, until their work is collected.
    Runs,
}

/// The name of the folders that hold one install's sessions and runs.
#[derive(Clone, Debug)]
pub struct InstallFolder(String);

struct LocalSession {
    name: SessionName,
    folder: PathBuf,
    _lock: LockFile,
}

/// Closing a file does not free its lock while a child process that is being started still has a copy of it.
struct LockFile(File);

impl Drop for LockFile {
    fn drop(&mut self) {
        // If this fails, the lock still ends with the file's last copy.
        let _ = self.0.unlock();
    }
}

impl StoreKind {
    fn folder_name(self) -> &'static str {
        match self {
            Self::Sessions => "sessions",
            Self::Runs => "runs",
        }
    }
}

impl InstallFolder {
    pub fn of(target: &Target) -> Result<Self> {
        let cluster = match &target.account {
            Some(account) => account.cluster()?.arn.clone(),
            None => target.settings.context.clone().unwrap_or_default(),
        };
        Ok(Self(format!("{}-{}", target.namespace(), &sha256(cluster)[..CLUSTER_DIGITS])))
    }

    /// One of the install's stores, in the user's state folder.
    pub(super) fn store(&self, kind: StoreKind) -> Result<LocalStore> {
        let folder = folders::state(&format!("{}/{}", kind.folder_name(), self.0))?;
        Ok(LocalStore::new(folder, kind))
    }
}

impl LocalStore {
    pub(super) fn new(folder: PathBuf, kind: StoreKind) -> Self {
        Self { folder, kind }
    }

    /// The named sessions of the target's install.
    pub fn of(target: &Target) -> Result<Self> {
        InstallFolder::of(target)?.store(StoreKind::Sessions)
    }

    /// The stores of every install that this machine has used.
    pub(super) fn all() -> Result<Vec<Self>> {
        let mut stores = Vec::new();
        for kind in [StoreKind::Sessions, StoreKind::Runs] {
            for entry in fs::read_dir(folders::state(kind.folder_name())?)? {
                let folder = entry?.path();
                if folder.is_dir() {
                    stores.push(Self::new(folder, kind));
                }
            }
        }
        Ok(stores)
    }

    pub(super) fn kind(&self) -> StoreKind {
        self.kind
    }

    pub(super) fn belongs_to(&self, install: &InstallFolder) -> bool {
        self.folder.ends_with(&install.0)
    }

    /// The names that have a folder, in order. Not each of them has a session.
    pub(super) fn names(&self) -> Result<Vec<SessionName>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            names.extend(entry?.file_name().to_string_lossy().parse::<SessionName>());
        }
        names.sort();
        Ok(names)
    }

    /// Whether a running `bh` holds the name.
    pub(super) fn is_locked(&self, name: &SessionName) -> Result<bool> {
        let lock = LockFile(File::create(self.folder.join(name.as_str()).join(LOCK_FILE))?);
        match lock.0.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Removes the folders of runs that ended before they had any work, each of which may hold a large archive.
    pub(super) fn remove_runs_without_work(&self) -> Result<()> {
        for name in self.names()? {
            let modified = fs::metadata(self.folder.join(name.as_str())).and_then(|folder| folder.modified());
            let is_old = modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER));
            if is_old
                && let Ok(run) = self.lock(&name)
                && let Ok(state) = run.state()
                && state.is_none_or(|state| state.uncollected.is_none())
            {
                run.remove()?;
            }
        }
        Ok(())
    }
}

impl SessionStore for LocalStore {
    fn list(&self) -> Result<Vec<(SessionName, SessionState)>> {
        let mut sessions = Vec::new();
        for name in self.names()? {
            if let Some(state) = self.read(&name)? {
                sessions.push((name, state));
            }
        }
        Ok(sessions)
    }

    fn read(&self, name: &SessionName) -> Result<Option<SessionState>> {
        read_state(&self.folder.join(name.as_str()), name)
    }

    fn read_conversation(&self, name: &SessionName) -> Result<Option<Vec<u8>>> {
        read_if_present(&self.folder.join(name.as_str()).join(CONVERSATION_FILE))
    }

    fn lock(&self, name: &SessionName) -> Result<Box<dyn LockedSession>> {
        let folder = self.folder.join(name.as_str());
        fs::create_dir_all(&folder).with_context(|| format!("create {}", folder.display()))?;
        let lock = LockFile(File::create(folder.join(LOCK_FILE))?);
        let in_use = Failure::failed(format!("the session {name} is in use by another bh"));
        lock.0.try_lock().context(in_use.hint("wait for that one, or stop it"))?;
        Ok(Box::new(LocalSession { name: name.clone(), folder, _lock: lock }))
    }
}

impl LockedSession for LocalSession {
    fn name(&self) -> &SessionName {
        &self.name
    }

    fn state(&self) -> Result<Option<SessionState>> {
        read_state(&self.folder, &self.name)
    }

    fn save_state(&self, state: &SessionState) -> Result<()> {
        folders::write_json(&self.folder.join(STATE_FILE), &SessionRecord::from(state.clone()))
    }

    fn conversation(&self) -> Result<Option<Vec<u8>>> {
        read_if_present(&self.folder.join(CONVERSATION_FILE))
    }

    fn save_conversation(&self, conversation: &[u8]) -> Result<()> {
        folders::write_whole(&self.folder.join(CONVERSATION_FILE), conversation)
    }

    fn baseline(&self) -> Result<Option<Snapshot>> {
        let Some(index) = read_if_present(&self.folder.join(BASELINE_INDEX))? else { return Ok(None) };
        let archive = File::options().read(true).write(true).open(self.folder.join(BASELINE_ARCHIVE))?;
        let entries = serde_json::from_slice(&index).context("the session's base is damaged")?;
        Ok(Some(Snapshot { archive, entries }))
    }

    fn new_baseline_archive(&self) -> Result<File> {
        // The index goes first, since it would describe the wrong archive if this process were killed.
        match fs::remove_file(self.folder.join(BASELINE_INDEX)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => removed.context("remove the session's old base")?,
        }
        let path = self.folder.join(BASELINE_ARCHIVE);
        Ok(File::options().read(true).write(true).create(true).truncate(true).open(path)?)
    }

    fn save_baseline(&self, baseline: &Snapshot) -> Result<()> {
        // The index must never name bytes that a crash could still lose.
        baseline.archive.sync_data()?;
        folders::write_json(&self.folder.join(BASELINE_INDEX), &baseline.entries)
    }

    fn known_files(&self) -> Result<KnownFiles> {
        let text = read_if_present(&self.folder.join(KNOWN_FILES))?.unwrap_or_default();
        // The file only saves time, so one that is missing or damaged is no obstacle.
        Ok(serde_json::from_slice(&text).unwrap_or_default())
    }

    fn save_known_files(&self, known: &KnownFiles) -> Result<()> {
        folders::write_json(&self.folder.join(KNOWN_FILES), known)
    }

    fn remove(self: Box<Self>) -> Result<()> {
        fs::remove_dir_all(&self.folder).with_context(|| format!("remove {}", self.folder.display()))
    }
}

fn read_state(folder: &Path, name: &SessionName) -> Result<Option<SessionState>> {
    let Some(text) = read_if_present(&folder.join(STATE_FILE))? else { return Ok(None) };
    let record: SessionRecord = folders::read_versioned(&text, FORMAT, &format!("the session {name}"))?;
    Ok(Some(record.into()))
}

pub(super) fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("read {}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_ends_although_its_file_has_a_copy() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let lock = LockFile(file.reopen().unwrap());
        lock.0.try_lock().unwrap();
        let _inherited = lock.0.try_clone().unwrap();
        drop(lock);
        file.as_file().try_lock().unwrap();
    }
}
