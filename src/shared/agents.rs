//! The agents of `bh.toml`. Each runs in a sandbox of its own, and reaches its model and the hands through the brain.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::destination::Destination;
use super::link::agent::Tokens;
use super::role::RoleName;
use super::text::join;

/// What an agent is given wherever an SDK expects a key.
pub const PLACEHOLDER_KEY: &str = "bh-placeholder";
/// A preset's program is copied from the brain's image into this folder of its sandbox.
const PROGRAM_FOLDER: &str = "/opt/sandboxd";
const ROLE_PREFIX: &str = "agent-";
const TOKENS_PER_PRICE: f64 = 1e6;

/// An agent's sandboxes are those of a role that has no rights, and the two names follow from each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct AgentName(RoleName);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an agent's name has up to 26 lowercase letters, digits and inner dashes")]
pub struct InvalidAgentName;

pub type Agents = BTreeMap<AgentName, AgentRules>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentRules {
    pub program: Program,
    pub model: ModelRules,
    /// The roles whose hands the agent can use. A session starts in the first, unless it names another.
    pub roles: Vec<RoleName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    Preset(Preset),
    /// The program reads a prompt on stdin, and prints its answer.
    Command(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Preset {
    Codex,
    ClaudeSandboxed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelRules {
    /// An agent without this has the install's model.
    pub id: Option<String>,
    /// An agent without this has the install's provider.
    pub server: Option<ModelServer>,
    pub prices: Option<Prices>,
    /// The fields that a request may have beside those that `bh` knows.
    pub extra_fields: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelServer {
    pub destination: Destination,
    /// What comes before an API's own path, such as `/v1`. It has no slash at its end.
    pub path: String,
}

/// Each price is in US dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prices {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum AgentUnavailable {
    #[error("the brain has no rules for this session: {0}")]
    NoRules(String),
    #[error("the install has no agent {agent}; it has: [{}]", join(known.iter().map(AgentName::as_str)))]
    Unknown { agent: AgentName, known: Vec<AgentName> },
    #[error("the agent {agent} may not use the role {role}, only: {}", join(allowed.iter().map(RoleName::as_str)))]
    OtherRole { agent: AgentName, role: RoleName, allowed: Vec<RoleName> },
}

/// The rules of an agent that is to work with the hands of `role`.
pub fn find(agents: &Agents, agent: AgentName, role: RoleName) -> Result<&AgentRules, AgentUnavailable> {
    let Some(rules) = agents.get(&agent) else {
        return Err(AgentUnavailable::Unknown { agent, known: agents.keys().copied().collect() });
    };
    if !rules.roles.contains(&role) {
        return Err(AgentUnavailable::OtherRole { agent, role, allowed: rules.roles.clone() });
    }
    Ok(rules)
}

/// The model servers that the agents have of their own.
pub fn destinations(agents: &Agents) -> impl Iterator<Item = &Destination> {
    agents.values().filter_map(|agent| agent.model.server.as_ref()).map(|server| &server.destination)
}

/// A line for each agent, by which two sets of them can be compared.
pub fn grants(agents: &Agents) -> Vec<String> {
    agents.iter().map(|(name, rules)| format!("{name}, which is {rules}")).collect()
}

impl AgentName {
    pub fn as_str(&self) -> &str {
        &self.0.as_str()[ROLE_PREFIX.len()..]
    }

    /// The role of the sandboxes in which the agent's own program runs.
    pub fn own_role(self) -> RoleName {
        self.0
    }
}

impl AgentRules {
    pub fn preset(&self) -> Option<Preset> {
        match self.program {
            Program::Preset(preset) => Some(preset),
            Program::Command(_) => None,
        }
    }

    /// Claude Code knows the prices of its own models.
    pub fn knows_cost(&self) -> bool {
        self.model.prices.is_some() || self.preset() == Some(Preset::ClaudeSandboxed)
    }
}

impl Preset {
    pub const ALL: [Self; 2] = [Self::Codex, Self::ClaudeSandboxed];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Codex => "codex",
            Self::ClaudeSandboxed => "claude-sandboxed",
        }
    }

    /// Where the brain's image has the executable.
    pub fn path_in_image(self) -> String {
        format!("/usr/local/bin/{}", self.program())
    }

    pub fn path_in_sandbox(self) -> String {
        format!("{PROGRAM_FOLDER}/{}", self.program())
    }

    /// The name of the executable.
    fn program(self) -> &'static str {
        match self {
            Self::Codex => "codex",
            Self::ClaudeSandboxed => "claude",
        }
    }
}

impl Prices {
    pub fn cost_usd(&self, tokens: Tokens) -> f64 {
        let parts = [
            tokens.input as f64 * self.input,
            tokens.output as f64 * self.output,
            tokens.cache_read as f64 * self.cache_read,
            tokens.cache_write as f64 * self.cache_write,
        ];
        parts.iter().sum::<f64>() / TOKENS_PER_PRICE
    }
}

impl FromStr for AgentName {
    type Err = InvalidAgentName;

    fn from_str(name: &str) -> Result<Self, InvalidAgentName> {
        format!("{ROLE_PREFIX}{name}").parse().map(Self).map_err(|_| InvalidAgentName)
    }
}

impl TryFrom<String> for AgentName {
    type Error = InvalidAgentName;

    fn try_from(name: String) -> Result<Self, InvalidAgentName> {
        name.parse()
    }
}

impl From<AgentName> for String {
    fn from(agent: AgentName) -> Self {
        agent.as_str().into()
    }
}

impl fmt::Display for AgentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Says what the agent is, and all that it is granted.
impl fmt::Display for AgentRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.program {
            Program::Preset(preset) => write!(f, "the preset {}", preset.as_str())?,
            Program::Command(command) => write!(f, "`{}`", command.join(" "))?,
        }
        write!(f, " with {}", self.model.id.as_deref().unwrap_or("the install's model"))?;
        if let Some(ModelServer { destination, path }) = &self.model.server {
            write!(f, " at {}{path}", destination.origin())?;
            if destination.private {
                f.write_str(" (private)")?;
            }
            if let Some(name) = &destination.credential {
                write!(f, " and the credential {name}")?;
            }
        }
        if let Some(Prices { input, output, cache_read, cache_write }) = self.model.prices {
            write!(f, ", priced {input} in, {output} out, {cache_read} and {cache_write} cached")?;
        }
        if !self.model.extra_fields.is_empty() {
            write!(f, ", with the extra fields [{}]", join(&self.model.extra_fields))?;
        }
        write!(f, ", for the roles [{}]", join(self.roles.iter().map(RoleName::as_str)))
    }
}
