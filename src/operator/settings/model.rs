//! The settings as the rest of `bh` sees them. A secret is always a `SecretString`, which `Debug` does not show.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use secrecy::SecretString;

use super::brain_memory::BrainMemory;
use super::choices::{AdmissionCheck, Arch, DenialMode, LogLevel, Platform, PullSecretMode};
use super::hands_memory::HandsMemory;
use super::placement::Placement;
use super::ranges::Range;
use super::schedules::Schedules;
use super::store::StoreSettings;
use super::values::{Bandwidth, Cpu, Endpoint, ImageName, Size};
use crate::shared::agents::{self, AgentName, Agents, Preset};
use crate::shared::config::{Destination, EgressOrigin, Limits, all_destinations};
use crate::shared::mcp_servers::McpServers;
use crate::shared::role::{RoleName, SandboxSizes};

#[derive(Clone, Debug)]
pub struct Settings {
    pub platform: Platform,
    /// The name of the EKS cluster.
    pub cluster: Option<String>,
    /// A context of the kubeconfig.
    pub context: Option<String>,
    pub namespace: String,
    /// Whether `setup` must try network policies out, because no setting of the cluster tells if they are enforced.
    pub probe_enforcement: bool,
    pub aws: AwsSettings,
    pub model: ModelSettings,
    pub hands: HandsSettings,
    pub limits: Limits,
    pub brain: BrainSettings,
    pub admission_check: AdmissionCheck,
    pub image: ImageSettings,
    pub probes: ProbeSettings,
    pub policy_file: Option<PathBuf>,
    pub destinations: Vec<Destination>,
    pub hands_egress: Vec<EgressOrigin>,
    /// The roles of `bh.toml`, and one for each agent's own sandboxes. The other fields describe the default role.
    pub roles: BTreeMap<RoleName, RoleSettings>,
    pub mcp_servers: McpServers,
    pub agents: Agents,
    /// The header of each credential that a destination names, by that name. One that is unset is missing here.
    pub credentials: BTreeMap<String, SecretString>,
    pub egress: BrainEgress,
    /// `None` leaves the brain at its own default.
    pub brain_log: Option<LogLevel>,
    /// Without this, sessions, change sets and audit logs stay on this machine.
    pub store: Option<StoreSettings>,
    /// Without this, the install runs no Job.
    pub runner: Option<RunnerSettings>,
    pub schedules: Schedules,
    pub approval_webhook: Option<SecretString>,
    pub session_ttl: Duration,
    pub checkpoint_interval: Duration,
    pub request_timeout: Duration,
    pub wait_timeout: Duration,
}

impl Settings {
    /// The destinations and the origins of every role.
    pub fn all_destinations(&self) -> impl Iterator<Item = &Destination> {
        let of_roles = self.roles.values().flat_map(RoleSettings::all_destinations);
        all_destinations(&self.destinations, &self.hands_egress).chain(of_roles)
    }

    /// Those, and the remote MCP servers and the agents' model servers, to which no role sends requests of its own.
    pub fn brain_destinations(&self) -> impl Iterator<Item = &Destination> {
        self.all_destinations().chain(self.mcp_servers.destinations()).chain(agents::destinations(&self.agents))
    }

    /// The agent whose own sandboxes are those of `role`.
    pub fn agent_in(&self, role: RoleName) -> Option<AgentName> {
        self.agents.keys().copied().find(|agent| agent.own_role() == role)
    }

    /// The preset whose program the sandboxes of `role` take from the brain's image.
    pub fn preset_in(&self, role: RoleName) -> Option<Preset> {
        self.agents[&self.agent_in(role)?].preset()
    }

    /// The default role, and then those of `bh.toml`.
    pub fn role_names(&self) -> impl Iterator<Item = RoleName> {
        self.all_hands().map(|(role, _)| role)
    }

    pub fn all_hands(&self) -> impl Iterator<Item = (RoleName, &HandsSettings)> {
        let of_roles = self.roles.iter().map(|(name, role)| (*name, &role.hands));
        [(RoleName::DEFAULT, &self.hands)].into_iter().chain(of_roles)
    }

    /// `None` for a role that the settings do not have.
    pub fn hands_of(&self, role: RoleName) -> Option<&HandsSettings> {
        self.all_hands().find_map(|(name, hands)| (name == role).then_some(hands))
    }

    pub fn uses_volumes(&self) -> bool {
        self.all_hands().any(|(_, hands)| hands.storage.is_some())
    }

    /// These settings, with those of `role` in place of the default role's.
    pub fn of_role(&self, role: RoleName) -> Self {
        let mut settings = self.clone();
        if let Some(own) = self.roles.get(&role).cloned() {
            settings.limits.set_sizes(own.hands.sizes());
            settings.hands = own.hands;
            settings.policy_file = own.policy_file.or(settings.policy_file);
            settings.destinations = own.destinations;
            settings.hands_egress = own.hands_egress;
        }
        settings
    }
}

#[derive(Clone, Debug)]
pub struct RunnerSettings {
    pub image: ImageName,
    pub access_key_id: Option<SecretString>,
    pub secret_access_key: Option<SecretString>,
}

#[derive(Clone, Debug)]
pub struct RoleSettings {
    pub hands: HandsSettings,
    /// A role without a policy of its own is held to the install's.
    pub policy_file: Option<PathBuf>,
    pub instructions: Option<Instructions>,
    pub destinations: Vec<Destination>,
    pub hands_egress: Vec<EgressOrigin>,
}

impl RoleSettings {
    pub fn all_destinations(&self) -> impl Iterator<Item = &Destination> {
        all_destinations(&self.destinations, &self.hands_egress)
    }
}

/// A text for the model, which `bh.toml` holds itself or names the file of.
#[derive(Clone, Debug, PartialEq)]
pub enum Instructions {
    Text(String),
    File(PathBuf),
}

#[derive(Clone, Debug)]
pub struct AwsSettings {
    pub region: String,
    pub profile: Option<String>,
    /// The name of the ECR repository.
    pub repository: String,
    /// The name of the brain's IAM role.
    pub role: String,
    pub role_path: String,
    /// The ARN of the role's permissions boundary.
    pub boundary: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ModelSettings {
    pub bedrock_id: String,
    pub bedrock_endpoint: Option<Endpoint>,
    pub anthropic_id: String,
    pub anthropic_endpoint: Option<Endpoint>,
    /// Always `None` on EKS, where the brain has a role.
    pub key: Option<ModelKey>,
}

#[derive(Clone, Debug)]
pub struct ModelKey {
    pub provider: Provider,
    pub secret: SecretString,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Anthropic,
    Bedrock,
}

impl Provider {
    /// The variable that Claude Code reads the key from, which is also the key's name in the Secret.
    pub fn variable(self) -> &'static str {
        match self {
            Self::Anthropic => "ANTHROPIC_API_KEY",
            Self::Bedrock => "AWS_BEARER_TOKEN_BEDROCK",
        }
    }
}

#[derive(Clone, Debug)]
pub struct HandsSettings {
    /// `None` when the operator lets the hands share the node's kernel.
    pub runtime_class: Option<String>,
    pub pool_size: usize,
    pub image: ImageName,
    pub sandboxd_image: ImageName,
    pub is_nitro: bool,
    pub placement: Placement,
    pub cpu: CpuShare,
    pub memory: HandsMemory,
    pub bandwidth: Option<Bandwidth>,
    /// The size of the volume for /workspace, if it has one.
    pub storage: Option<Size>,
    pub storage_class: Option<String>,
    /// The most that /input takes, if there is such a folder.
    pub input: Option<Size>,
}

impl HandsSettings {
    pub fn sizes(&self) -> SandboxSizes {
        SandboxSizes {
            memory: self.memory.limit.to_string(),
            workspace: self.storage.as_ref().unwrap_or(&self.memory.folder).to_string(),
            input: self.input.as_ref().map(Size::to_string),
        }
    }
}

#[derive(Clone, Debug)]
pub struct BrainSettings {
    pub placement: Placement,
    pub cpu: CpuShare,
    pub memory_request: Size,
    pub memory: BrainMemory,
}

#[derive(Clone, Debug)]
pub struct CpuShare {
    pub request: Cpu,
    pub limit: Option<Cpu>,
}

#[derive(Clone, Debug)]
pub struct ImageSettings {
    pub source: ImageSource,
    /// `IMAGE_REPOSITORY`, which `bh image push` uses even when the install runs a published image.
    pub repository: Option<ImageName>,
    pub pull_secret: PullSecretMode,
    pub base: ImageName,
    /// A Linux `bh` to put in the image.
    pub binary: Option<PathBuf>,
    pub builder: ImageName,
    pub npm_registry: Option<Endpoint>,
    pub arch: Arch,
    /// Only an install with an agent of the preset `codex` needs that program.
    pub has_codex: bool,
    /// A run plays the operator's side, so the image of an install with runs needs the whole `bh`.
    pub has_runner: bool,
}

/// Where the install's brain image comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ImageSource {
    /// `bh` builds it, and pushes it to the install's ECR repository.
    Ecr,
    /// `bh` builds it, and pushes it to this repository.
    Registry(ImageName),
    /// Somebody has published it under this name.
    Published(ImageName),
    /// Outside EKS, nothing says where it is. Only `setup` needs to know.
    Unset,
}

/// What the brain itself may reach.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BrainEgress {
    Open,
    /// Only what it needs, and these ranges.
    Restricted(Vec<Range>),
}

impl BrainEgress {
    pub fn is_open(&self) -> bool {
        *self == Self::Open
    }

    pub fn ranges(&self) -> &[Range] {
        match self {
            Self::Open => &[],
            Self::Restricted(ranges) => ranges,
        }
    }
}

#[derive(Clone, Debug)]
pub struct ProbeSettings {
    pub dns_name: String,
    pub tcp: SocketAddr,
    pub tcp6: SocketAddr,
    pub udp: SocketAddr,
    pub metadata: SocketAddr,
    pub denial: DenialMode,
    pub timeout: Duration,
}
