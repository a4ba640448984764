//! What `setup` tells the `bh` inside the brain. It travels as an annotation of the pod, mounted as a file.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub const CONFIG_FILE: &str = "/etc/bh/config.json";
pub const TOKEN_FILE: &str = "/var/run/hands/token";

/// Ceilings that the model cannot raise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub command_seconds: u64,
    /// How long a claim outlives its last renewal.
    pub lease_seconds: u64,
    pub lifetime_seconds: u64,
    pub sandboxes_per_session: usize,
    pub sandboxes_per_install: usize,
    pub memory: String,
    pub workspace: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BrainConfig {
    pub namespace: String,
    pub limits: Limits,
}

impl BrainConfig {
    pub fn load() -> Result<Self> {
        let text = std::fs::read_to_string(CONFIG_FILE).with_context(|| format!("read {CONFIG_FILE}"))?;
        serde_json::from_str(&text).with_context(|| format!("parse {CONFIG_FILE}"))
    }
}

pub fn token() -> Result<String> {
    Ok(std::fs::read_to_string(TOKEN_FILE).with_context(|| format!("read {TOKEN_FILE}"))?.trim().to_owned())
}
