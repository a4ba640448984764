//! A session's checkpoints: the change sets that hold its work so far, each of which replaces the one before.

use anyhow::Result;

use crate::operator::changes::{ChangeSet, ChangeSetStore};
use crate::shared::ids::SessionId;

pub struct Checkpoints<'a> {
    pub sets: &'a ChangeSetStore,
    pub session: &'a SessionId,
}

impl Checkpoints<'_> {
    pub fn newest(&self) -> Result<Option<ChangeSet>> {
        Ok(self.sets.checkpoints_of(self.session)?.pop())
    }

    /// Makes the checkpoints last, because the work that they hold can no longer be fetched. Returns the newest.
    pub fn keep(&self) -> Result<Option<ChangeSet>> {
        let mut checkpoints = self.sets.checkpoints_of(self.session)?;
        for checkpoint in &mut checkpoints {
            checkpoint.make_lasting()?;
        }
        Ok(checkpoints.pop())
    }

    /// Removes the checkpoints that `successor` has made out of date, but for those that the user has applied.
    ///
    /// There is no successor when the workspace no longer differs from the folder.
    pub fn remove_before(&self, successor: Option<&ChangeSet>) -> Result<()> {
        for mut checkpoint in self.sets.checkpoints_of(self.session)? {
            if checkpoint.is_applied() {
                checkpoint.make_lasting()?;
            } else if successor.is_none_or(|successor| successor.id != checkpoint.id) {
                self.sets.remove(&checkpoint.id)?;
            }
        }
        Ok(())
    }
}
