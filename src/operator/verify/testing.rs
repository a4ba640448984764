//! The objects of a healthy install, for tests to sabotage, and assertions on evidence.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::check::Check;
use super::checks::catalogue;
use super::evidence::{Evidence, Verdict};
use super::fixtures::HandsSpec;
use super::run::Outcome;
use crate::operator::aws::{Association, Tags};
use crate::operator::settings::{ProbeSettings, Settings};
use crate::shared::config::BrainConfig;
use crate::shared::digest::sha256;
use crate::shared::names;
use crate::shared::role::RoleName;

pub const TOKEN: &str = "0123456789abcdef0123456789abcdef";
pub const ROLE_ARN: &str = "arn:aws:iam::111122223333:role/brain";
pub const BRAIN_IMAGE: &str = "registry.test/brain:1";

pub fn parse<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

/// Sets the field at a JSON pointer, or appends to a list if the pointer ends in `/-`. A null removes the field.
///
/// It panics if the object does not change, as when the pointer is misspelt.
pub fn edited<T: Serialize + DeserializeOwned>(object: T, pointer: &str, value: Value) -> T {
    let before = serde_json::to_value(object).unwrap();
    let mut tree = before.clone();
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    match tree.pointer_mut(parent).unwrap() {
        Value::Array(items) if key == "-" => items.push(value),
        fields => fields[key] = value,
    }
    let edited = parse(tree);
    assert_ne!(serde_json::to_value(&edited).unwrap(), before, "{pointer} changed nothing");
    edited
}

fn confined() -> Value {
    json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}})
}

fn non_root() -> Value {
    json!({"runAsNonRoot": true, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}})
}

fn owner(kind: &str, name: &str) -> Value {
    json!([{"apiVersion": "v1", "kind": kind, "name": name, "uid": "owner"}])
}

pub fn hands_spec() -> PodSpec {
    parse(json!({
        "runtimeClassName": "gvisor",
        "automountServiceAccountToken": false,
        "securityContext": non_root(),
        "initContainers": [{"name": "sandboxd", "securityContext": confined()}],
        "containers": [{
            "name": "hands",
            "command": ["sandboxd", format!("{}{}", names::TOKEN_FLAG, sha256(TOKEN))],
            "env": [{"name": "HOME", "value": "/tmp"}],
            "securityContext": confined(),
        }],
        "volumes": [{"name": "workspace", "emptyDir": {}}],
    }))
}

/// A healthy pod's spec, and a template with this one.
pub fn with_template(spec: PodSpec) -> Vec<HandsSpec> {
    vec![
        HandsSpec { owner: "pod hands-pool-a".into(), pod_name: Some("hands-pool-a".into()), spec: hands_spec() },
        HandsSpec { owner: "the template".into(), pod_name: None, spec },
    ]
}

/// A healthy pod's spec, and a template that has been `edited`.
pub fn with_edited_template(pointer: &str, value: Value) -> Vec<HandsSpec> {
    with_template(edited(hands_spec(), pointer, value))
}

pub fn hands_pod() -> Pod {
    let selector = RoleName::DEFAULT.hands_selector();
    let (key, value) = selector.split_once('=').unwrap();
    parse(json!({
        "metadata": {
            "name": "hands-pool-a",
            "uid": "uid-a",
            "labels": {"app": "hands", key: value},
            "ownerReferences": owner("Sandbox", "hands-pool-a"),
        },
        "spec": hands_spec(),
    }))
}

pub fn brain_pod() -> Pod {
    parse(json!({
        "metadata": {
            "name": "brain-7-a",
            "labels": {"app": "brain", "pod-template-hash": "7"},
            "annotations": {names::IMAGE_ANNOTATION: BRAIN_IMAGE},
            "ownerReferences": owner("ReplicaSet", "brain-7"),
        },
        "spec": {
            "securityContext": non_root(),
            "containers": [{
                "name": "brain",
                "image": BRAIN_IMAGE,
                "env": [{"name": "HOME", "value": "/home/brain"}],
                "securityContext": confined(),
                "volumeMounts": [{"name": "model", "mountPath": "/etc/claude-code/managed-settings.d"}],
            }],
            "volumes": [{"name": "token", "secret": {"secretName": names::TOKEN_SECRET}}],
        },
        "status": {"containerStatuses": [{"name": "brain", "imageID": "sha256:1"}]},
    }))
}

/// A pod that was made by hand, with one `key=value` label.
pub fn pod_labelled(name: &str, label: &str) -> Pod {
    let (key, value) = label.split_once('=').unwrap();
    parse(json!({"metadata": {"name": name, "labels": {key: value}}, "spec": hands_spec()}))
}

pub fn brain_config() -> BrainConfig {
    let limits = json!({
        "command_seconds": 600, "lease_seconds": 300, "lifetime_seconds": 3600,
        "sandboxes_per_session": 4, "sandboxes_per_install": 64, "memory": "1Gi", "workspace": "1Gi",
    });
    let destination = json!({"tls": true, "host": "orders.test", "port": 443, "private": false, "credential": null});
    parse(json!({"namespace": "agents", "limits": limits, "policy": "", "destinations": [destination]}))
}

/// An association of the brain's role with a ServiceAccount.
pub fn association_of(namespace: &str, service_account: &str) -> Association {
    Association {
        id: "a-1".into(),
        arn: String::new(),
        namespace: namespace.into(),
        service_account: service_account.into(),
        role_arn: ROLE_ARN.into(),
        tags: Tags::new(),
        owner: None,
        created: None,
        extras: Vec::new(),
    }
}

pub fn probe_settings() -> ProbeSettings {
    Settings::from_file("").unwrap().probes
}

pub fn check(id: &str) -> &'static Check {
    catalogue().find(|check| check.id == id).unwrap()
}

pub fn outcome(id: &str, observations: &[(Verdict, &str)]) -> Outcome {
    let mut evidence = Evidence::default();
    for (result, text) in observations {
        evidence.record(*result, *text);
    }
    Outcome {
        check: check(id),
        evidence,
        by_role: Default::default(),
        duration: Duration::from_millis(1500),
        left_out: false,
    }
}

/// The evidence that a judgement gives.
pub fn judged(judge: impl FnOnce(&mut Evidence)) -> Evidence {
    let mut evidence = Evidence::default();
    judge(&mut evidence);
    evidence
}

impl Evidence {
    /// Asserts a pass whose limits are exactly these.
    #[track_caller]
    pub fn assert_limits(&self, limits: &[&str]) {
        assert_eq!(self.verdict(), Verdict::Pass, "{self:#?}");
        assert_eq!(self.limits().collect::<Vec<_>>(), limits);
    }

    /// Asserts the verdict, and that an observation with that same result has these words.
    #[track_caller]
    pub fn assert(&self, verdict: Verdict, saying: &str) {
        assert_eq!(self.verdict(), verdict, "{self:#?}");
        let says_it = self.observations().iter().any(|seen| seen.result == verdict && seen.text.contains(saying));
        assert!(says_it, "no {verdict} says {saying:?}: {self:#?}");
    }
}
