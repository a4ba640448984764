//! Checks what only EKS needs: the inference profile, Pod Identity, and the VPC CNI's enforcement of policies.

use anyhow::{Result, bail};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, PodSpec};
use kube::api::{ApiResource, GroupVersionKind};

use super::flags;
use super::requirement::Problems;
use crate::operator::aws::{Aws, Cluster, Profile};
use crate::operator::target::cluster::has_crd;
use crate::operator::target::{Target, pods};
use crate::operator::ui::{Failure, Requirement};
use crate::shared::kube::{Kube, NodeClass, Object, Select};
use crate::shared::text::{causes, join};

const SYSTEM_NAMESPACE: &str = "kube-system";
const CNI_CONFIG: &str = "amazon-vpc-cni";
const CONTROLLER_SWITCH: &str = "enable-network-policy-controller";
const DEFAULT_DENY: &str = "default-deny";
const MAX_SUGGESTED_PROFILES: usize = 8;

/// The profile of this id, or a failure that suggests others.
pub async fn inference_profile(aws: &Aws, id: &str) -> Result<Profile> {
    match aws.profile(id).await? {
        Some(profile) if profile.models.is_empty() => {
            bail!(Failure::failed(format!("{id} routes to no model")).hint("choose another with `bh init`"))
        }
        Some(profile) => Ok(profile),
        None => {
            let failure = Failure::failed(format!("{id} is not an inference profile in this region"));
            bail!(failure.hint(suggest_profiles(aws, id).await))
        }
    }
}

async fn suggest_profiles(aws: &Aws, id: &str) -> String {
    let all = aws.claude_profiles().await.unwrap_or_else(|error| {
        tracing::warn!(error = causes(&error), "no other inference profile can be suggested");
        Vec::new()
    });
    // A plain model ID is part of the IDs of the profiles that route to it.
    let mut choices: Vec<&String> = all.iter().filter(|other| other.contains(id)).collect();
    if choices.is_empty() {
        choices = all.iter().take(MAX_SUGGESTED_PROFILES).collect();
    }
    if choices.is_empty() {
        return "check BEDROCK_MODEL_ID and AWS_REGION".into();
    }
    format!("set BEDROCK_MODEL_ID to one of: {}", join(choices))
}

/// A cluster that is not EKS has none of these requirements.
pub async fn in_cluster(target: &Target, kube: &Kube) -> Vec<Requirement> {
    let Some(cluster) = target.account.as_ref().and_then(|account| account.cluster.present()) else {
        return Vec::new();
    };
    let daemons = match kube.namespaced::<DaemonSet>(SYSTEM_NAMESPACE).list(Select::All).await {
        Ok(daemons) => daemons,
        Err(error) => return vec![Requirement::new("node-agents", Err(error.into()))],
    };
    let mut requirements = vec![Requirement::new("pod-identity-agent", pod_identity_agent(cluster, &daemons))];
    if target.settings.probe_enforcement {
        return requirements;
    }

    let aws_node = daemons.iter().find(|daemon| daemon.name() == "aws-node");
    let node_agent = aws_node.and_then(|daemon| daemon.spec.as_ref()?.template.spec.as_ref());
    let (enforcement, starts_closed) =
        tokio::join!(enforcement(kube, cluster, node_agent), pods_start_closed(kube, node_agent));
    requirements.push(Requirement::new("network-policy", enforcement));
    match starts_closed {
        Ok(true) if target.settings.egress.is_open() => requirements.push(Requirement::warning(
            DEFAULT_DENY,
            "pods that no policy selects start closed on this cluster, \
             so the brain may reach neither DNS nor the model",
            "give the brain a policy with BRAIN_EGRESS=restricted",
        )),
        Ok(_) => {}
        Err(error) => requirements.push(Requirement::new(DEFAULT_DENY, Err(error))),
    }
    requirements
}

fn pod_identity_agent(cluster: &Cluster, daemons: &[DaemonSet]) -> Result<String> {
    if cluster.auto_mode {
        return Ok("part of Auto Mode".into());
    }
    let Some(agent) = daemons.iter().find(|daemon| daemon.name().contains("pod-identity-agent")) else {
        let fix = format!("aws eks create-addon --cluster-name {} --addon-name eks-pod-identity-agent", cluster.name);
        bail!(Failure::failed("the cluster has no Pod Identity agent").hint(fix));
    };
    Ok(format!("DaemonSet {}", agent.name()))
}

async fn enforcement(kube: &Kube, cluster: &Cluster, node_agent: Option<&PodSpec>) -> Result<String> {
    let config_maps = kube.namespaced::<ConfigMap>(SYSTEM_NAMESPACE);
    let endpoints = GroupVersionKind::gvk("networking.k8s.aws", "v1alpha1", "PolicyEndpoint");
    let endpoints = ApiResource::from_gvk_with_plural(&endpoints, "policyendpoints");
    let (config, has_endpoints) = tokio::try_join!(config_maps.get(CNI_CONFIG), has_crd(kube, &endpoints))?;

    let mut problems = Problems::default();
    match config.map(|config| config.data.unwrap_or_default()) {
        None => problems.add(
            format!("the ConfigMap {CNI_CONFIG} does not exist"),
            format!("kubectl -n kube-system create configmap {CNI_CONFIG} --from-literal={CONTROLLER_SWITCH}=true"),
        ),
        Some(data) if data.get(CONTROLLER_SWITCH).is_none_or(|value| value != "true") => {
            let patch = format!(r#"{{"data":{{"{CONTROLLER_SWITCH}":"true"}}}}"#);
            let fix = format!("kubectl -n kube-system patch configmap {CNI_CONFIG} --type merge -p '{patch}'");
            problems.add("the network policy controller is off", fix);
        }
        Some(_) => {}
    }
    if !has_endpoints {
        problems.add("the PolicyEndpoint CRD is missing", "reinstall it; deleting the VPC CNI add-on removes it");
    }
    // An Auto Mode cluster may have ordinary nodes too, and on those the node agent enforces.
    let nodes_enforce = node_agent.map_or(cluster.auto_mode, enforces_policies);
    if !nodes_enforce {
        problems.add(
            "the node agent in aws-node does not enforce policies",
            "configure the vpc-cni add-on with {\"enableNetworkPolicy\":\"true\"}; \
             with Calico or Cilium, set NETWORK_POLICY_ENFORCER=other",
        );
    }
    problems.require_none()?;
    Ok("the VPC CNI is set to enforce policies".into())
}

fn enforces_policies(node_agent: &PodSpec) -> bool {
    let containers = pods::containers(node_agent);
    flags::is_on(containers.iter().flat_map(pods::command_line), "enable-network-policy")
}

/// Whether a pod that no policy selects is denied everything.
async fn pods_start_closed(kube: &Kube, node_agent: Option<&PodSpec>) -> Result<bool> {
    let mode = node_agent.and_then(|spec| pods::env_var(spec, "NETWORK_POLICY_ENFORCING_MODE")?.value);
    let classes = kube.all::<NodeClass>().list(Select::All).await?;
    let denies_by_default = |class: &NodeClass| class.spec.network_policy.as_deref() == Some("DefaultDeny");
    Ok(mode.as_deref() == Some("strict") || classes.iter().any(denies_by_default))
}
