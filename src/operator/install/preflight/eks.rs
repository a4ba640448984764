//! Checks what only EKS needs: Pod Identity, and the VPC CNI's enforcement of policies.

use anyhow::{Result, bail};
use k8s_openapi::api::apps::v1::DaemonSet;

use super::requirement::Problems;
use crate::operator::aws::Cluster;
use crate::operator::install::vpc_cni::{self, CONFIG_MAP, NodeAgent, VpcCni};
use crate::operator::target::Target;
use crate::operator::ui::{Failure, Requirement};
use crate::shared::kube::{Kube, Object, Select};

const NETWORK_POLICY: &str = "network-policy";
const DEFAULT_DENY: &str = "default-deny";

/// A cluster that is not EKS has none of these requirements.
pub async fn in_cluster(target: &Target, kube: &Kube) -> Vec<Requirement> {
    let Some(cluster) = target.eks_cluster() else { return Vec::new() };
    let daemons = match kube.namespaced::<DaemonSet>(vpc_cni::NAMESPACE).list(Select::All).await {
        Ok(daemons) => daemons,
        Err(error) => return vec![Requirement::new("node-agents", Err(error.into()))],
    };
    let mut requirements = vec![Requirement::new("pod-identity-agent", pod_identity_agent(cluster, &daemons))];
    if target.settings.probe_enforcement {
        return requirements;
    }

    let (cni, denies_by_default) =
        tokio::join!(VpcCni::read(kube, cluster), vpc_cni::a_node_class_denies_by_default(kube));
    let is_strict = cni.as_ref().is_ok_and(|cni| cni.is_strict);
    requirements.push(match cni {
        Ok(cni) => enforcement(&cni),
        Err(error) => Requirement::new(NETWORK_POLICY, Err(error.into())),
    });
    match denies_by_default {
        Ok(denies) if (denies || is_strict) && target.settings.egress.is_open() => {
            requirements.push(Requirement::warning(
                DEFAULT_DENY,
                "pods that no policy selects start closed on this cluster, \
                 so the brain may reach neither DNS nor the model",
                "give the brain a policy with BRAIN_EGRESS=restricted",
            ));
        }
        Ok(_) => {}
        Err(error) => requirements.push(Requirement::new(DEFAULT_DENY, Err(error.into()))),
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

fn enforcement(cni: &VpcCni) -> Requirement {
    if let Err(error) = enforcement_problems(cni).require_none() {
        return Requirement::new(NETWORK_POLICY, Err(error));
    }
    match cni.node_agent {
        NodeAgent::Unused => Requirement::warning(
            NETWORK_POLICY,
            "Auto Mode's nodes enforce policies; aws-node runs on no node now, and would not enforce them",
            "before you add nodes outside Auto Mode, set enableNetworkPolicy on the add-on vpc-cni",
        ),
        // Every upgrade of the VPC CNI looks like this, so it does not stop setup.
        NodeAgent::RollingOut => Requirement::warning(
            NETWORK_POLICY,
            "aws-node is being rolled out, and a node that still has its old pod may not enforce policies",
            "`bh prepare` waits for the rollout",
        ),
        _ => Requirement::new(NETWORK_POLICY, Ok("the VPC CNI is set to enforce policies".into())),
    }
}

fn enforcement_problems(cni: &VpcCni) -> Problems {
    let mut problems = Problems::default();
    if cni.config.is_none() {
        problems.add(format!("the ConfigMap {CONFIG_MAP} does not exist"), "bh prepare");
    } else if !cni.controller_is_on() {
        problems.add("the network policy controller is off", "bh prepare");
    }
    if cni.node_agent == NodeAgent::Off {
        problems.add("the node agent in aws-node does not enforce policies", "bh prepare");
    }
    if !cni.has_policy_endpoints {
        problems.add(vpc_cni::NO_ENDPOINTS, vpc_cni::NO_ENDPOINTS_FIX);
    }
    if cni.node_agent == NodeAgent::Missing {
        problems.add("there is no aws-node", "with Calico or Cilium, set NETWORK_POLICY_ENFORCER=other");
    }
    problems
}
