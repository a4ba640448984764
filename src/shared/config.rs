//! What `setup` tells the `bh` inside the brain. It travels as an annotation of the pod, mounted as a file.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub const CONFIG_FILE: &str = "/etc/bh/config.json";
pub const CREDENTIALS_FOLDER: &str = "/var/run/http";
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
    /// The text of the Dogwood policy.
    pub policy: String,
    pub destinations: Vec<Destination>,
}

/// An origin that `http_request` may reach.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    pub tls: bool,
    pub host: String,
    pub port: u16,
    /// It may resolve to a private or cluster address.
    pub private: bool,
    /// The credential's name, never its value.
    pub credential: Option<String>,
}

impl Destination {
    pub fn origin(&self) -> String {
        let (scheme, usual_port) = if self.tls { ("https", 443) } else { ("http", 80) };
        let host = if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        if self.port == usual_port { format!("{scheme}://{host}") } else { format!("{scheme}://{host}:{}", self.port) }
    }

    pub fn serves(&self, url: &url::Url) -> bool {
        matches!(url.scheme(), "http" | "https") && url.origin().ascii_serialization() == self.origin()
    }
}

impl std::fmt::Display for Destination {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.origin(), if self.private { " private" } else { "" })?;
        self.credential.iter().try_for_each(|name| write!(f, " credential={name}"))
    }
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
