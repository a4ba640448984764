//! Asks the brain which policy and destinations it applies.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;

use super::{brain_pod, connection};
use crate::shared::kube::Kube;
use crate::shared::readings::BrainFacts;
use crate::shared::rules::{Rules, RulesInForce};

#[derive(Clone, Debug, PartialEq)]
pub struct LiveRules {
    pub in_force: RulesInForce,
    /// The brain is of an older `bh`, which knows only the rules of its pod's template.
    pub are_fixed: bool,
}

impl LiveRules {
    pub async fn read(kube: &Kube, brain: &Pod) -> Result<Self> {
        Self::of(brain, &connection::facts(kube, brain).await?)
    }

    pub fn of(brain: &Pod, facts: &BrainFacts) -> Result<Self> {
        if let Some(in_force) = &facts.rules {
            return Ok(Self { in_force: in_force.clone(), are_fixed: false });
        }
        let in_force = RulesInForce { rules: Some(brain_pod::config(brain)?.rules), fault: None };
        Ok(Self { in_force, are_fixed: true })
    }

    /// How the brain falls short of applying `wanted`, if it does.
    pub fn shortfall(&self, wanted: &Rules) -> Option<String> {
        let RulesInForce { rules, fault } = &self.in_force;
        match rules.as_ref().and_then(|live| difference(live, wanted)) {
            Some(difference) => Some(format!("the brain has {difference}")),
            None => fault.as_ref().map(|fault| format!("the brain cannot apply its rules: {fault}")),
        }
    }
}

/// Names the first part in which two sets of rules differ.
pub fn difference(live: &Rules, wanted: &Rules) -> Option<&'static str> {
    // Every field is named, so that a new one cannot be left out here.
    let Rules {
        policy,
        destinations,
        hands_egress,
        roles,
        mcp_servers,
        agents,
        credentials_digest,
        install_credentials: _,
    } = live;
    if *policy != wanted.policy {
        Some("another policy")
    } else if *destinations != wanted.destinations {
        Some("other destinations")
    } else if *hands_egress != wanted.hands_egress {
        Some("other origins for the hands")
    } else if *agents != wanted.agents {
        Some("other agents")
    } else if *roles != wanted.roles {
        Some("other roles")
    } else if *mcp_servers != wanted.mcp_servers {
        Some("other MCP servers")
    } else if *credentials_digest != wanted.credentials_digest {
        Some("other credentials")
    } else {
        None
    }
}
