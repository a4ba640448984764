//! Keeps named sessions on this machine, in a folder for each.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::record::{FORMAT, SessionRecord};
use super::state::SessionState;
use super::store::{LockedSession, SessionName, SessionStore};
use crate::operator::changes::Snapshot;
use crate::operator::folders;
use crate::operator::target::Target;
use crate::operator::ui::Failure;
use crate::shared::digest::sha256;

const STATE_FILE: &str = "session.json";
const CONVERSATION_FILE: &str = "conversation.jsonl";
const BASELINE_ARCHIVE: &str = "base.tar";
const BASELINE_INDEX: &str = "base.json";
const LOCK_FILE: &str = "lock";
/// How much of the digest of a cluster's name goes into the name of an install's folder.
const CLUSTER_DIGITS: usize = 12;

pub struct LocalStore {
    folder: PathBuf,
}

struct LocalSession {
    name: SessionName,
    folder: PathBuf,
    _lock: File,
}

impl LocalStore {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// The store of the target's install, in the user's state folder.
    pub fn of(target: &Target) -> Result<Self> {
        let cluster = match &target.account {
            Some(account) => account.cluster()?.arn.clone(),
            None => target.settings.context.clone().unwrap_or_default(),
        };
        let install = format!("{}-{}", target.namespace(), &sha256(cluster)[..CLUSTER_DIGITS]);
        folders::state(&format!("sessions/{install}")).map(Self::new)
    }
}

impl SessionStore for LocalStore {
    fn list(&self) -> Result<Vec<(SessionName, SessionState)>> {
        let mut sessions = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let Ok(name) = entry?.file_name().to_string_lossy().parse::<SessionName>() else { continue };
            if let Some(state) = self.read(&name)? {
                sessions.push((name, state));
            }
        }
        sessions.sort_by(|(a, _), (b, _)| a.cmp(b));
        Ok(sessions)
    }

    fn read(&self, name: &SessionName) -> Result<Option<SessionState>> {
        read_state(&self.folder.join(name.as_str()), name)
    }

    fn lock(&self, name: &SessionName) -> Result<Box<dyn LockedSession>> {
        let folder = self.folder.join(name.as_str());
        fs::create_dir_all(&folder).with_context(|| format!("create {}", folder.display()))?;
        let lock = File::create(folder.join(LOCK_FILE))?;
        let in_use = Failure::failed(format!("the session {name} is in use by another bh"));
        lock.try_lock().context(in_use.hint("wait for that one, or stop it"))?;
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
        Ok(Some(Snapshot::reopen(archive, entries)))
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
