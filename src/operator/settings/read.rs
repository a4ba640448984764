//! Makes `Settings` from the keys: the defaults that follow other keys, and the rules that span several.
//!
//! Each function reads all of its keys before it can fail, so that no bad value goes unreported.

use std::time::Duration;

use super::choices::{EgressMode, Platform, PolicyEnforcer, Switch};
use super::declared::Declared;
use super::error::SettingsError;
use super::hands::{HandsWishes, cpu_share, limit_below_request};
use super::key::OptionalKey;
use super::keys;
use super::model::{
    AwsSettings, BrainEgress, BrainSettings, HandsSettings, ImageSettings, ImageSource, ModelKey, ModelSettings,
    ProbeSettings, Provider, RoleSettings, RunnerSettings, Settings,
};
use super::placement::Placement;
use super::reader::Reader;
use super::schedules::{Schedule, Schedules};
use super::sources::Sources;
use super::store::StoreSettings;
use crate::shared::agents::{self, Agents, Preset};
use crate::shared::config::{Limits, all_destinations};
use crate::shared::role::SandboxSizes;

impl Settings {
    /// Parses every setting. Once each value is valid by itself, `warn` hears what was overridden or ignored.
    pub fn read(sources: &Sources, mut warn: impl FnMut(&str)) -> Result<Self, SettingsError> {
        let mut reader = Reader::new(sources);
        let settings = read_settings(&mut reader);
        // A refused value has read as unset, so a conflict between settings counts only when none was refused.
        reader.finish()?;
        for warning in sources.warnings() {
            warn(&warning);
        }
        settings
    }

    #[cfg(test)]
    pub fn from_file(text: &str) -> Result<Self, SettingsError> {
        Self::from_files(text, "")
    }

    #[cfg(test)]
    pub fn from_files(env: &str, toml: &str) -> Result<Self, SettingsError> {
        let file = super::file::SettingsFile::parse(".env".as_ref(), env.as_bytes());
        let mut sources = Sources::merge(&[file], &Default::default(), &Default::default());
        sources.toml = Some(super::toml_file::TomlFile::new("team/bh.toml".as_ref(), toml.into()));
        Self::read(&sources, |_| {})
    }
}

fn read_settings(reader: &mut Reader) -> Result<Settings, SettingsError> {
    let platform = reader.value(&keys::PLATFORM);
    let cluster = reader.optional(&keys::CLUSTER_NAME);
    let context = reader.optional(&keys::KUBE_CONTEXT);
    let namespace = reader.value(&keys::NAMESPACE);
    let enforcer = reader.value(&keys::NETWORK_POLICY_ENFORCER);
    let aws = read_aws(reader, platform, &namespace);
    let model = read_model(reader, platform);
    let hands = HandsWishes::read(reader);
    let Declared { roles, mcp_servers, agents, schedules } = Declared::read(reader, &hands);
    let brain = read_brain(reader);
    let limit_keys = LimitKeys::read(reader);
    let admission_check = reader.value(&keys::ADMISSION_CHECK);
    let runner = read_runner(reader, &schedules);
    let approval_webhook = reader.optional(&keys::APPROVAL_WEBHOOK);
    let image = read_image(reader, platform, &agents, runner.is_some());
    let probes = read_probes(reader);
    // The sources have read that file already. This only refuses a path that cannot be one.
    reader.optional(&keys::TOML_FILE);
    let policy_file = reader.optional(&keys::POLICY_FILE);
    let destinations = reader.optional(&keys::HTTP_DESTINATIONS).unwrap_or_default();
    let hands_egress = reader.optional(&keys::HANDS_EGRESS).unwrap_or_default();
    let of_roles = roles.values().flat_map(RoleSettings::all_destinations);
    let of_default_role = all_destinations(&destinations, &hands_egress);
    let of_brain = mcp_servers.destinations().chain(agents::destinations(&agents));
    let destinations_credentials =
        of_default_role.chain(of_roles).chain(of_brain).filter_map(|to| to.credential.as_ref());
    let credentials =
        reader.credentials(destinations_credentials.chain(schedules.values().filter_map(Schedule::credential)));
    let egress = read_egress(reader);
    let brain_log = reader.optional(&keys::BRAIN_LOG);
    let store = read_store(reader);
    let session_ttl = reader.value(&keys::SESSION_TTL);
    let checkpoint_interval = reader.value(&keys::WORKSPACE_CHECKPOINT);
    let request_timeout = reader.value(&keys::REQUEST_TIMEOUT);
    let wait_timeout = reader.value(&keys::WAIT_TIMEOUT);
    let hands = hands.resolve()?;
    let brain = brain?;
    let settings = Settings {
        platform,
        cluster,
        context,
        namespace,
        probe_enforcement: platform != Platform::Eks || enforcer == PolicyEnforcer::Other,
        aws: aws?,
        model: model?,
        limits: limit_keys.limits(&hands, &brain),
        hands,
        brain,
        admission_check,
        image: image?,
        probes,
        policy_file,
        destinations,
        hands_egress,
        roles,
        mcp_servers,
        agents,
        credentials,
        egress,
        brain_log,
        store,
        runner,
        schedules,
        approval_webhook,
        session_ttl,
        checkpoint_interval,
        request_timeout,
        wait_timeout,
    };
    require_servers_out_of_reach(&settings)?;
    Ok(settings)
}

/// Reads the store's settings alone, for a command that needs no install. Without a store, no fault in them counts.
pub fn read_store_settings(sources: &Sources) -> Result<Option<StoreSettings>, SettingsError> {
    let mut reader = Reader::new(sources);
    let store = read_store(&mut reader);
    if sources.mentions(&keys::STORE.info) {
        reader.finish()?;
    }
    Ok(store)
}

/// Without `STORE`, a key such as `STORE_ENDPOINT` is another program's.
fn read_store(reader: &mut Reader) -> Option<StoreSettings> {
    if !reader.sources.mentions(&keys::STORE.info) {
        return None;
    }
    let address = reader.optional(&keys::STORE);
    let endpoint = reader.optional(&keys::STORE_ENDPOINT);
    let region = reader.optional(&keys::STORE_REGION).unwrap_or_else(|| reader.value(&keys::AWS_REGION));
    let profile = reader.optional(&keys::STORE_PROFILE).or_else(|| reader.optional(&keys::AWS_PROFILE));
    let timeout = reader.value(&keys::REQUEST_TIMEOUT);
    Some(StoreSettings { address: address?, endpoint, region, profile, timeout })
}

fn read_runner(reader: &mut Reader, schedules: &Schedules) -> Option<RunnerSettings> {
    let runner = RunnerSettings {
        image: reader.value(&keys::RUNS_IMAGE),
        access_key_id: reader.optional(&keys::RUNS_ACCESS_KEY_ID),
        secret_access_key: reader.optional(&keys::RUNS_SECRET_ACCESS_KEY),
    };
    (reader.value(&keys::DETACHED_RUNS) == Switch::On || !schedules.is_empty()).then_some(runner)
}

fn require_servers_out_of_reach(settings: &Settings) -> Result<(), SettingsError> {
    for (name, server) in &settings.mcp_servers.0 {
        let Some(own) = server.destination() else { continue };
        if settings.all_destinations().any(|destination| destination.origin() == own.origin()) {
            return Err(SettingsError::ServerIsDestination(name.to_string()));
        }
    }
    Ok(())
}

fn read_aws(reader: &mut Reader, platform: Platform, namespace: &str) -> Result<AwsSettings, SettingsError> {
    let repository = name_or_derived(reader, &keys::ECR_REPOSITORY, namespace.to_owned(), platform);
    let role = name_or_derived(reader, &keys::POD_IDENTITY_ROLE_NAME, format!("{namespace}-brain"), platform);
    let region = reader.value(&keys::AWS_REGION);
    let profile = reader.optional(&keys::AWS_PROFILE);
    let role_path = reader.value(&keys::ROLE_PATH);
    let boundary = reader.optional(&keys::PERMISSIONS_BOUNDARY);
    Ok(AwsSettings { region, profile, repository: repository?, role: role?, role_path, boundary })
}

/// A name that is made from the namespace can break the rules of AWS, which matters only on EKS.
fn name_or_derived(
    reader: &mut Reader,
    key: &OptionalKey<String>,
    derived: String,
    platform: Platform,
) -> Result<String, SettingsError> {
    if let Some(given) = reader.optional(key) {
        return Ok(given);
    }
    if platform != Platform::Eks {
        return Ok(derived);
    }
    (key.parse)(&derived).map_err(|expected| SettingsError::DerivedName { key: key.info.name, name: derived, expected })
}

fn read_model(reader: &mut Reader, platform: Platform) -> Result<ModelSettings, SettingsError> {
    let key = read_model_key(reader, platform);
    let bedrock_id = reader.value(&keys::BEDROCK_MODEL_ID);
    let bedrock_endpoint = reader.optional(&keys::BEDROCK_ENDPOINT);
    let anthropic_id = reader.value(&keys::ANTHROPIC_MODEL_ID);
    let anthropic_endpoint = reader.optional(&keys::ANTHROPIC_ENDPOINT);
    Ok(ModelSettings { bedrock_id, bedrock_endpoint, anthropic_id, anthropic_endpoint, key: key? })
}

fn read_model_key(reader: &mut Reader, platform: Platform) -> Result<Option<ModelKey>, SettingsError> {
    let mut anthropic = reader.optional(&keys::ANTHROPIC_API_KEY);
    let mut bedrock = reader.optional(&keys::BEDROCK_API_KEY);
    // On EKS the brain has a role, and a key that happens to be exported must not reach the cluster.
    if platform == Platform::Eks {
        return Ok(None);
    }
    // A key that is given to `bh` alone wins over one that may be the project's.
    match (reader.has_own_value(&keys::ANTHROPIC_API_KEY.info), reader.has_own_value(&keys::BEDROCK_API_KEY.info)) {
        (true, false) => bedrock = None,
        (false, true) => anthropic = None,
        _ => {}
    }
    match (anthropic, bedrock) {
        (None, None) => Ok(None),
        (Some(secret), None) => Ok(Some(ModelKey { provider: Provider::Anthropic, secret })),
        (None, Some(secret)) => Ok(Some(ModelKey { provider: Provider::Bedrock, secret })),
        (Some(_), Some(_)) => Err(SettingsError::TwoModelKeys {
            anthropic_origin: reader.origin(&keys::ANTHROPIC_API_KEY.info),
            bedrock_origin: reader.origin(&keys::BEDROCK_API_KEY.info),
        }),
    }
}

fn read_brain(reader: &mut Reader) -> Result<BrainSettings, SettingsError> {
    let brain = BrainSettings {
        placement: Placement {
            node_selector: reader.optional(&keys::BRAIN_NODE_SELECTOR).unwrap_or_default(),
            tolerations: reader.optional(&keys::BRAIN_TOLERATIONS).unwrap_or_default(),
        },
        memory_request: reader.value(&keys::BRAIN_MEMORY),
        memory: reader.value(&keys::BRAIN_MEMORY_LIMIT),
        cpu: cpu_share(reader.value(&keys::BRAIN_CPU), reader.optional(&keys::BRAIN_CPU_LIMIT))
            .ok_or(limit_below_request(keys::BRAIN_CPU_LIMIT.info, keys::BRAIN_CPU.info))?,
    };
    if brain.memory.limit.bytes() < brain.memory_request.bytes() {
        return Err(limit_below_request(keys::BRAIN_MEMORY_LIMIT.info, keys::BRAIN_MEMORY.info));
    }
    Ok(brain)
}

/// The limits that have keys of their own. The others follow from the sizes of the pods.
struct LimitKeys {
    command: Duration,
    lease: Duration,
    lifetime: Duration,
    sandboxes_per_session: usize,
    sandboxes_per_install: usize,
    settle_time: Duration,
}

impl LimitKeys {
    fn read(reader: &mut Reader) -> Self {
        Self {
            command: reader.value(&keys::MAX_COMMAND_TIME),
            lease: reader.value(&keys::SANDBOX_LEASE),
            lifetime: reader.value(&keys::MAX_SANDBOX_LIFETIME),
            sandboxes_per_session: reader.value(&keys::MAX_SANDBOXES_PER_SESSION),
            sandboxes_per_install: reader.value(&keys::MAX_SANDBOXES),
            settle_time: reader.value(&keys::NETWORK_SETTLE_TIME),
        }
    }

    fn limits(&self, hands: &HandsSettings, brain: &BrainSettings) -> Limits {
        let SandboxSizes { memory, workspace, input } = hands.sizes();
        Limits {
            command_seconds: self.command.as_secs(),
            lease_seconds: self.lease.min(self.lifetime).as_secs(),
            lifetime_seconds: self.lifetime.as_secs(),
            sandboxes_per_session: self.sandboxes_per_session,
            sandboxes_per_install: self.sandboxes_per_install,
            memory,
            workspace,
            input,
            concurrent_turns: Some(brain.memory.concurrent_turns),
            settle_seconds: self.settle_time.as_secs(),
        }
    }
}

fn read_image(
    reader: &mut Reader,
    platform: Platform,
    agents: &Agents,
    has_runner: bool,
) -> Result<ImageSettings, SettingsError> {
    let repository = reader.optional(&keys::IMAGE_REPOSITORY);
    let source = match (reader.optional(&keys::BRAIN_IMAGE), &repository, platform) {
        (Some(image), _, _) => ImageSource::Published(image),
        (None, Some(repository), _) => ImageSource::Registry(repository.clone()),
        (None, None, Platform::Eks) => ImageSource::Ecr,
        (None, None, Platform::Kubernetes) => ImageSource::Unset,
    };
    let image = ImageSettings {
        source,
        repository,
        pull_secret: reader.value(&keys::PULL_SECRET),
        base: reader.value(&keys::BRAIN_BASE_IMAGE),
        binary: reader.optional(&keys::BRAIN_BINARY),
        builder: reader.value(&keys::BUILDER_IMAGE),
        npm_registry: reader.optional(&keys::NPM_REGISTRY),
        arch: reader.value(&keys::NODE_ARCH),
        has_runner,
        has_codex: agents.values().any(|agent| agent.preset() == Some(Preset::Codex)),
    };
    match &image.source {
        ImageSource::Registry(repository) if repository.has_tag_or_digest() => Err(SettingsError::TaggedRepository),
        _ => Ok(image),
    }
}

fn read_probes(reader: &mut Reader) -> ProbeSettings {
    ProbeSettings {
        dns_name: reader.value(&keys::PROBE_DNS_NAME),
        tcp: reader.value(&keys::PROBE_TCP),
        tcp6: reader.value(&keys::PROBE_TCP6),
        udp: reader.value(&keys::PROBE_UDP),
        metadata: reader.value(&keys::PROBE_METADATA),
        denial: reader.value(&keys::PROBE_DENIAL),
        timeout: reader.value(&keys::PROBE_TIMEOUT),
    }
}

fn read_egress(reader: &mut Reader) -> BrainEgress {
    let ranges = reader.optional(&keys::BRAIN_EGRESS_RANGES).unwrap_or_default();
    match reader.value(&keys::BRAIN_EGRESS) {
        EgressMode::Open => BrainEgress::Open,
        EgressMode::Restricted => BrainEgress::Restricted(ranges),
    }
}
