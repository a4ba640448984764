//! Turns the work in a sandbox into change sets: checkpoints while it goes on, and a lasting set at its end.

use std::path::Path;

use anyhow::Result;
use tokio::task::block_in_place;

use super::baseline;
use super::checkpoints::Checkpoints;
use super::events::SessionEvent;
use super::shell::ScriptFailed;
use super::state::SessionState;
use super::store::LockedSession;
use super::workspace::{Churn, Workspace};
use crate::operator::changes::{
    Change, ChangeSet, ChangeSetStore, CollectedChanges, FetchPlan, KnownFiles, LocalEdits, ProjectFolder, Returned,
    Snapshot,
};

/// A folder that is in a sandbox, and what is needed to tell what has changed there.
pub struct Work {
    folder: ProjectFolder,
    baseline: Snapshot,
    known: KnownFiles,
    sets: ChangeSetStore,
    /// Whether the workspace, when it was last seen, was still the one that the folder was sent to.
    is_original: bool,
    /// The last checkpoint of a workspace that has since been wiped or replaced.
    salvaged: Option<ChangeSet>,
}

/// What came of sending the user's edits to the sandbox.
#[derive(Debug, Default)]
pub struct SentEdits {
    pub paths: Vec<String>,
    pub conflicts: Vec<String>,
}

/// When work is collected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// The agent is working, so nothing in the sandbox may be touched.
    DuringTurn,
    BetweenTurns,
    End,
}

impl Work {
    /// Takes up the work of a session that has a stored baseline.
    pub fn load(state: &SessionState, stored: &dyn LockedSession, sets: ChangeSetStore) -> Result<Option<Self>> {
        let Some(baseline) = stored.baseline()? else { return Ok(None) };
        let Some(folder) = project_folder(state, &baseline)? else { return Ok(None) };
        let known = stored.known_files()?;
        Ok(Some(Self::new(folder, baseline, known, sets)))
    }

    pub fn new(folder: ProjectFolder, baseline: Snapshot, known: KnownFiles, sets: ChangeSetStore) -> Self {
        Self { folder, baseline, known, sets, is_original: true, salvaged: None }
    }

    pub fn checkpoints<'a>(&'a self, state: &'a SessionState) -> Checkpoints<'a> {
        Checkpoints { sets: &self.sets, state }
    }

    pub fn is_original(&self) -> bool {
        self.is_original
    }

    pub fn baseline(&self) -> &Snapshot {
        &self.baseline
    }

    /// Gives up on the workspace, and returns the set that holds the latest of its work.
    pub fn salvage(&mut self, state: &SessionState) -> Result<Option<ChangeSet>> {
        let newest = self.checkpoints(state).keep()?;
        Ok(newest.or(self.salvaged.take()))
    }

    /// Stores what differs between the sandbox and the folder as it was sent, less what has been accepted since.
    pub async fn collect(
        &mut self,
        workspace: &Workspace<'_>,
        occasion: Occasion,
        state: &mut SessionState,
        stored: &dyn LockedSession,
    ) -> Result<CollectedChanges> {
        self.advance_baseline(state, stored)?;
        let returned = self.read_workspace(workspace, occasion, state).await?;
        if self.may_have_lost_work(&returned, state)?
            && let Some(checkpoint) = self.checkpoints(state).keep()?
        {
            workspace.observer.observe(SessionEvent::Salvaged(&checkpoint));
            self.salvaged = Some(checkpoint);
        }
        self.is_original = returned.is_original;

        let checkpoint_of = (occasion != Occasion::End).then_some(&state.id);
        let mut collected =
            block_in_place(|| self.sets.collect(&self.folder, &self.baseline, &returned, checkpoint_of))?;
        self.checkpoints(state).remove_before(collected.set.as_ref())?;
        state.work_stored_as(collected.set.as_ref());
        stored.save_state(state)?;
        stored.save_known_files(&self.known)?;
        if occasion == Occasion::End {
            collected.set = collected.set.or(self.salvaged.take());
        }
        Ok(collected)
    }

    /// Compares the folder with the baseline. A change that the user has rejected counts as one of their edits.
    pub fn find_local_edits(
        &mut self,
        folder: &Path,
        max_bytes: u64,
        state: &mut SessionState,
        stored: &dyn LockedSession,
    ) -> Result<LocalEdits> {
        // An apply that was killed may have left the folder half changed.
        self.sets.recover_interrupted_applies()?;
        self.advance_baseline(state, stored)?;
        block_in_place(|| LocalEdits::find(folder, &self.baseline, max_bytes))
    }

    pub async fn send_edits(
        &mut self,
        edits: LocalEdits,
        workspace: &Workspace<'_>,
        state: &SessionState,
        stored: &dyn LockedSession,
    ) -> Result<SentEdits> {
        if edits.is_empty() {
            return Ok(SentEdits::default());
        }
        let in_sandbox = self.read_workspace(workspace, Occasion::BetweenTurns, state).await?;
        let archive = self.sets.temporary_archive()?;
        let update = block_in_place(|| edits.into_update(&self.baseline, &in_sandbox, archive))?;
        workspace.update(&update).await?;
        update.advance(&mut self.baseline)?;
        stored.save_baseline(&self.baseline)?;
        Ok(SentEdits { paths: update.paths(), conflicts: update.conflicts })
    }

    fn advance_baseline(&mut self, state: &mut SessionState, stored: &dyn LockedSession) -> Result<()> {
        let Some(folder) = self.folder.if_here() else { return Ok(()) };
        if baseline::advance(&mut self.baseline, folder, &mut state.offers, &self.sets)? {
            stored.save_baseline(&self.baseline)?;
            stored.save_state(state)?;
        }
        Ok(())
    }

    async fn read_workspace(
        &mut self,
        workspace: &Workspace<'_>,
        occasion: Occasion,
        state: &SessionState,
    ) -> Result<Returned> {
        let mut returned = self.fetch_with_retries(workspace, occasion, state).await?;
        let on_volume = state.uncollected.as_ref().is_some_and(|uncollected| uncollected.on_volume);
        let sent = &self.baseline.entries;
        returned.is_original = if returned.is_empty() && sent.len() > 1 {
            false
        } else if on_volume && (sent.is_empty() || sent.keys().any(|path| returned.has(path))) {
            // A volume outlasts the pod that had the marker.
            true
        } else {
            // The marker is looked for last, so that a pod which is replaced meanwhile is seen to be.
            workspace.has_marker().await?
        };
        Ok(returned)
    }

    /// Whether the sandbox needs the whole folder again. To delete a project's only file is not to wipe it.
    pub async fn is_wiped(&self, workspace: &Workspace<'_>) -> Result<bool> {
        if !workspace.is_empty().await? {
            return Ok(false);
        }
        Ok(self.baseline.entries.len() > 1 || !workspace.has_marker().await?)
    }

    /// A file that is missing from a new workspace need not have been deleted.
    fn may_have_lost_work(&self, returned: &Returned, state: &SessionState) -> Result<bool> {
        if returned.is_original {
            return Ok(false);
        }
        let Some(checkpoint) = self.checkpoints(state).newest()? else { return Ok(false) };
        let is_missing = |change: &Change| change.after.is_some() && !returned.has(&change.path);
        Ok(self.is_original || checkpoint.manifest.changes.iter().any(is_missing))
    }

    async fn fetch_with_retries(
        &mut self,
        workspace: &Workspace<'_>,
        occasion: Occasion,
        state: &SessionState,
    ) -> Result<Returned> {
        let script_failed = |outcome: &Result<Returned>| outcome.as_ref().is_err_and(anyhow::Error::is::<ScriptFailed>);
        let mut outcome = self.fetch(workspace, Churn::Refuse, state).await;
        if script_failed(&outcome) {
            outcome = self.fetch(workspace, Churn::Accept, state).await;
        }
        if script_failed(&outcome) && occasion != Occasion::DuringTurn {
            workspace.make_readable().await?;
            outcome = self.fetch(workspace, Churn::Accept, state).await;
        }
        outcome
    }

    async fn fetch(&mut self, workspace: &Workspace<'_>, churn: Churn, state: &SessionState) -> Result<Returned> {
        let archive = self.sets.temporary_archive()?;
        let Some(listing) = workspace.list(self.folder.rules(), &self.baseline, churn).await? else {
            workspace.pack_all(&archive, self.baseline.archive.metadata()?.len(), churn).await?;
            return block_in_place(|| Returned::whole(archive));
        };
        let checkpoint = self.checkpoints(state).newest()?.filter(|checkpoint| checkpoint.check_content().is_ok());
        let plan = FetchPlan::new(listing, &self.baseline, &self.known, checkpoint.as_ref())?;
        workspace.pack_some(&plan, &archive, churn).await?;
        block_in_place(|| plan.complete(archive, &mut self.known))
    }
}

pub fn project_folder(state: &SessionState, baseline: &Snapshot) -> Result<Option<ProjectFolder>> {
    match state.folder.clone() {
        Some(folder) if state.is_folder_elsewhere => ProjectFolder::elsewhere(folder, baseline).map(Some),
        folder => Ok(folder.map(ProjectFolder::Here)),
    }
}
