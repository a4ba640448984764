//! A session's checkpoints: the change sets that hold its work so far, each of which replaces the one before.

use anyhow::Result;

use super::state::SessionState;
use crate::operator::changes::{ChangeSet, ChangeSetStore};

pub struct Checkpoints<'a> {
    pub sets: &'a ChangeSetStore,
    pub state: &'a SessionState,
}

impl Checkpoints<'_> {
    pub fn newest(&self) -> Result<Option<ChangeSet>> {
        Ok(self.all()?.pop())
    }

    /// Makes the checkpoints last, because the work that they hold can no longer be fetched. Returns the newest.
    pub fn keep(&self) -> Result<Option<ChangeSet>> {
        let mut checkpoints = self.all()?;
        for checkpoint in &mut checkpoints {
            checkpoint.make_lasting()?;
        }
        Ok(checkpoints.pop())
    }

    /// Removes the checkpoints that `successor` has made out of date, but for those that the user has applied.
    ///
    /// There is no successor when the workspace no longer differs from the folder.
    pub fn remove_before(&self, successor: Option<&ChangeSet>) -> Result<()> {
        for mut checkpoint in self.sets.checkpoints_of(&self.state.id)? {
            if checkpoint.is_applied() {
                checkpoint.make_lasting()?;
            } else if successor.is_none_or(|successor| successor.id != checkpoint.id) {
                self.sets.remove(&checkpoint.id)?;
            }
        }
        Ok(())
    }

    /// The session's own checkpoints, oldest first, or else the set that it shares.
    fn all(&self) -> Result<Vec<ChangeSet>> {
        let own = self.sets.checkpoints_of(&self.state.id)?;
        if !own.is_empty() {
            return Ok(own);
        }
        let shared = self.state.last_checkpoint().and_then(|id| self.sets.load(id).ok());
        Ok(Vec::from_iter(shared))
    }
}
