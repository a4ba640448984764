//! `bh sessions`: lists, looks into, suspends, resumes and deletes named sessions.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use futures::FutureExt;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde::Serialize;

use super::context::Context;
use super::execution::Execution;
use super::recover::Recoverer;
use crate::operator::approvals::Announcer;
use crate::operator::session::{
    ActiveSession, Forgotten, LocalAuditLogs, LocalStore, LockedSession, SandboxControl, SessionKind, SessionName,
    SessionOptions, SessionState, SessionStatus, SessionStore, SessionView, Stage, UncollectedRun, forget_conversation,
};
use crate::operator::store::Store;
use crate::operator::target::connection::BrainConnection;
use crate::operator::target::{Target, brain_pod};
use crate::operator::turn::PastTurn;
use crate::operator::ui::{Exit, Failure, Printer, table};
use crate::shared::agents::AgentName;
use crate::shared::ids::SessionId;
use crate::shared::kube::Sandbox;
use crate::shared::link::greeting::LinkOptions;
use crate::shared::role::RoleName;
use crate::shared::signals::Signals;
use crate::shared::text::{count, duration};
use crate::shared::time::elapsed;

#[derive(clap::Subcommand)]
pub enum Sessions {
    /// List the install's sessions, with their state and expiry
    List,
    /// Print a session's conversation and its cost
    Show {
        /// The name that `bh drive --session` was given
        name: String,
    },
    /// Run one command in a session's sandbox, with no model
    Exec {
        /// The name that `bh drive --session` was given
        name: String,
        #[command(flatten)]
        execution: Execution,
    },
    /// Remove a session's pod and keep its files. Needs HANDS_STORAGE
    Suspend {
        /// The name that `bh drive --session` was given
        name: String,
    },
    /// Give a suspended session a pod again
    Resume {
        /// The name that `bh drive --session` was given
        name: String,
    },
    /// Delete a session's sandboxes, files and conversation. Its change sets and audit log stay
    Delete {
        /// The name that `bh drive --session` was given
        name: String,
    },
}

#[derive(Serialize)]
struct ListedSession {
    name: SessionName,
    id: SessionId,
    state: SessionStatus,
    claim: Option<String>,
    expires: Option<Timestamp>,
    folder: Option<PathBuf>,
    role: RoleName,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<AgentName>,
}

#[derive(Serialize)]
struct ShownSession {
    name: SessionName,
    id: SessionId,
    folder: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<AgentName>,
    /// This is `None` for an agent whose turns have had no price.
    cost_usd: Option<f64>,
    turns: Vec<PastTurn>,
}

#[derive(Serialize)]
struct SwitchedSession<'a> {
    name: &'a SessionName,
    state: SessionStatus,
}

#[derive(Serialize)]
struct DeletedSession<'a> {
    name: &'a SessionName,
    released: Vec<String>,
}

/// A session that exists, and that no other run of `bh` can use meanwhile.
struct HeldSession<'a> {
    store: &'a Store,
    stored: Box<dyn LockedSession>,
    state: SessionState,
    control: SandboxControl,
}

impl Sessions {
    pub(super) async fn run(self, context: &Context, signals: &mut Signals) -> Result<Exit> {
        let printer = &context.printer;
        let target = signals.interrupt(context.target()).await?;
        let run = async |store: &Store, signals: &mut Signals| self.run_in(&target, store, signals, printer).await;
        Store::with(target.settings.store.as_ref(), printer, signals, run).await
    }

    async fn run_in(self, target: &Target, store: &Store, signals: &mut Signals, printer: &Printer) -> Result<Exit> {
        let sessions = LocalStore::of(target, &store.folder)?;
        signals.interrupt(store.catch_up().map(Ok)).await?;
        signals.interrupt(store.fetch_sessions()).await?;
        let take = async |name: &str| HeldSession::take(target, store, name).await;
        match self {
            Self::List => signals.interrupt(list(target, &sessions, printer)).await?,
            Self::Show { name } => {
                let name = name.parse()?;
                signals.interrupt(store.fetch_conversation(&sessions.place(&name))).await?;
                show(&sessions, name, printer)?;
            }
            Self::Exec { name, execution } => {
                let session = signals.interrupt(take(&name)).await?;
                return session.exec(&execution, target, signals, printer).await;
            }
            Self::Suspend { name } => signals.interrupt(async { take(&name).await?.suspend(printer).await }).await?,
            Self::Resume { name } => signals.interrupt(async { take(&name).await?.resume(printer).await }).await?,
            Self::Delete { name } => {
                collect_first(target, store, &name.parse()?, signals, printer).await?;
                signals.interrupt(async { take(&name).await?.delete(target, printer).await }).await?;
            }
        }
        Ok(Exit::Success)
    }
}

fn read_known(store: &dyn SessionStore, name: &SessionName) -> Result<SessionState> {
    let unknown = || Failure::usage(format!("no session {name} is on record for this install"));
    Ok(store.read(name)?.ok_or_else(|| unknown().hint("bh sessions list"))?)
}

fn show(store: &dyn SessionStore, name: SessionName, printer: &Printer) -> Result<()> {
    let state = read_known(store, &name)?;
    if state.conversation.stage == Stage::Unsaved {
        printer.warn("the last turn is still running or was cut off, so neither it nor its cost is here");
    }
    let turns = PastTurn::read_all(&store.read_conversation(&name)?.unwrap_or_default())?;
    let spent_usd = state.conversation.spent_usd;
    let cost_usd = (state.agent.is_none() || spent_usd > 0.0).then_some(spent_usd);
    let shown = ShownSession { name, id: state.id, folder: state.folder, agent: state.agent, cost_usd, turns };
    printer.result(&shown, || {
        let mut paragraphs: Vec<String> = shown.turns.iter().map(PastTurn::render).collect();
        let mut totals = vec![count(shown.turns.len(), "turn")];
        totals.extend(shown.agent.map(|agent| format!("agent {agent}")));
        totals.extend(cost_usd.map(|cost| format!("${cost:.4}")));
        paragraphs.push(totals.join(" · "));
        paragraphs.join("\n\n")
    });
    Ok(())
}

/// Recovers the work of a session that is to be deleted, and fails if that work is still waiting afterwards.
async fn collect_first(
    target: &Target,
    store: &Store,
    name: &SessionName,
    signals: &mut Signals,
    printer: &Printer,
) -> Result<()> {
    let sessions = LocalStore::of(target, &store.folder)?;
    let Some(run) = UncollectedRun::at(&sessions.place(name))?.filter(|run| !run.running) else { return Ok(()) };
    let recovery = Recoverer::new(target, store, printer).recover(&run, signals).await;
    signals.interrupt(store.send_all()).await?;
    let Err(error) = recovery.outcome else { return Ok(()) };
    if UncollectedRun::at(&sessions.place(name))?.is_none() {
        printer.warn_of(&error);
        return Ok(());
    }
    let failure = Failure::of(&error.context(format!("session {name} was not deleted")));
    bail!(failure.hint(format!("try again, or give up its work with `bh changes drop {}`", run.claim)))
}

async fn list(target: &Target, store: &dyn SessionStore, printer: &Printer) -> Result<()> {
    let readings = store.list()?.into_iter().map(|(name, state)| ListedSession::read(target, name, state));
    let sessions = try_join_all(readings).await?;
    printer.result(&sessions, || list_text(&sessions, Timestamp::now()));
    Ok(())
}

fn list_text(sessions: &[ListedSession], now: Timestamp) -> String {
    if sessions.is_empty() {
        return "there are no sessions".into();
    }
    let mut rows = vec![["NAME", "ROLE", "STATE", "EXPIRES IN", "CLAIM", "FOLDER"].map(String::from)];
    for session in sessions {
        let time_left = session.expires.map(|expires| duration(elapsed(now, expires)));
        rows.push([
            session.name.to_string(),
            session.role.to_string(),
            <&str>::from(session.state).to_owned(),
            time_left.unwrap_or_default(),
            session.claim.clone().unwrap_or_default(),
            session.folder.as_ref().map(|folder| folder.display().to_string()).unwrap_or_default(),
        ]);
    }
    table(&rows)
}

impl ListedSession {
    async fn read(target: &Target, name: SessionName, session: SessionState) -> Result<Self> {
        let sandbox = SandboxControl::of(target)?.read(&session).await?;
        Ok(Self {
            name,
            id: session.id,
            state: sandbox.status,
            claim: sandbox.claim,
            expires: sandbox.expires,
            folder: session.folder,
            role: session.role,
            agent: session.agent,
        })
    }
}

impl<'a> HeldSession<'a> {
    async fn take(target: &Target, store: &'a Store, name: &str) -> Result<Self> {
        let name: SessionName = name.parse()?;
        // To lock a name is to create it in the store, so a mistyped one is turned down first.
        read_known(&LocalStore::of(target, &store.folder)?, &name)?;
        let stored = store.lock_session(target, &name).await?;
        let state = stored.state()?.context("the session was deleted meanwhile")?;
        Ok(Self { store, stored, state, control: SandboxControl::of(target)? })
    }

    async fn exec(
        self,
        execution: &Execution,
        target: &Target,
        signals: &mut Signals,
        printer: &Printer,
    ) -> Result<Exit> {
        execution.check()?;
        // A new sandbox in place of one that has expired would show the user nothing of the session's.
        signals.interrupt(self.sandboxes()).await?;
        let view = SessionView::without_conversation(printer);
        let options = SessionOptions::new(SessionKind::Named(self.stored));
        let mut services = self.store.services(target, &view)?;
        Announcer::new(target, printer)?.follow(&mut services);
        let session = signals.interrupt(ActiveSession::open(options, services)).await?;
        execution.run(session, signals, printer).await
    }

    async fn suspend(self, printer: &Printer) -> Result<()> {
        let name = self.stored.name();
        let sandboxes = self.sandboxes().await?;
        let step = printer.step(format!("suspending {name}"));
        self.control.suspend(&sandboxes).await.with_context(|| format!("cannot suspend {name}"))?;
        step.done(format!("session {name} is suspended: its pod is gone, and its files stay until it expires"));
        printer.result(&SwitchedSession { name, state: SessionStatus::Suspended }, String::new);
        Ok(())
    }

    async fn resume(self, printer: &Printer) -> Result<()> {
        let name = self.stored.name();
        let sandboxes = self.sandboxes().await?;
        let step = printer.step(format!("resuming {name}"));
        self.control.resume(&sandboxes).await?;
        step.done(format!("session {name} is running"));
        printer.result(&SwitchedSession { name, state: SessionStatus::Ready }, String::new);
        Ok(())
    }

    /// The stored session goes last, because only it says which claims and which conversation are the session's.
    async fn delete(self, target: &Target, printer: &Printer) -> Result<()> {
        let name = self.stored.name().clone();
        // Its holder was still at work when the work would have been collected.
        if UncollectedRun::at(&LocalStore::of(target, &self.store.folder)?.place(&name))?.is_some() {
            bail!(Failure::failed(format!("session {name} has uncollected work")).hint("bh changes recover"));
        }
        let released = self.control.release(&self.state.id).await?;
        let forgotten = self.delete_conversation(target).await;
        self.stored.remove()?;
        self.store.send_all().await?;
        printer.result(&DeletedSession { name: &name, released }, String::new);

        let remedy = format!("kubectl -n {} delete pod -l app=brain, when no turn is running", target.namespace());
        let doubt =
            Failure::undetermined(format!("session {name} is deleted, but the brain may still have its conversation"));
        match forgotten.context(doubt.hint(&remedy))? {
            Forgotten::All => printer.done(format!("session {name} is gone")),
            Forgotten::OnlyTranscript => {
                printer.done(format!("session {name} is deleted, and the brain's transcript of it is emptied"));
                printer.warn(format!("the brain may still have its large tool results\nto remove them: {remedy}"));
            }
        }
        Ok(())
    }

    async fn delete_conversation(&self, target: &Target) -> Result<Forgotten> {
        let kube = target.kube()?;
        // A conversation lasts only as long as the brain's pod.
        if self.state.conversation.stage == Stage::NotStarted
            || !brain_pod::is_running(kube, target.namespace()).await?
        {
            return Ok(Forgotten::All);
        }
        let options = LinkOptions::temporary(self.state.id.clone());
        let audit_logs = Arc::new(LocalAuditLogs(self.store.folder.clone()));
        let brain = BrainConnection::open(kube, target.namespace(), options, audit_logs).await?;
        let forgotten = forget_conversation(&brain.jobs, &self.state.conversation.id).await;
        brain.jobs.hang_up().await;
        forgotten
    }

    async fn sandboxes(&self) -> Result<Vec<Sandbox>> {
        let sandboxes = self.control.all_sandboxes(&self.state.id).await?;
        if sandboxes.is_empty() {
            let name = self.stored.name();
            let failure = Failure::failed(format!("session {name} has expired, and its sandbox is gone"));
            bail!(failure.hint(format!("bh drive --session {name} continues it in a new one")));
        }
        Ok(sandboxes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed() -> ListedSession {
        ListedSession {
            name: "fix".parse().unwrap(),
            id: "fix-1".parse().unwrap(),
            state: SessionStatus::NotReady,
            claim: Some("claim-1".into()),
            expires: Some("2030-01-01T08:00:00Z".parse().unwrap()),
            folder: None,
            role: RoleName::DEFAULT,
            agent: None,
        }
    }

    #[test]
    fn the_table_shows_the_time_that_is_left() {
        let text = list_text(&[listed()], "2030-01-01T00:00:00Z".parse().unwrap());
        assert_eq!(
            text,
            "NAME  ROLE     STATE      EXPIRES IN  CLAIM    FOLDER\nfix   default  not ready  8h          claim-1"
        );
    }

    #[test]
    fn a_listed_session_keeps_its_json_fields() {
        let expected = concat!(
            r#"{"name":"fix","id":"fix-1","state":"not ready","claim":"claim-1","#,
            r#""expires":"2030-01-01T08:00:00Z","folder":null,"role":"default"}"#
        );
        assert_eq!(serde_json::to_string(&listed()).unwrap(), expected);
    }
}
