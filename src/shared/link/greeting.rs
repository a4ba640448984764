//! The JSON line that each side sends at the start of a connection. Frames follow it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::shared::agents::{AgentName, AgentUnavailable};
use crate::shared::ids::{HistoryName, SessionId};
use crate::shared::random::random_hex;
use crate::shared::role::{RoleName, SandboxSizes};

/// Names a link, so that a new connection can take it over.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LinkId(String);

impl LinkId {
    pub fn random() -> Self {
        Self(random_hex::<16>())
    }
}

/// The operator's greeting. Every version has the field `protocol`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    #[serde(default)]
    pub link: LinkId,
    /// Only a link's first connection has this.
    #[serde(default)]
    pub open: Option<LinkOptions>,
}

/// The session that a link serves, and what becomes of its claims if the link is lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LinkOptions {
    pub session: SessionId,
    /// The claims stay until they expire.
    pub keep: bool,
    /// The sandbox holds the only copy of some work, so the brain waits a whole lease for the operator to come back.
    pub holds_work: bool,
    /// The operator's name for the audit log. The brain cannot check it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
    /// An older brain ignores this, which shows in its `Welcome`.
    #[serde(default, skip_serializing_if = "RoleName::is_default")]
    pub role: RoleName,
    /// The agent of the link's turns, unless that is the built-in one. An older brain ignores this too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentName>,
    /// The history that the session shares. An older brain ignores this too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<HistoryName>,
}

impl LinkOptions {
    /// The options of a session whose claims end with its link.
    pub fn temporary(session: SessionId) -> Self {
        Self {
            session,
            keep: false,
            holds_work: false,
            caller: None,
            role: RoleName::DEFAULT,
            agent: None,
            history: None,
        }
    }
}

/// The brain's answer to a `Hello`. Every version has the field `protocol`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Welcome {
    pub protocol: u32,
    #[serde(default)]
    pub version: String,
    /// The cluster's clock decides when a claim expires, and a laptop's may be off.
    #[serde(default)]
    pub now: Option<Timestamp>,
    #[serde(default)]
    pub refusal: Option<String>,
    /// Only a link's first connection gets this, and only from a brain that knows of roles.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<RoleAnswer>,
    /// Only a link that names an agent gets this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentAnswer>,
    /// Only a brain that knows of shared histories sets this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares_history: bool,
}

/// What the brain says of a link's role.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RoleAnswer {
    InForce(SandboxSizes),
    /// The role can start no work, for this reason. The link can still collect what its sandboxes hold.
    Unavailable(String),
}

/// What the brain says of a link's agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AgentAnswer {
    InForce {
        knows_cost: bool,
        keeps_conversation: bool,
    },
    /// The agent can run no turn on this link.
    Unavailable(AgentUnavailable),
}

pub async fn send(writer: &mut (impl AsyncWrite + Unpin), greeting: &impl Serialize) -> std::io::Result<()> {
    let mut line = serde_json::to_vec(greeting)?;
    line.push(b'\n');
    writer.write_all(&line).await
}
