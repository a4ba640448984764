//! Named sessions on the operator's machine.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::operator::changes::{Snapshot, Version};
use crate::operator::folders;
use crate::operator::folders::{read_versioned, write_json};
use crate::operator::settings::parse::is_dns_label;
use crate::operator::target::Target;
use crate::operator::turn::run::new_conversation;
use crate::operator::ui::Failure;
use crate::shared::digest::sha256;
use crate::shared::random::random_hex;

const FORMAT: u32 = 1;
const LONGEST_NAME: usize = 40;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    format: u32,
    /// The label on its claims, and its name in audit logs.
    pub id: String,
    pub conversation: String,
    /// Whether a conversation should exist. If none does, it was lost.
    pub has_spoken: bool,
    pub claim: Option<String>,
    pub pod_uid: Option<String>,
    /// When that pod's sandboxd started.
    pub started: Option<jiff::Timestamp>,
    /// What the sandbox has lost that the model has not been told of.
    pub untold: Option<Loss>,
    pub folder: Option<PathBuf>,
    /// Change sets that were made from this base and are not known to be applied.
    pub offered: Vec<String>,
    /// What they offered for each path, which outlasts a set that is dropped.
    pub offered_versions: BTreeMap<String, Vec<Option<Version>>>,
    /// A turn began, and the copy of the conversation here does not hold it.
    pub turn_unsaved: bool,
    /// Claude Code reports a conversation's total.
    pub cost_usd: f64,
}

/// The later includes the earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    Processes,
    Files,
}

impl Record {
    pub fn new(name: &str) -> Self {
        let id = format!("{name}-{}", random_hex::<6>());
        Self {
            format: FORMAT,
            id,
            conversation: new_conversation(),
            has_spoken: false,
            claim: None,
            pod_uid: None,
            started: None,
            untold: None,
            folder: None,
            offered: Vec::new(),
            offered_versions: BTreeMap::new(),
            turn_unsaved: false,
            cost_usd: 0.0,
        }
    }
}

/// The sessions of one install.
pub struct Shelf(PathBuf);

/// A session's folder, locked against other runs of `bh`.
pub struct Stored {
    pub name: String,
    home: PathBuf,
    _lock: File,
}

impl Shelf {
    pub fn of(target: &Target) -> Result<Self> {
        let cluster = match &target.account {
            Some(account) => account.cluster()?.arn.clone(),
            None => target.settings.context.clone().unwrap_or_default(),
        };
        folders::state(&format!("sessions/{}-{}", target.namespace(), &sha256(cluster)[..12])).map(Self)
    }

    pub fn read(&self, name: &str) -> Result<Option<Record>> {
        let usable = is_dns_label(name) && name.len() <= LONGEST_NAME;
        ensure!(
            usable,
            Failure::usage(format!(
                "a session's name is up to {LONGEST_NAME} lowercase letters, digits and inner dashes"
            ))
        );
        match fs::read(self.0.join(name).join("session.json")) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            text => read_versioned(&text?, FORMAT, &format!("the session {name}")).map(Some),
        }
    }

    pub fn all(&self) -> Result<Vec<(String, Record)>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if is_dns_label(&name) {
                found.extend(self.read(&name)?.map(|record| (name, record)));
            }
        }
        found.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(found)
    }

    /// The record is `None` for a new session, which only `create` allows.
    pub fn take(&self, name: &str, create: bool) -> Result<(Stored, Option<Record>)> {
        if self.read(name)?.is_none() && !create {
            bail!(
                Failure::usage(format!("this machine has no session {name} in this install")).hint("bh sessions list")
            );
        }
        let home = self.0.join(name);
        fs::create_dir_all(&home)?;
        let lock = File::create(home.join("lock"))?;
        lock.try_lock().context(
            Failure::failed(format!("the session {name} is in use by another bh"))
                .hint("wait for that one, or stop it"),
        )?;
        Ok((Stored { name: name.into(), home, _lock: lock }, self.read(name)?))
    }
}

impl Stored {
    pub fn save(&self, record: &Record) -> Result<()> {
        write_json(&self.home.join("session.json"), record)
    }

    pub fn transcript(&self) -> PathBuf {
        self.home.join("conversation.jsonl")
    }

    /// An empty file for a new base. The old index goes first, since it describes the old file.
    pub fn new_base_archive(&self) -> Result<File> {
        let _ = fs::remove_file(self.home.join("base.json"));
        Ok(File::options().read(true).write(true).create(true).truncate(true).open(self.home.join("base.tar"))?)
    }

    pub fn save_base(&self, base: &Snapshot) -> Result<()> {
        base.archive.sync_data()?;
        write_json(&self.home.join("base.json"), &base.entries)
    }

    /// The folder as it was sent, with the change sets applied since.
    pub fn base(&self) -> Result<Option<Snapshot>> {
        let Ok(index) = fs::read(self.home.join("base.json")) else { return Ok(None) };
        let archive = File::options().read(true).write(true).open(self.home.join("base.tar"))?;
        Ok(Some(Snapshot {
            archive,
            entries: serde_json::from_slice(&index).context("the session's base is damaged")?,
            has_marker: true,
        }))
    }

    pub fn remove(self) -> Result<()> {
        fs::remove_dir_all(&self.home).with_context(|| format!("remove {}", self.home.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_of_format_1_opens_with_its_base() {
        let shelf = tempfile::tempdir().unwrap();
        let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/format-1/bh/sessions/install/fix");
        assert!(std::process::Command::new("cp").args(["-R", stored]).arg(shelf.path()).status().unwrap().success());
        let (stored, record) = Shelf(shelf.path().into()).take("fix", false).unwrap();
        assert_eq!(record.unwrap().folder.unwrap(), PathBuf::from("/project"));
        let base = stored.base().unwrap().unwrap();
        assert_eq!(
            std::io::read_to_string(base.content(&base.entries["sums.py"])).unwrap(),
            "def add(a, b):\n    return a - b\n"
        );
    }

    #[test]
    fn a_later_format_is_refused() {
        let refusal = read_versioned::<Record>(br#"{"format": 2}"#, FORMAT, "it").unwrap_err();
        assert_eq!(refusal.to_string(), "it has format 2, and this bh reads format 1");
    }
}
