//! Finds the rules that are in force. The kubelet can replace their file at any time, so nothing here is cached.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::shared::agents::{self, AgentName, AgentRules, AgentUnavailable};
use crate::shared::config::BrainConfig;
use crate::shared::role::RoleName;
use crate::shared::rules::{RULES_FOLDER, RULES_KEY, RoleRules, Rules};

#[derive(Clone)]
pub struct RulesSource {
    /// Holds the rules that `setup` has given the running pod, if it has given any.
    pub file: PathBuf,
    /// The rules of the pod's template.
    pub initial: Rules,
    pub role: RoleName,
}

impl RulesSource {
    pub fn in_pod(config: &BrainConfig) -> Self {
        Self { file: Path::new(RULES_FOLDER).join(RULES_KEY), initial: config.rules.clone(), role: config.role }
    }

    pub fn has_gateway(&self) -> bool {
        self.current().is_ok_and(|rules| !rules.hands_egress.is_empty())
    }

    /// The rules that the role is held to. A role that has been removed has none, which is an error.
    pub fn current(&self) -> Result<Rules> {
        Ok(self.of_install()?.of_role(self.role)?)
    }

    /// What `bh.toml` says of the role. The default role always exists, and has nothing there.
    pub fn declared_role(&self) -> Result<Option<RoleRules>> {
        if self.role.is_default() {
            return Ok(None);
        }
        Ok(self.of_install()?.role(self.role)?.cloned())
    }

    /// What `bh.toml` says of an agent, if that may use the role's hands.
    pub fn agent(&self, name: AgentName) -> Result<AgentRules, AgentUnavailable> {
        let rules = self.current().map_err(|error| AgentUnavailable::NoRules(format!("{error:#}")))?;
        agents::find(&rules.agents, name, self.role).cloned()
    }

    /// A file that cannot be read is an error. The initial rules may allow what it forbids, so they never stand in.
    pub fn of_install(&self) -> Result<Rules> {
        // The file is a link, which stays while the kubelet replaces what it points at.
        if fs::symlink_metadata(&self.file).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Ok(self.initial.clone());
        }
        let json = fs::read(&self.file).context("read the brain's rules")?;
        serde_json::from_slice(&json).context("parse the brain's rules")
    }
}

/// Gives a configuration the sizes of its role's sandboxes.
pub fn size_for_role(config: &mut BrainConfig) -> Result<()> {
    if let Some(role) = RulesSource::in_pod(config).declared_role()? {
        config.limits.set_sizes(role.sizes);
    }
    Ok(())
}

/// The configuration of a process that serves one role.
pub fn config_of(role: RoleName) -> Result<BrainConfig> {
    let config =
        BrainConfig::load().context("`bh mcp` runs in the brain pod; from another machine, use `bh mcp --connect`")?;
    let mut config = BrainConfig { role, ..config };
    size_for_role(&mut config)?;
    Ok(config)
}
