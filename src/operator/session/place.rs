//! Where one session's files are, for those who copy them as they are.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::local_store::LocalStore;
use super::record::{FORMAT, SessionRecord};
use super::state::{Offers, SessionState};
use super::store::SessionName;
use crate::operator::folders::{self, StateFolder, read_if_present};
use crate::operator::ui::Failure;

/// The longest name that a disk takes.
const MAX_INSTALL_LENGTH: usize = 255;

pub mod file_names {
    pub const STATE: &str = "session.json";
    pub const CONVERSATION: &str = "conversation.jsonl";
    pub const BASELINE_ARCHIVE: &str = "base.tar";
    pub const BASELINE_INDEX: &str = "base.json";
    /// This file is there if another machine held the session when it was last fetched.
    pub const HELD_ELSEWHERE: &str = "held-elsewhere";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreKind {
    /// It holds the sessions that the user has named.
    Sessions,
    /// It holds unnamed sessions under their ids, until their work is collected.
    Runs,
}

#[derive(Clone, Debug)]
pub struct SessionPlace {
    pub kind: StoreKind,
    /// The folder of the install's sessions of this kind.
    pub(super) install: PathBuf,
    pub name: SessionName,
}

impl StoreKind {
    pub const ALL: [Self; 2] = [Self::Sessions, Self::Runs];

    pub fn folder_name(self) -> &'static str {
        match self {
            Self::Sessions => "sessions",
            Self::Runs => "runs",
        }
    }
}

impl SessionPlace {
    /// The place that has this `path`, which may come from anyone. It is `None` if no session can have that path.
    pub fn at(state: &StateFolder, path: &str) -> Result<Option<Self>> {
        let [kind, install, name] = path.split('/').collect::<Vec<_>>()[..] else { return Ok(None) };
        let kind = StoreKind::ALL.into_iter().find(|known| known.folder_name() == kind);
        let is_plain = (1..=MAX_INSTALL_LENGTH).contains(&install.len())
            && install.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let (Some(kind), true, Ok(name)) = (kind, is_plain, name.parse()) else { return Ok(None) };
        Ok(Some(Self { kind, install: state.open(&format!("{}/{install}", kind.folder_name()))?, name }))
    }

    /// The path below the state folder, which is the same on every machine.
    pub fn path(&self) -> String {
        let install = self.install.file_name().unwrap_or_default().display();
        format!("{}/{install}/{}", self.kind.folder_name(), self.name)
    }

    pub fn store(&self) -> LocalStore {
        LocalStore::new(self.install.clone(), self.kind)
    }

    pub fn folder(&self) -> PathBuf {
        self.install.join(self.name.as_str())
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn record(&self) -> Result<Option<SessionRecord>> {
        let Some(text) = read_if_present(&self.file(file_names::STATE))? else { return Ok(None) };
        folders::read_versioned(&text, FORMAT, &format!("the session {}", self.name)).map(Some)
    }

    pub fn state(&self) -> Result<Option<SessionState>> {
        Ok(self.record()?.map(SessionState::from))
    }

    /// Makes this machine forget that it has given the session a folder.
    pub fn detach_folder(&self) -> Result<()> {
        let Some(mut state) = self.state()?.filter(|state| state.local_folder().is_some()) else { return Ok(()) };
        state.is_folder_elsewhere = true;
        state.offers = Offers::default();
        folders::write_json(&self.file(file_names::STATE), &SessionRecord::from(state))
    }

    /// Saves a state that comes from a team's store, and returns it as it is saved.
    pub fn adopt(&self, stored: SessionRecord) -> Result<SessionRecord> {
        stored.check(&self.name).context("its state is damaged")?;
        let earlier = self.state().ok().flatten();
        let record = SessionRecord::from(SessionState::from(stored).on_this_machine(earlier.as_ref()));
        if earlier.map(SessionRecord::from).as_ref() != Some(&record) {
            fs::create_dir_all(self.folder())?;
            folders::write_json(&self.file(file_names::STATE), &record)?;
        }
        Ok(record)
    }

    /// The state comes last, since only a folder that has it counts as a session.
    pub fn copy_files_to(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        for name in [file_names::CONVERSATION, file_names::BASELINE_ARCHIVE, file_names::BASELINE_INDEX] {
            match fs::copy(self.file(name), folder.join(name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error).with_context(|| format!("copy {}", self.file(name).display())),
                Ok(_) => {}
            }
        }
        folders::write_whole(&folder.join(file_names::STATE), &fs::read(self.file(file_names::STATE))?)
    }

    pub fn remove(&self) -> Result<()> {
        match fs::remove_dir_all(self.folder()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("remove {}", self.folder().display())),
        }
    }

    pub fn in_use(&self) -> Failure {
        Failure::failed(format!("the session {} is in use by another bh", self.name))
            .hint("wait for that one, or stop it")
    }
}
