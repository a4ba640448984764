//! What is kept of one run. The fields are a stored format, and part of `--output json`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::id::RunId;
use crate::operator::changes::{ChangeSetId, ChangeSetStore};
use crate::operator::folders::read_versioned;
use crate::operator::settings::ScheduleName;
use crate::operator::turn::{Ending, TurnReport};
use crate::shared::agents::AgentName;
use crate::shared::ids::{ClaimName, HistoryName, SessionId};
use crate::shared::link::agent::Tokens;
use crate::shared::role::RoleName;
use crate::shared::text::{join, shorten};

const FORMAT: u32 = 1;
/// An attended run writes its record this often, since nothing else shows that it is alive.
pub const HEARTBEAT: Duration = Duration::from_secs(30);
const MISSED_HEARTBEATS: u32 = 4;
/// A list reads many records, so each text in one has a limit.
const MAX_TEXT_CHARS: usize = 32_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    pub format: u32,
    pub revision: u64,
    pub id: RunId,
    /// A person, as the cluster has named them to their `bh`, or a schedule.
    pub caller: String,
    pub schedule: Option<ScheduleName>,
    /// An attended run has no Job.
    pub job: Option<String>,
    pub session: Option<SessionId>,
    /// A chat has no prompt, and what is typed in one is not kept here.
    pub prompt: Option<String>,
    pub role: RoleName,
    pub agent: Option<AgentName>,
    pub history: Option<HistoryName>,
    /// The commit that a schedule's repository was at.
    pub commit: Option<String>,
    /// From then on the run may have done something, so it is never started again.
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub written: Timestamp,
    pub outcome: Option<Ending>,
    /// Why the run has not succeeded.
    pub reason: Option<String>,
    pub answer: Option<String>,
    /// The rules that have denied a tool call.
    pub denied_by: BTreeSet<String>,
    pub tokens: Tokens,
    /// This is `None` if the agent has not said, as after a crash.
    pub cost_usd: Option<f64>,
    pub change_set: Option<ChangeSetId>,
    /// The claim that a detached run has left its work in, for `bh changes recover`.
    pub uncollected_claim: Option<ClaimName>,
    pub recovery: Option<RecoveryOutcome>,
}

/// What has become of work that a run left in its sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecoveryOutcome {
    Lost,
    Collected,
}

/// How far a record has followed its run's work. It never goes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkProgress {
    Unknown,
    /// This ranks below a collection, because to a machine that comes second the released sandbox looks lost.
    Lost,
    /// The run has ended with a set and left nothing behind. The set is only a checkpoint if its sandbox had gone.
    StoredByRun,
    Recovered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&'static str")]
pub enum Status {
    Queued,
    Running,
    /// An attended run has gone silent, as when its `bh` is killed. Nobody has seen how it ended.
    Lost,
    Ended(Ending),
}

impl From<Status> for &str {
    fn from(status: Status) -> Self {
        match status {
            Status::Queued => "queued",
            Status::Running => "running",
            Status::Lost => "lost",
            Status::Ended(ending) => ending.as_str(),
        }
    }
}

impl RunRecord {
    pub fn new(id: RunId, caller: String) -> Self {
        Self {
            format: FORMAT,
            revision: 0,
            written: id.time(),
            id,
            caller,
            schedule: None,
            job: None,
            session: None,
            prompt: None,
            role: RoleName::DEFAULT,
            agent: None,
            history: None,
            commit: None,
            started: None,
            ended: None,
            outcome: None,
            reason: None,
            answer: None,
            denied_by: BTreeSet::new(),
            tokens: Tokens::default(),
            cost_usd: None,
            change_set: None,
            uncollected_claim: None,
            recovery: None,
        }
    }

    /// `name` is what an error calls the record.
    pub fn from_json(json: &[u8], name: &str) -> Result<Self> {
        read_versioned(json, FORMAT, name)
    }

    pub fn may_have_work_in_sandbox(&self) -> bool {
        self.outcome.is_none() || self.uncollected_claim.is_some()
    }

    pub fn work_progress(&self) -> WorkProgress {
        match self.recovery {
            Some(RecoveryOutcome::Collected) => WorkProgress::Recovered,
            Some(RecoveryOutcome::Lost) => WorkProgress::Lost,
            None if self.change_set.is_some() && !self.may_have_work_in_sandbox() => WorkProgress::StoredByRun,
            None => WorkProgress::Unknown,
        }
    }

    pub fn status(&self, now: Timestamp) -> Status {
        match self.outcome {
            Some(ending) => Status::Ended(ending),
            None if self.job.is_none() && now - HEARTBEAT * MISSED_HEARTBEATS > self.written => Status::Lost,
            None if self.started.is_some() => Status::Running,
            None => Status::Queued,
        }
    }

    pub fn set_prompt(&mut self, prompt: &str) {
        self.prompt = Some(shorten(prompt, MAX_TEXT_CHARS));
    }

    pub fn add_turn(&mut self, report: &TurnReport) {
        self.tokens += report.tokens;
        if let Some(cost) = report.cost {
            *self.cost_usd.get_or_insert_default() += cost.usd();
        }
        if self.prompt.is_some() {
            let answer = report.outcome.as_ref().ok().or(report.unfit_answer.as_ref());
            self.answer = answer.map(|answer| shorten(answer, MAX_TEXT_CHARS));
        }
    }

    /// The `reason` for the ending goes before what the record already says of the run's work.
    pub fn end(&mut self, ending: Ending, reason: Option<&str>) {
        let of_its_work = self.reason.take();
        self.ended = Some(Timestamp::now());
        // An agent that was denied a call ends its turn as usual, but may not have done what it was asked.
        if ending == Ending::Succeeded && !self.denied_by.is_empty() {
            self.outcome = Some(Ending::Refused);
            self.reason = Some(format!("a call was denied by: {}", join(&self.denied_by)));
        } else {
            self.outcome = Some(ending);
            self.reason = reason.map(|reason| shorten(reason, MAX_TEXT_CHARS));
        }
        if let Some(line) = of_its_work {
            self.add_to_reason(&line);
        }
    }

    pub fn add_to_reason(&mut self, line: &str) {
        let line = shorten(line, MAX_TEXT_CHARS);
        match &mut self.reason {
            Some(reason) if reason.contains(&line) => {}
            Some(reason) => *reason = format!("{reason}\n{line}"),
            None => self.reason = Some(line),
        }
    }

    /// Notes that a sandbox was released for want of a session. Only a lasting set shows that its work was collected.
    pub fn note_release(&mut self, sets: &ChangeSetStore) {
        let set = self.change_set.as_ref().and_then(|id| sets.load(id).ok());
        let was_uncollected = self.uncollected_claim.is_some() && set.is_none_or(|set| set.is_checkpoint());
        if was_uncollected || self.recovery == Some(RecoveryOutcome::Lost) {
            self.recovery = Some(RecoveryOutcome::Lost);
            self.add_to_reason("its sandbox was released later, without collecting");
        }
    }

    /// A checkpoint that stood in for the claim's work is forgotten too, if collecting that work has removed it.
    pub fn forget_claim(&mut self, sets: &ChangeSetStore) {
        if self.uncollected_claim.take().is_some() {
            self.change_set.take_if(|id| !sets.has(id));
        }
    }
}
