//! Runs a session: does what its state calls for, and feeds what it finds back into that state.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use tokio::task::block_in_place;

use super::control::{self, SandboxControl};
use super::events::{Activity, ActivityGuard, SessionEvent};
use super::history::{self, AuditHealth, ConversationSource};
use super::options::{SessionOptions, SessionServices, TurnLimits};
use super::project;
use super::state::{Conversation, Disruption, Loss, Offers, SessionState, Stage, Storage, TurnKind};
use super::store::LockedSession;
use super::workspace::Workspace;
use crate::operator::changes::{CollectedChanges, LeftOut, Snapshot};
use crate::operator::settings::Size;
use crate::operator::target::connection::{BrainConnection, Jobs};
use crate::operator::turn::{self, TurnEvent, TurnReport};
use crate::operator::ui::Failure;
use crate::shared::ids::ClaimName;
use crate::shared::link::jobs::{ClaimSandbox, Turn};
use crate::shared::signals::Signals;
use crate::shared::text::{causes, duration};

/// A session while `bh` is connected to it.
pub struct ActiveSession<'a> {
    state: SessionState,
    /// Only a named session is stored.
    stored: Option<Box<dyn LockedSession>>,
    brain: BrainConnection,
    services: SessionServices<'a>,
    /// What the sandbox's changes are measured against, once it has been given the folder.
    baseline: Option<Snapshot>,
    left_out: LeftOut,
}

/// The two steps that end a session. Either can fail.
pub struct SessionEnd {
    /// `None` if no folder reached the sandbox.
    pub changes: Result<Option<CollectedChanges>>,
    pub closed: Result<()>,
}

impl<'a> ActiveSession<'a> {
    pub async fn open(options: SessionOptions<'_>, services: SessionServices<'a>) -> Result<Self> {
        let state = options.initial_state()?;
        let SandboxControl { kube, namespace, .. } = &services.control;
        let brain = BrainConnection::open(kube, namespace, options.link(&state), services.audit_logs.clone()).await?;
        Ok(Self::new(state, options.kind.into_stored(), brain, services))
    }

    pub(super) fn new(
        state: SessionState,
        stored: Option<Box<dyn LockedSession>>,
        brain: BrainConnection,
        services: SessionServices<'a>,
    ) -> Self {
        Self { state, stored, brain, services, baseline: None, left_out: LeftOut::default() }
    }

    pub fn state(&self) -> &SessionState {
        &self.state
    }

    pub fn jobs(&self) -> &Jobs {
        &self.brain.jobs
    }

    /// What this run left out when it packed the folder.
    pub fn left_out(&self) -> &LeftOut {
        &self.left_out
    }

    pub fn claim(&self) -> Result<&ClaimName> {
        self.state.claim().context("the session has no sandbox")
    }

    /// Gives the session its sandbox, with the folder in it.
    pub async fn prepare(&mut self) -> Result<()> {
        if let Some(stored) = &self.stored {
            self.baseline = stored.baseline()?;
        }
        if self.baseline.is_none() {
            // The folder is packed first, so that one which is too large is refused before anything is claimed.
            let packed = self.pack_folder()?;
            self.claim_sandbox().await?;
            return self.upload(packed).await;
        }
        self.claim_sandbox().await?;
        if self.workspace()?.is_empty().await? {
            return self.upload_again().await;
        }
        self.report(SessionEvent::WorkspaceKept);
        Ok(())
    }

    /// Makes sure that the next turn continues the conversation and the policy's history.
    pub async fn restore_history(&mut self) -> Result<()> {
        let Some(stored) = &self.stored else { return Ok(()) };
        let audit = history::sync_audit_log(self.jobs(), &*self.services.audit_logs, &self.state.id).await?;
        if audit == AuditHealth::InDoubt {
            self.report(SessionEvent::AuditInDoubt);
        }
        let stage = self.state.conversation.stage;
        if stage == Stage::NotStarted {
            return Ok(());
        }
        match history::restore_conversation(self.jobs(), stored.as_ref(), &self.state.conversation.id).await? {
            ConversationSource::Brain => {}
            ConversationSource::Store => {
                self.report(SessionEvent::ConversationRestored);
                if stage == Stage::Unsaved {
                    self.report(SessionEvent::LastTurnLost);
                }
            }
            ConversationSource::Nowhere => {
                self.state.conversation = Conversation::new(turn::new_conversation());
                self.save()?;
                let name = stored.name();
                let lost =
                    format!("the conversation of session {name} is lost: the brain restarted before it was saved");
                bail!(Failure::failed(lost).hint("run this again to start a new conversation in the same sandbox"));
            }
        }
        Ok(())
    }

    /// Looks at the sandbox before a turn of a chat, since it may have been lost while the user was thinking.
    ///
    /// A failure to look is no reason to end the conversation, so it is only reported.
    pub async fn recheck_sandbox(&mut self) {
        if let Err(error) = self.repair_sandbox().await {
            self.report(SessionEvent::SandboxUnchecked(&error));
        }
    }

    /// Runs the conversation's next turn. The report has the cost of this turn alone.
    pub async fn turn(
        &mut self,
        prompt: String,
        limits: TurnLimits,
        interrupted: impl Future<Output = ()>,
    ) -> Result<TurnReport> {
        let kind = self.state.conversation.begin_turn();
        self.save()?;
        let turn = Turn {
            max_turns: limits.max_turns,
            max_budget_usd: limits.max_budget_usd,
            resume: kind == TurnKind::Later,
            briefing: self.state.briefing(kind),
            sandbox: self.state.claim().cloned(),
            ..Turn::new(prompt, self.state.conversation.id.clone())
        };
        let working = ActivityGuard::begin(self.services.observer, Activity::Turn);
        let observe = |event: TurnEvent| self.report(SessionEvent::Turn(event));
        let mut report = turn::run(self.jobs(), turn, limits.timeout, interrupted, observe).await?;
        drop(working);

        if report.outcome.is_ok() {
            self.state.turn_succeeded();
        }
        if let Some(total) = report.cost_usd {
            report.cost_usd = Some(self.state.conversation.charge(total));
        }
        let conversation = &self.state.conversation.id;
        let in_brain = history::save_conversation(self.jobs(), self.stored.as_deref(), conversation).await?;
        self.state.conversation.end_turn(kind, in_brain);
        self.save()?;
        Ok(report)
    }

    /// Collects the changes, then ends the session. If they cannot be collected, the sandbox stays.
    pub async fn collect_and_close(mut self, signals: &mut Signals) -> SessionEnd {
        signals.forget_ctrl_c();
        match signals.interrupt(self.collect_changes()).await {
            Ok(changes) => SessionEnd { changes: Ok(changes), closed: signals.interrupt(self.close()).await },
            Err(error) => SessionEnd { changes: Err(self.keep_after_failure(error).await), closed: Ok(()) },
        }
    }

    pub async fn close(&self) -> Result<()> {
        if self.stored.is_some() && self.state.sandbox.is_none() {
            // The session was stopped while it waited for a sandbox, which the next run would not know as its own.
            self.brain.close_and_release().await?;
            return Ok(());
        }
        self.extend_stored_claims().await?;
        let released = self.brain.close().await?;
        if let Some(stored) = &self.stored {
            self.report(SessionEvent::Stored(stored.name()));
        } else if self.brain.options.keep {
            self.report(SessionEvent::Kept(Duration::from_secs(self.brain.config.limits.lease_seconds)));
        } else if self.state.sandbox.is_none() && !released.is_empty() {
            self.report(SessionEvent::Released(&released));
        }
        Ok(())
    }

    async fn repair_sandbox(&mut self) -> Result<()> {
        self.claim_sandbox().await?;
        let may_lack_folder = self.baseline.is_some() && self.state.unreported_loss == Some(Loss::Files);
        if may_lack_folder && self.workspace()?.is_empty().await? {
            self.upload_again().await?;
        }
        Ok(())
    }

    /// Connects to the session's sandbox, or to a new one if it has none.
    async fn claim_sandbox(&mut self) -> Result<()> {
        let storage = self.wake_known_sandbox().await?;
        self.save()?;
        let ready_seconds = self.services.control.wait_timeout.as_secs();
        let found = self.jobs().call(ClaimSandbox { claim: self.state.claim().cloned(), ready_seconds }).await?;
        if let Some(disruption) = self.state.sandbox_seen(found, storage, Timestamp::now()) {
            self.report(SessionEvent::SandboxDisrupted(disruption));
        }
        self.save()?;
        self.extend_stored_claims().await
    }

    /// Resumes the session's sandbox if it is suspended, or forgets it if it is gone. Says where its files were.
    async fn wake_known_sandbox(&mut self) -> Result<Storage> {
        if self.state.sandbox.is_none() {
            return Ok(Storage::Memory);
        }
        let Some(sandbox) = self.services.control.own_sandbox(&self.state).await? else {
            self.state.sandbox_expired();
            self.report(SessionEvent::SandboxDisrupted(Disruption::Expired));
            return Ok(Storage::Memory);
        };
        let storage = control::storage(&sandbox);
        if control::is_suspended(&sandbox) {
            let _resuming = ActivityGuard::begin(self.services.observer, Activity::ResumingSandbox);
            self.services.control.resume(&[sandbox]).await?;
        }
        Ok(storage)
    }

    /// A named session must last even if this process is killed, so its claims get their whole time in advance.
    async fn extend_stored_claims(&self) -> Result<()> {
        if self.stored.is_some() {
            self.brain.extend_claims(self.services.session_ttl).await?;
        }
        Ok(())
    }

    fn pack_folder(&mut self) -> Result<Option<Snapshot>> {
        let Some(folder) = &self.state.folder else { return Ok(None) };
        let max_bytes = self.brain.config.limits.workspace.parse().map_or(u64::MAX, |size: Size| size.bytes());
        let sets = (self.services.open_change_sets)()?;
        let packed = project::pack(folder, max_bytes, self.stored.as_deref(), &sets, self.services.observer)?;
        self.left_out = packed.left_out;
        Ok(Some(packed.snapshot))
    }

    /// A snapshot becomes the baseline only once all of it is in the sandbox.
    async fn upload(&mut self, packed: Option<Snapshot>) -> Result<()> {
        let Some(snapshot) = packed else { return Ok(()) };
        self.workspace()?.upload(&snapshot).await?;
        if let Some(stored) = &self.stored {
            stored.save_baseline(&snapshot)?;
        }
        self.baseline = Some(snapshot);
        self.save()
    }

    async fn upload_again(&mut self) -> Result<()> {
        self.report(SessionEvent::WorkspaceLost);
        self.state.offers = Offers::default();
        let packed = self.pack_folder()?;
        self.upload(packed).await
    }

    /// Stores what differs between the sandbox and the folder as it was sent, less what has been accepted since.
    pub(super) async fn collect_changes(&mut self) -> Result<Option<CollectedChanges>> {
        let Some(folder) = self.state.folder.clone() else { return Ok(None) };
        let Some(mut baseline) = self.baseline.take() else { return Ok(None) };
        let sets = (self.services.open_change_sets)()?;
        let returned = sets.temporary_archive()?;
        self.workspace()?.download(&returned, baseline.archive.metadata()?.len()).await?;
        project::advance_baseline(&mut baseline, &folder, &mut self.state.offers, &sets)?;
        if let Some(stored) = &self.stored {
            stored.save_baseline(&baseline)?;
        }
        let collected = block_in_place(|| sets.collect(&folder, &baseline, returned))?;
        if let Some(set) = &collected.set {
            self.state.offers.add(&set.id, &set.manifest.changes);
        }
        self.save()?;
        Ok(Some(collected))
    }

    /// When the changes cannot be collected, the sandbox is the only copy of the work, so it is not released.
    async fn keep_after_failure(self, error: anyhow::Error) -> anyhow::Error {
        let Some(claim) = self.state.claim() else { return error };
        let failure = Failure::of(&error.context("the changes could not be collected"));
        if let Err(error) = self.brain.close_and_keep(self.services.session_ttl).await {
            tracing::warn!(%claim, error = causes(error.as_ref()), "session: the sandbox may not be kept");
            return failure.into();
        }
        let time = duration(self.services.session_ttl.as_secs() as i64);
        failure.hint(format!("claim {claim} is kept for up to {time}; copy from its pod with kubectl")).into()
    }

    fn workspace(&self) -> Result<Workspace<'_>> {
        Ok(Workspace { jobs: self.jobs(), claim: self.claim()?, observer: self.services.observer })
    }

    fn save(&self) -> Result<()> {
        match &self.stored {
            Some(stored) => stored.save_state(&self.state),
            None => Ok(()),
        }
    }

    fn report(&self, event: SessionEvent) {
        self.services.observer.observe(event);
    }
}
