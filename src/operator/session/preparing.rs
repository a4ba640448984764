//! Gives a session its sandbox with the folder in it, and puts the work on record before any is done.

use std::path::Path;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use tokio::task::block_in_place;
use tokio::time::Instant;

use super::active::ActiveSession;
use super::events::{Activity, ActivityGuard, SessionEvent};
use super::options::Afterwards;
use super::requirements::Room;
use super::shell::Shell;
use super::state::{Disruption, Loss, Offers, Storage, Uncollected};
use super::store::LockedSession;
use super::work::{SentEdits, Work, project_folder};
use super::workspace::Workspace;
use super::{baseline, control, scheduling};
use crate::operator::changes::{GitHistory, Snapshot};
use crate::operator::turn::LimitReached;
use crate::operator::ui::Failure;
use crate::shared::link::jobs::ClaimSandbox;
use crate::shared::text::duration;

impl ActiveSession<'_> {
    pub async fn prepare(&mut self) -> Result<()> {
        // Whatever fails from here on, the work of an earlier run is still collected.
        self.load_work()?;
        // An input that is too large is refused before anything is claimed.
        let input = self.pack_input()?;
        self.prepare_workspace().await?;
        self.send_input(input).await
    }

    async fn prepare_workspace(&mut self) -> Result<()> {
        if self.work.is_none() {
            // The folder is packed first, so that one which is too large is refused before anything is claimed.
            let packed = self.pack_folder()?;
            self.claim_sandbox().await?;
            return self.upload(packed).await;
        }
        self.claim_sandbox().await?;
        if self.lacks_folder().await? {
            return self.upload_again().await;
        }
        self.folder_may_be_newer = true;
        self.put_on_record().await?;
        self.send_git_history().await
    }

    /// Gives the sandbox what the user has changed in the folder. The work can go on without that, so it only warns.
    pub async fn send_local_edits(&mut self) {
        if !self.folder_may_be_newer {
            return;
        }
        if let Err(error) = self.try_to_send_edits().await {
            self.report(SessionEvent::EditsNotSent(&error));
        }
    }

    async fn try_to_send_edits(&mut self) -> Result<()> {
        self.conflicts.clear();
        let SentEdits { paths, conflicts } = self.send_edits().await?;
        if !paths.is_empty() {
            self.report(SessionEvent::EditsSent(&paths));
        }
        if !conflicts.is_empty() {
            self.report(SessionEvent::EditsConflict(&conflicts));
        }
        self.conflicts = conflicts;
        self.state.edits_sent(paths);
        self.save()
    }

    async fn send_edits(&mut self) -> Result<SentEdits> {
        let max_bytes = self.workspace_bytes();
        let (Some(work), Some(stored), Some(claim)) = (&mut self.work, &self.stored, self.state.claim().cloned())
        else {
            return Ok(SentEdits::default());
        };
        let Some(folder) = self.state.local_folder().map(Path::to_owned) else { return Ok(SentEdits::default()) };
        let observer = self.services.observer;
        let _comparing = ActivityGuard::begin(observer, Activity::LookingForEdits);
        let edits = work.find_local_edits(&folder, max_bytes, &mut self.state, stored.as_ref())?;
        self.left_out = edits.left_out().clone();
        let workspace = Workspace { shell: Shell { jobs: &self.brain.jobs, claim: &claim }, observer };
        work.send_edits(edits, &workspace, &self.state, stored.as_ref()).await
    }

    /// Looks at the sandbox before a turn of a chat, since it may have been lost while the user was thinking.
    ///
    /// A failure to look is only reported, unless it leaves the sandbox without the folder.
    pub async fn recheck_sandbox(&mut self) -> Result<()> {
        let Err(error) = self.repair_sandbox().await else { return self.send_input(None).await };
        if self.state.folder.is_some() && self.work.is_none() {
            return Err(error.context("the folder could not be sent again"));
        }
        self.report(SessionEvent::SandboxUnchecked(&error));
        Ok(())
    }

    /// Takes up the work that an earlier run has left in the sandbox, if there is any.
    pub(super) fn load_work(&mut self) -> Result<()> {
        if self.state.folder.is_some() {
            self.work = Work::load(&self.state, self.record()?, (self.services.open_change_sets)()?)?;
        }
        Ok(())
    }

    async fn lacks_folder(&self) -> Result<bool> {
        match &self.work {
            Some(work) => work.is_wiped(&self.workspace()?).await,
            None => self.workspace()?.is_empty().await,
        }
    }

    async fn repair_sandbox(&mut self) -> Result<()> {
        self.claim_sandbox().await?;
        let may_lack_folder = self.state.folder.is_some() && self.state.unreported_loss == Some(Loss::Files);
        if may_lack_folder && self.lacks_folder().await? {
            return self.upload_again().await;
        }
        self.folder_may_be_newer = true;
        self.send_git_history().await
    }

    /// Connects to the session's sandbox, or to a new one if it has none.
    async fn claim_sandbox(&mut self) -> Result<()> {
        let storage = self.wake_known_sandbox().await?;
        self.save()?;
        let ready_seconds = self.services.control.wait_timeout.as_secs();
        let queue_seconds = self.services.queue_time.map(|time| time.as_secs());
        let job = ClaimSandbox { claim: self.state.claim().cloned(), ready_seconds, queue_seconds };
        let waits = scheduling::report_waits(&self.services.control, self.state.id.clone(), self.services.observer);
        let asked = Instant::now();
        let found = tokio::select! {
            found = self.brain.jobs.call(job) => found,
            never = Box::pin(waits) => match never {},
        };
        let found = match self.services.queue_time {
            Some(limit) if asked.elapsed() >= limit => {
                found.with_context(|| LimitReached(format!("it had no sandbox after {}", duration(limit))))?
            }
            _ => found?,
        };
        if let Some(disruption) = self.state.sandbox_seen(found, storage, Timestamp::now()) {
            self.report(SessionEvent::SandboxDisrupted(disruption));
        }
        self.save()?;
        // A named session must last even if this process is killed, so its claims get their whole time in advance.
        if self.afterwards == Afterwards::Continue {
            self.brain.lease.hold_for(self.services.session_ttl).await?;
        }
        Ok(())
    }

    /// Gives the session's sandbox a pod if it lacks one, or forgets it if it is gone. Says where its files were.
    async fn wake_known_sandbox(&mut self) -> Result<Storage> {
        if self.state.sandbox.is_none() {
            return Ok(Storage::Memory);
        }
        let Some(sandbox) = self.services.control.own_sandbox(&self.state).await? else {
            self.state.sandbox_expired();
            self.report(SessionEvent::SandboxDisrupted(Disruption::Expired));
            return Ok(Storage::Memory);
        };
        self.services.wake(&sandbox).await?;
        Ok(control::storage(&sandbox))
    }

    fn pack_folder(&mut self) -> Result<Option<Snapshot>> {
        let Some(folder) = &self.state.folder else { return Ok(None) };
        if let Some(packed) = self.packed_folder.take() {
            return baseline::adopt(packed, self.record()?).map(Some);
        }
        if self.state.is_folder_elsewhere {
            let failure = Failure::usage("the sandbox needs the session's folder again, which is on another machine");
            bail!(failure.hint("give it your own copy, with `bh drive --session NAME --workspace DIR`"));
        }
        let sets = (self.services.open_change_sets)()?;
        let packed = baseline::pack(folder, self.workspace_bytes(), self.record()?, &sets, self.services.observer)?;
        self.left_out = packed.left_out;
        Ok(Some(packed.snapshot))
    }

    /// A snapshot becomes the baseline only once all of it is in the sandbox.
    async fn upload(&mut self, packed: Option<Snapshot>) -> Result<()> {
        let Some(snapshot) = packed else { return Ok(()) };
        let folder = project_folder(&self.state, &snapshot)?.context("the session has no folder")?;
        let known = self.workspace()?.upload(&snapshot).await?;
        self.record()?.save_known_files(&known)?;
        self.record()?.save_baseline(&snapshot)?;
        let sets = (self.services.open_change_sets)()?;
        self.work = Some(Work::new(folder, snapshot, known, sets));
        self.folder_may_be_newer = false;
        self.put_on_record().await?;
        self.send_git_history().await
    }

    /// A repository that the workspace has already may hold the agent's commits, so it stays.
    async fn send_git_history(&self) -> Result<()> {
        let (Some(history), Some(folder), Some(work)) = (self.state.git_history, self.state.local_folder(), &self.work)
        else {
            return Ok(());
        };
        let workspace = self.workspace()?;
        if workspace.prepare_for_git().await? {
            return Ok(());
        }
        let sending = ActivityGuard::begin(self.services.observer, Activity::SendingHistory);
        let archive = (self.services.open_change_sets)()?.temporary_archive()?;
        block_in_place(|| history.pack(folder, &archive)).context("pack the git history")?;
        let file_bytes: u64 = work.baseline().entries.values().map(|entry| entry.state.size).sum();
        if file_bytes + archive.metadata()?.len() > self.workspace_bytes() {
            let failure = Failure::usage("the git history does not fit in the sandbox's workspace");
            bail!(failure.hint("give --git-history a smaller number of commits"));
        }
        workspace.upload_history(&archive).await?;
        drop(sending);
        self.report(SessionEvent::HistorySent);
        let revealed = GitHistory::reveals(folder, &self.left_out)?;
        if !revealed.is_empty() {
            self.report(SessionEvent::HistoryReveals(&revealed));
        }
        if !workspace.has_git().await? {
            self.report(SessionEvent::SandboxLacksGit);
        }
        Ok(())
    }

    async fn upload_again(&mut self) -> Result<()> {
        self.report(SessionEvent::WorkspaceLost);
        if let Some(mut work) = self.work.take()
            && let Some(set) = work.salvage(&self.state)?
        {
            self.report(SessionEvent::Salvaged(&set));
        }
        self.state.offers = Offers::default();
        self.state.uncollected = None;
        let packed = self.pack_folder()?;
        self.upload(packed).await
    }

    /// From here on, `bh changes recover` can fetch the work if this process does not.
    async fn put_on_record(&mut self) -> Result<()> {
        let control = &self.services.control;
        let (extended, namespace_uid, sandbox) = tokio::join!(
            self.brain.lease.hold_for(self.services.session_ttl),
            control.namespace_uid(),
            control.own_sandbox(&self.state),
        );
        extended?;
        self.state.uncollected = Some(Uncollected {
            since: Timestamp::now(),
            namespace: control.namespace.clone(),
            // An operator need not have the right to read namespaces.
            namespace_uid: namespace_uid.ok().flatten(),
            keep: self.afterwards == Afterwards::Keep,
            on_volume: sandbox.ok().flatten().is_some_and(|sandbox| control::storage(&sandbox) == Storage::Volume),
            last_checkpoint: self.state.last_checkpoint().cloned(),
        });
        self.save_and_deliver().await
    }

    fn workspace_bytes(&self) -> u64 {
        Room::of(&self.brain).workspace_bytes()
    }

    fn record(&self) -> Result<&dyn LockedSession> {
        self.stored.as_deref().context("a session with a folder has no record")
    }

    fn workspace(&self) -> Result<Workspace<'_>> {
        Ok(Workspace { shell: self.shell()?, observer: self.services.observer })
    }
}
