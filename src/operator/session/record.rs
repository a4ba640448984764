//! A session's state as it is stored. Released versions of `bh` read these fields, so none may change.

use std::collections::BTreeMap;
use std::ops::Not;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::state::{Conversation, Input, Loss, Offers, SessionState, Stage, Uncollected};
use super::store::SessionName;
use crate::operator::changes::{ChangeSetId, FileState, GitHistory};
use crate::shared::agents::AgentName;
use crate::shared::ids::{ClaimName, ConversationId, HistoryName, SessionId};
use crate::shared::link::jobs::SandboxIdentity;
use crate::shared::role::RoleName;

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionRecord {
    format: u32,
    id: SessionId,
    conversation: ConversationId,
    #[serde(rename = "has_spoken")]
    conversation_started: bool,
    claim: Option<ClaimName>,
    pod_uid: Option<String>,
    started: Option<Timestamp>,
    #[serde(rename = "untold")]
    unreported_loss: Option<Loss>,
    folder: Option<PathBuf>,
    offered: Vec<ChangeSetId>,
    offered_versions: BTreeMap<String, Vec<Option<FileState>>>,
    turn_unsaved: bool,
    cost_usd: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    uncollected: Option<Uncollected>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    git_history: Option<GitHistory>,
    /// This is left out while it equals `cost_usd`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    spent_usd: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unreported_edits: Vec<String>,
    #[serde(default, skip_serializing_if = "RoleName::is_default")]
    role: RoleName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    input: Option<Input>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    agent: Option<AgentName>,
    #[serde(default, skip_serializing_if = "Not::not")]
    is_folder_elsewhere: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    history: Option<HistoryName>,
}

impl SessionRecord {
    /// Fails unless a record from a team's store is safe to use as the session of this name.
    pub(super) fn check(&self, name: &SessionName) -> Result<()> {
        ensure!(self.format == FORMAT, "it has format {}, and this bh reads format {FORMAT}", self.format);
        // The id says whose sandboxes a deletion releases.
        let named_by = self.id.as_str().rsplit_once('-').map(|(name, _random)| name);
        ensure!(self.id.as_str() == name.as_str() || named_by == Some(name.as_str()), "it has another session's id");
        Ok(())
    }
}

impl From<SessionState> for SessionRecord {
    fn from(state: SessionState) -> Self {
        let sandbox = state.sandbox.as_ref();
        Self {
            format: FORMAT,
            id: state.id,
            conversation: state.conversation.id,
            conversation_started: state.conversation.stage != Stage::NotStarted,
            claim: sandbox.map(|sandbox| sandbox.claim.clone()),
            pod_uid: sandbox.map(|sandbox| sandbox.pod_uid.clone()),
            started: sandbox.and_then(|sandbox| sandbox.started),
            unreported_loss: state.unreported_loss,
            unreported_edits: state.unreported_edits,
            folder: state.folder,
            is_folder_elsewhere: state.is_folder_elsewhere,
            offered: state.offers.pending_sets,
            offered_versions: state.offers.versions,
            turn_unsaved: state.conversation.stage == Stage::Unsaved,
            cost_usd: state.conversation.cost_usd,
            uncollected: state.uncollected,
            git_history: state.git_history,
            role: state.role,
            agent: state.agent,
            history: state.history,
            input: state.input,
            spent_usd: Some(state.conversation.spent_usd).filter(|spent| *spent != state.conversation.cost_usd),
        }
    }
}

impl From<SessionRecord> for SessionState {
    fn from(record: SessionRecord) -> Self {
        let stage = match (record.conversation_started, record.turn_unsaved) {
            (false, _) => Stage::NotStarted,
            (true, true) => Stage::Unsaved,
            (true, false) => Stage::Saved,
        };
        let pod_uid = record.pod_uid.unwrap_or_default();
        let spent_usd = record.spent_usd.unwrap_or(record.cost_usd);
        Self {
            id: record.id,
            conversation: Conversation { id: record.conversation, stage, cost_usd: record.cost_usd, spent_usd },
            sandbox: record.claim.map(|claim| SandboxIdentity { claim, pod_uid, started: record.started }),
            unreported_loss: record.unreported_loss,
            unreported_edits: record.unreported_edits,
            folder: record.folder,
            is_folder_elsewhere: record.is_folder_elsewhere,
            git_history: record.git_history,
            role: record.role,
            agent: record.agent,
            history: record.history,
            input: record.input,
            offers: Offers { pending_sets: record.offered, versions: record.offered_versions },
            uncollected: record.uncollected,
        }
    }
}
