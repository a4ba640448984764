//! Requirements on EKS and its account.

use anyhow::{Result, bail};
use serde_json::Value;

use super::Requirement;
use super::cluster::flag_is_on;
use crate::operator::aws::Profile;
use crate::operator::target::Account;
use crate::operator::target::Target;
use crate::operator::ui::Failure;
use crate::operator::untyped::pods;
use crate::shared::kube::{Kube, Select};
use crate::shared::text::{count, join};
use crate::shared::untyped::{Object, kinds};

const SWITCH: &str = "enable-network-policy-controller";

pub async fn in_account(target: &Target) -> (Vec<Requirement>, Option<Profile>) {
    let Some(account) = &target.account else {
        return (Vec::new(), None);
    };
    let identity = account
        .identity
        .clone()
        .map(|identity| identity.arn)
        .map_err(|failure| failure.hint("sign in to AWS, or set AWS_PROFILE").into());
    let profile = account.profile(&target.settings.model.bedrock_id).await;
    let found = profile.as_ref().ok().cloned();
    let profile =
        profile.map(|profile| format!("{}, routing to {}", profile.arn, count(profile.models.len(), "model")));
    (vec![Requirement::new("aws-identity", identity), Requirement::new("inference-profile", profile)], found)
}

impl Account {
    pub async fn profile(&self, id: &str) -> Result<Profile> {
        match self.aws.profile(id).await? {
            Some(profile) if profile.models.is_empty() => {
                bail!(Failure::failed(format!("{id} routes to no model")).hint("choose another with `bh init`"))
            }
            Some(profile) => Ok(profile),
            None => {
                let all = self.aws.claude_profiles().await.unwrap_or_default();
                let alike: Vec<&String> = all.iter().filter(|other| other.contains(id)).collect();
                let choices = if alike.is_empty() { join(all.iter().take(8)) } else { join(alike) };
                let fix = if choices.is_empty() {
                    "check BEDROCK_MODEL_ID and AWS_REGION".into()
                } else {
                    format!("set BEDROCK_MODEL_ID to one of: {choices}")
                };
                bail!(Failure::failed(format!("{id} is not an inference profile in this region")).hint(fix))
            }
        }
    }
}

pub async fn in_cluster(target: &Target, kube: &Kube) -> Vec<Requirement> {
    let Some(cluster) = target.account.as_ref().and_then(|account| account.cluster.present()) else {
        return Vec::new();
    };
    let daemons = match kube.list(kinds::DAEMON_SET, "kube-system", Select::All).await {
        Ok(daemons) => daemons,
        Err(error) => return vec![Requirement::new("node-agents", Err(error))],
    };
    let mut requirements =
        vec![Requirement::new("pod-identity-agent", pod_identity_agent(cluster.auto_mode, &cluster.name, &daemons))];
    if !target.settings.probe_enforcement {
        let node_agent =
            daemons.iter().find(|daemon| daemon.name() == "aws-node").map(|daemon| &daemon["spec"]["template"]["spec"]);
        let (enforced, closed) =
            tokio::join!(enforcement(kube, cluster.auto_mode, node_agent), starts_closed(kube, node_agent));
        requirements.push(Requirement::new("network-policy", enforced));
        requirements.extend(closed.map_or_else(
            |error| Some(Requirement::new("default-deny", Err(error))),
            |closed| closed.filter(|_| target.settings.egress.is_open()),
        ));
    }
    requirements
}

fn pod_identity_agent(auto_mode: bool, cluster: &str, daemons: &[Value]) -> Result<String> {
    if auto_mode {
        return Ok("part of Auto Mode".into());
    }
    match daemons.iter().find(|daemon| daemon.name().contains("pod-identity-agent")) {
        Some(daemon) => Ok(format!("DaemonSet {}", daemon.name())),
        None => bail!(
            Failure::failed("the cluster has no Pod Identity agent")
                .hint(format!("aws eks create-addon --cluster-name {cluster} --addon-name eks-pod-identity-agent"))
        ),
    }
}

async fn enforcement(kube: &Kube, auto_mode: bool, node_agent: Option<&Value>) -> Result<String> {
    let (settings, has_endpoints) = tokio::try_join!(
        kube.get(kinds::CONFIG_MAP, "kube-system", "amazon-vpc-cni"),
        kube.has_crd(kinds::POLICY_ENDPOINT)
    )?;
    let mut problems: Vec<(&str, String)> = Vec::new();
    match settings {
        None => problems.push(("the ConfigMap amazon-vpc-cni does not exist", format!("kubectl -n kube-system create configmap amazon-vpc-cni --from-literal={SWITCH}=true"))),
        Some(settings) if settings["data"][SWITCH] != "true" => problems.push((
            "the network policy controller is off",
            format!(r#"kubectl -n kube-system patch configmap amazon-vpc-cni --type merge -p '{{"data":{{"{SWITCH}":"true"}}}}'"#),
        )),
        Some(_) => {}
    }
    if !has_endpoints {
        problems
            .push(("the PolicyEndpoint CRD is missing", "reinstall it; deleting the VPC CNI add-on removes it".into()));
    }
    // An Auto Mode cluster may have ordinary nodes too, and there the node agent enforces.
    if node_agent.map_or(!auto_mode, |spec| {
        !flag_is_on(pods::containers(spec).flat_map(pods::command_line), "enable-network-policy")
    }) {
        let fix = r#"configure the vpc-cni add-on with {"enableNetworkPolicy":"true"}; with Calico or Cilium, set NETWORK_POLICY_ENFORCER=other"#;
        problems.push(("the node agent in aws-node does not enforce policies", fix.into()));
    }
    if problems.is_empty() {
        return Ok("the VPC CNI is set to enforce policies".into());
    }
    let (problems, fixes): (Vec<&str>, Vec<String>) = problems.into_iter().unzip();
    bail!(Failure::failed(problems.join("; ")).hint(fixes.join("; ")))
}

async fn starts_closed(kube: &Kube, node_agent: Option<&Value>) -> Result<Option<Requirement>> {
    let strict = node_agent
        .and_then(|spec| pods::variable(spec, "NETWORK_POLICY_ENFORCING_MODE"))
        .is_some_and(|mode| mode["value"] == "strict");
    let classes = kube.list(kinds::NODE_CLASS, "", Select::All).await?;
    let detail =
        "pods that no policy selects start closed on this cluster, so the brain may reach neither DNS nor the model";
    let closed = strict || classes.iter().any(|class| class["spec"]["networkPolicy"] == "DefaultDeny");
    Ok(closed.then(|| {
        Requirement::warning("default-deny", detail.into(), "give the brain a policy with BRAIN_EGRESS=restricted")
    }))
}
