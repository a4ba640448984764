//! What a store must do to keep sessions between runs of `bh`. The brain has no right to a store.

use std::fmt;
use std::fs::File;
use std::str::FromStr;

use anyhow::Result;
use serde::Serialize;

use super::state::SessionState;
use crate::operator::changes::{KnownFiles, Snapshot};
use crate::operator::target::connection::AuditReceiver;
use crate::operator::ui::Failure;
use crate::shared::ids::SessionId;

/// A session's id starts with its name, and must still fit in a label.
const MAX_NAME_LENGTH: usize = 40;

#[derive(Debug, thiserror::Error)]
#[error("another bh has taken the session over")]
pub struct TakenOver;

/// The name that the user gives a session.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct SessionName(String);

impl SessionName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for SessionName {
    type Err = Failure;

    fn from_str(name: &str) -> Result<Self, Failure> {
        let is_valid = (1..=MAX_NAME_LENGTH).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
            && !name.starts_with('-')
            && !name.ends_with('-');
        if !is_valid {
            let rule =
                format!("a session's name is up to {MAX_NAME_LENGTH} lowercase letters, digits and inner dashes");
            return Err(Failure::usage(rule));
        }
        Ok(Self(name.to_owned()))
    }
}

impl fmt::Display for SessionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The sessions of one install, by their names.
pub trait SessionStore {
    /// Every session, in the order of the names.
    fn list(&self) -> Result<Vec<(SessionName, SessionState)>>;

    /// Reads a session without taking it.
    fn read(&self, name: &SessionName) -> Result<Option<SessionState>>;

    /// Reads the copy of a session's conversation without taking the session.
    fn read_conversation(&self, name: &SessionName) -> Result<Option<Vec<u8>>>;

    /// Takes a name, which need not have a session yet. Fails if another run of `bh` holds it.
    fn lock(&self, name: &SessionName) -> Result<Box<dyn LockedSession>>;
}

/// All that is stored under one name. No other run of `bh` can write to it until this is dropped.
pub trait LockedSession {
    fn name(&self) -> &SessionName;

    fn state(&self) -> Result<Option<SessionState>>;

    fn save_state(&self, state: &SessionState) -> Result<()>;

    /// The copy of the agent's conversation, in the agent's own format.
    fn conversation(&self) -> Result<Option<Vec<u8>>>;

    fn save_conversation(&self, conversation: &[u8]) -> Result<()>;

    /// The folder as it was sent, with the changes that the user has accepted since.
    fn baseline(&self) -> Result<Option<Snapshot>>;

    /// Discards the baseline, and returns an empty file into which to pack the next one.
    fn new_baseline_archive(&self) -> Result<File>;

    /// Stores a baseline that came from `baseline`, or that was packed into `new_baseline_archive`.
    fn save_baseline(&self, baseline: &Snapshot) -> Result<()>;

    /// What is known of the files in the sandbox, which may be nothing.
    fn known_files(&self) -> Result<KnownFiles>;

    fn save_known_files(&self, known: &KnownFiles) -> Result<()>;

    fn remove(self: Box<Self>) -> Result<()>;
}

/// The copies of the sessions' audit lines. Unnamed sessions have one too, and a copy outlives its session.
pub trait AuditLogs: AuditReceiver {
    /// A session's lines, of which there may be none.
    fn read(&self, session: &SessionId) -> Result<Vec<u8>>;

    fn replace(&self, session: &SessionId, lines: &[u8]) -> Result<()>;
}
