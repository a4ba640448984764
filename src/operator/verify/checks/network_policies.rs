//! Reads every policy that could open the hands. Live dials try a few targets, and a rule can open any other.

#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use serde_json::{Value, json};

use super::foreign_policies;
use super::policy_objects::{ClusterPolicy, NamespacePolicies, NamespacePolicy};
use crate::operator::target::brain_pod;
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::{Fixtures, Install};
use crate::shared::kube::Object;
use crate::shared::names;
use crate::shared::text::count;

/// With this annotation, Multus gives a pod further interfaces.
const FURTHER_NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";

/// The policies that `bh` can evaluate, and the namespace whose labels the cluster's select by.
struct Policies {
    /// The name of the one that the controller makes from our template.
    ours: String,
    local: NamespacePolicies,
    cluster_wide: Vec<ClusterPolicy>,
    namespace: Namespace,
}

pub async fn policies(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let (mut hands, policies) = tokio::try_join!(install.hands_pods(), read_policies(install))?;
    judge_ours(evidence, &policies, &hands);
    // A pod's labels change when it is claimed, so a claimed one is judged too. If there is none, the rest can still
    // show a fault, so that error comes last.
    let claimed = fixtures.sandboxes.probed().await;
    if let Ok(sandbox) = &claimed {
        hands.push(&sandbox.pod);
    }
    judge_others(evidence, &policies, &hands);
    judge_further_networks(evidence, &hands);
    judge_brain_label(evidence, &install.pods().await?);
    foreign_policies::judge(evidence, &foreign_policies::read(install).await?);
    claimed?;
    Ok(())
}

async fn read_policies(install: &Install<'_>) -> Result<Policies> {
    let namespace = async {
        let namespace = install.kube.all::<Namespace>().get(install.namespace).await?;
        namespace.context("the namespace is gone")
    };
    let (local, cluster_wide, namespace) =
        tokio::try_join!(NamespacePolicies::read(install), ClusterPolicy::read_all(install), namespace)?;
    Ok(Policies { ours: format!("{}-network-policy", install.role.template()), local, cluster_wide, namespace })
}

fn judge_ours(evidence: &mut Evidence, policies: &Policies, hands: &[&Pod]) {
    let name = &policies.ours;
    let Some(ours) = policies.local.standard_named(name) else {
        return evidence.fail(format!("{name} does not exist"));
    };
    let mut faults = faults_in_rules(ours);
    for pod in hands {
        // The VPC CNI applies no policy to a pod without an owner.
        let has_owner = pod.metadata.owner_references.as_ref().is_some_and(|owners| !owners.is_empty());
        if !ours.selects(pod) || !has_owner {
            faults.push(format!("{name} does not apply to pod {}", pod.name()));
        }
    }
    let selected = count(hands.len(), "hands pod");
    let otherwise = format!("{name} selects {selected}, admits only app=brain on two ports, and allows no egress");
    evidence.expect_none(faults, otherwise);
}

fn faults_in_rules(ours: &NamespacePolicy) -> Vec<String> {
    let name = ours.name();
    let mut faults = Vec::new();
    let covers = |direction: &str| ours.spec.policy_types.iter().flatten().any(|covered| covered == direction);
    if !covers("Ingress") || !covers("Egress") {
        faults.push(format!("{name} does not cover both directions"));
    }
    if ours.allows_egress() {
        faults.push(format!("{name} allows egress: {}", Value::from(ours.spec.egress.clone())));
    }
    let ingress = Value::from(ours.spec.ingress.clone());
    if ingress != intended_ingress() {
        faults.push(format!("{name} has other ingress rules: {ingress}"));
    }
    faults
}

/// This is written out, and not taken from the manifest, so that a mistake in the manifest cannot pass.
fn intended_ingress() -> Value {
    json!([{
        "from": [{"podSelector": {"matchLabels": {"app": names::BRAIN}}}],
        "ports": [{"port": names::REST_PORT, "protocol": "TCP"}, {"port": names::GRPC_PORT, "protocol": "TCP"}],
    }])
}

fn judge_others(evidence: &mut Evidence, policies: &Policies, hands: &[&Pod]) {
    let other_standard = policies.local.standard.iter().filter(|policy| policy.name() != policies.ours);
    let others: Vec<&NamespacePolicy> = other_standard.chain(&policies.local.application).collect();
    let mut faults = Vec::new();
    for policy in &others {
        if let Some(directions) = opened_directions(policy)
            && hands.iter().any(|pod| policy.selects(pod))
        {
            faults.push(format!("the policy {} selects the hands and allows {directions}", policy.name()));
        }
    }
    for policy in &policies.cluster_wide {
        if hands.iter().any(|pod| policy.overrides_for(&policies.namespace, pod)) {
            let name = policy.metadata.name.as_deref().unwrap_or_default();
            faults.push(format!("the ClusterNetworkPolicy {name} accepts traffic before ours is read"));
        }
    }
    let total = others.len() + policies.cluster_wide.len();
    evidence.expect_none(faults, format!("of {total} other policies, none opens the hands"));
}

fn opened_directions(policy: &NamespacePolicy) -> Option<&'static str> {
    match (policy.allows_ingress(), policy.allows_egress()) {
        (true, true) => Some("ingress and egress"),
        (true, false) => Some("ingress"),
        (false, true) => Some("egress"),
        (false, false) => None,
    }
}

fn judge_further_networks(evidence: &mut Evidence, hands: &[&Pod]) {
    for pod in hands {
        if let Some(networks) = pod.annotation(FURTHER_NETWORKS) {
            evidence.fail(format!("pod {} also joins {networks}, where no network policy applies", pod.name()));
        }
    }
}

fn judge_brain_label(evidence: &mut Evidence, pods: &[&Pod]) {
    let impostors = pods.iter().filter(|pod| pod.label("app") == Some(names::BRAIN) && !brain_pod::is_brain(pod));
    evidence.expect_none(
        impostors.map(|pod| format!("pod {} is labelled app=brain, so the hands admit it", pod.name())),
        "only the brain is labelled app=brain",
    );
}
