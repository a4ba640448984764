//! What `setup` tells the `bh` inside the brain. It travels as an annotation of the pod, mounted as a file.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use super::destination::{Destination, EgressOrigin, all_destinations};
use super::role::{RoleName, SandboxSizes};
use super::rules::Rules;

pub const CONFIG_FILE: &str = "/etc/bh/config.json";
/// Holds a file for each credential of a destination, with one header line in it.
pub const CREDENTIALS_FOLDER: &str = "/var/run/http";
/// Holds the token that every sandboxd of the install accepts.
pub const TOKEN_FILE: &str = "/var/run/hands/token";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BrainConfig {
    pub namespace: String,
    /// The install's name in AWS. One that is not on EKS has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub install: Option<String>,
    /// The role whose sandboxes `limits` describe. What `setup` stores is of the default role.
    #[serde(skip)]
    pub role: RoleName,
    pub limits: Limits,
    /// The rules that the pod was made with. Those in force may be newer.
    #[serde(flatten)]
    pub rules: Rules,
}

/// Ceilings that the model cannot raise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// The longest timeout that a tool call can ask for.
    pub command_seconds: u64,
    /// How long a claim outlives its last renewal.
    pub lease_seconds: u64,
    /// How long a claim can live, however often it is renewed.
    pub lifetime_seconds: u64,
    pub sandboxes_per_session: usize,
    pub sandboxes_per_install: usize,
    /// A sandbox's memory, as the operator wrote it. The brain only quotes it to the model.
    pub memory: String,
    /// The size of a sandbox's workspace, as the operator wrote it.
    pub workspace: String,
    /// How many turns fit the brain's memory limit. A brain that an older `bh` set up has no such limit.
    pub concurrent_turns: Option<usize>,
    /// How long a sandbox must have run before it is used, because a new pod's network may be open at first.
    #[serde(default)]
    pub settle_seconds: u64,
    /// The most that `--input` can send, as the operator wrote it. Without this, a sandbox has no `/input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
}

impl Limits {
    pub fn settle_time(&self) -> Duration {
        Duration::from_secs(self.settle_seconds)
    }

    pub fn sizes(&self) -> SandboxSizes {
        SandboxSizes { memory: self.memory.clone(), workspace: self.workspace.clone(), input: self.input.clone() }
    }

    pub fn set_sizes(&mut self, sizes: SandboxSizes) {
        SandboxSizes { memory: self.memory, workspace: self.workspace, input: self.input } = sizes;
    }
}

impl BrainConfig {
    /// Reads the configuration that is mounted in the brain pod.
    pub fn load() -> Result<Self> {
        let text = std::fs::read_to_string(CONFIG_FILE).with_context(|| format!("read {CONFIG_FILE}"))?;
        serde_json::from_str(&text).with_context(|| format!("parse {CONFIG_FILE}"))
    }

    /// How the audit log names the install.
    pub fn install_name(&self) -> &str {
        self.install.as_deref().unwrap_or(&self.namespace)
    }

    /// A configuration with the default policy and no destination.
    #[cfg(test)]
    pub fn example() -> Self {
        let limits = Limits {
            command_seconds: 600,
            lease_seconds: 300,
            lifetime_seconds: 1200,
            sandboxes_per_session: 2,
            sandboxes_per_install: 3,
            memory: "256Mi".into(),
            workspace: "16Mi".into(),
            concurrent_turns: Some(2),
            settle_seconds: 0,
            input: None,
        };
        let rules = Rules::with_policy(super::policy::DEFAULT);
        Self { namespace: "team".into(), install: None, role: RoleName::DEFAULT, limits, rules }
    }
}

/// The token for sandboxd, from where it is mounted in the brain pod.
pub fn token() -> Result<String> {
    read_token(Path::new(TOKEN_FILE)).with_context(|| format!("read {TOKEN_FILE}"))
}

/// `setup` can rotate the token under a running brain, so callers read it afresh for each connection.
pub fn read_token(file: &Path) -> std::io::Result<String> {
    Ok(std::fs::read_to_string(file)?.trim().to_owned())
}
