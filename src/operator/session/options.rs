//! What a command asks of a session, and what it gives the session to work with.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::audit_log::{LocalAuditLogs, WatchedAuditLogs};
use super::control::{self, SandboxControl};
use super::events::{Activity, ActivityGuard, Observer};
use super::local_store::{InstallFolder, LocalStore};
use super::place::{SessionPlace, StoreKind};
use super::state::{FolderConflict, Input, SessionState, Stage};
use super::store::{AuditLogs, LockedSession, SessionStore};
use crate::operator::changes::{ChangeSet, ChangeSetStore, GitHistory, Snapshot};
use crate::operator::folders::{self, StateFolder};
use crate::operator::target::Target;
use crate::operator::turn::new_conversation;
use crate::operator::ui::Failure;
use crate::shared::agents::AgentName;
use crate::shared::audit::AuditLine;
use crate::shared::ids::{HistoryName, SessionId};
use crate::shared::kube::Sandbox;
use crate::shared::link::greeting::LinkOptions;
use crate::shared::random::random_hex;
use crate::shared::role::RoleName;

pub struct SessionOptions<'a> {
    pub kind: SessionKind,
    /// A folder to put in the sandbox.
    pub folder: Option<&'a Path>,
    pub git_history: Option<GitHistory>,
    /// A folder for the sandbox to read.
    pub input: Option<&'a Path>,
    /// With `None`, a stored session keeps its role, and a new one has the default role.
    pub role: Option<RoleName>,
    /// With `None`, a stored session keeps its agent, and a new one has the built-in agent.
    pub agent: Option<AgentChoice>,
    /// A folder of another machine, which takes the place of `folder`.
    pub packed_folder: Option<PackedElsewhere>,
    pub history: Option<HistoryName>,
}

pub struct PackedElsewhere {
    pub path: PathBuf,
    pub snapshot: Snapshot,
}

#[derive(Clone, Copy)]
pub struct AgentChoice {
    pub name: AgentName,
    /// The role of a new session that names none.
    pub usual_role: RoleName,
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
    /// The session ends with this run, and has the run's id.
    Unattended(SessionId),
}

/// What becomes of a session's sandboxes once its work is collected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Afterwards {
    /// They wait for the session's next run.
    Continue,
    /// They stay until they expire.
    Keep,
    Release,
}

/// A session before it is connected.
pub(super) struct SessionStart {
    pub state: SessionState,
    pub stored: Option<Box<dyn LockedSession>>,
    pub afterwards: Afterwards,
    pub packed_folder: Option<Snapshot>,
    pub history: Option<HistoryName>,
}

pub struct SessionServices<'a> {
    pub control: SandboxControl,
    pub audit_logs: Arc<dyn AuditLogs>,
    /// Only a session with a folder opens these two stores, which creates their folders.
    pub open_change_sets: Box<dyn Fn() -> Result<ChangeSetStore>>,
    pub open_runs: Box<dyn Fn() -> Result<LocalStore>>,
    /// A team's store hears through this of each new run that is put on record.
    pub announce_run: Box<dyn Fn(SessionPlace)>,
    /// A team's store cancels this if another `bh` has taken the session, whose job must then stop.
    pub taken_over: CancellationToken,
    pub observer: &'a dyn Observer,
    /// How long a sandbox that is wanted later outlives this run.
    pub session_ttl: Duration,
    pub checkpoint_interval: Duration,
    /// How long a new sandbox may wait for the install to have room. Without this, it fails at once.
    pub queue_time: Option<Duration>,
    /// Without this, work counts as safe once it is on this machine's disk.
    pub delivery: Option<&'a dyn Delivery>,
}

/// Makes work outlast a machine whose disk does not last.
pub trait Delivery {
    /// Returns once another machine would find the session as it is saved now.
    fn deliver_session(&self) -> LocalBoxFuture<'_, Result<()>>;

    /// Returns once the collected work is safe. Its sandbox is kept until then.
    fn deliver_changes(&self, set: Option<&ChangeSet>) -> LocalBoxFuture<'_, Result<()>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnLimits {
    pub timeout: Duration,
    pub max_turns: Option<u32>,
    pub max_budget_usd: Option<f64>,
    pub max_tokens: Option<u64>,
}

impl<'a> SessionServices<'a> {
    /// The services of the target's install, with the audit lines and change sets kept in `state`.
    pub fn of(target: &Target, state: &StateFolder, observer: &'a dyn Observer) -> Result<Self> {
        let install = InstallFolder::of(target)?;
        let for_sets = state.clone();
        let for_runs = state.clone();
        Ok(Self {
            control: SandboxControl::of(target)?,
            audit_logs: Arc::new(LocalAuditLogs(state.clone())),
            open_change_sets: Box::new(move || ChangeSetStore::open(&for_sets)),
            open_runs: Box::new(move || install.store(&for_runs, StoreKind::Runs)),
            announce_run: Box::new(drop),
            taken_over: CancellationToken::new(),
            observer,
            session_ttl: target.settings.session_ttl,
            checkpoint_interval: target.settings.checkpoint_interval,
            queue_time: None,
            delivery: None,
        })
    }

    /// `watcher` is shown each audit line once that is stored.
    pub fn watch_audit(&mut self, watcher: impl Fn(&AuditLine) -> Result<()> + Send + Sync + 'static) {
        self.audit_logs = Arc::new(WatchedAuditLogs { logs: self.audit_logs.clone(), watcher });
    }

    /// Gives a sandbox a pod again, if it is suspended or its pod has failed.
    pub(super) async fn wake(&self, sandbox: &Sandbox) -> Result<()> {
        if !control::needs_a_pod(sandbox) {
            return Ok(());
        }
        let _resuming = ActivityGuard::begin(self.observer, Activity::ResumingSandbox);
        self.control.resume(std::slice::from_ref(sandbox)).await
    }
}

impl SessionOptions<'_> {
    /// A session that is given nothing new.
    pub fn new(kind: SessionKind) -> Self {
        Self {
            kind,
            folder: None,
            git_history: None,
            input: None,
            role: None,
            agent: None,
            packed_folder: None,
            history: None,
        }
    }

    /// Reads the stored session or makes a new one, and attaches the folder.
    pub(super) fn start(self, services: &SessionServices) -> Result<SessionStart> {
        let new_role = self.role.or(self.agent.map(|agent| agent.usual_role)).unwrap_or_default();
        let mut start = match self.kind {
            SessionKind::Named(stored) => {
                let state = match stored.state()? {
                    Some(state) => state,
                    None => new_state(stored.name().as_str(), new_role)?,
                };
                SessionStart::new(state, Some(stored), Afterwards::Continue)
            }
            SessionKind::Unnamed { purpose, keep } => {
                let afterwards = if keep { Afterwards::Keep } else { Afterwards::Release };
                SessionStart::new(new_state(purpose, new_role)?, None, afterwards)
            }
            SessionKind::Unattended(id) => {
                let state = SessionState { role: new_role, ..SessionState::new(id, new_conversation()) };
                SessionStart::new(state, None, Afterwards::Release)
            }
        };
        start.state.history = self.history.clone().or(start.state.history);
        start.history = self.history;
        if self.role.is_some_and(|role| role != start.state.role) {
            let failure = Failure::usage(format!("this session has the role {}", start.state.role));
            bail!(failure.hint("leave out --role, or start another session"));
        }
        if let Some(agent) = self.agent {
            choose_agent(&mut start.state, agent.name)?;
        }
        if let Some(folder) = self.input {
            let folder = folders::resolve("--input", folder)?;
            start.state.input = Some(Input { folder, sent_to: None, is_elsewhere: false });
        }
        if let Some(folder) = self.folder {
            start.state.attach_folder(folders::resolve("--workspace", folder)?).map_err(explain_conflict)?;
        }
        if let Some(PackedElsewhere { path, snapshot }) = self.packed_folder {
            start.state.folder = Some(path);
            start.state.is_folder_elsewhere = true;
            start.packed_folder = Some(snapshot);
        }
        if self.git_history.is_some() {
            GitHistory::check(start.state.local_folder().ok_or(Failure::usage("--git-history needs --workspace"))?)?;
            start.state.git_history = self.git_history;
        }
        if start.state.folder.is_some() && start.stored.is_none() {
            let runs = (services.open_runs)()?;
            runs.remove_runs_without_work()?;
            let name = start.state.id.as_str().parse()?;
            start.stored = Some(runs.lock(&name)?);
            (services.announce_run)(runs.place(&name));
        }
        Ok(start)
    }
}

impl SessionStart {
    pub(super) fn new(state: SessionState, stored: Option<Box<dyn LockedSession>>, afterwards: Afterwards) -> Self {
        Self { state, stored, afterwards, packed_folder: None, history: None }
    }

    /// The brain must not release a sandbox with work in it, however long the operator stays away.
    pub(super) fn link(&self) -> LinkOptions {
        let holds_work = self.state.folder.is_some();
        let keep = holds_work || self.afterwards != Afterwards::Release;
        let SessionState { role, agent, .. } = self.state;
        let history = self.history.clone();
        LinkOptions { keep, holds_work, role, agent, history, ..LinkOptions::temporary(self.state.id.clone()) }
    }
}

/// The id is random, so that a later session of the same name shares no claim and no history with this one.
fn new_state(prefix: &str, role: RoleName) -> Result<SessionState> {
    let id = format!("{prefix}-{}", random_hex::<6>()).try_into()?;
    Ok(SessionState { role, ..SessionState::new(id, new_conversation()) })
}

fn choose_agent(state: &mut SessionState, agent: AgentName) -> Result<()> {
    if state.agent != Some(agent) && state.conversation.stage != Stage::NotStarted {
        let current = state.agent.map_or("the built-in agent".to_owned(), |current| format!("the agent {current}"));
        let failure = Failure::usage(format!("this session's conversation is with {current}"));
        bail!(failure.hint("leave out --agent, or start another session"));
    }
    state.agent = Some(agent);
    Ok(())
}

fn explain_conflict(conflict: FolderConflict) -> Failure {
    let hint = match conflict {
        FolderConflict::BeganWithout => "start another session",
        FolderConflict::HasAnother(_) => "leave out --workspace, or start another session",
    };
    Failure::usage(conflict).hint(hint)
}
