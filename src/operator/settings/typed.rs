//! The settings as typed values.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use secrecy::SecretString;

use super::destinations;
use super::destinations::Range;
use super::rules;
use super::rules::Rule;
use super::sources::Values;
use crate::operator::ui::Failure;
use crate::shared::config::{Destination, Limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    Eks,
    Kubernetes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Anthropic,
    Bedrock,
}

impl Provider {
    /// The variable that Claude Code reads the key from, and the key's name in the Secret.
    pub fn variable(self) -> &'static str {
        match self {
            Self::Anthropic => "ANTHROPIC_API_KEY",
            Self::Bedrock => "AWS_BEARER_TOKEN_BEDROCK",
        }
    }
}

/// Where the brain image comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ImageSource {
    Ecr,
    Registry(String),
    Published(String),
    /// `PLATFORM=kubernetes` with neither `IMAGE_REPOSITORY` nor `BRAIN_IMAGE`: enough for every command but `setup`.
    Unset,
}

#[derive(Clone, Debug)]
pub struct AwsSettings {
    pub region: String,
    pub profile: Option<String>,
    pub repository: String,
    pub role: String,
    pub role_path: String,
    pub boundary: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ModelSettings {
    pub bedrock_id: String,
    pub bedrock_endpoint: Option<String>,
    pub anthropic_id: String,
    pub anthropic_endpoint: Option<String>,
    pub key: Option<(Provider, SecretString)>,
}

#[derive(Clone, Debug)]
pub struct HandsSettings {
    /// `None` when the operator let the hands share the node's kernel.
    pub runtime_class: Option<String>,
    pub pool_size: usize,
    pub image: String,
    pub sandboxd_image: String,
    pub cpu: String,
    pub memory: String,
    /// The size of /tmp, and of /workspace when that is no volume.
    pub scratch: String,
    pub storage: Option<String>,
    pub storage_class: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ImageSettings {
    pub source: ImageSource,
    pub pull_secret: bool,
    pub base: String,
    pub binary: Option<PathBuf>,
    pub builder: String,
    pub npm_registry: Option<String>,
    pub arch: String,
}

#[derive(Clone, Debug)]
pub struct ProbeSettings {
    pub dns_name: String,
    pub tcp: SocketAddr,
    pub tcp6: SocketAddr,
    pub udp: SocketAddr,
    pub metadata: SocketAddr,
    pub denial_is_reject: bool,
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub platform: Platform,
    pub cluster: Option<String>,
    pub context: Option<String>,
    pub namespace: String,
    /// No setting of the cluster tells whether it enforces network policies, so `setup` tries it.
    pub probe_enforcement: bool,
    pub aws: AwsSettings,
    pub model: ModelSettings,
    pub hands: HandsSettings,
    pub limits: Limits,
    pub image: ImageSettings,
    pub probes: ProbeSettings,
    pub policy_file: Option<PathBuf>,
    pub destinations: Vec<Destination>,
    /// `None` when the brain's egress is open.
    pub egress: Option<Vec<Range>>,
    pub session_ttl: Duration,
    pub request_timeout: Duration,
    pub wait_timeout: Duration,
    pub values: Values,
}

impl Values {
    fn text(&self, name: &str) -> String {
        self.get(name).unwrap_or_else(|| panic!("{name} has a default"))
    }

    fn parsed<T: FromStr>(&self, name: &str) -> T {
        self.text(name).parse().unwrap_or_else(|_| panic!("{name} passed its rule"))
    }

    fn seconds(&self, name: &str) -> u64 {
        rules::seconds(&self.text(name)).unwrap_or_else(|| panic!("{name} passed its rule"))
    }

    fn duration(&self, name: &str) -> Duration {
        Duration::from_secs(self.seconds(name))
    }

    /// A name that defaults to one made from the namespace, which can break the service's rules.
    fn derived(&self, name: &str, rule: Rule, derived: String, used: bool) -> Result<String, Failure> {
        match (self.get(name), rule.check(&derived)) {
            (Some(given), _) => Ok(given),
            (None, Err(expected)) if used => {
                Err(Failure::usage(format!("{name} defaults to {derived}, but must be {expected}"))
                    .hint(format!("set {name}")))
            }
            (None, _) => Ok(derived),
        }
    }
}

impl Settings {
    pub fn new(values: Values) -> Result<Self, Failure> {
        let platform = if values.text("PLATFORM") == "eks" { Platform::Eks } else { Platform::Kubernetes };
        let (namespace, on_eks) = (values.text("NAMESPACE"), platform == Platform::Eks);
        Ok(Self {
            platform,
            cluster: values.get("CLUSTER_NAME"),
            context: values.get("KUBE_CONTEXT"),
            probe_enforcement: !on_eks || values.text("NETWORK_POLICY_ENFORCER") == "other",
            aws: AwsSettings {
                region: values.text("AWS_REGION"),
                profile: values.get("AWS_PROFILE"),
                repository: values.derived("ECR_REPOSITORY", Rule::Repository, namespace.clone(), on_eks)?,
                role: values.derived("POD_IDENTITY_ROLE_NAME", Rule::RoleName, format!("{namespace}-brain"), on_eks)?,
                role_path: values.text("ROLE_PATH"),
                boundary: values.get("PERMISSIONS_BOUNDARY"),
            },
            namespace,
            model: model(&values, on_eks)?,
            hands: HandsSettings {
                runtime_class: values.get("SHARED_KERNEL").is_none().then(|| values.text("RUNTIME_CLASS")),
                pool_size: values.parsed("POOL_SIZE"),
                image: values.text("HANDS_IMAGE"),
                sandboxd_image: values.text("SANDBOXD_IMAGE"),
                cpu: values.text("HANDS_CPU"),
                memory: values.text("HANDS_MEMORY"),
                scratch: values.text("HANDS_WORKSPACE_SIZE"),
                storage: values.get("HANDS_STORAGE"),
                storage_class: values.get("HANDS_STORAGE_CLASS"),
            },
            limits: limits(&values)?,
            image: image(&values, on_eks)?,
            probes: ProbeSettings {
                dns_name: values.text("PROBE_DNS_NAME"),
                tcp: values.parsed("PROBE_TCP"),
                tcp6: values.parsed("PROBE_TCP6"),
                udp: values.parsed("PROBE_UDP"),
                metadata: values.parsed("PROBE_METADATA"),
                denial_is_reject: values.text("PROBE_DENIAL") == "reject",
                timeout: values.duration("PROBE_TIMEOUT"),
            },
            policy_file: values.get("POLICY_FILE").map(PathBuf::from),
            destinations: destinations::destinations(&values.get("HTTP_DESTINATIONS").unwrap_or_default())
                .map_err(Failure::usage)?,
            egress: (values.text("BRAIN_EGRESS") == "restricted")
                .then(|| destinations::ranges(&values.get("BRAIN_EGRESS_RANGES").unwrap_or_default()))
                .transpose()
                .map_err(Failure::usage)?,
            session_ttl: values.duration("SESSION_TTL"),
            request_timeout: values.duration("REQUEST_TIMEOUT"),
            wait_timeout: values.duration("WAIT_TIMEOUT"),
            values,
        })
    }

    #[cfg(test)]
    pub fn from_file(text: &str) -> Result<Self, Failure> {
        Self::new(Values::merge(".env", text.as_bytes(), |_| None, &Default::default())?)
    }
}

fn model(values: &Values, on_eks: bool) -> Result<ModelSettings, Failure> {
    let key = match (values.get("ANTHROPIC_API_KEY"), values.get("BEDROCK_API_KEY")) {
        // On EKS the brain has a role, and a key that happens to be exported must not reach the cluster.
        _ if on_eks => None,
        (Some(_), Some(_)) => {
            let origins = (values.origin("ANTHROPIC_API_KEY"), values.origin("BEDROCK_API_KEY"));
            let message = format!("both ANTHROPIC_API_KEY ({}) and BEDROCK_API_KEY ({}) are set", origins.0, origins.1);
            return Err(Failure::usage(message).hint("unset one of them"));
        }
        (Some(key), None) => Some((Provider::Anthropic, key.into())),
        (None, key) => key.map(|key| (Provider::Bedrock, key.into())),
    };
    Ok(ModelSettings {
        bedrock_id: values.text("BEDROCK_MODEL_ID"),
        bedrock_endpoint: values.get("BEDROCK_ENDPOINT"),
        anthropic_id: values.text("ANTHROPIC_MODEL_ID"),
        anthropic_endpoint: values.get("ANTHROPIC_ENDPOINT"),
        key,
    })
}

fn limits(values: &Values) -> Result<Limits, Failure> {
    let request = values.text("HANDS_MEMORY");
    // Files count as memory, and a full workspace should refuse a write rather than crash the sandbox.
    let files_mib = rules::bytes(&values.text("HANDS_WORKSPACE_SIZE")).unwrap_or_default().div_ceil(1 << 20);
    let needs = [format!("{}Mi", files_mib + 1024), request.clone(), "2Gi".into()];
    let roomy = needs.into_iter().max_by_key(|need| rules::bytes(need)).unwrap_or_default();
    let memory = values.get("HANDS_MEMORY_LIMIT").unwrap_or(roomy);
    if rules::bytes(&memory) < rules::bytes(&request) {
        return Err(Failure::usage("HANDS_MEMORY_LIMIT is below HANDS_MEMORY").hint("lower HANDS_MEMORY too"));
    }
    Ok(Limits {
        command_seconds: values.seconds("MAX_COMMAND_TIME"),
        lease_seconds: values.seconds("SANDBOX_LEASE").min(values.seconds("MAX_SANDBOX_LIFETIME")),
        lifetime_seconds: values.seconds("MAX_SANDBOX_LIFETIME"),
        sandboxes_per_session: values.parsed("MAX_SANDBOXES_PER_SESSION"),
        sandboxes_per_install: values.parsed("MAX_SANDBOXES"),
        memory,
        workspace: values.get("HANDS_STORAGE").unwrap_or(values.text("HANDS_WORKSPACE_SIZE")),
    })
}

fn image(values: &Values, on_eks: bool) -> Result<ImageSettings, Failure> {
    let source = match (values.get("BRAIN_IMAGE"), values.get("IMAGE_REPOSITORY")) {
        (Some(image), _) => ImageSource::Published(image),
        (None, Some(repository)) if repository.rsplit('/').next().is_some_and(|name| name.contains([':', '@'])) => {
            return Err(Failure::usage("IMAGE_REPOSITORY has a tag, but bh chooses the tag")
                .hint("remove it, or set BRAIN_IMAGE"));
        }
        (None, Some(repository)) => ImageSource::Registry(repository),
        (None, None) if on_eks => ImageSource::Ecr,
        (None, None) => ImageSource::Unset,
    };
    Ok(ImageSettings {
        source,
        pull_secret: values.text("PULL_SECRET") == "auto",
        base: values.text("BRAIN_BASE_IMAGE"),
        binary: values.get("BRAIN_BINARY").map(PathBuf::from),
        builder: values.text("BUILDER_IMAGE"),
        npm_registry: values.get("NPM_REGISTRY"),
        arch: values.text("NODE_ARCH"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aws_names_follow_the_namespace() {
        let stock = Settings::from_file("").unwrap().aws;
        assert_eq!((stock.repository.as_str(), stock.role.as_str()), ("brain-and-hands", "brain-and-hands-brain"));
        let other = Settings::from_file("NAMESPACE=team").unwrap().aws;
        assert_eq!((other.repository.as_str(), other.role.as_str()), ("team", "team-brain"));
        assert!(
            Settings::from_file(&format!("NAMESPACE={}", "n".repeat(60)))
                .unwrap_err()
                .message
                .contains("POD_IDENTITY_ROLE_NAME")
        );
    }

    #[test]
    fn an_exported_key_is_ignored_on_eks() {
        assert!(Settings::from_file("ANTHROPIC_API_KEY=k").unwrap().model.key.is_none());
    }

    #[test]
    fn the_memory_limit_never_falls_below_the_request() {
        assert_eq!(Settings::from_file("HANDS_MEMORY=8Gi").unwrap().limits.memory, "8Gi");
        assert!(Settings::from_file("HANDS_MEMORY_LIMIT=1Gi").is_err());
        assert_eq!(Settings::from_file("HANDS_WORKSPACE_SIZE=4Gi").unwrap().limits.memory, "5120Mi");
        assert_eq!(Settings::from_file("").unwrap().limits.memory, "2Gi");
    }
}
