//! The values that an install is made from, and the manifest of each of its objects.
//!
//! The fragments here go into the embedded templates as JSON. The order of their keys feeds the `applied` digest, so
//! reordering one would show as drift in every existing install.

use std::collections::BTreeMap;

use itertools::Itertools;
use k8s_openapi::api::core::v1::LocalObjectReference;
use k8s_openapi::api::rbac::v1::{PolicyRule, Role};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::egress::EgressFacts;
use super::hands::HandsTemplate;
use super::iam;
use super::manifest::{Manifest, PENDING, secret_body, short_digest};
use super::nodes::NodeFacts;
use super::runner::{self, LikeBrain, Runner};
use crate::operator::install::observe::Observed;
use crate::operator::install::profiles::Profiles;
use crate::operator::install::record::Record;
use crate::operator::install::resource::Resource;
use crate::operator::reading::Reading;
use crate::operator::settings::{ARCH_LABEL, ModelKey, Placement, Platform, Provider, Settings};
use crate::operator::target::install_id;
use crate::operator::template::{fill, unless_empty};
use crate::shared::config::BrainConfig;
use crate::shared::digest::sha256;
use crate::shared::names::{ANTHROPIC_HOST, HELPER_KEY_VARIABLE};
use crate::shared::role::RoleName;
use crate::shared::rules::{self, RULES_KEY, RoleRules, Rules};
use crate::shared::{logging, names, policy};

const BRAIN: &str = include_str!("../../../../manifests/brain.yaml");
const ROLE: &str = include_str!("../../../../manifests/rbac-role.yaml");
const ROLE_BINDING: &str = include_str!("../../../../manifests/rbac-binding.yaml");
const POOL: &str = include_str!("../../../../manifests/hands-pool.yaml");

const OPAQUE: &str = "Opaque";

/// The settings, and the facts that had to be looked up to go with them.
#[derive(Clone, Debug)]
pub struct Desired<'a> {
    pub settings: &'a Settings,
    pub cluster_arn: String,
    pub profiles: Option<Profiles>,
    pub image: DesiredImage,
    pub token: Token,
    pub model_key: Option<ModelKey>,
    /// The ECR repository to record on the namespace.
    pub repository: Option<String>,
    pub record: Option<Record>,
    /// The text of the brain's policy.
    pub policy: String,
    pub roles: BTreeMap<RoleName, RoleRules>,
    /// Older rules that stay in the pod's template, so that the pod stays too.
    pub template_rules: Option<Rules>,
    /// The Secret of the rules outranks the template, so once it exists it is kept up to date.
    pub has_rules_secret: bool,
    /// Each credential that a destination names, with its value if that is known.
    pub credentials: BTreeMap<String, Option<SecretString>>,
    /// `None` when the brain's egress is open.
    pub egress: Option<EgressFacts>,
    pub nodes: NodeFacts,
    /// `None` for an install without runs.
    pub runner: Option<Runner<'a>>,
}

#[derive(Clone, Debug, Default)]
pub struct DesiredImage {
    /// The tag of the image that `setup` builds. `None` for an image that somebody else publishes.
    pub built_tag: Option<String>,
    /// The reference that the brain runs. It is absent until a registry has the image.
    pub pinned: Reading<String>,
    /// The Docker configuration with which nodes pull the image, if they need one.
    pub pull_secret: Option<SecretString>,
}

impl DesiredImage {
    /// The key of the Docker configuration in its Secret.
    pub const PULL_SECRET_KEY: &'static str = ".dockerconfigjson";
}

/// The token with which the brain opens sandboxes.
#[derive(Clone, Debug)]
pub enum Token {
    Known(SecretString),
    /// The install has none, so `setup` makes one.
    Missing,
    /// The operator asked for a new one.
    Rotated,
}

impl Token {
    /// The key of the token in its Secret.
    pub const KEY: &'static str = "token";

    pub fn value(&self) -> Option<&SecretString> {
        match self {
            Self::Known(value) => Some(value),
            Self::Missing | Self::Rotated => None,
        }
    }
}

/// All that the brain may do in its namespace.
pub fn brain_rules() -> Vec<PolicyRule> {
    let role: Role = serde_json::from_value(fill(ROLE, &Value::Null)).expect("the embedded manifest is a Role");
    role.rules.unwrap_or_default()
}

impl<'a> Desired<'a> {
    /// A secret that the settings do not give keeps the value that the install has.
    pub fn new(settings: &'a Settings, observed: &Observed) -> Self {
        let stored_token = observed.secret_text(Resource::Token, Token::KEY);
        let repository = match observed.repository() {
            Some(repository) => Some(repository.name.as_str()),
            None => observed.recorded_repository(),
        };
        Self {
            settings,
            cluster_arn: String::new(),
            profiles: None,
            image: DesiredImage::default(),
            token: stored_token.map_or(Token::Missing, |token| Token::Known(token.into())),
            model_key: model_key(settings, observed),
            repository: repository.map(Into::into),
            record: observed.record_after_setup(),
            policy: policy::DEFAULT.into(),
            roles: BTreeMap::new(),
            template_rules: None,
            has_rules_secret: observed.object(Resource::Rules).is_some(),
            credentials: credentials(settings, observed),
            egress: None,
            nodes: NodeFacts::NONE,
            runner: None,
        }
    }

    pub fn uses_pod_identity(&self) -> bool {
        self.settings.platform == Platform::Eks
    }

    pub fn trust_policy(&self) -> Value {
        iam::trust(&self.cluster_arn, &self.settings.namespace)
    }

    /// `None` when an inference profile could not be read.
    pub fn role_policy(&self) -> Option<Value> {
        self.profiles.as_ref().map(iam::invoke_policy)
    }

    /// What the hands are given in place of the token.
    pub fn token_digest(&self) -> String {
        self.token.value().map_or(PENDING.into(), |token| sha256(token.expose_secret()))
    }

    pub fn rules(&self) -> Rules {
        let credentials_digest = if self.credentials.is_empty() { None } else { Some(self.credentials_digest()) };
        Rules {
            policy: self.policy.clone(),
            destinations: self.settings.destinations.clone(),
            hands_egress: self.settings.hands_egress.clone(),
            credentials_digest,
            roles: self.roles.clone(),
            mcp_servers: self.settings.mcp_servers.clone(),
            agents: self.settings.agents.clone(),
            ..Rules::default()
        }
    }

    fn credentials_digest(&self) -> String {
        let Some(token) = self.token.value() else { return PENDING.into() };
        let mut lines = BTreeMap::new();
        for (name, line) in &self.credentials {
            lines.insert(name.as_str(), line.as_ref().map_or(PENDING, ExposeSecret::expose_secret));
        }
        rules::credentials_digest(token.expose_secret(), &lines)
    }

    /// The manifest of every object that this install should have.
    pub fn manifests(&self) -> impl Iterator<Item = Manifest> {
        Resource::wanted(self.settings).into_iter().filter_map(|resource| self.manifest(resource))
    }

    /// `None` when the resource is not an object that this install should have.
    pub fn manifest(&self, resource: Resource) -> Option<Manifest> {
        let namespace = &self.settings.namespace;
        let mut manifest = Manifest::new(resource.object(namespace)?, namespace, self.body(resource)?);
        if resource == Resource::Namespace {
            if let Some(repository) = &self.repository {
                manifest.annotate(names::REPOSITORY_ANNOTATION, repository);
            }
            if let Some(record) = &self.record {
                manifest.annotate(names::RECORD_ANNOTATION, &record.to_annotation());
            }
        }
        Some(manifest)
    }

    fn body(&self, resource: Resource) -> Option<Value> {
        let settings = self.settings;
        let provider = self.model_key.as_ref().map(|key| key.provider);
        let binding = |name| fill(ROLE_BINDING, &json!({"name": name, "namespace": settings.namespace}));
        let body = match resource {
            Resource::Namespace | Resource::ServiceAccount => json!({}),
            Resource::Role => fill(ROLE, &Value::Null),
            Resource::RoleBinding => binding(names::BRAIN),
            Resource::RunnerAccount => self.runner.as_ref().map(|_| json!({}))?,
            Resource::RunnerRole => self.runner.as_ref().map(|_| runner::role())?,
            Resource::RunnerBinding => self.runner.as_ref().map(|_| binding(names::RUNNER))?,
            Resource::RunnerSecret => {
                let secrets = &self.runner.as_ref().filter(|runner| !runner.secrets.is_empty())?.secrets;
                secret_body(OPAQUE, secrets.iter().map(|(name, value)| (name.as_str(), Some(value))))
            }
            Resource::Runner => self.runner.as_ref()?.pattern(self.like_brain()),
            Resource::Schedule(name) => self.runner.as_ref()?.schedule(name, self.like_brain())?,
            Resource::Token => secret_body(OPAQUE, [(Token::KEY, self.token.value())]),
            Resource::ModelKey => {
                let key = self.model_key.as_ref()?;
                secret_body(OPAQUE, [(key.provider.variable(), Some(&key.secret))])
            }
            Resource::PullSecret => {
                let config = self.image.pull_secret.as_ref()?;
                secret_body("kubernetes.io/dockerconfigjson", [(DesiredImage::PULL_SECRET_KEY, Some(config))])
            }
            Resource::HttpCredentials if self.credentials.is_empty() => return None,
            Resource::HttpCredentials => {
                secret_body(OPAQUE, self.credentials.iter().map(|(name, value)| (name.as_str(), value.as_ref())))
            }
            Resource::EgressPolicy => self.egress.as_ref()?.address_policy(settings, provider),
            Resource::DomainPolicy => self.egress.as_ref()?.domain_policy(settings, provider)?,
            Resource::Rules if self.template_rules.is_none() && !self.has_rules_secret => return None,
            Resource::Rules => secret_body(OPAQUE, [(RULES_KEY, Some(&json!(self.rules()).to_string().into()))]),
            Resource::Template(role) => self.template(role)?,
            Resource::Pool(role) => {
                fill(POOL, &json!({"size": settings.hands_of(role)?.pool_size, "template": role.template()}))
            }
            Resource::Brain => self.brain(),
            Resource::Repository
            | Resource::Image
            | Resource::IamRole
            | Resource::Association
            | Resource::Claims
            | Resource::Runs
            | Resource::Probes => return None,
        };
        Some(body)
    }

    /// The body of a role's SandboxTemplate, if the settings have that role.
    pub fn template(&self, role: RoleName) -> Option<Value> {
        let flag = format!("{}{}", names::TOKEN_FLAG, self.token_digest());
        let preset = self.settings.preset_in(role);
        let mut placement = self.nodes.hands_placement(self.settings);
        if preset.is_some() {
            placement.node_selector.insert(ARCH_LABEL.into(), self.settings.image.arch.to_string());
        }
        let template = HandsTemplate {
            role,
            hands: self.settings.hands_of(role)?,
            placement: &placement,
            ranges: self.nodes.limit_ranges.items(),
            token_flag: &flag,
            pull_secrets: self.pull_secrets(),
            preset,
            brain_image: self.brain_image(),
        };
        Some(template.body())
    }

    fn brain_image(&self) -> &str {
        self.image.pinned.present().map_or(PENDING, String::as_str)
    }

    pub fn brain_placement(&self) -> Placement {
        self.nodes.brain_placement(self.settings, self.body(Resource::DomainPolicy).is_some())
    }

    fn like_brain(&self) -> LikeBrain<'_> {
        LikeBrain { image: self.brain_image(), placement: self.brain_placement(), pull_secrets: self.pull_secrets() }
    }

    fn brain(&self) -> Value {
        let settings = self.settings;
        let config = BrainConfig {
            namespace: settings.namespace.clone(),
            install: (settings.platform == Platform::Eks).then(|| install_id(settings)),
            role: RoleName::DEFAULT,
            limits: settings.limits.clone(),
            rules: self.template_rules.clone().unwrap_or_else(|| self.rules()),
        };
        let placement = self.brain_placement();
        let values = json!({
            "config": json!(config).to_string(),
            "model_settings": self.model_settings().to_string(),
            "secrets_digest": self.secrets_digest(),
            "image": self.brain_image(),
            "node_selector": placement.node_selector,
            "tolerations": unless_empty(&placement.tolerations),
            "cpu": settings.brain.cpu.request,
            "cpu_limit": settings.brain.cpu.limit,
            "memory": settings.brain.memory_request,
            "memory_limit": settings.brain.memory.limit,
            "environment": self.environment(),
            "pull_secrets": self.pull_secrets(),
        });
        fill(BRAIN, &values)
    }

    fn pull_secrets(&self) -> Option<[LocalObjectReference; 1]> {
        self.image.pull_secret.as_ref().map(|_| [LocalObjectReference { name: names::PULL_SECRET.into() }])
    }

    /// Replaces the brain when the token or the model's key changes. Mixed with the token, it reveals nothing of the key.
    fn secrets_digest(&self) -> String {
        let Some(token) = self.token.value() else { return PENDING.into() };
        let mut secrets = vec![token];
        secrets.extend(self.model_key.as_ref().map(|key| &key.secret));
        short_digest(&secrets.into_iter().map(ExposeSecret::expose_secret).join("\n"))
    }

    pub fn uses_anthropic_api(&self) -> bool {
        self.model_key.as_ref().is_some_and(|key| key.provider == Provider::Anthropic)
    }

    /// Given a key in its own variable, Claude Code asks Anthropic's API for the settings of the key's organisation,
    /// which then replace the managed settings of the image. It does not ask a gateway, nor with a key from a helper.
    fn needs_key_helper(&self) -> bool {
        let endpoint = self.settings.model.anthropic_endpoint.as_ref();
        self.uses_anthropic_api() && endpoint.is_none_or(|endpoint| endpoint.host() == ANTHROPIC_HOST)
    }

    /// The part of Claude Code's managed settings that differs between installs.
    fn model_settings(&self) -> Value {
        // Without the allow-list, Claude Code tries other models at each start, and the role refuses them.
        let model = self.model_name();
        let mut settings = json!({"model": model, "availableModels": [model], "enforceAvailableModels": true});
        if self.needs_key_helper() {
            settings["apiKeyHelper"] = format!(r#"printf %s "${HELPER_KEY_VARIABLE}""#).into();
        }
        settings
    }

    fn model_name(&self) -> &str {
        match &self.profiles {
            _ if self.uses_anthropic_api() => &self.settings.model.anthropic_id,
            Some(profiles) => &profiles.of_install.invoked_as,
            None => &self.settings.model.bedrock_id,
        }
    }

    /// The variables that tell Claude Code how to reach the model, and the brain how much to log.
    fn environment(&self) -> Vec<Value> {
        let model = &self.settings.model;
        let plain = |name: &str, value: &str| json!({"name": name, "value": value});
        let mut variables = Vec::new();
        if self.uses_anthropic_api() {
            variables.extend(model.anthropic_endpoint.as_ref().map(|url| plain("ANTHROPIC_BASE_URL", url.as_str())));
        } else {
            variables.push(plain("CLAUDE_CODE_USE_BEDROCK", "1"));
            variables.push(plain("AWS_REGION", &self.settings.aws.region));
            // Without its own credentials, the brain must not fall back on the node's role.
            variables.push(plain("AWS_EC2_METADATA_DISABLED", "true"));
            let endpoint = match &model.bedrock_endpoint {
                Some(given) => Some(given.to_string()),
                None => self.egress.as_ref().map(|egress| egress.bedrock_url(self.settings)),
            };
            variables.extend(endpoint.map(|url| plain("ANTHROPIC_BEDROCK_BASE_URL", &url)));
        }
        if let Some(key) = &self.model_key {
            let name = key.provider.variable();
            let source = json!({"secretKeyRef": {"name": names::MODEL_SECRET, "key": name}});
            let variable = if self.needs_key_helper() { HELPER_KEY_VARIABLE } else { name };
            variables.push(json!({"name": variable, "valueFrom": source}));
        }
        variables.extend(self.settings.brain_log.map(|level| plain(logging::LEVEL_VARIABLE, level.as_str())));
        variables
    }
}

/// On EKS the brain has a role, and needs no key.
fn model_key(settings: &Settings, observed: &Observed) -> Option<ModelKey> {
    if settings.platform == Platform::Eks {
        return None;
    }
    let stored = |provider: Provider| {
        let secret = observed.secret_text(Resource::ModelKey, provider.variable())?;
        Some(ModelKey { provider, secret: secret.into() })
    };
    settings.model.key.clone().or_else(|| stored(Provider::Anthropic)).or_else(|| stored(Provider::Bedrock))
}

fn credentials(settings: &Settings, observed: &Observed) -> BTreeMap<String, Option<SecretString>> {
    let mut credentials = BTreeMap::new();
    for name in settings.brain_destinations().filter_map(|destination| destination.credential.as_ref()) {
        let given = settings.credentials.get(name).cloned();
        let value = given.or_else(|| observed.secret_text(Resource::HttpCredentials, name).map(Into::into));
        credentials.insert(name.clone(), value);
    }
    credentials
}
