//! What a Job is to do. It travels in an annotation of the Job, so only those who may make Jobs can choose it.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::operator::folders::read_versioned;
use crate::operator::session::TurnLimits;
use crate::operator::settings::{DailyBudget, Repository, Schedule, ScheduleName, Settings};
use crate::shared::agents::AgentName;
use crate::shared::ids::HistoryName;
use crate::shared::role::RoleName;

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub format: u32,
    pub task: Task,
    pub role: RoleName,
    pub agent: Option<AgentName>,
    pub history: Option<HistoryName>,
    pub limits: TurnLimits,
    pub checkpoint_interval: Duration,
    pub session_ttl: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Schedule {
        name: ScheduleName,
        prompt: String,
        repository: Option<Repository>,
        daily_budget: Option<DailyBudget>,
    },
    /// The prompt and the folders are in the store, as a parcel with this digest.
    Parcel {
        digest: String,
    },
}

impl Order {
    pub fn of_schedule(name: ScheduleName, schedule: &Schedule, prompt: String, settings: &Settings) -> Self {
        let Schedule { role, agent, history, repository, daily_budget, .. } = schedule.clone();
        let limits = TurnLimits {
            timeout: schedule.timeout,
            max_turns: schedule.max_turns,
            max_budget_usd: schedule.budget_per_run,
            max_tokens: schedule.max_tokens,
        };
        let task = Task::Schedule { name, prompt, repository, daily_budget };
        let Settings { checkpoint_interval, session_ttl, .. } = *settings;
        Self { format: FORMAT, task, role, agent, history: Some(history), limits, checkpoint_interval, session_ttl }
    }

    pub fn from_json(json: &str) -> Result<Self> {
        read_versioned(json.as_bytes(), FORMAT, "the run's order")
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("an order is plain data")
    }

    pub fn schedule(&self) -> Option<ScheduleName> {
        match self.task {
            Task::Schedule { name, .. } => Some(name),
            Task::Parcel { .. } => None,
        }
    }
}
