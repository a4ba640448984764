//! The kinds that `bh` touches. Naming them here avoids discovery, which one broken API can fail.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    pub api_version: &'static str,
    pub plural: &'static str,
    pub name: &'static str,
    pub namespaced: bool,
}

const fn namespaced(api_version: &'static str, plural: &'static str, name: &'static str) -> Kind {
    Kind { api_version, plural, name, namespaced: true }
}

const fn global(api_version: &'static str, plural: &'static str, name: &'static str) -> Kind {
    Kind { api_version, plural, name, namespaced: false }
}

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const EXTENSIONS: &str = "extensions.agents.x-k8s.io/v1beta1";
const AWS_NETWORKING: &str = "networking.k8s.aws/v1alpha1";

pub const NAMESPACE: Kind = global("v1", "namespaces", "Namespace");
pub const NODE: Kind = global("v1", "nodes", "Node");
pub const POD: Kind = namespaced("v1", "pods", "Pod");
pub const EVENT: Kind = namespaced("v1", "events", "Event");
pub const SECRET: Kind = namespaced("v1", "secrets", "Secret");
pub const CONFIG_MAP: Kind = namespaced("v1", "configmaps", "ConfigMap");
pub const SERVICE: Kind = namespaced("v1", "services", "Service");
pub const SERVICE_ACCOUNT: Kind = namespaced("v1", "serviceaccounts", "ServiceAccount");
pub const VOLUME_CLAIM: Kind = namespaced("v1", "persistentvolumeclaims", "PersistentVolumeClaim");
pub const DEPLOYMENT: Kind = namespaced("apps/v1", "deployments", "Deployment");
pub const DAEMON_SET: Kind = namespaced("apps/v1", "daemonsets", "DaemonSet");
pub const STATEFUL_SET: Kind = namespaced("apps/v1", "statefulsets", "StatefulSet");
pub const REPLICA_SET: Kind = namespaced("apps/v1", "replicasets", "ReplicaSet");
pub const JOB: Kind = namespaced("batch/v1", "jobs", "Job");
pub const CRON_JOB: Kind = namespaced("batch/v1", "cronjobs", "CronJob");
pub const ENDPOINT_SLICE: Kind = namespaced("discovery.k8s.io/v1", "endpointslices", "EndpointSlice");
pub const INGRESS: Kind = namespaced("networking.k8s.io/v1", "ingresses", "Ingress");
pub const NETWORK_POLICY: Kind = namespaced("networking.k8s.io/v1", "networkpolicies", "NetworkPolicy");
pub const ROLE: Kind = namespaced(RBAC, "roles", "Role");
pub const ROLE_BINDING: Kind = namespaced(RBAC, "rolebindings", "RoleBinding");
pub const CLUSTER_ROLE: Kind = global(RBAC, "clusterroles", "ClusterRole");
pub const CLUSTER_ROLE_BINDING: Kind = global(RBAC, "clusterrolebindings", "ClusterRoleBinding");
pub const ACCESS_REVIEW: Kind = global("authorization.k8s.io/v1", "subjectaccessreviews", "SubjectAccessReview");
pub const SELF_ACCESS_REVIEW: Kind =
    global("authorization.k8s.io/v1", "selfsubjectaccessreviews", "SelfSubjectAccessReview");
pub const RUNTIME_CLASS: Kind = global("node.k8s.io/v1", "runtimeclasses", "RuntimeClass");
pub const CRD: Kind = global("apiextensions.k8s.io/v1", "customresourcedefinitions", "CustomResourceDefinition");
pub const SANDBOX: Kind = namespaced("agents.x-k8s.io/v1beta1", "sandboxes", "Sandbox");
pub const TEMPLATE: Kind = namespaced(EXTENSIONS, "sandboxtemplates", "SandboxTemplate");
pub const POOL: Kind = namespaced(EXTENSIONS, "sandboxwarmpools", "SandboxWarmPool");
pub const CLAIM: Kind = namespaced(EXTENSIONS, "sandboxclaims", "SandboxClaim");
pub const POLICY_ENDPOINT: Kind = namespaced(AWS_NETWORKING, "policyendpoints", "PolicyEndpoint");
pub const APPLICATION_POLICY: Kind =
    namespaced(AWS_NETWORKING, "applicationnetworkpolicies", "ApplicationNetworkPolicy");
pub const CLUSTER_POLICY: Kind = global(AWS_NETWORKING, "clusternetworkpolicies", "ClusterNetworkPolicy");
/// Other enforcers' policies, which can override a NetworkPolicy and which `bh` cannot evaluate.
pub const OTHER_POLICIES: [Kind; 6] = [
    namespaced("cilium.io/v2", "ciliumnetworkpolicies", "CiliumNetworkPolicy"),
    global("cilium.io/v2", "ciliumclusterwidenetworkpolicies", "CiliumClusterwideNetworkPolicy"),
    namespaced("crd.projectcalico.org/v1", "networkpolicies", "Calico NetworkPolicy"),
    global("crd.projectcalico.org/v1", "globalnetworkpolicies", "GlobalNetworkPolicy"),
    global("policy.networking.k8s.io/v1alpha1", "adminnetworkpolicies", "AdminNetworkPolicy"),
    global("policy.networking.k8s.io/v1alpha2", "clusternetworkpolicies", "ClusterNetworkPolicy"),
];
pub const NODE_CLASS: Kind = global("eks.amazonaws.com/v1", "nodeclasses", "NodeClass");

impl Kind {
    pub fn group(self) -> &'static str {
        self.api_version.rsplit_once('/').map_or("", |(group, _)| group)
    }

    /// Whether a CRD defines it, so that a cluster may not serve it at all.
    pub fn is_custom(self) -> bool {
        self.group().contains('.') && (!self.group().ends_with(".k8s.io") || self.group().starts_with("policy."))
    }

    pub fn crd_name(self) -> String {
        format!("{}.{}", self.plural, self.group())
    }

    /// The collection's path. An empty namespace means all of them.
    pub fn path(self, namespace: &str) -> String {
        let root = if self.group().is_empty() { "api" } else { "apis" };
        let scope =
            if self.namespaced && !namespace.is_empty() { format!("/namespaces/{namespace}") } else { String::new() };
        format!("/{root}/{}{scope}/{}", self.api_version, self.plural)
    }
}
