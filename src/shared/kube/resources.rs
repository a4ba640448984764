//! agent-sandbox's custom resources, with the fields that `bh` uses.
//!
//! These types drop other fields. So a write is always a patch or an apply, and never a replacement of what was read.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolumeClaimTemplate, PodTemplateSpec};
use k8s_openapi::api::networking::v1::{NetworkPolicyEgressRule, NetworkPolicyIngressRule};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use serde::{Deserialize, Serialize};

use super::object::HasConditions;
use crate::shared::role::RoleName;

/// The reason in the condition `PodScheduled` of a pod that waits for a node, and of its Sandbox.
pub const UNSCHEDULABLE: &str = "Unschedulable";

/// One pod that the controller keeps, and can suspend.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "agents.x-k8s.io", version = "v1beta1", kind = "Sandbox", plural = "sandboxes", namespaced)]
#[kube(status = "SandboxStatus", schema = "disabled", derive = "Default", derive = "PartialEq")]
#[serde(rename_all = "camelCase")]
pub struct SandboxSpec {
    pub pod_template: PodTemplateSpec,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volume_claim_templates: Vec<PersistentVolumeClaimTemplate>,
    #[serde(default)]
    pub operating_mode: OperatingMode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OperatingMode {
    #[default]
    Running,
    Suspended,
    /// A mode that a later controller has added.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SandboxStatus {
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

/// What every sandbox of a pool is made from.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "extensions.agents.x-k8s.io", version = "v1beta1", kind = "SandboxTemplate", namespaced)]
#[kube(schema = "disabled", derive = "Default", derive = "PartialEq")]
#[serde(rename_all = "camelCase")]
pub struct SandboxTemplateSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_policy_management: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_policy: Option<SandboxNetworkPolicy>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volume_claim_templates: Vec<PersistentVolumeClaimTemplate>,
    pub pod_template: PodTemplateSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SandboxNetworkPolicy {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ingress: Vec<NetworkPolicyIngressRule>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub egress: Vec<NetworkPolicyEgressRule>,
}

/// Sandboxes that wait, booted, for a claim.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "extensions.agents.x-k8s.io", version = "v1beta1", kind = "SandboxWarmPool", namespaced)]
#[kube(status = "SandboxWarmPoolStatus", schema = "disabled", derive = "Default", derive = "PartialEq")]
#[serde(rename_all = "camelCase")]
pub struct SandboxWarmPoolSpec {
    #[serde(default)]
    pub replicas: u32,
    pub sandbox_template_ref: NameRef,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update_strategy: Option<UpdateStrategy>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UpdateStrategy {
    #[serde(default, rename = "type")]
    pub kind: String,
}

/// The controller leaves out a count that is zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SandboxWarmPoolStatus {
    pub replicas: u32,
    pub ready_replicas: u32,
}

/// A session's hold on one sandbox of a pool.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "extensions.agents.x-k8s.io", version = "v1beta1", kind = "SandboxClaim", namespaced)]
#[kube(status = "SandboxClaimStatus", schema = "disabled", derive = "Default", derive = "PartialEq")]
#[serde(rename_all = "camelCase")]
pub struct SandboxClaimSpec {
    pub warm_pool_ref: NameRef,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lifecycle: Option<Lifecycle>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NameRef {
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lifecycle {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shutdown_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shutdown_policy: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxClaimStatus {
    pub conditions: Vec<Condition>,
    pub sandbox: ClaimedSandbox,
}

/// The addresses can be those of an earlier pod unless the claim is ready.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClaimedSandbox {
    pub name: Option<String>,
    #[serde(rename = "podIPs")]
    pub pod_ips: Vec<String>,
}

impl SandboxClaim {
    /// The role whose pool the claim names, if it names one's.
    pub fn role(&self) -> Option<RoleName> {
        RoleName::of_pool(&self.spec.warm_pool_ref.name)
    }

    /// When the controller will delete the claim, unless it is renewed.
    pub fn expiry(&self) -> Option<Timestamp> {
        Some(self.spec.lifecycle.as_ref()?.shutdown_time.as_ref()?.0)
    }

    /// The name of the claim's Sandbox, which is also that of its pod.
    pub fn sandbox_name(&self) -> Option<&str> {
        self.status.as_ref()?.sandbox.name.as_deref().filter(|name| !name.is_empty())
    }
}

impl Sandbox {
    /// What the scheduler says, while no node can take the pod.
    pub fn why_unschedulable(&self) -> Option<&str> {
        let scheduled = self.condition("PodScheduled")?;
        (scheduled.reason == UNSCHEDULABLE).then_some(&scheduled.message)
    }
}

impl SandboxWarmPool {
    pub fn ready_replicas(&self) -> u32 {
        self.status.as_ref().map_or(0, |status| status.ready_replicas)
    }
}

impl HasConditions for Sandbox {
    fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }
}

impl HasConditions for SandboxClaim {
    fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }
}
