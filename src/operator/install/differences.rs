//! Compares the settings with what the live install's objects record of those that it was set up with.

use std::fmt::{self, Display};

use ipnet::IpNet;
use itertools::Itertools;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, Secret};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::json;

use super::drift::is_same_quantity;
use crate::operator::image::Reference;
use crate::operator::reading::Reading;
use crate::operator::settings::{
    ARCH_LABEL, CpuShare, Endpoint, ImageSource, KeyInfo, LogLevel, Placement, Provider, Settings, keys,
};
use crate::operator::target::{brain_pod, pods};
use crate::shared::config::BrainConfig;
use crate::shared::kube::{Object, SandboxTemplate, SandboxTemplateSpec, SandboxWarmPool};
use crate::shared::rules::Rules;
use crate::shared::{logging, names};

/// What is `None` or undetermined could not be read, and is not compared.
pub struct LiveInstall {
    pub brain: Pod,
    pub rules: Option<Rules>,
    pub template: Option<SandboxTemplate>,
    pub pool: Option<SandboxWarmPool>,
    pub egress_policy: Reading<NetworkPolicy>,
    pub model_secret: Option<Secret>,
}

pub struct Difference {
    pub key: KeyInfo,
    /// What the install has in its place, if anything.
    live: Option<String>,
}

impl Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let live = self.live.as_deref().unwrap_or("none");
        write!(f, "{} differs from the live install, which has {live}", self.key.name)
    }
}

/// The part of Claude Code's settings that names the model.
#[derive(Deserialize)]
struct ModelAnnotation {
    model: String,
}

/// `policy` is the text of the policy that the settings name, if it is to be compared.
pub fn differences(settings: &Settings, policy: Option<&str>, live: &LiveInstall) -> Vec<Difference> {
    let mut comparison = Comparison { settings, found: Vec::new() };
    if let Some(rules) = &live.rules {
        comparison.rules(policy, rules);
    }
    if let Ok(config) = brain_pod::config(&live.brain) {
        comparison.limits(&config);
    }
    if let Some(spec) = &live.brain.spec {
        comparison.brain(&live.brain, spec);
        comparison.model(&live.brain, spec);
    }
    if let Some(template) = &live.template {
        comparison.hands(&template.spec);
    }
    if let Some(pool) = &live.pool {
        comparison.value(keys::POOL_SIZE.info, settings.hands.pool_size, Some(pool.spec.replicas));
    }
    if let Some(secret) = &live.model_secret {
        comparison.model_key(secret);
    }
    comparison.egress(&live.egress_policy);
    comparison.found
}

struct Comparison<'a> {
    settings: &'a Settings,
    found: Vec<Difference>,
}

impl Comparison<'_> {
    fn rules(&mut self, policy: Option<&str>, rules: &Rules) {
        if policy.is_some_and(|policy| policy != rules.policy) {
            self.differs(keys::POLICY_FILE.info, Some("another policy"));
        }
        self.origins(keys::HTTP_DESTINATIONS.info, &self.settings.destinations, &rules.destinations);
        self.origins(keys::HANDS_EGRESS.info, &self.settings.hands_egress, &rules.hands_egress);
    }

    fn origins<T: ToString>(&mut self, key: KeyInfo, wanted: &[T], live: &[T]) {
        let list = |origins: &[T]| origins.iter().map(ToString::to_string).sorted().join(", ");
        let live = list(live);
        if list(wanted) != live {
            self.differs(key, Some(live).filter(|live| !live.is_empty()));
        }
    }

    fn limits(&mut self, config: &BrainConfig) {
        let (wanted, live) = (&self.settings.limits, &config.limits);
        self.seconds(keys::MAX_COMMAND_TIME.info, wanted.command_seconds, live.command_seconds);
        self.seconds(keys::MAX_SANDBOX_LIFETIME.info, wanted.lifetime_seconds, live.lifetime_seconds);
        self.seconds(keys::SANDBOX_LEASE.info, wanted.lease_seconds, live.lease_seconds);
        self.seconds(keys::NETWORK_SETTLE_TIME.info, wanted.settle_seconds, live.settle_seconds);
        let per_session = keys::MAX_SANDBOXES_PER_SESSION.info;
        self.value(per_session, wanted.sandboxes_per_session, Some(live.sandboxes_per_session));
        self.value(keys::MAX_SANDBOXES.info, wanted.sandboxes_per_install, Some(live.sandboxes_per_install));
        self.quantity(keys::HANDS_MEMORY_LIMIT.info, &wanted.memory, Some(&Quantity(live.memory.clone())));
        if wanted.input != live.input {
            self.differs(keys::HANDS_INPUT_SIZE.info, live.input.as_ref());
        }
    }

    fn brain(&mut self, pod: &Pod, spec: &PodSpec) {
        let settings = self.settings;
        let live_image = pod.annotation(names::IMAGE_ANNOTATION);
        match &settings.image.source {
            ImageSource::Published(image) => self.value(keys::BRAIN_IMAGE.info, image, live_image),
            ImageSource::Registry(repository) => {
                let live_repository = live_image.map(|image| Reference::parse(image).repository);
                self.value(keys::IMAGE_REPOSITORY.info, repository, live_repository);
            }
            ImageSource::Ecr | ImageSource::Unset => {}
        }
        let arch = spec.node_selector.as_ref().and_then(|selector| selector.get(ARCH_LABEL));
        self.value(keys::NODE_ARCH.info, settings.image.arch, arch);
        let wanted = &settings.brain;
        self.placement(keys::BRAIN_NODE_SELECTOR.info, keys::BRAIN_TOLERATIONS.info, &wanted.placement, spec);
        let resources = container(spec, names::BRAIN).resources.unwrap_or_default();
        let requests = resources.requests.unwrap_or_default();
        let limits = resources.limits.unwrap_or_default();
        self.quantity(keys::BRAIN_CPU.info, wanted.cpu.request.as_str(), requests.get("cpu"));
        self.cpu_limit(keys::BRAIN_CPU_LIMIT.info, &wanted.cpu, limits.get("cpu"));
        self.quantity(keys::BRAIN_MEMORY.info, wanted.memory_request.as_str(), requests.get("memory"));
        self.quantity(keys::BRAIN_MEMORY_LIMIT.info, wanted.memory.limit.as_str(), limits.get("memory"));
        if let Some(level) = settings.brain_log {
            let live = variable(spec, logging::LEVEL_VARIABLE).unwrap_or_else(|| LogLevel::Info.as_str().into());
            self.value(keys::BRAIN_LOG.info, level.as_str(), Some(live));
        }
    }

    /// Only the settings of the provider that the brain uses have a counterpart in it.
    fn model(&mut self, pod: &Pod, spec: &PodSpec) {
        let wanted = &self.settings.model;
        let Some(annotation) = pod.annotation(names::MODEL_ANNOTATION) else { return };
        let Ok(ModelAnnotation { model }) = serde_json::from_str(annotation) else { return };
        if variable(spec, "CLAUDE_CODE_USE_BEDROCK").is_some() {
            // A profile may be named by its ID in one place, and by an ARN that ends in that ID in the other.
            if wanted.bedrock_id.rsplit('/').next() != model.rsplit('/').next() {
                self.differs(keys::BEDROCK_MODEL_ID.info, Some(model));
            }
            let endpoint = variable(spec, "ANTHROPIC_BEDROCK_BASE_URL");
            self.endpoint(keys::BEDROCK_ENDPOINT.info, wanted.bedrock_endpoint.as_ref(), endpoint);
        } else {
            self.value(keys::ANTHROPIC_MODEL_ID.info, &wanted.anthropic_id, Some(model));
            let endpoint = variable(spec, "ANTHROPIC_BASE_URL");
            self.endpoint(keys::ANTHROPIC_ENDPOINT.info, wanted.anthropic_endpoint.as_ref(), endpoint);
        }
    }

    fn model_key(&mut self, secret: &Secret) {
        let Some(wanted) = &self.settings.model.key else { return };
        let key = match wanted.provider {
            Provider::Anthropic => keys::ANTHROPIC_API_KEY.info,
            Provider::Bedrock => keys::BEDROCK_API_KEY.info,
        };
        let live = pods::secret_text(secret, wanted.provider.variable());
        if live.as_deref() != Some(wanted.secret.expose_secret().trim()) {
            self.differs(key, Some("another key"));
        }
    }

    fn egress(&mut self, policy: &Reading<NetworkPolicy>) {
        match (self.settings.egress.is_open(), policy) {
            (true, Reading::Present(_)) => self.differs(keys::BRAIN_EGRESS.info, Some("restricted")),
            (false, Reading::Absent) => self.differs(keys::BRAIN_EGRESS.info, Some("open")),
            (false, Reading::Present(policy)) => self.egress_ranges(policy),
            _ => {}
        }
    }

    /// The policy also allows single addresses that no setting lists, such as the API's, so those are never extra.
    fn egress_ranges(&mut self, policy: &NetworkPolicy) {
        let wanted = self.settings.egress.ranges().iter().map(|range| range.cidr).collect_vec();
        let live = allowed_ranges(policy);
        let is_missing_one = wanted.iter().any(|range| !live.contains(range));
        let has_extra = live.iter().any(|range| range.prefix_len() < range.max_prefix_len() && !wanted.contains(range));
        if is_missing_one || has_extra {
            self.differs(keys::BRAIN_EGRESS_RANGES.info, Some("other ranges"));
        }
    }

    fn hands(&mut self, template: &SandboxTemplateSpec) {
        let wanted = &self.settings.hands;
        let Some(spec) = &template.pod_template.spec else { return };
        match (&wanted.runtime_class, &spec.runtime_class_name) {
            (Some(class), live) => self.value(keys::RUNTIME_CLASS.info, class, live.as_ref()),
            (None, Some(live)) => self.differs(keys::SHARED_KERNEL.info, Some(format!("the runtime class {live}"))),
            (None, None) => {}
        }

        let init_container = container(spec, "sandboxd");
        self.value(keys::HANDS_IMAGE.info, &wanted.image, container(spec, names::HANDS).image);
        self.value(keys::SANDBOXD_IMAGE.info, &wanted.sandboxd_image, init_container.image);
        self.placement(keys::HANDS_NODE_SELECTOR.info, keys::HANDS_TOLERATIONS.info, &wanted.placement, spec);
        // The init container has the size of the whole sandbox, which the later containers share.
        let resources = init_container.resources.unwrap_or_default();
        let requests = resources.requests.unwrap_or_default();
        self.quantity(keys::HANDS_CPU.info, wanted.cpu.request.as_str(), requests.get("cpu"));
        self.cpu_limit(keys::HANDS_CPU_LIMIT.info, &wanted.cpu, resources.limits.unwrap_or_default().get("cpu"));
        self.quantity(keys::HANDS_MEMORY.info, wanted.memory.request.as_str(), requests.get("memory"));
        if let Some(bandwidth) = &wanted.bandwidth {
            let annotations = template.pod_template.metadata.as_ref().and_then(|pod| pod.annotations.as_ref());
            let live = annotations.and_then(|annotations| annotations.get(names::BANDWIDTH_ANNOTATION));
            self.value(keys::HANDS_BANDWIDTH.info, bandwidth, live);
        }

        let size_of = |name| {
            let volume = spec.volumes.iter().flatten().find(|volume| volume.name == name)?;
            volume.empty_dir.as_ref()?.size_limit.as_ref()
        };
        match size_of("workspace") {
            Some(live) => self.quantity(keys::HANDS_WORKSPACE_SIZE.info, wanted.memory.folder.as_str(), Some(live)),
            None => self.quantity(keys::HANDS_WORKSPACE_SIZE.info, wanted.memory.tmp.as_str(), size_of("tmp")),
        }
        self.storage(template);
    }

    /// The cluster adds labels and tolerations of its own, so only one that the pod lacks is a difference.
    fn placement(&mut self, selector_key: KeyInfo, tolerations_key: KeyInfo, wanted: &Placement, spec: &PodSpec) {
        let selector = spec.node_selector.clone().unwrap_or_default();
        if wanted.node_selector.iter().any(|(label, value)| selector.get(label) != Some(value)) {
            self.differs(selector_key, spec.node_selector.as_ref().map(|_| "another selector"));
        }
        let tolerations = spec.tolerations.as_deref().unwrap_or_default();
        if wanted.tolerations.iter().any(|toleration| !tolerations.contains(toleration)) {
            self.differs(tolerations_key, spec.tolerations.as_ref().map(|_| "other tolerations"));
        }
    }

    fn storage(&mut self, template: &SandboxTemplateSpec) {
        let wanted = &self.settings.hands;
        let Some(size) = &wanted.storage else { return };
        let volume = template.volume_claim_templates.first().map(|claim| claim.spec.clone()).unwrap_or_default();
        let requests = volume.resources.and_then(|resources| resources.requests).unwrap_or_default();
        self.quantity(keys::HANDS_STORAGE.info, size.as_str(), requests.get("storage"));
        if let Some(class) = &wanted.storage_class {
            self.value(keys::HANDS_STORAGE_CLASS.info, class, volume.storage_class_name);
        }
    }

    fn value(&mut self, key: KeyInfo, wanted: impl Display, live: Option<impl Display>) {
        let live = live.map(|live| live.to_string());
        if live != Some(wanted.to_string()) {
            self.differs(key, live);
        }
    }

    fn seconds(&mut self, key: KeyInfo, wanted: u64, live: u64) {
        if wanted != live {
            self.differs(key, Some(format!("{live}s")));
        }
    }

    fn endpoint(&mut self, key: KeyInfo, wanted: Option<&Endpoint>, live: Option<String>) {
        if wanted.map(Endpoint::as_str) != live.as_deref() {
            self.differs(key, live);
        }
    }

    /// A LimitRange gives a pod the limit that the settings leave out, so that is no difference.
    fn cpu_limit(&mut self, key: KeyInfo, wanted: &CpuShare, live: Option<&Quantity>) {
        if let Some(limit) = &wanted.limit {
            self.quantity(key, limit.as_str(), live);
        }
    }

    fn quantity(&mut self, key: KeyInfo, wanted: &str, live: Option<&Quantity>) {
        if !is_same_quantity(&json!(wanted), &json!(live)) {
            self.differs(key, live.map(|live| &live.0));
        }
    }

    fn differs(&mut self, key: KeyInfo, live: Option<impl Display>) {
        self.found.push(Difference { key, live: live.map(|live| live.to_string()) });
    }
}

fn allowed_ranges(policy: &NetworkPolicy) -> Vec<IpNet> {
    let rules = policy.spec.iter().filter_map(|spec| spec.egress.as_ref()).flatten();
    let peers = rules.filter_map(|rule| rule.to.as_ref()).flatten();
    peers.filter_map(|peer| peer.ip_block.as_ref()?.cidr.parse().ok()).collect()
}

fn container(spec: &PodSpec, name: &str) -> Container {
    pods::containers(spec).into_iter().find(|container| container.name == name).unwrap_or_default()
}

fn variable(spec: &PodSpec, name: &str) -> Option<String> {
    pods::env_var(spec, name)?.value
}

#[cfg(test)]
mod tests;
