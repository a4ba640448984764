//! Chooses the audit records that the user asked to see.

use std::time::Duration;

use jiff::Timestamp;

use crate::shared::audit::{AuditRecord, Decision};
use crate::shared::ids::SessionId;

/// A record is shown if it meets every condition that is set.
#[derive(Debug, Default)]
pub struct Filter {
    /// A session's id, or its name.
    pub session: Option<String>,
    pub tool: Option<String>,
    pub only_denied: bool,
    pub max_age: Option<Duration>,
}

impl Filter {
    pub fn includes_session(&self, id: &SessionId) -> bool {
        let Some(wanted) = &self.session else { return true };
        // An id is the session's name, a dash and random digits.
        let name = id.as_str().rsplit_once('-').map(|(name, _digits)| name);
        id.as_str() == wanted || name == Some(wanted)
    }

    pub fn includes(&self, record: &AuditRecord, now: Timestamp) -> bool {
        if self.only_denied && matches!(record.decision, Decision::Allow | Decision::Wait) {
            return false;
        }
        self.includes_session(&record.session)
            && self.tool.as_ref().is_none_or(|tool| *tool == record.tool)
            && self.max_age.is_none_or(|max_age| record.time >= now - max_age)
    }
}
