//! The operator's ceilings on the number of sandboxes.

use super::error::SandboxError;
use crate::shared::config::Limits;

/// The claims that exist once a new one has been made.
pub struct ClaimCount {
    /// The names of the session's other claims.
    pub held_by_session: Vec<String>,
    /// How many claims the install has, the new one included.
    pub in_install: usize,
}

impl ClaimCount {
    /// Whether the new claim may stay.
    pub fn check(self, limits: &Limits) -> Result<(), SandboxError> {
        if self.held_by_session.len() >= limits.sandboxes_per_session {
            return Err(SandboxError::SessionCeiling { max: limits.sandboxes_per_session, held: self.held_by_session });
        }
        if self.in_install > limits.sandboxes_per_install {
            return Err(SandboxError::InstallCeiling { max: limits.sandboxes_per_install });
        }
        Ok(())
    }
}
