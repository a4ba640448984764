//! Says what the install does not limit, from its live settings.

use itertools::Itertools;
use k8s_openapi::api::networking::v1::NetworkPolicy;

use super::fixtures::Install;
use crate::shared::config::{BrainConfig, Destination, all_destinations};
use crate::shared::ids::ServerName;
use crate::shared::rules::{Rules, RulesInForce};
use crate::shared::text::{causes, join};
use crate::shared::{agents, names};

const SHARED_KERNEL: &str =
    "The hands have no sandbox runtime. They share the node's kernel, and a flaw in it is a way out.";
const POD_NETWORK: &str = "The hands have a pod network. \
    One network policy keeps them off it, and only while the cluster enforces policies.";
const ON_EKS: [&str; 3] = [
    "The VPC CNI lets every pod reach its own node, whatever its policy. The check network.node names what answers.",
    "The VPC CNI has been seen to leave a single new pod without its policy, and the checks dial from only a few.",
    "A Nitro sandbox answers instance metadata from inside the guest, where no network policy reaches.",
];
const OPEN_AT_FIRST: &str = "Many clusters leave a new pod's network open for its first seconds";
const OUTPUT: &str = "Whatever the hands can read can reach the model: their output is meant to.";
const JOBS: &str = "A command can leave a job behind, which runs until its sandbox is deleted.";
const SHARED_BRAIN: &str = "All roles share one brain, which holds the credentials of each. Whoever can drive the install can choose any role.";
const OPEN_EGRESS: &str = "Nothing limits where the brain can connect.";
const RESTRICTED_EGRESS: &str =
    "The brain's egress is restricted, but it can still send anything to its model, and names to DNS.";

/// The settings that the limits depend on. An error says why one could not be read.
struct LiveSettings<'a> {
    namespace: &'a str,
    is_on_eks: bool,
    has_runtime_class: Result<bool, String>,
    has_egress_policy: Result<bool, String>,
    config: Option<BrainConfig>,
    /// How long the brain is known to wait for a new sandbox.
    settle_seconds: u64,
}

pub async fn describe(install: &Install<'_>) -> Vec<String> {
    let policies = install.kube.namespaced::<NetworkPolicy>(install.namespace);
    let (config, template, egress_policy) =
        tokio::join!(install.brain_config(), install.template_spec(), policies.get(names::EGRESS_POLICY));
    let runtime_class = template.map(|spec| spec.runtime_class_name.as_deref().unwrap_or_default());
    let mut limits = limits(&LiveSettings {
        namespace: install.namespace,
        is_on_eks: install.is_on_eks(),
        has_runtime_class: runtime_class.map(|class| !class.is_empty()).map_err(|error| format!("{error:#}")),
        has_egress_policy: egress_policy.map(|policy| policy.is_some()).map_err(|error| causes(&error)),
        config: config.ok(),
        settle_seconds: install.brain_facts().await.ok().and_then(|facts| facts.settle_seconds).unwrap_or_default(),
    });
    if let Ok(RulesInForce { rules: Some(rules), .. }) = install.rules_of_all_roles().await {
        limits.extend(limits_of_roles(&rules));
        limits.extend(limits_of_servers(&rules));
        limits.extend(limits_of_agents(&rules));
    }
    limits
}

fn limits_of_roles(rules: &Rules) -> Vec<String> {
    let mut limits = Vec::new();
    for (name, role) in &rules.roles {
        let origins = all_destinations(&role.destinations, &role.hands_egress).map(Destination::origin);
        let origins = join(origins.unique());
        if !origins.is_empty() {
            limits.push(format!("Within its policy, role {name} can send what it reads to {origins}."));
        }
    }
    if !rules.roles.is_empty() {
        limits.push(SHARED_BRAIN.into());
    }
    limits
}

fn limits_of_servers(rules: &Rules) -> Option<String> {
    let names = join(rules.mcp_servers.0.keys().map(ServerName::as_str));
    let limit = format!(
        "Within the policy, the agent can send what it reads to the MCP servers {names}. \
         Nothing checks what their tools do, or what they tell the model."
    );
    (!names.is_empty()).then_some(limit)
}

fn limits_of_agents(rules: &Rules) -> Option<String> {
    let origins = join(agents::destinations(&rules.agents).map(Destination::origin).unique());
    (!origins.is_empty()).then(|| format!("An agent can send what it reads to its own model's server: {origins}."))
}

fn limits(live: &LiveSettings) -> Vec<String> {
    let namespace = live.namespace;
    let mut limits = Vec::new();
    match &live.has_runtime_class {
        Ok(true) => {}
        Ok(false) => limits.push(SHARED_KERNEL.into()),
        Err(error) => limits.push(format!("The hands' runtime is unknown: {error}")),
    }
    limits.push(POD_NETWORK.into());
    limits.push(match live.settle_seconds {
        0 => format!("{OPEN_AT_FIRST}, and the brain is not known to wait before it uses a sandbox."),
        seconds => format!("{OPEN_AT_FIRST}. The brain waits for {seconds} s of those, and no longer."),
    });
    if live.is_on_eks {
        limits.extend(ON_EKS.map(String::from));
    }
    limits.extend([JOBS, OUTPUT].map(String::from));
    limits.push(match &live.has_egress_policy {
        Ok(true) => RESTRICTED_EGRESS.into(),
        Ok(false) => OPEN_EGRESS.into(),
        Err(error) => format!("Whether the brain's egress is restricted is unknown: {error}"),
    });
    let mut ceiling = String::new();
    if let Some(config) = &live.config {
        ceiling = format!(", and holds the install to {} sandboxes", config.limits.sandboxes_per_install);
        if !config.rules.destinations.is_empty() {
            let origins = join(config.rules.destinations.iter().map(Destination::origin));
            limits.push(format!("Within the policy, the agent can send what it reads to {origins}."));
        }
        if !config.rules.hands_egress.is_empty() {
            let origins = join(config.rules.hands_egress.iter().map(|origin| origin.destination.origin()));
            limits
                .push(format!("Within the policy, a program in a sandbox can send data to {origins}, even by a GET."));
        }
    }
    limits.extend([
        format!("The brain's Role covers every claim in {namespace}. Only bh mcp keeps sessions apart{ceiling}."),
        format!(
            "Whoever can create a pod labelled app=brain in {namespace}, or read its Secrets, is inside the boundary."
        ),
    ]);
    limits
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::verify::testing::brain_config;

    #[test]
    fn the_limits_follow_the_live_settings() {
        let live = LiveSettings {
            namespace: "agents",
            is_on_eks: true,
            has_runtime_class: Ok(false),
            has_egress_policy: Ok(true),
            config: Some(brain_config()),
            settle_seconds: 5,
        };
        insta::assert_snapshot!(limits(&live).join("\n"));
    }

    #[test]
    fn a_setting_that_cannot_be_read_is_called_unknown() {
        let live = LiveSettings {
            namespace: "agents",
            is_on_eks: false,
            has_runtime_class: Err("forbidden".into()),
            has_egress_policy: Err("timed out".into()),
            config: None,
            settle_seconds: 0,
        };
        insta::assert_snapshot!(limits(&live).join("\n"));
    }
}
