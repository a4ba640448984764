//! A session while `bh` is connected to it, and the turns and commands that run in it.

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use tokio::io::AsyncRead;

use super::control::SandboxControl;
use super::events::{Activity, ActivityGuard, SessionEvent};
use super::guard::{self, Guard, GuardLink};
use super::history::{self, AuditHealth, ConversationSource};
use super::options::{Afterwards, SessionOptions, SessionServices, SessionStart, TurnLimits};
use super::requirements::Requirements;
use super::shell::Shell;
use super::state::{Conversation, SessionState, Stage, TurnKind};
use super::store::{LockedSession, TakenOver};
use super::work::Work;
use super::{briefing, scheduling};
use crate::operator::changes::{LeftOut, Snapshot};
use crate::operator::target::connection::{BrainConnection, Jobs};
use crate::operator::turn::{self, Ending, Stop, TurnEvent, TurnReport};
use crate::operator::ui::Failure;
use crate::shared::ids::ClaimName;
use crate::shared::link::Stream;
use crate::shared::link::agent::Cost;
use crate::shared::link::jobs::{CommandReport, JobKind, JoinHistory, RunCommand, RunUserCommand, ServeMcpIn, Turn};

/// `preparing.rs` gives it a sandbox, and `ending.rs` collects its work and closes it.
pub struct ActiveSession<'a> {
    pub(super) state: SessionState,
    /// A session is stored if it has a name, or for as long as it has a folder whose changes are not collected.
    pub(super) stored: Option<Box<dyn LockedSession>>,
    pub(super) afterwards: Afterwards,
    pub(super) brain: BrainConnection,
    pub(super) services: SessionServices<'a>,
    /// The folder has come packed from another machine, and is not read here.
    pub(super) packed_folder: Option<Snapshot>,
    /// There is work once the sandbox has been given the folder.
    pub(super) work: Option<Work>,
    pub(super) guard_link: GuardLink,
    pub(super) left_out: LeftOut,
    pub(super) left_out_of_input: LeftOut,
    /// The user has had time to edit the folder since it was sent.
    pub(super) folder_may_be_newer: bool,
    /// The paths that both the user and the agent have changed.
    pub(super) conflicts: Vec<String>,
}

impl<'a> ActiveSession<'a> {
    pub async fn open(options: SessionOptions<'_>, services: SessionServices<'a>) -> Result<Self> {
        let start = options.start(&services)?;
        let session = Self::connect(start, services).await?;
        if let Err(error) = session.brain.require_role() {
            session.brain.jobs.hang_up().await;
            return Err(error);
        }
        Ok(session)
    }

    pub(super) async fn connect(start: SessionStart, services: SessionServices<'a>) -> Result<Self> {
        let SandboxControl { kube, namespace, .. } = &services.control;
        let brain = BrainConnection::open(kube, namespace, start.link(), services.audit_logs.clone()).await?;
        Ok(Self::new(start, brain, services))
    }

    pub(super) fn new(start: SessionStart, brain: BrainConnection, services: SessionServices<'a>) -> Self {
        let SessionStart { state, stored, afterwards, packed_folder, .. } = start;
        Self {
            state,
            stored,
            afterwards,
            brain,
            services,
            packed_folder,
            work: None,
            guard_link: GuardLink::default(),
            left_out: LeftOut::default(),
            left_out_of_input: LeftOut::default(),
            folder_may_be_newer: false,
            conflicts: Vec::new(),
        }
    }

    pub fn state(&self) -> &SessionState {
        &self.state
    }

    /// What this run left out when it packed the folder.
    pub fn left_out(&self) -> &LeftOut {
        &self.left_out
    }

    pub fn left_out_of_input(&self) -> &LeftOut {
        &self.left_out_of_input
    }

    /// Fails unless the session's agent can have turns within these limits.
    pub fn require_agent(&self, limits: TurnLimits) -> Result<()> {
        Requirements { role: self.state.role, agent: self.state.agent, limits }.require_agent(&self.brain)
    }

    pub fn is_named(&self) -> bool {
        self.named().is_some()
    }

    pub fn is_taken_over(&self) -> bool {
        self.services.taken_over.is_cancelled()
    }

    pub fn agent_forgets(&self) -> bool {
        self.brain.agent_forgets()
    }

    pub fn claim(&self) -> Result<&ClaimName> {
        self.state.claim().context("the session has no sandbox")
    }

    /// Whether the sandbox is released when this run ends, with no work to collect from it first.
    pub fn keeps_nothing(&self) -> bool {
        !self.brain.keeps_claims()
    }

    /// Gives the brain what the store has of the session's shared history.
    pub async fn join_shared_history(&self, stored_lines: impl AsyncRead + Unpin) -> Result<()> {
        self.brain.require_shared_history()?;
        self.brain.jobs.exchange(JoinHistory, stored_lines, async |_, _| Ok(())).await
    }

    /// Makes sure that the next call continues the audit log, and so the policy's history.
    pub async fn restore_audit_log(&self) -> Result<()> {
        if self.named().is_none() {
            return Ok(());
        }
        let audit = history::sync_audit_log(&self.brain.jobs, &*self.services.audit_logs, &self.state.id).await?;
        if audit == AuditHealth::InDoubt {
            self.report(SessionEvent::AuditInDoubt);
        }
        Ok(())
    }

    /// Makes sure that the next turn continues the conversation too.
    pub async fn restore_history(&mut self) -> Result<()> {
        self.restore_audit_log().await?;
        let Some(stored) = self.named() else { return Ok(()) };
        let jobs = &self.brain.jobs;
        let stage = self.state.conversation.stage;
        if stage == Stage::NotStarted {
            return Ok(());
        }
        match history::restore_conversation(jobs, stored, &self.state.conversation.id).await? {
            ConversationSource::Brain => {}
            ConversationSource::Store => {
                self.report(SessionEvent::ConversationRestored);
                if stage == Stage::Unsaved {
                    self.report(SessionEvent::LastTurnLost);
                }
            }
            ConversationSource::Nowhere => {
                let name = stored.name();
                let lost =
                    format!("the conversation of session {name} is lost: the brain restarted before it was saved");
                self.state.conversation = Conversation::new(turn::new_conversation());
                self.save()?;
                bail!(Failure::failed(lost).hint("run this again to start a new conversation in the same sandbox"));
            }
        }
        Ok(())
    }

    /// Runs the conversation's next turn. The report has the cost of this turn alone.
    ///
    /// Each of the `instructions` is added to the system prompt.
    pub async fn turn(
        &mut self,
        prompt: String,
        instructions: &[String],
        limits: TurnLimits,
        interrupted: impl Future<Output = ()>,
    ) -> Result<TurnReport> {
        let kind = self.state.conversation.begin_turn();
        let briefing = self.briefing(kind, instructions)?;
        self.save()?;
        let turn = Turn {
            max_turns: limits.max_turns,
            max_budget_usd: limits.max_budget_usd,
            max_tokens: limits.max_tokens,
            resume: kind == TurnKind::Later,
            briefing: Some(briefing).filter(|text| !text.is_empty()),
            sandbox: self.state.claim().cloned(),
            ..Turn::new(prompt, self.state.conversation.id.clone())
        };
        let observer = self.services.observer;
        let working = ActivityGuard::begin(observer, Activity::Turn);
        let Guarded { jobs, danger } = self.guarded();
        let stop = async {
            tokio::select! {
                () = interrupted => Stop::interrupted(),
                stop = danger => stop,
            }
        };
        let observe = |event: TurnEvent| observer.observe(SessionEvent::Turn(event));
        let mut report = turn::run(jobs, turn, limits.timeout, stop, observe).await?;
        drop(working);

        if report.outcome.is_ok() {
            self.state.turn_succeeded();
        }
        if let Some(cost) = report.cost {
            report.cost = Some(Cost::OfTurn(self.state.conversation.charge(cost)));
        }
        let in_brain = history::save_conversation(&self.brain.jobs, self.named(), &self.state.conversation.id).await?;
        self.state.conversation.end_turn(kind, in_brain);
        self.save()?;
        Ok(report)
    }

    /// Runs a command of the user's, with `input` as its stdin.
    pub async fn run_command(
        &mut self,
        command: RunCommand,
        input: impl AsyncRead + Unpin,
        output: impl AsyncFnMut(Stream, Bytes) -> Result<()>,
    ) -> Result<CommandReport> {
        if command.environment.is_some() {
            self.brain.require_support_for("--env")?;
        }
        self.exchange(RunUserCommand(command), input, output).await
    }

    /// Serves the hands' tools to an MCP client, until `input` ends.
    pub async fn serve_mcp(
        &mut self,
        input: impl AsyncRead + Unpin,
        output: impl AsyncFnMut(Stream, Bytes) -> Result<()>,
    ) -> Result<()> {
        let job = ServeMcpIn { sandbox: self.claim()?.clone(), briefing: self.briefing(TurnKind::First, &[])? };
        self.state.unreported_edits.clear();
        self.save()?;
        self.exchange(job, input, output).await
    }

    async fn exchange<J: JobKind>(
        &mut self,
        job: J,
        input: impl AsyncRead + Unpin,
        output: impl AsyncFnMut(Stream, Bytes) -> Result<()>,
    ) -> Result<J::Output> {
        let Guarded { jobs, danger } = self.guarded();
        tokio::select! {
            end = jobs.exchange(job, input, output) => end,
            stop = danger => Err(stop.failure.into()),
        }
    }

    /// What the model is told beside its prompt.
    pub(super) fn briefing(&self, kind: TurnKind, instructions: &[String]) -> Result<String> {
        let mut paragraphs = Vec::from_iter(self.state.briefing(kind));
        if let Some(work) = &self.work {
            paragraphs.push(briefing::history(self.state.git_history));
            paragraphs.extend(briefing::left_out(&self.left_out));
            paragraphs.extend(briefing::edits(&self.state.unreported_edits, &self.conflicts));
            paragraphs.extend(briefing::project_instructions(work.baseline())?);
        }
        paragraphs.extend_from_slice(instructions);
        Ok(paragraphs.join("\n\n"))
    }

    fn guarded(&mut self) -> Guarded<'_, impl Future<Output = Stop>> {
        let Self { state, stored, brain, services, work, guard_link, .. } = self;
        let brain = &*brain;
        let services = &*services;
        let waits = scheduling::report_waits(&services.control, state.id.clone(), services.observer);
        let guard = match (work, stored.as_deref(), state.claim().cloned()) {
            (Some(work), Some(stored), Some(claim)) => {
                Some(Guard { work, claim, state, stored, link: guard_link, brain, services })
            }
            _ => None,
        };
        let danger = async move {
            let warn = |message: &str| services.observer.observe(SessionEvent::RenewalFailed(message));
            tokio::select! {
                threat = guard::watch(guard) => threat.into(),
                () = services.taken_over.cancelled() => {
                    Stop { ending: Ending::Failed, failure: Failure::failed(TakenOver) }
                }
                never = brain.lease.warn_of_failures(warn) => match never {},
                never = waits => match never {},
            }
        };
        // This future is large, and each caller would hold a copy of it on the stack.
        Guarded { jobs: &brain.jobs, danger: Box::pin(danger) }
    }

    /// The store of a session that can be continued by its name.
    pub(super) fn named(&self) -> Option<&dyn LockedSession> {
        self.stored.as_deref().filter(|_| self.afterwards == Afterwards::Continue)
    }

    pub(super) fn shell(&self) -> Result<Shell<'_>> {
        Ok(Shell { jobs: &self.brain.jobs, claim: self.claim()? })
    }

    pub(super) fn save(&self) -> Result<()> {
        match &self.stored {
            Some(stored) => stored.save_state(&self.state),
            None => Ok(()),
        }
    }

    /// Saves a state that says whether there is work to collect, which whoever finds this process dead must know.
    pub(super) async fn save_and_deliver(&self) -> Result<()> {
        self.save()?;
        match self.services.delivery {
            Some(delivery) => delivery.deliver_session().await,
            None => Ok(()),
        }
    }

    pub(super) fn report(&self, event: SessionEvent) {
        self.services.observer.observe(event);
    }
}

/// What a job needs in order to run while its work is looked after.
struct Guarded<'a, Danger> {
    jobs: &'a Jobs,
    /// Must be polled while the job runs, and resolves when the job has to stop.
    danger: Danger,
}
