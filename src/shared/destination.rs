//! The origins that the agent, and the programs in its sandboxes, may send HTTP requests to.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use url::Url;

const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;

/// An origin that the brain may reach on the agent's behalf.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Destination {
    pub tls: bool,
    pub host: String,
    pub port: u16,
    /// Whether the host may resolve to a private or cluster address.
    pub private: bool,
    /// The credential's name, never its value.
    pub credential: Option<String>,
    /// The credential is sent only at and below these paths. With none, it is sent for every path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub credential_paths: Vec<String>,
}

/// An origin that programs in a sandbox may reach, through the gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EgressOrigin {
    #[serde(flatten)]
    pub destination: Destination,
    /// Whether requests that change something are allowed.
    pub write: bool,
    /// Patterns of the only branches that git may push to. They allow that push even without `write`.
    pub branches: Vec<String>,
}

/// The destinations of `http_request`, and then those of the gateway.
pub fn all_destinations<'a>(
    destinations: &'a [Destination],
    hands_egress: &'a [EgressOrigin],
) -> impl Iterator<Item = &'a Destination> {
    destinations.iter().chain(hands_egress.iter().map(|origin| &origin.destination))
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

    /// The name of the credential that goes with a request for this canonical path.
    pub fn credential_for(&self, path: &str) -> Option<&str> {
        let covers = |bound: &String| Path::new(path).starts_with(bound);
        if self.credential_paths.is_empty() || self.credential_paths.iter().any(covers) {
            return self.credential.as_deref();
        }
        None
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
        for path in &self.credential_paths {
            write!(f, " credential-path={path}")?;
        }
        Ok(())
    }
}

/// Spells the origin as the setting `HANDS_EGRESS` does.
impl fmt::Display for EgressOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.destination)?;
        if self.write {
            f.write_str(" write")?;
        }
        for pattern in &self.branches {
            write!(f, " push={pattern}")?;
        }
        Ok(())
    }
}
