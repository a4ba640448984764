//! Makes `Settings` from the keys: the defaults that follow other keys, and the rules that span several.
//!
//! Each function reads all of its keys before it can fail, so that no bad value goes unreported.

use std::time::Duration;

use super::choices::{EgressMode, Platform, PolicyEnforcer, SharedKernel};
use super::error::SettingsError;
use super::hands_memory::MemoryWishes;
use super::key::{Key, KeyInfo, OptionalKey};
use super::keys;
use super::model::{
    AwsSettings, BrainEgress, BrainSettings, CpuShare, HandsSettings, ImageSettings, ImageSource, ModelKey,
    ModelSettings, ProbeSettings, Provider, Settings,
};
use super::placement::Placement;
use super::reader::Reader;
use super::sources::Sources;
use super::values::{Cpu, CpuLimit, Size};
use crate::shared::config::{Limits, all_destinations};

const DEFAULT_CPU_LIMIT: u32 = 2;
const DEFAULT_MEMORY_GIB: u64 = 2;
/// Several sandboxes of this size fit the smallest node that Auto Mode starts.
const DEFAULT_NITRO_MEMORY_GIB: u64 = 1;
/// The RuntimeClasses of Nitro sandboxes. Going by the name lets `render` size a sandbox without a cluster.
const NITRO_CLASSES: [&str; 3] = ["isolated-sandbox", "confidential-sandbox", "nitro"];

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
        let file = super::file::SettingsFile::parse(".env".as_ref(), text.as_bytes());
        Self::read(&Sources::merge(&[file], &Default::default(), &Default::default()), |_| {})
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
    let hands = read_hands(reader);
    let brain = read_brain(reader);
    let limit_keys = LimitKeys::read(reader);
    let admission_check = reader.value(&keys::ADMISSION_CHECK);
    let image = read_image(reader, platform);
    let probes = read_probes(reader);
    let policy_file = reader.optional(&keys::POLICY_FILE);
    let destinations = reader.optional(&keys::HTTP_DESTINATIONS).unwrap_or_default();
    let hands_egress = reader.optional(&keys::HANDS_EGRESS).unwrap_or_default();
    let credentials = reader.credentials(all_destinations(&destinations, &hands_egress));
    let egress = read_egress(reader);
    let brain_log = reader.optional(&keys::BRAIN_LOG);
    let session_ttl = reader.value(&keys::SESSION_TTL);
    let checkpoint_interval = reader.value(&keys::WORKSPACE_CHECKPOINT);
    let request_timeout = reader.value(&keys::REQUEST_TIMEOUT);
    let wait_timeout = reader.value(&keys::WAIT_TIMEOUT);
    let hands = hands?;
    let brain = brain?;
    Ok(Settings {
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
        credentials,
        egress,
        brain_log,
        session_ttl,
        checkpoint_interval,
        request_timeout,
        wait_timeout,
    })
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

fn read_hands(reader: &mut Reader) -> Result<HandsSettings, SettingsError> {
    let named_class = reader.value(&keys::RUNTIME_CLASS);
    let runtime_class = match reader.optional(&keys::SHARED_KERNEL) {
        Some(SharedKernel::Allowed) => None,
        None => Some(named_class),
    };
    let is_nitro = runtime_class.as_ref().is_some_and(|class| NITRO_CLASSES.iter().any(|name| class.contains(name)));
    let storage = reader.optional(&keys::HANDS_STORAGE);
    let default_memory = Size::from_gib(if is_nitro { DEFAULT_NITRO_MEMORY_GIB } else { DEFAULT_MEMORY_GIB });
    let wishes = MemoryWishes {
        request: reader.optional(&keys::HANDS_MEMORY).unwrap_or(default_memory),
        limit: reader.optional(&keys::HANDS_MEMORY_LIMIT),
        folder: reader.optional(&keys::HANDS_WORKSPACE_SIZE),
        workspace_is_in_memory: storage.is_none(),
    };
    let hands = HandsSettings {
        runtime_class,
        is_nitro,
        pool_size: reader.value(&keys::POOL_SIZE),
        image: reader.value(&keys::HANDS_IMAGE),
        sandboxd_image: reader.value(&keys::SANDBOXD_IMAGE),
        placement: Placement {
            node_selector: reader.optional(&keys::HANDS_NODE_SELECTOR).unwrap_or_default(),
            tolerations: reader.optional(&keys::HANDS_TOLERATIONS).unwrap_or_default(),
        },
        memory: if is_nitro { wishes.share_fixed() } else { wishes.share() },
        bandwidth: reader.optional(&keys::HANDS_BANDWIDTH),
        storage,
        storage_class: reader.optional(&keys::HANDS_STORAGE_CLASS),
        cpu: read_cpu(reader, &keys::HANDS_CPU, &keys::HANDS_CPU_LIMIT)?,
    };
    if hands.memory.limit.bytes() < wishes.request.bytes() {
        return Err(limit_below_request(keys::HANDS_MEMORY_LIMIT.info, keys::HANDS_MEMORY.info));
    }
    Ok(hands)
}

fn read_brain(reader: &mut Reader) -> Result<BrainSettings, SettingsError> {
    let brain = BrainSettings {
        placement: Placement {
            node_selector: reader.optional(&keys::BRAIN_NODE_SELECTOR).unwrap_or_default(),
            tolerations: reader.optional(&keys::BRAIN_TOLERATIONS).unwrap_or_default(),
        },
        memory_request: reader.value(&keys::BRAIN_MEMORY),
        memory: reader.value(&keys::BRAIN_MEMORY_LIMIT),
        cpu: read_cpu(reader, &keys::BRAIN_CPU, &keys::BRAIN_CPU_LIMIT)?,
    };
    if brain.memory.limit.bytes() < brain.memory_request.bytes() {
        return Err(limit_below_request(keys::BRAIN_MEMORY_LIMIT.info, keys::BRAIN_MEMORY.info));
    }
    Ok(brain)
}

/// A pod has a CPU limit by default, since a quota on limits refuses a pod that has none.
fn read_cpu(
    reader: &mut Reader,
    request_key: &Key<Cpu>,
    limit_key: &OptionalKey<CpuLimit>,
) -> Result<CpuShare, SettingsError> {
    let request = reader.value(request_key);
    let default_limit = Cpu::from_cores(DEFAULT_CPU_LIMIT);
    let limit = match reader.optional(limit_key) {
        Some(CpuLimit::Unlimited) => None,
        Some(CpuLimit::AtMost(given)) if request.exceeds(&given) => {
            return Err(limit_below_request(limit_key.info, request_key.info));
        }
        Some(CpuLimit::AtMost(given)) => Some(given),
        None if request.exceeds(&default_limit) => Some(request.clone()),
        None => Some(default_limit),
    };
    Ok(CpuShare { request, limit })
}

fn limit_below_request(limit: KeyInfo, request: KeyInfo) -> SettingsError {
    SettingsError::LimitBelowRequest { limit: limit.name, request: request.name }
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
        Limits {
            command_seconds: self.command.as_secs(),
            lease_seconds: self.lease.min(self.lifetime).as_secs(),
            lifetime_seconds: self.lifetime.as_secs(),
            sandboxes_per_session: self.sandboxes_per_session,
            sandboxes_per_install: self.sandboxes_per_install,
            memory: hands.memory.limit.to_string(),
            workspace: hands.storage.as_ref().unwrap_or(&hands.memory.folder).to_string(),
            concurrent_turns: Some(brain.memory.concurrent_turns),
            settle_seconds: self.settle_time.as_secs(),
        }
    }
}

fn read_image(reader: &mut Reader, platform: Platform) -> Result<ImageSettings, SettingsError> {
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
