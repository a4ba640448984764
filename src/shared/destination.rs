//! An origin that the agent may send HTTP requests to.

use std::fmt;

use serde::{Deserialize, Serialize};
use url::Url;

const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;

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
