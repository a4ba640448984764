//! EKS Auto Mode's custom resources, with the fields that `bh` uses.

use k8s_openapi::api::networking::v1::{IPBlock, NetworkPolicyPort};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use serde::{Deserialize, Serialize};

/// A network policy whose rules can name domains.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "networking.k8s.aws", version = "v1alpha1", kind = "ApplicationNetworkPolicy", namespaced)]
#[kube(plural = "applicationnetworkpolicies", schema = "disabled")]
#[serde(default, rename_all = "camelCase")]
pub struct ApplicationNetworkPolicySpec {
    pub pod_selector: LabelSelector,
    pub policy_types: Vec<String>,
    pub egress: Vec<DomainRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DomainRule {
    pub to: Vec<DomainPeer>,
    pub ports: Vec<NetworkPolicyPort>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DomainPeer {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub domain_names: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip_block: Option<IPBlock>,
}

/// The settings of a group of nodes.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "eks.amazonaws.com", version = "v1", kind = "NodeClass", plural = "nodeclasses", schema = "disabled")]
#[serde(rename_all = "camelCase")]
pub struct NodeClassSpec {
    /// `DefaultAllow` or `DefaultDeny`: what holds for a pod that no policy selects.
    pub network_policy: Option<String>,
}
