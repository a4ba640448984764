//! What the install does not limit, from its live settings.

use super::scene::Scene;
use crate::operator::untyped::pods;
use crate::shared::names;
use crate::shared::untyped::{Object, kinds};

pub async fn describe(scene: &Scene<'_>) -> Vec<String> {
    let (brain, template) = tokio::join!(scene.brain(), scene.template());
    let config = brain.ok().and_then(|brain| pods::brain_config(brain).ok());
    let mut limits = Vec::new();
    match template {
        Ok(template) if template.text("/spec/podTemplate/spec/runtimeClassName").is_empty() => {
            limits.push(
                "The hands have no sandbox runtime. They share the node's kernel, and a flaw in it is a way out."
                    .to_owned(),
            );
        }
        Ok(_) => {}
        Err(error) => limits.push(format!("The hands' runtime is unknown: {error:#}")),
    }
    limits.push("The hands have a pod network. One network policy keeps them off it, and only while the cluster enforces policies.".into());
    if scene.target.account.is_some() {
        limits.push("With the VPC CNI in standard mode, a pod is open for its first seconds, which matters for a sandbox that starts cold.".into());
        limits.push("An EKS access entry for the brain's IAM role would give it more rights in the cluster; none of the checks reads those.".into());
        limits.push(
            "A Nitro sandbox answers instance metadata from inside the guest, where no network policy reaches.".into(),
        );
    }
    limits.push("Whatever the hands can read can reach the model: their output is meant to.".into());
    limits.push(match scene.kube.get(kinds::NETWORK_POLICY, scene.namespace, names::EGRESS_POLICY).await {
        Ok(None) => "Nothing limits where the brain can connect.".into(),
        Ok(Some(_)) => {
            "The brain's egress is restricted, but it can still send anything to its model, and names to DNS.".into()
        }
        Err(error) => format!("Whether the brain's egress is restricted is unknown: {error:#}"),
    });
    if let Some(destinations) =
        config.as_ref().map(|config| &config.destinations).filter(|destinations| !destinations.is_empty())
    {
        let origins = crate::shared::text::join(destinations.iter().map(|destination| destination.origin()));
        limits.push(format!("Within the policy, the agent can send what it reads to {origins}."));
    }
    let ceiling = config
        .as_ref()
        .map(|config| format!(", and holds the install to {} sandboxes", config.limits.sandboxes_per_install))
        .unwrap_or_default();
    limits.push(format!(
        "The brain's Role covers every claim in {}. Only bh mcp keeps sessions apart{ceiling}.",
        scene.namespace
    ));
    limits.push(format!(
        "Whoever can create a pod labelled app=brain in {}, or read its Secrets, is inside the boundary.",
        scene.namespace
    ));
    limits
}
