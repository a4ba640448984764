//! Turns the work in a sandbox into change sets: checkpoints while it goes on, and a lasting set at its end.

use std::path::PathBuf;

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
    Change, ChangeSet, ChangeSetStore, CollectedChanges, FetchPlan, KnownFiles, Returned, Snapshot,
};
use crate::shared::ids::SessionId;

/// A folder that is in a sandbox, and what is needed to tell what has changed there.
pub struct Work {
    session: SessionId,
    folder: PathBuf,
    baseline: Snapshot,
    known: KnownFiles,
    sets: ChangeSetStore,
    /// Whether the workspace, when it was last seen, was still the one that the folder was sent to.
    has_marker: bool,
    /// The last checkpoint of a workspace that has since been wiped or replaced.
    salvaged: Option<ChangeSet>,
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
        let Some(folder) = state.folder.clone() else { return Ok(None) };
        let Some(baseline) = stored.baseline()? else { return Ok(None) };
        let known = stored.known_files()?;
        Ok(Some(Self::new(state.id.clone(), folder, baseline, known, sets)))
    }

    pub fn new(
        session: SessionId,
        folder: PathBuf,
        baseline: Snapshot,
        known: KnownFiles,
        sets: ChangeSetStore,
    ) -> Self {
        Self { session, folder, baseline, known, sets, has_marker: true, salvaged: None }
    }

    pub fn checkpoints(&self) -> Checkpoints<'_> {
        Checkpoints { sets: &self.sets, session: &self.session }
    }

    pub fn has_marker(&self) -> bool {
        self.has_marker
    }

    /// Gives up on the workspace, and returns the set that holds the latest of its work.
    pub fn salvage(&mut self) -> Result<Option<ChangeSet>> {
        let newest = self.checkpoints().keep()?;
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
        if baseline::advance(&mut self.baseline, &self.folder, &mut state.offers, &self.sets)? {
            stored.save_baseline(&self.baseline)?;
        }
        let returned = self.fetch_with_retries(workspace, occasion).await?;
        if self.may_have_lost_work(&returned)?
            && let Some(checkpoint) = self.checkpoints().keep()?
        {
            workspace.observer.observe(SessionEvent::Salvaged(&checkpoint));
            self.salvaged = Some(checkpoint);
        }
        self.has_marker = returned.has_marker();

        let checkpoint_of = (occasion != Occasion::End).then_some(&self.session);
        let mut collected =
            block_in_place(|| self.sets.collect(&self.folder, &self.baseline, &returned, checkpoint_of))?;
        self.checkpoints().remove_before(collected.set.as_ref())?;
        if let Some(set) = &collected.set {
            state.offers.add(&set.id, &set.manifest.changes);
        }
        stored.save_state(state)?;
        stored.save_known_files(&self.known)?;
        if occasion == Occasion::End {
            collected.set = collected.set.or(self.salvaged.take());
        }
        Ok(collected)
    }

    /// Without its marker, a workspace may be a new one. A file that is missing there need not have been deleted.
    fn may_have_lost_work(&self, returned: &Returned) -> Result<bool> {
        if returned.has_marker() {
            return Ok(false);
        }
        let Some(checkpoint) = self.checkpoints().newest()? else { return Ok(false) };
        let is_missing = |change: &Change| change.after.is_some() && !returned.has(&change.path);
        Ok(self.has_marker || checkpoint.manifest.changes.iter().any(is_missing))
    }

    async fn fetch_with_retries(&mut self, workspace: &Workspace<'_>, occasion: Occasion) -> Result<Returned> {
        let script_failed = |outcome: &Result<Returned>| outcome.as_ref().is_err_and(anyhow::Error::is::<ScriptFailed>);
        let mut outcome = self.fetch(workspace, Churn::Refuse).await;
        if script_failed(&outcome) {
            outcome = self.fetch(workspace, Churn::Accept).await;
        }
        if script_failed(&outcome) && occasion != Occasion::DuringTurn {
            workspace.make_readable().await?;
            outcome = self.fetch(workspace, Churn::Accept).await;
        }
        outcome
    }

    async fn fetch(&mut self, workspace: &Workspace<'_>, churn: Churn) -> Result<Returned> {
        let archive = self.sets.temporary_archive()?;
        let Some(listing) = workspace.list(&self.folder, &self.baseline, churn).await? else {
            workspace.pack_all(&archive, self.baseline.archive.metadata()?.len(), churn).await?;
            return block_in_place(|| Returned::whole(archive));
        };
        let checkpoint = self.checkpoints().newest()?.filter(|checkpoint| checkpoint.check_content().is_ok());
        let plan = FetchPlan::new(listing, &self.baseline, &self.known, checkpoint.as_ref())?;
        workspace.pack_some(&plan, &archive, churn).await?;
        block_in_place(|| plan.complete(archive, &mut self.known))
    }
}
