//! The name of a change set.

use serde::{Deserialize, Serialize};

use crate::shared::digest::{is_sha256, sha256};

/// How many digits of an id a person is shown.
const SHORT_DIGITS: usize = 20;

/// The SHA-256 of a change set's manifest. Whoever approves an id thereby approves every byte of the set.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ChangeSetId(String);

#[derive(Debug, thiserror::Error)]
#[error("a change set's id has 64 hexadecimal digits")]
pub struct InvalidChangeSetId;

impl ChangeSetId {
    pub(super) fn of_manifest(manifest: &[u8]) -> Self {
        Self(sha256(manifest))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The first digits, for messages.
    pub fn short(&self) -> &str {
        &self.0[..SHORT_DIGITS]
    }
}

impl TryFrom<String> for ChangeSetId {
    type Error = InvalidChangeSetId;

    fn try_from(id: String) -> Result<Self, InvalidChangeSetId> {
        if is_sha256(&id) { Ok(Self(id)) } else { Err(InvalidChangeSetId) }
    }
}
