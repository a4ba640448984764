//! Warns of the settings that are not in effect in the live install.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::api::networking::v1::NetworkPolicy;

use super::desired::{policy_text, role_rules};
use super::differences::{LiveInstall, differences};
use crate::operator::settings::{KeyInfo, Origin, Settings, keys};
use crate::operator::target::{Target, brain_pod, pods};
use crate::operator::ui::Printer;
use crate::shared::kube::{SandboxTemplate, SandboxWarmPool};
use crate::shared::names;
use crate::shared::role::RoleName;
use crate::shared::rules::{RULES_KEY, Rules};

/// A warning is not worth the whole of `REQUEST_TIMEOUT`.
const MAX_READ_TIME: Duration = Duration::from_secs(5);

/// A setting that the user has set, and where.
pub struct GivenKey<'a> {
    pub key: &'a KeyInfo,
    pub origin: &'a Origin,
}

/// A default is never compared, so that somebody can use an install without having its settings.
pub async fn warn_of_differences(target: &Target, given: &[GivenKey<'_>], printer: &Printer) {
    let servers = &target.settings.mcp_servers;
    if given.is_empty() && target.settings.roles.is_empty() && servers.is_empty() {
        return;
    }
    // If there is no brain to be found, the command itself says so, or does not need one.
    let Ok(live) = read(target).await else { return };
    let origin = |key: &KeyInfo| given.iter().find(|given| given.key == key).map(|given| given.origin);

    // Silence would let somebody believe that their policy is in force.
    if live.rules.is_none() {
        for key in [keys::POLICY_FILE.info, keys::HTTP_DESTINATIONS.info, keys::HANDS_EGRESS.info] {
            if let Some(origin) = origin(&key) {
                printer.warn(format!("{origin}: {} may not be in effect: the install's cannot be read", key.name));
            }
        }
    }
    let mut policy = None;
    if let Some(origin) = origin(&keys::POLICY_FILE.info) {
        match policy_text(&target.settings) {
            Ok(text) => policy = Some(text),
            Err(error) => {
                printer.warn(format!("{origin}: POLICY_FILE cannot be compared with the install's: {error:#}"))
            }
        }
    }
    for difference in differences(&target.settings, policy.as_deref(), &live) {
        if let Some(origin) = origin(&difference.key) {
            printer.warn(format!("{origin}: {difference}; `bh setup` applies it"));
        }
    }
    warn_of_changed_roles(&target.settings, live.rules.as_ref(), printer);
    let agents = &target.settings.agents;
    if !agents.is_empty() && live.rules.as_ref().is_some_and(|rules| rules.agents != *agents) {
        printer.warn("the agents of bh.toml differ from the live install's; `bh setup` applies them");
    }
    if !servers.is_empty() && live.rules.is_some_and(|rules| rules.mcp_servers != *servers) {
        printer.warn("the MCP servers of bh.toml differ from the live install's; `bh setup` applies them");
    }
}

fn warn_of_changed_roles(settings: &Settings, live: Option<&Rules>, printer: &Printer) {
    let wanted = match role_rules(settings) {
        Ok(wanted) => wanted,
        Err(error) => return printer.warn(format!("the roles cannot be compared with the install's: {error:#}")),
    };
    match live {
        Some(live) => {
            for (role, _) in wanted.iter().filter(|(role, rules)| live.roles.get(role) != Some(rules)) {
                printer
                    .warn(format!("the rules of role {role} differ from the live install's; `bh setup` applies them"));
            }
        }
        None if wanted.is_empty() => {}
        None => printer.warn("the rules of the roles may not be in effect: the install's cannot be read"),
    }
}

async fn read(target: &Target) -> Result<LiveInstall> {
    let namespace = target.namespace();
    let kube = target.kube()?.with_timeout(MAX_READ_TIME.min(target.settings.request_timeout));
    let templates = kube.namespaced::<SandboxTemplate>(namespace);
    let pools = kube.namespaced::<SandboxWarmPool>(namespace);
    let network_policies = kube.namespaced::<NetworkPolicy>(namespace);
    let secrets = kube.namespaced::<Secret>(namespace);
    let model_secret = async {
        // On EKS there is no key to compare.
        target.settings.model.key.as_ref()?;
        secrets.get(names::MODEL_SECRET).await.ok().flatten()
    };
    let template_name = RoleName::DEFAULT.template();
    let pool_name = RoleName::DEFAULT.pool();
    let (brain, rules_secret, model_secret, template, pool, egress_policy) = tokio::join!(
        brain_pod::find_in_any_state(&kube, namespace),
        secrets.get(names::RULES_SECRET),
        model_secret,
        templates.get(&template_name),
        pools.get(&pool_name),
        network_policies.get(names::EGRESS_POLICY),
    );
    let brain = brain?;
    // Somebody who may only drive the install may be refused these.
    Ok(LiveInstall {
        rules: rules_secret.ok().and_then(|secret| installed_rules(&brain, secret.as_ref())),
        brain,
        template: template.ok().flatten(),
        pool: pool.ok().flatten(),
        egress_policy: egress_policy.into(),
        model_secret,
    })
}

/// The Secret of the rules, if there is one, outranks the pod's template.
fn installed_rules(brain: &Pod, secret: Option<&Secret>) -> Option<Rules> {
    match secret {
        Some(secret) => serde_json::from_str(&pods::secret_text(secret, RULES_KEY)?).ok(),
        None => brain_pod::config(brain).ok().map(|config| config.rules),
    }
}
