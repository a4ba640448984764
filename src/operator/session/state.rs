//! What is known about a session, and how each thing that happens changes that. Nothing here does I/O or reads a clock.

use std::collections::BTreeMap;
use std::ops::Not;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::operator::changes::{Change, ChangeSet, ChangeSetId, FileState, GitHistory};
use crate::shared::agents::AgentName;
use crate::shared::ids::{ClaimName, ConversationId, HistoryName, SessionId};
use crate::shared::link::agent::Cost;
use crate::shared::link::jobs::{Presence, SandboxIdentity};
use crate::shared::role::RoleName;
use crate::shared::time::elapsed;
use crate::shared::uptime::restarted_since;

#[cfg(test)]
mod tests;

/// Each checkpoint can offer another version of a file, so the oldest are forgotten.
const MAX_OFFERED_VERSIONS: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct SessionState {
    /// The label on the session's claims, and its name in audit logs.
    pub id: SessionId,
    /// A session keeps the role that it began with, since its sandbox and its history are that role's.
    pub role: RoleName,
    /// A session without this has the built-in agent. No agent can continue the conversation of another.
    pub agent: Option<AgentName>,
    /// The history that the session was last told to share.
    pub history: Option<HistoryName>,
    pub conversation: Conversation,
    /// The sandbox as it was last seen. There is none before the first claim, and after a claim has expired.
    pub sandbox: Option<SandboxIdentity>,
    /// What the sandbox has lost that the model has not been told of.
    pub unreported_loss: Option<Loss>,
    /// The paths at which the sandbox has got the user's version, and the model has not been told so.
    pub unreported_edits: Vec<String>,
    /// The folder on the operator's machine that the session works on.
    pub folder: Option<PathBuf>,
    /// That machine is another one, so nothing at that path is read here.
    pub is_folder_elsewhere: bool,
    /// How much of that folder's history each of the session's sandboxes gets.
    pub git_history: Option<GitHistory>,
    pub input: Option<Input>,
    pub offers: Offers,
    /// This is set from before any work is done in the sandbox until its changes have been collected.
    pub uncollected: Option<Uncollected>,
}

/// The folder that a session's sandbox has at `/input`. The fields are a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub folder: PathBuf,
    /// The UID of the pod that has all of it. A later pod starts without.
    pub sent_to: Option<String>,
    /// The folder is on another machine.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_elsewhere: bool,
}

/// Where work is waiting to be collected, and since when. The fields are a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Uncollected {
    pub since: Timestamp,
    pub namespace: String,
    /// This tells the install from one of the same name in another cluster.
    pub namespace_uid: Option<String>,
    /// The user has asked that the sandbox stay once its work is collected.
    #[serde(default)]
    pub keep: bool,
    /// The workspace was seen to be on a volume, so it outlasts a pod.
    #[serde(default)]
    pub on_volume: bool,
    /// The set with the work so far. A set that is shared with another session may not name this one as its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_checkpoint: Option<ChangeSetId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Conversation {
    pub id: ConversationId,
    pub stage: Stage,
    /// The total that the agent last reported.
    pub cost_usd: f64,
    /// The sum of the turns' costs, which the agent's total falls short of once it has started to count again.
    pub spent_usd: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    NotStarted,
    /// A turn has begun that the saved copy of the conversation does not hold.
    Unsaved,
    Saved,
}

/// The variants are ordered by severity: to lose the files is to lose the processes too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    Processes,
    Files,
}

/// The changes that the user has been offered since the folder was last sent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Offers {
    /// The ids of the change sets that are not known to be applied.
    pub pending_sets: Vec<ChangeSetId>,
    /// What was offered for each path, where `None` is a deletion. This outlasts a set that is dropped.
    pub versions: BTreeMap<String, Vec<Option<FileState>>>,
}

/// Where a sandbox keeps its workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Memory,
    /// A volume outlives the pod.
    Volume,
}

/// What has happened to a sandbox since it was last seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disruption {
    /// The claim is gone.
    Expired,
    PodReplaced(Storage),
    /// The pod is the same, but its sandboxd has started again.
    Restarted,
}

impl Disruption {
    fn loss(self) -> Loss {
        match self {
            Self::Expired | Self::PodReplaced(Storage::Memory) => Loss::Files,
            Self::PodReplaced(Storage::Volume) | Self::Restarted => Loss::Processes,
        }
    }
}

/// Why a session cannot take a folder.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FolderConflict {
    #[error("this session began without a folder, which would overwrite its files")]
    BeganWithout,
    #[error("this session works on {}", .0.display())]
    HasAnother(PathBuf),
}

/// Whether a turn opens its conversation or continues it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TurnKind {
    First,
    Later,
}

impl Conversation {
    pub fn new(id: ConversationId) -> Self {
        Self { id, stage: Stage::NotStarted, cost_usd: 0.0, spent_usd: 0.0 }
    }

    /// From here on the conversation must be assumed to exist, even if this process is killed.
    pub fn begin_turn(&mut self) -> TurnKind {
        let kind = if self.stage == Stage::NotStarted { TurnKind::First } else { TurnKind::Later };
        self.stage = Stage::Unsaved;
        kind
    }

    /// `in_brain` says whether the brain had the conversation after the turn.
    pub fn end_turn(&mut self, kind: TurnKind, in_brain: Presence) {
        self.stage = match (in_brain, kind) {
            (Presence::Present, _) => Stage::Saved,
            // The agent failed before it wrote anything, so there is nothing that it could resume.
            (Presence::Absent, TurnKind::First) => Stage::NotStarted,
            (Presence::Absent, TurnKind::Later) => Stage::Unsaved,
        };
    }

    /// Takes the cost that was reported at a turn's end, and returns that turn's share of it.
    pub fn charge(&mut self, cost: Cost) -> f64 {
        let total_usd = match cost {
            Cost::OfConversation(total) => total,
            Cost::OfTurn(share) => {
                self.spent_usd += share;
                return share;
            }
        };
        let before = std::mem::replace(&mut self.cost_usd, total_usd);
        // A smaller total means that the agent has started to count again.
        let share = if total_usd < before { total_usd } else { total_usd - before };
        self.spent_usd += share;
        share
    }
}

impl Offers {
    pub fn add(&mut self, set_id: &ChangeSetId, changes: &[Change]) {
        if !self.pending_sets.contains(set_id) {
            self.pending_sets.push(set_id.clone());
        }
        for change in changes {
            let versions = self.versions.entry(change.path.clone()).or_default();
            versions.retain(|version| *version != change.after);
            versions.push(change.after.clone());
            if versions.len() > MAX_OFFERED_VERSIONS {
                versions.remove(0);
            }
        }
    }

    /// Forgets a version that the user has decided on, and those before it. A return to one is then the user's edit.
    pub fn settle(&mut self, path: &str, version: Option<&FileState>) {
        let Some(versions) = self.versions.get_mut(path) else { return };
        if let Some(position) = versions.iter().position(|offered| offered.as_ref() == version) {
            versions.drain(..=position);
        }
        if versions.is_empty() {
            self.versions.remove(path);
        }
    }
}

impl SessionState {
    pub fn new(id: SessionId, conversation: ConversationId) -> Self {
        Self {
            id,
            role: RoleName::DEFAULT,
            agent: None,
            history: None,
            conversation: Conversation::new(conversation),
            sandbox: None,
            unreported_loss: None,
            unreported_edits: Vec::new(),
            folder: None,
            is_folder_elsewhere: false,
            git_history: None,
            input: None,
            offers: Offers::default(),
            uncollected: None,
        }
    }

    pub fn claim(&self) -> Option<&ClaimName> {
        self.sandbox.as_ref().map(|sandbox| &sandbox.claim)
    }

    /// The session's folder, if that is on this machine.
    pub fn local_folder(&self) -> Option<&Path> {
        if self.is_folder_elsewhere { None } else { self.folder.as_deref() }
    }

    /// Takes a state from a team's store, in which anyone can name any folder.
    ///
    /// Only what this machine's `earlier` state of the same session has named is ever read here.
    pub fn on_this_machine(mut self, earlier: Option<&Self>) -> Self {
        let earlier = earlier.filter(|earlier| earlier.id == self.id);
        let own_folder = earlier.and_then(Self::local_folder);
        self.is_folder_elsewhere = self.folder.is_some() && own_folder.is_none();
        self.folder = own_folder.map(Path::to_owned).or(self.folder);
        self.git_history = earlier.and_then(|earlier| earlier.git_history);
        self.offers = earlier.map(|earlier| earlier.offers.clone()).unwrap_or_default();
        self.role = earlier.map_or(self.role, |earlier| earlier.role);
        if let Some(input) = &mut self.input {
            let own_input = earlier.and_then(|earlier| earlier.input.as_ref());
            input.is_elsewhere = own_input.is_none_or(|own| own.is_elsewhere || own.folder != input.folder);
        }
        self
    }

    /// A session takes a folder only before it has a sandbox, and then keeps it. Each machine can give it one.
    pub fn attach_folder(&mut self, folder: PathBuf) -> Result<(), FolderConflict> {
        match &self.folder {
            Some(_) if self.is_folder_elsewhere => self.folder = Some(folder),
            Some(known) if *known == folder => {}
            Some(known) => return Err(FolderConflict::HasAnother(known.clone())),
            None if self.sandbox.is_some() => return Err(FolderConflict::BeganWithout),
            None => self.folder = Some(folder),
        }
        self.is_folder_elsewhere = false;
        Ok(())
    }

    /// The input that is yet to be sent to the pod which the session has now.
    pub fn unsent_input(&self) -> Option<&Input> {
        let input = self.input.as_ref()?;
        let is_there = self.sandbox.as_ref().is_some_and(|sandbox| input.sent_to.as_ref() == Some(&sandbox.pod_uid));
        (!is_there).then_some(input)
    }

    pub fn sandbox_expired(&mut self) {
        self.sandbox = None;
        self.suffer(Disruption::Expired);
    }

    /// Takes the sandbox as it is `now`, and returns what has happened to it since it was last seen.
    pub fn sandbox_seen(&mut self, found: SandboxIdentity, storage: Storage, now: Timestamp) -> Option<Disruption> {
        let disruption = match &self.sandbox {
            Some(known) if known.pod_uid != found.pod_uid => Some(Disruption::PodReplaced(storage)),
            Some(known) if has_restarted(known, &found, now) => Some(Disruption::Restarted),
            Some(_) | None => None,
        };
        self.sandbox = Some(found);
        if let Some(disruption) = disruption {
            self.suffer(disruption);
        }
        disruption
    }

    pub fn last_checkpoint(&self) -> Option<&ChangeSetId> {
        self.uncollected.as_ref()?.last_checkpoint.as_ref()
    }

    /// There is no `set` if the workspace does not differ from the folder.
    pub fn work_stored_as(&mut self, set: Option<&ChangeSet>) {
        if let Some(set) = set {
            self.offers.add(&set.id, &set.manifest.changes);
        }
        if let Some(uncollected) = &mut self.uncollected {
            uncollected.last_checkpoint = set.map(|set| set.id.clone());
        }
    }

    pub fn edits_sent(&mut self, paths: Vec<String>) {
        self.unreported_edits.extend(paths);
        self.unreported_edits.sort();
        self.unreported_edits.dedup();
    }

    /// Only a turn that succeeded is sure to have told the model of a loss or an edit.
    pub fn turn_succeeded(&mut self) {
        self.unreported_loss = None;
        self.unreported_edits.clear();
    }

    /// What the model must know of its sandbox in a turn.
    pub fn briefing(&self, kind: TurnKind) -> Option<String> {
        let claim = self.claim()?;
        let mut text =
            format!("You have been given the sandbox {claim}. Use it for all work, and do not create or delete one.");
        if self.folder.is_some() {
            text += " The user's project is in its /workspace. What you change there is shown to the user as a diff.";
        }
        if self.input.is_some() {
            text += " The user's input is in its /input, which is read-only. Read it with execute_command.";
        }
        text += match (kind, self.unreported_loss) {
            (TurnKind::First, _) | (TurnKind::Later, None) => "",
            (TurnKind::Later, Some(Loss::Processes)) => {
                " The sandbox has restarted since your last turn began, which ended its processes."
            }
            (TurnKind::Later, Some(Loss::Files)) => {
                " The sandbox was replaced since your last turn began. What you ran and wrote in the old one is gone."
            }
        };
        Some(text)
    }

    fn suffer(&mut self, disruption: Disruption) {
        self.unreported_loss = self.unreported_loss.max(Some(disruption.loss()));
    }
}

fn has_restarted(known: &SandboxIdentity, found: &SandboxIdentity, now: Timestamp) -> bool {
    let age = |time| elapsed(time, now);
    match (known.started, found.started) {
        (Some(known), Some(found)) => restarted_since(age(found), age(known)),
        _ => false,
    }
}
