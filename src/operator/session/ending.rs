//! Collects a session's work and closes the session. Work that cannot be collected stays on record, and in its sandbox.

use std::time::Duration;

use anyhow::{Result, bail};
use futures::FutureExt;
use http::StatusCode;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use super::active::ActiveSession;
use super::events::{Activity, ActivityGuard, Observer, OnlyNews, SessionEvent};
use super::hold;
use super::options::Afterwards;
use super::shell::{ScriptFailed, Shell};
use super::work::{Occasion, Work};
use super::workspace::Workspace;
use crate::operator::changes::{ChangeSet, CollectedChanges};
use crate::operator::ui::Failure;
use crate::shared::ids::ClaimName;
use crate::shared::kube::SandboxClaim;
use crate::shared::link::jobs::ClaimSandbox;
use crate::shared::signals::Signals;
use crate::shared::text::{causes, duration};
use crate::shared::time::elapsed;

const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
/// A pod that is being ended is not ready, and the brain would wait for it.
const POD_QUESTION_TIMEOUT: Duration = Duration::from_secs(5);

/// What came of the two steps that end a session.
pub struct SessionEnd {
    /// If collecting failed because the sandbox is gone, this holds the last checkpoint.
    pub changes: Option<CollectedChanges>,
    pub collected: Result<()>,
    pub closed: Result<()>,
}

impl SessionEnd {
    /// The end of a session whose sandbox was seen to be gone. `salvaged` is what is left of its work.
    pub(super) fn of_lost_sandbox(claim: &ClaimName, salvaged: Option<ChangeSet>) -> Self {
        let remains = match &salvaged {
            Some(set) => format!("change set {} has the work as it was {} ago", set.id.short(), set.age()),
            None => "no checkpoint holds any of them".to_owned(),
        };
        let failure = Failure::failed(format!("the changes could not be collected: claim {claim} is gone; {remains}"));
        let changes = salvaged.map(|set| CollectedChanges { set: Some(set), ..CollectedChanges::default() });
        Self { changes, collected: Err(failure.into()), closed: Ok(()) }
    }
}

impl ActiveSession<'_> {
    /// Makes a checkpoint after a turn of a chat, since nothing guards the work while the user thinks.
    pub async fn pause(&mut self) {
        let observer = OnlyNews(self.services.observer);
        match self.collect(Occasion::BetweenTurns, &observer).await {
            Ok(_) => self.let_pod_go().await,
            Err(error) => self.report(SessionEvent::CheckpointFailed(&error)),
        }
    }

    pub async fn collect_and_close(mut self, signals: &mut Signals) -> SessionEnd {
        signals.forget_ctrl_c();
        let mut changes = match signals.interrupt(self.collect_changes()).await {
            Ok(changes) => changes,
            Err(error) => return self.end_without_collecting(error, signals).await,
        };
        let collected = signals.interrupt(self.require_original_workspace()).await;
        if collected.is_err() {
            changes.take_if(|changes| changes.set.is_none());
        }
        SessionEnd { changes, collected, closed: signals.interrupt(self.close()).await }
    }

    /// Fails if what was collected came from a new pod that never had the folder.
    async fn require_original_workspace(&self) -> Result<()> {
        let Some(known) = &self.state.sandbox else { return Ok(()) };
        if self.work.as_ref().is_none_or(Work::is_original) {
            return Ok(());
        }
        let question = ClaimSandbox { claim: Some(known.claim.clone()), ready_seconds: 0, queue_seconds: None };
        match timeout(POD_QUESTION_TIMEOUT, self.brain.jobs.call(question)).await {
            Ok(Ok(found)) if found.pod_uid != known.pod_uid => {
                bail!("the sandbox's pod was replaced, and with it went any work that no checkpoint holds")
            }
            _ => Ok(()),
        }
    }

    async fn let_pod_go(&self) {
        if self.work.is_some()
            && let Ok(shell) = self.shell()
        {
            hold::let_go(shell).await;
        }
    }

    /// Ends the session. Its sandbox must hold no work of this run that is still wanted.
    pub async fn close(mut self) -> Result<()> {
        self.guard_link.hang_up().await;
        // The sandbox is the new holder's.
        if self.is_taken_over() {
            self.brain.jobs.hang_up().await;
            return Ok(());
        }
        self.let_pod_go().await;
        match self.afterwards {
            // The session was stopped while it waited for a sandbox, which the next run would not know as its own.
            Afterwards::Continue if self.state.sandbox.is_none() => self.brain.close().await.map(drop),
            Afterwards::Continue => self.leave_for_next_run().await,
            Afterwards::Keep => {
                self.remove_record()?;
                self.leave_until_expiry().await
            }
            Afterwards::Release => {
                self.remove_record()?;
                self.release().await
            }
        }
    }

    async fn leave_for_next_run(&self) -> Result<()> {
        self.brain.jobs.hang_up().await;
        self.brain.lease.hold_for(self.services.session_ttl).await?;
        if let Some(stored) = self.named() {
            self.report(SessionEvent::Stored(stored.name()));
        }
        Ok(())
    }

    async fn leave_until_expiry(&self) -> Result<()> {
        self.brain.jobs.hang_up().await;
        let lease = &self.brain.lease;
        // The claim was given more time only for the sake of its work.
        if self.work.is_some() {
            lease.stop_holding(self.claim()?).await?;
        }
        self.report(SessionEvent::Kept(lease.term()));
        Ok(())
    }

    async fn release(&self) -> Result<()> {
        let released = self.brain.close().await?;
        if self.state.sandbox.is_none() && !released.is_empty() {
            self.report(SessionEvent::Released(&released));
        }
        Ok(())
    }

    fn remove_record(&mut self) -> Result<()> {
        match self.stored.take() {
            Some(stored) => stored.remove(),
            None => Ok(()),
        }
    }

    /// The result is `None` if no folder reached the sandbox.
    pub(super) async fn collect_changes(&mut self) -> Result<Option<CollectedChanges>> {
        let observer = self.services.observer;
        let collected = match self.collect(Occasion::End, observer).await {
            Err(error) if !error.is::<ScriptFailed>() => {
                tracing::info!(error = causes(error.as_ref()), "session: looking for the sandbox again");
                self.find_sandbox_again().await?;
                self.collect(Occasion::End, observer).await?
            }
            outcome => outcome?,
        };
        if let Some(collected) = &collected
            && let Some(delivery) = self.services.delivery
        {
            delivery.deliver_changes(collected.set.as_ref()).await?;
        }
        if self.state.uncollected.take().is_some() {
            self.save_and_deliver().await?;
        }
        Ok(collected)
    }

    /// Takes over from the guard, and collects over the session's own link.
    async fn collect(&mut self, occasion: Occasion, observer: &dyn Observer) -> Result<Option<CollectedChanges>> {
        let (Some(work), Some(stored), Some(claim)) = (&mut self.work, &self.stored, self.state.claim().cloned())
        else {
            return Ok(None);
        };
        let _collecting = ActivityGuard::begin(observer, Activity::Collecting);
        // The guard's link stays open for the next turn, by when the credentials to open another may have expired.
        if occasion == Occasion::End {
            self.guard_link.hang_up().await;
        }
        let workspace = Workspace { shell: Shell { jobs: &self.brain.jobs, claim: &claim }, observer };
        work.collect(&workspace, occasion, &mut self.state, stored.as_ref()).await.map(Some)
    }

    /// The brain may have been replaced, and the sandbox's pod may have failed.
    async fn find_sandbox_again(&mut self) -> Result<()> {
        if self.brain.jobs.is_lost() {
            self.wait_for_brain().await?;
        }
        // Without credentials nothing can be mended, but a second try over the open link may still succeed.
        if let Ok(Some(sandbox)) = self.services.control.own_sandbox(&self.state).await {
            self.services.wake(&sandbox).await?;
        }
        Ok(())
    }

    async fn wait_for_brain(&mut self) -> Result<()> {
        let _waiting = ActivityGuard::begin(self.services.observer, Activity::WaitingForBrain);
        let deadline = Instant::now() + self.services.control.wait_timeout;
        loop {
            match self.services.control.own_claim(&self.state).await {
                Ok(None) => bail!("the sandbox is gone"),
                // No wait renews credentials.
                Err(error) if error.has_status(StatusCode::UNAUTHORIZED) => bail!(error),
                Ok(Some(_)) | Err(_) => {}
            }
            match self.brain.reconnect().await {
                Err(error) if Instant::now() < deadline => {
                    tracing::info!(error = causes(error.as_ref()), "session: no brain answers yet");
                }
                outcome => return outcome,
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }

    /// Says no more of the sandbox than a fresh look at its claim shows.
    async fn end_without_collecting(self, error: anyhow::Error, signals: &mut Signals) -> SessionEnd {
        let error = error.context("the changes could not be collected");
        let Some(claim) = self.state.claim().cloned() else {
            return SessionEnd { changes: None, collected: Err(error), closed: Ok(()) };
        };
        let recover = format!("bh changes recover {claim}");
        let hint = match signals.interrupt(self.keep_claim()).await {
            Ok(None) => return self.end_without_sandbox(&claim, signals).await,
            Ok(Some(kept)) => format!("{recover}; the claim is kept{}", for_how_long(&kept)),
            Err(unseen) => format!("{recover}, if the claim is still there ({unseen:#})"),
        };
        if let Some(work) = &self.work
            && let Ok(Some(checkpoint)) = work.checkpoints(&self.state).newest()
        {
            self.report(SessionEvent::CheckpointRemains(&checkpoint));
        }
        let closed = signals.interrupt(self.brain.jobs.hang_up().map(Ok)).await;
        SessionEnd { changes: None, collected: Err(Failure::of(&error).hint(hint).into()), closed }
    }

    /// Gives the claim its whole time again, and returns it as it then is.
    async fn keep_claim(&self) -> Result<Option<SandboxClaim>> {
        if let Err(error) = self.brain.lease.hold_for(self.services.session_ttl).await {
            tracing::warn!(error = causes(&error), "session: the claim keeps its earlier expiry");
        }
        Ok(self.services.control.own_claim(&self.state).await?)
    }

    async fn end_without_sandbox(mut self, claim: &ClaimName, signals: &mut Signals) -> SessionEnd {
        let salvaged = match self.give_up_work() {
            Ok(salvaged) => salvaged,
            Err(error) => return SessionEnd { changes: None, collected: Err(error), closed: Ok(()) },
        };
        let closed = signals.interrupt(self.close()).await;
        SessionEnd { closed, ..SessionEnd::of_lost_sandbox(claim, salvaged) }
    }

    fn give_up_work(&mut self) -> Result<Option<ChangeSet>> {
        let Some(mut work) = self.work.take() else { return Ok(None) };
        let salvaged = work.salvage(&self.state)?;
        self.state.uncollected = None;
        self.save()?;
        Ok(salvaged)
    }
}

fn for_how_long(claim: &SandboxClaim) -> String {
    let Some(expiry) = claim.expiry() else { return String::new() };
    format!(" for {}", duration(elapsed(Timestamp::now(), expiry)))
}
