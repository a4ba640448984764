//! Keeps sessions on this machine, in a folder for each.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use super::place::{SessionPlace, StoreKind, file_names};
use super::record::SessionRecord;
use super::state::SessionState;
use super::store::{LockedSession, SessionName, SessionStore};
use crate::operator::changes::{KnownFiles, Snapshot};
use crate::operator::folders::{self, LockFile, StateFolder, read_if_present, remove_if_present};
use crate::operator::target::Target;
use crate::shared::digest::sha256;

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

/// The name of the folders that hold one install's sessions and runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstallFolder(String);

struct LocalSession {
    place: SessionPlace,
    _lock: LockFile,
}

impl InstallFolder {
    pub fn of(target: &Target) -> Result<Self> {
        Ok(Self::new(target.namespace(), &target.cluster_id()?))
    }

    pub fn new(namespace: &str, cluster_id: &str) -> Self {
        Self(format!("{namespace}-{}", &sha256(cluster_id)[..CLUSTER_DIGITS]))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// One of the install's stores in a state folder.
    pub fn store(&self, state: &StateFolder, kind: StoreKind) -> Result<LocalStore> {
        let folder = state.open(&format!("{}/{}", kind.folder_name(), self.0))?;
        Ok(LocalStore::new(folder, kind))
    }
}

impl LocalStore {
    pub(super) fn new(folder: PathBuf, kind: StoreKind) -> Self {
        Self { folder, kind }
    }

    /// The named sessions of the target's install.
    pub fn of(target: &Target, state: &StateFolder) -> Result<Self> {
        InstallFolder::of(target)?.store(state, StoreKind::Sessions)
    }

    /// The stores of every install in a state folder.
    pub fn all(state: &StateFolder) -> Result<Vec<Self>> {
        let mut stores = Vec::new();
        for kind in StoreKind::ALL {
            for entry in fs::read_dir(state.open(kind.folder_name())?)? {
                let folder = entry?.path();
                if folder.is_dir() {
                    stores.push(Self::new(folder, kind));
                }
            }
        }
        Ok(stores)
    }

    pub fn place(&self, name: &SessionName) -> SessionPlace {
        SessionPlace { kind: self.kind, install: self.folder.clone(), name: name.clone() }
    }

    pub(super) fn kind(&self) -> StoreKind {
        self.kind
    }

    pub(super) fn install(&self) -> InstallFolder {
        InstallFolder(self.folder.file_name().unwrap_or_default().to_string_lossy().into_owned())
    }

    /// The names that have a folder, in order. Not each of them has a session.
    pub fn names(&self) -> Result<Vec<SessionName>> {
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
            Ok(()) => Ok(self.place(name).file(file_names::HELD_ELSEWHERE).exists()),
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
        self.place(name).state()
    }

    fn read_conversation(&self, name: &SessionName) -> Result<Option<Vec<u8>>> {
        read_if_present(&self.place(name).file(file_names::CONVERSATION))
    }

    fn lock(&self, name: &SessionName) -> Result<Box<dyn LockedSession>> {
        let place = self.place(name);
        let folder = place.folder();
        fs::create_dir_all(&folder).with_context(|| format!("create {}", folder.display()))?;
        let lock = LockFile(File::create(folder.join(LOCK_FILE))?);
        lock.0.try_lock().context(place.in_use())?;
        Ok(Box::new(LocalSession { place, _lock: lock }))
    }
}

impl LockedSession for LocalSession {
    fn name(&self) -> &SessionName {
        &self.place.name
    }

    fn state(&self) -> Result<Option<SessionState>> {
        self.place.state()
    }

    fn save_state(&self, state: &SessionState) -> Result<()> {
        folders::write_json(&self.place.file(file_names::STATE), &SessionRecord::from(state.clone()))
    }

    fn conversation(&self) -> Result<Option<Vec<u8>>> {
        read_if_present(&self.place.file(file_names::CONVERSATION))
    }

    fn save_conversation(&self, conversation: &[u8]) -> Result<()> {
        folders::write_whole(&self.place.file(file_names::CONVERSATION), conversation)
    }

    fn baseline(&self) -> Result<Option<Snapshot>> {
        let Some(index) = read_if_present(&self.place.file(file_names::BASELINE_INDEX))? else { return Ok(None) };
        let archive = File::options().read(true).write(true).open(self.place.file(file_names::BASELINE_ARCHIVE))?;
        let entries = serde_json::from_slice(&index).context("the session's base is damaged")?;
        Ok(Some(Snapshot { archive, entries }))
    }

    fn new_baseline_archive(&self) -> Result<File> {
        // The index goes first, since it would describe the wrong archive if this process were killed.
        remove_if_present(&self.place.file(file_names::BASELINE_INDEX))?;
        let path = self.place.file(file_names::BASELINE_ARCHIVE);
        Ok(File::options().read(true).write(true).create(true).truncate(true).open(path)?)
    }

    fn save_baseline(&self, baseline: &Snapshot) -> Result<()> {
        // The index must never name bytes that a crash could still lose.
        baseline.archive.sync_data()?;
        folders::write_json(&self.place.file(file_names::BASELINE_INDEX), &baseline.entries)
    }

    fn known_files(&self) -> Result<KnownFiles> {
        let text = read_if_present(&self.place.file(KNOWN_FILES))?.unwrap_or_default();
        // The file only saves time, so one that is missing or damaged is no obstacle.
        Ok(serde_json::from_slice(&text).unwrap_or_default())
    }

    fn save_known_files(&self, known: &KnownFiles) -> Result<()> {
        folders::write_json(&self.place.file(KNOWN_FILES), known)
    }

    fn remove(self: Box<Self>) -> Result<()> {
        self.place.remove()
    }
}
