//! What a command asks of a session, and what it gives the session to work with.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::audit_log::LocalAuditLogs;
use super::control::SandboxControl;
use super::events::Observer;
use super::state::{FolderConflict, SessionState};
use super::store::{AuditLogs, LockedSession};
use crate::operator::changes::ChangeSetStore;
use crate::operator::target::Target;
use crate::operator::turn::new_conversation;
use crate::operator::ui::Failure;
use crate::shared::link::greeting::LinkOptions;
use crate::shared::random::random_hex;

pub struct SessionOptions<'a> {
    pub kind: SessionKind,
    /// A folder to put in the sandbox.
    pub folder: Option<&'a Path>,
}

pub enum SessionKind {
    /// The session is stored, and keeps its sandbox for the next run.
    Named(Box<dyn LockedSession>),
    /// The session ends with this run.
    Unnamed {
        /// The start of the session's id, such as `drive`.
        purpose: &'static str,
        /// Its sandboxes stay until they expire.
        keep: bool,
    },
}

pub struct SessionServices<'a> {
    pub control: SandboxControl,
    pub audit_logs: Arc<dyn AuditLogs>,
    /// Only a session with a folder opens this store, which creates its folders.
    pub open_change_sets: Box<dyn Fn() -> Result<ChangeSetStore>>,
    pub observer: &'a dyn Observer,
    /// How long a sandbox that is wanted later outlives this run.
    pub session_ttl: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct TurnLimits {
    pub timeout: Duration,
    pub max_turns: Option<u32>,
    pub max_budget_usd: Option<f64>,
}

impl<'a> SessionServices<'a> {
    /// The services of the target's install, with the audit lines and change sets kept on this machine.
    pub fn of(target: &Target, observer: &'a dyn Observer) -> Result<Self> {
        Ok(Self {
            control: SandboxControl::of(target)?,
            audit_logs: Arc::new(LocalAuditLogs),
            open_change_sets: Box::new(ChangeSetStore::open),
            observer,
            session_ttl: target.settings.session_ttl,
        })
    }
}

impl SessionKind {
    pub(super) fn into_stored(self) -> Option<Box<dyn LockedSession>> {
        match self {
            Self::Named(stored) => Some(stored),
            Self::Unnamed { .. } => None,
        }
    }
}

impl SessionOptions<'_> {
    /// The stored state, or a new one, with the folder attached.
    pub(super) fn initial_state(&self) -> Result<SessionState> {
        let mut state = match &self.kind {
            SessionKind::Named(stored) => match stored.state()? {
                Some(state) => state,
                None => new_state(stored.name().as_str())?,
            },
            SessionKind::Unnamed { purpose, .. } => new_state(purpose)?,
        };
        if let Some(folder) = self.folder {
            state.attach_folder(resolve(folder)?).map_err(explain_conflict)?;
        }
        Ok(state)
    }

    pub(super) fn link(&self, state: &SessionState) -> LinkOptions {
        let keep = match self.kind {
            SessionKind::Named(_) => true,
            SessionKind::Unnamed { keep, .. } => keep,
        };
        LinkOptions { keep, holds_work: state.folder.is_some(), ..LinkOptions::temporary(state.id.clone()) }
    }
}

/// The id is random, so that a later session of the same name shares no claim and no history with this one.
fn new_state(prefix: &str) -> Result<SessionState> {
    let id = format!("{prefix}-{}", random_hex::<6>()).try_into()?;
    Ok(SessionState::new(id, new_conversation()))
}

/// The path must be UTF-8, because it is stored as JSON.
fn resolve(folder: &Path) -> Result<PathBuf, Failure> {
    match folder.canonicalize() {
        Ok(path) if path.is_dir() && path.to_str().is_some() => Ok(path),
        _ => Err(Failure::usage(format!("--workspace {} is not a folder", folder.display()))),
    }
}

fn explain_conflict(conflict: FolderConflict) -> Failure {
    let hint = match conflict {
        FolderConflict::BeganWithout => "start another session",
        FolderConflict::HasAnother(_) => "leave out --workspace, or start another session",
    };
    Failure::usage(conflict).hint(hint)
}
