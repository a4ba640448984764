//! What the install should be: manifests and IAM documents, from settings and from facts that had to be looked up.

use base64::prelude::*;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::Resource;
use super::egress::Surroundings;
use super::observe::Observed;
use crate::operator::aws::Profile;
use crate::operator::settings::{Platform, Provider, Settings};
use crate::operator::template::fill;
use crate::operator::untyped::pods;
use crate::shared::config::BrainConfig;
use crate::shared::digest::sha256;
use crate::shared::names;
use crate::shared::policy;
use crate::shared::policy::Policy;
use crate::shared::untyped::{Object, kinds};
use std::collections::BTreeMap;

/// Stands for a value that only `setup` can make. It never reaches a cluster.
pub const PENDING: &str = "<set by bh setup>";

#[derive(Clone, Debug)]
pub struct Desired<'a> {
    pub settings: &'a Settings,
    pub cluster_arn: String,
    pub profile: Option<Profile>,
    /// The brain image by tag and digest, once a registry has it.
    pub image: Option<String>,
    pub token: Option<SecretString>,
    pub model_key: Option<(Provider, SecretString)>,
    pub pull_secret: Option<SecretString>,
    pub repository: Option<String>,
    pub policy: String,
    /// Each credential that a destination names, if its value is known.
    pub credentials: BTreeMap<String, Option<SecretString>>,
    pub surroundings: Option<Surroundings>,
}

pub fn trust(cluster_arn: &str, namespace: &str) -> Value {
    fill(include_str!("../../../policies/trust.json"), &json!({"cluster": cluster_arn, "namespace": namespace}))
}

pub fn invoke_policy(profile: &Profile) -> Value {
    fill(
        include_str!("../../../policies/bedrock-invoke.json"),
        &json!({"profile": profile.arn, "models": profile.models}),
    )
}

/// The validated text of `POLICY_FILE`, or the default.
pub fn policy_text(settings: &Settings) -> anyhow::Result<String> {
    settings.policy_file.as_deref().map_or(Ok(policy::DEFAULT.into()), |path| Ok(Policy::read(path)?.text))
}

/// All that the brain may do in its namespace.
pub fn brain_rules() -> Vec<k8s_openapi::api::rbac::v1::PolicyRule> {
    serde_json::from_value(brain_role()["rules"].take()).expect("the embedded manifest is a Role")
}

pub fn brain_role() -> Value {
    fill(include_str!("../../../manifests/rbac-role.yaml"), &Value::Null)
}

fn secret<'a>(kind: &str, entries: impl IntoIterator<Item = (&'a str, Option<&'a SecretString>)>) -> Value {
    let encode = |value: Option<&SecretString>| {
        value.map_or(PENDING.into(), |value| BASE64_STANDARD.encode(value.expose_secret()))
    };
    json!({"type": kind, "data": entries.into_iter().map(|(key, value)| (key, encode(value))).collect::<Value>()})
}

impl<'a> Desired<'a> {
    /// Secrets that the settings do not give keep the values that the install has.
    pub fn new(settings: &'a Settings, observed: &Observed) -> Self {
        let stored =
            |resource, key: &str| Some(SecretString::from(pods::secret_text(observed.object(resource)?, key)?));
        let stored_key = [Provider::Anthropic, Provider::Bedrock]
            .into_iter()
            .find_map(|provider| Some((provider, stored(Resource::ModelKey, provider.variable())?)));
        Self {
            settings,
            cluster_arn: String::new(),
            profile: None,
            image: None,
            token: stored(Resource::Token, "token"),
            model_key: settings
                .model
                .key
                .clone()
                .map(|key| (key.provider, key.secret))
                .or(stored_key)
                .filter(|_| settings.platform == Platform::Kubernetes),
            pull_secret: None,
            policy: policy::DEFAULT.into(),
            repository: observed
                .aws
                .as_ref()
                .filter(|aws| aws.repository.is_some())
                .map(|aws| aws.repository_name.as_str())
                .or(observed.recorded_repository())
                .map(str::to_owned),
            surroundings: None,
            credentials: settings
                .destinations
                .iter()
                .filter_map(|destination| destination.credential.as_ref())
                .map(|name| {
                    (
                        name.clone(),
                        settings.credentials.get(name).cloned().or_else(|| stored(Resource::HttpCredentials, name)),
                    )
                })
                .collect(),
        }
    }

    /// For when the settings do not say where the image comes from.
    pub fn keep_image(&mut self, observed: &Observed) {
        let template = observed.object(Resource::Brain).map(|brain| &brain["spec"]["template"]);
        self.image = template.and_then(|template| template.annotation(names::IMAGE_ANNOTATION)).map(str::to_owned);
        self.pull_secret = observed
            .object(Resource::PullSecret)
            .and_then(|secret| pods::secret_text(secret, ".dockerconfigjson"))
            .map(Into::into);
    }

    pub fn trust(&self) -> Value {
        trust(&self.cluster_arn, &self.settings.namespace)
    }

    pub fn token_digest(&self) -> String {
        self.token.as_ref().map_or(PENDING.into(), |token| sha256(token.expose_secret()))
    }

    /// `None` when this install should not have the object.
    pub fn manifest(&self, resource: Resource) -> Option<Value> {
        let namespace = &self.settings.namespace;
        let (kind, name) = resource.object(namespace)?;
        let mut manifest = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name, "labels": names::labels(namespace)}});
        if kind.namespaced {
            manifest["metadata"]["namespace"] = namespace.as_str().into();
        }
        let body = self.body(resource)?;
        // A secret's digest stays out of its metadata; its data is compared directly.
        let applied = if kind == kinds::SECRET {
            sha256(crate::shared::text::join(body["data"].as_object()?.keys()))
        } else {
            sha256(body.to_string())
        };
        manifest["metadata"]["annotations"] = json!({names::APPLIED_ANNOTATION: applied[..16]});
        if let Some(repository) = self.repository.as_deref().filter(|_| resource == Resource::Namespace) {
            manifest["metadata"]["annotations"][names::REPOSITORY_ANNOTATION] = repository.into();
        }
        manifest.as_object_mut()?.extend(body.as_object()?.clone());
        Some(manifest)
    }

    fn body(&self, resource: Resource) -> Option<Value> {
        Some(match resource {
            Resource::Role => brain_role(),
            Resource::RoleBinding => fill(
                include_str!("../../../manifests/rbac-binding.yaml"),
                &json!({"namespace": self.settings.namespace}),
            ),
            Resource::Token => secret("Opaque", [("token", self.token.as_ref())]),
            Resource::ModelKey => {
                self.model_key.as_ref().map(|(provider, key)| secret("Opaque", [(provider.variable(), Some(key))]))?
            }
            Resource::PullSecret => {
                secret("kubernetes.io/dockerconfigjson", [(".dockerconfigjson", Some(self.pull_secret.as_ref()?))])
            }
            Resource::HttpCredentials if self.credentials.is_empty() => return None,
            Resource::HttpCredentials => {
                secret("Opaque", self.credentials.iter().map(|(name, value)| (name.as_str(), value.as_ref())))
            }
            Resource::EgressPolicy => self.surroundings.as_ref()?.address_policy(self.settings, self.provider()),
            Resource::DomainPolicy => self.surroundings.as_ref()?.domain_policy(self.settings, self.provider())?,
            Resource::Template => self.template(),
            Resource::Pool => fill(
                include_str!("../../../manifests/hands-pool.yaml"),
                &json!({"size": self.settings.hands.pool_size}),
            ),
            Resource::Brain => self.brain(),
            _ => json!({}),
        })
    }

    fn provider(&self) -> Option<Provider> {
        self.model_key.as_ref().map(|(provider, _)| *provider)
    }

    fn pull_secrets(&self) -> Value {
        self.pull_secret.as_ref().map_or(Value::Null, |_| json!([{"name": names::PULL_SECRET}]))
    }

    pub fn template(&self) -> Value {
        let (hands, limits) = (&self.settings.hands, &self.settings.limits);
        let volume_claims = hands.storage.as_ref().map(|size| {
            fill(
                include_str!("../../../manifests/hands-volume.yaml"),
                &json!({"size": size, "class": hands.storage_class}),
            )
        });
        let in_memory = hands
            .storage
            .is_none()
            .then(|| json!({"name": "workspace", "emptyDir": {"medium": "Memory", "sizeLimit": hands.scratch}}));
        let values = json!({
            "runtime_class": hands.runtime_class, "image": hands.image, "sandboxd_image": hands.sandboxd_image,
            "token_flag": format!("{}{}", names::TOKEN_FLAG, self.token_digest()), "pull_secrets": self.pull_secrets(),
            "cpu": hands.cpu, "memory": hands.memory, "memory_limit": limits.memory, "scratch_size": hands.scratch,
            "volume_claims": volume_claims, "workspace_in_memory": in_memory,
        });
        fill(include_str!("../../../manifests/hands-template.yaml"), &values)
    }

    /// The model's name, and the variables that tell Claude Code how to reach it.
    fn model(&self) -> (&str, Vec<Value>) {
        let model = &self.settings.model;
        let (id, plain) = match &self.model_key {
            Some((Provider::Anthropic, _)) => (
                &model.anthropic_id,
                vec![("ANTHROPIC_BASE_URL", model.anthropic_endpoint.as_ref().map(|url| url.as_str()))],
            ),
            _ => (
                self.profile.as_ref().map_or(&model.bedrock_id, |profile| &profile.invoked_as),
                vec![
                    ("CLAUDE_CODE_USE_BEDROCK", Some("1")),
                    ("AWS_REGION", Some(self.settings.aws.region.as_str())),
                    // Without its own credentials, the brain must not fall back on the node's role.
                    ("AWS_EC2_METADATA_DISABLED", Some("true")),
                    ("ANTHROPIC_BEDROCK_BASE_URL", model.bedrock_endpoint.as_ref().map(|url| url.as_str())),
                ],
            ),
        };
        let plain = plain.into_iter().filter_map(|(name, value)| Some(json!({"name": name, "value": value?})));
        let key = self.model_key.iter().map(|(provider, _)| provider.variable());
        (id, plain.chain(key.map(|name| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": names::MODEL_SECRET, "key": name}}}))).collect())
    }

    fn brain(&self) -> Value {
        let (model, environment) = self.model();
        let config = BrainConfig {
            namespace: self.settings.namespace.clone(),
            limits: self.settings.limits.clone(),
            policy: self.policy.clone(),
            destinations: self.settings.destinations.clone(),
        };
        // Mixed with the random token, the digest gives away nothing about a weak credential.
        let secrets = self
            .token
            .iter()
            .chain(self.model_key.iter().map(|(_, key)| key))
            .chain(self.credentials.values().flatten());
        let secrets_digest = sha256(secrets.map(ExposeSecret::expose_secret).collect::<Vec<_>>().join("\n"));
        let with_credentials = |part: Value| (!self.credentials.is_empty()).then_some(part);
        let values = json!({
            "config": json!(config).to_string(),
            // Without the allow-list, Claude Code tries other models at each start, and the role refuses them.
            "model_settings": json!({"model": model, "availableModels": [model], "enforceAvailableModels": true}).to_string(),
            "secrets_digest": if self.token.is_some() { &secrets_digest[..16] } else { PENDING },
            "credentials_volume": with_credentials(json!({"name": "http", "secret": {"secretName": names::HTTP_SECRET, "defaultMode": 0o440}})),
            "credentials_mount": with_credentials(json!({"name": "http", "mountPath": crate::shared::config::CREDENTIALS_FOLDER, "readOnly": true})),
            "image": self.image.as_deref().unwrap_or(PENDING), "arch": self.settings.image.arch,
            // Only Auto Mode's nodes enforce rules by domain, and a cluster may have others too.
            "compute_type": self.body(Resource::DomainPolicy).map(|_| "auto"),
            "environment": environment, "pull_secrets": self.pull_secrets(),
        });
        fill(include_str!("../../../manifests/brain.yaml"), &values)
    }
}
