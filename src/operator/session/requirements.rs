//! What a turn asks of the brain, and how much the sandboxes of its role can take.

use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::options::TurnLimits;
use crate::operator::settings::Size;
use crate::operator::target::Target;
use crate::operator::target::connection::{BrainConnection, NoAudit};
use crate::operator::ui::Failure;
use crate::shared::agents::AgentName;
use crate::shared::ids::SessionId;
use crate::shared::link::greeting::LinkOptions;
use crate::shared::names::INPUT_FOLDER;
use crate::shared::role::{RoleName, SandboxSizes};

pub struct Requirements {
    pub role: RoleName,
    pub agent: Option<AgentName>,
    pub limits: TurnLimits,
}

pub struct Room(SandboxSizes);

impl Requirements {
    /// Fails unless the brain could run such a turn now. Nothing is claimed.
    pub async fn check(&self, target: &Target) -> Result<Room> {
        let options =
            LinkOptions { role: self.role, agent: self.agent, ..LinkOptions::temporary(SessionId::random("check")) };
        let brain = BrainConnection::open(target.kube()?, target.namespace(), options, Arc::new(NoAudit)).await?;
        brain.jobs.hang_up().await;
        brain.require_role()?;
        self.require_agent(&brain)?;
        Ok(Room::of(&brain))
    }

    pub(super) fn require_agent(&self, brain: &BrainConnection) -> Result<()> {
        if self.limits.max_tokens.is_some() && self.agent.is_none() {
            let failure = Failure::usage("the brain does not count the tokens of its built-in agent");
            bail!(failure.hint("use --max-budget-usd in place of --max-tokens, or name an --agent"));
        }
        brain.require_agent(self.limits.max_budget_usd.is_some())
    }
}

impl Room {
    pub(super) fn of(brain: &BrainConnection) -> Self {
        Self(brain.config.limits.sizes())
    }

    pub fn workspace_bytes(&self) -> u64 {
        self.0.workspace.parse().map_or(u64::MAX, |size: Size| size.bytes())
    }

    /// Fails if the sandboxes take no input.
    pub fn input_bytes(&self) -> Result<u64> {
        let Some(size) = &self.0.input else {
            let failure = Failure::usage(format!("these hands have no {INPUT_FOLDER}"));
            bail!(failure.hint("set HANDS_INPUT_SIZE, or the role's input_size, and run `bh setup`"));
        };
        let size: Size = size.parse().with_context(|| format!("read the size of {INPUT_FOLDER}"))?;
        Ok(size.bytes())
    }
}
