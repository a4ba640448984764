//! What `setup` tells the `bh` inside the brain. It travels as an annotation of the pod, mounted as a file.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use url::Url;

pub const CONFIG_FILE: &str = "/etc/bh/config.json";
/// Holds a file for each credential of a destination, with one header line in it.
pub const CREDENTIALS_FOLDER: &str = "/var/run/http";
/// Holds the token that every sandboxd of the install accepts.
pub const TOKEN_FILE: &str = "/var/run/hands/token";

const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BrainConfig {
    pub namespace: String,
    /// The install's name in AWS. One that is not on EKS has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub install: Option<String>,
    pub limits: Limits,
    /// The text of the Dogwood policy.
    pub policy: String,
    pub destinations: Vec<Destination>,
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
}

/// An origin that `http_request` may reach.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    pub tls: bool,
    pub host: String,
    pub port: u16,
    /// Whether the host may resolve to a private or cluster address.
    pub private: bool,
    /// The credential's name, never its value.
    pub credential: Option<String>,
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
        };
        Self {
            namespace: "team".into(),
            install: None,
            limits,
            policy: super::policy::DEFAULT.into(),
            destinations: Vec::new(),
        }
    }
}

impl Destination {
    /// The scheme, host and port, spelt as a URL's origin is.
    pub fn origin(&self) -> String {
        let scheme = if self.tls { "https" } else { "http" };
        let default_port = if self.tls { HTTPS_PORT } else { HTTP_PORT };
        let is_ipv6 = self.host.contains(':');
        let host = if is_ipv6 { format!("[{}]", self.host) } else { self.host.clone() };
        if self.port == default_port {
            format!("{scheme}://{host}")
        } else {
            format!("{scheme}://{host}:{}", self.port)
        }
    }

    pub fn serves(&self, url: &Url) -> bool {
        // A `blob:` URL has the origin of the URL inside it, so the scheme is checked too.
        matches!(url.scheme(), "http" | "https") && url.origin().ascii_serialization() == self.origin()
    }
}

/// Spells the destination as the setting `HTTP_DESTINATIONS` does.
impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin())?;
        if self.private {
            f.write_str(" private")?;
        }
        if let Some(name) = &self.credential {
            write!(f, " credential={name}")?;
        }
        Ok(())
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
