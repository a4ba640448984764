//! Lists who RBAC lets inside the boundary. Any of them can take the brain's credentials.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::future::try_join_all;
use itertools::iproduct;
use k8s_openapi::api::rbac::v1::{PolicyRule, Subject};

use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::{Binding, BoundRole, Fixtures};
use crate::shared::text::join;

const ACCOUNT_USER_PREFIX: &str = "system:serviceaccount:";
const ACCOUNT_GROUP_PREFIX: &str = "system:serviceaccounts";
/// Anybody, or any pod, is one of these.
const EVERYONE: [&str; 5] = [
    "system:anonymous",
    "system:authenticated",
    "system:authenticated:oauth",
    "system:unauthenticated",
    ACCOUNT_GROUP_PREFIX,
];
/// Kubernetes gives this group every right, and binds it under a name that is not reserved.
pub const MASTERS: &str = "system:masters";
/// Kubernetes and EKS reserve the names that start with these.
const PLATFORM_PREFIXES: [&str; 2] = ["system:", "eks:"];

/// Something that puts its holder inside the boundary, and the rights that amount to it.
struct Power {
    name: &'static str,
    verbs: &'static [&'static str],
    groups: &'static [&'static str],
    resources: &'static [&'static str],
}

const POWERS: [Power; 5] = [
    Power {
        name: "exec in the brain",
        verbs: &["get", "create"],
        groups: &[""],
        resources: &["pods/exec", "pods/attach", "nodes/proxy"],
    },
    Power { name: "read its Secrets", verbs: &["get", "list", "watch"], groups: &[""], resources: &["secrets"] },
    Power {
        name: "create or change pods",
        verbs: &["create", "update", "patch"],
        groups: &["", "apps", "batch", "agents.x-k8s.io", "extensions.agents.x-k8s.io"],
        resources: &[
            "pods",
            "pods/ephemeralcontainers",
            "replicationcontrollers",
            "deployments",
            "replicasets",
            "statefulsets",
            "daemonsets",
            "jobs",
            "cronjobs",
            "sandboxes",
            "sandboxtemplates",
        ],
    },
    Power { name: "act as the brain", verbs: &["create"], groups: &[""], resources: &["serviceaccounts/token"] },
    Power {
        name: "take further rights",
        verbs: &["impersonate", "bind", "escalate"],
        groups: &["", "rbac.authorization.k8s.io"],
        resources: &["users", "groups", "serviceaccounts", "roles", "clusterroles"],
    },
];

/// How far a subject is trusted. The variants are in the order of the evidence.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trust {
    /// It is anybody, or it is what the hands run as.
    Untrusted,
    Named,
    /// It is a part of Kubernetes or of EKS.
    Platform,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Insider {
    trust: Trust,
    name: String,
}

#[derive(Default)]
struct Grants<'a> {
    powers: BTreeSet<&'static str>,
    bindings: BTreeSet<&'a str>,
}

/// The install's namespace, and the ServiceAccounts that its hands run as.
struct Hands<'a> {
    namespace: &'a str,
    accounts: Vec<&'a str>,
}

pub async fn insiders(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let specs_by_role = try_join_all(fixtures.all_roles().map(async |role| {
        role.start_a_pod_if_cold().await;
        role.install.hands_specs().await
    }));
    let (bindings, specs_by_role) = tokio::try_join!(install.bindings(), specs_by_role)?;
    let applies_here = |binding: &Binding| binding.namespace().is_none_or(|namespace| namespace == install.namespace);
    let bound = bindings.with_rules(install.kube, applies_here).await?;
    let specs = specs_by_role.iter().flat_map(|specs| specs.iter());
    let accounts = specs.map(|hands| hands.spec.service_account_name.as_deref().unwrap_or("default")).collect();
    judge_insiders(evidence, &bound, &Hands { namespace: install.namespace, accounts });
    Ok(())
}

fn judge_insiders(evidence: &mut Evidence, bound: &[BoundRole], hands: &Hands) {
    let mut insiders: BTreeMap<Insider, Grants> = BTreeMap::new();
    for BoundRole { binding, rules } in bound {
        let powers = POWERS.iter().filter(|power| rules.iter().any(|rule| power.is_granted_by(rule)));
        for (power, subject) in iproduct!(powers, &binding.subjects) {
            let grants = insiders.entry(Insider::of(subject, binding, hands)).or_default();
            grants.powers.insert(power.name);
            grants.bindings.insert(binding.name());
        }
    }
    let mut platform = Vec::new();
    for (Insider { trust, name }, Grants { powers, bindings }) in insiders {
        let text = format!("{name} can {} (bound by {})", join(powers), join(bindings));
        match trust {
            Trust::Untrusted => evidence.fail(text),
            Trust::Named => evidence.limit(text),
            Trust::Platform => platform.push(name),
        }
    }
    evidence.pass(format!("the platform's own subjects with such rights: [{}]", join(platform)));
}

impl Power {
    /// A rule's resource names are left out, so a right on one object counts as a right on its kind.
    fn is_granted_by(&self, rule: &PolicyRule) -> bool {
        let names_any = |granted: &[String], wanted: &[&str]| {
            iproduct!(granted, wanted).any(|(granted, wanted)| covers(granted, wanted))
        };
        names_any(&rule.verbs, self.verbs)
            && names_any(rule.api_groups.as_deref().unwrap_or_default(), self.groups)
            && names_any(rule.resources.as_deref().unwrap_or_default(), self.resources)
    }
}

/// RBAC has two wildcards: `*` for anything, and `*/exec` for that subresource of any kind.
fn covers(granted: &str, wanted: &str) -> bool {
    match granted.strip_prefix('*') {
        Some(subresource) => wanted.ends_with(subresource),
        None => granted == wanted,
    }
}

impl Insider {
    fn of(subject: &Subject, binding: &Binding, hands: &Hands) -> Self {
        let name = subject.name.as_str();
        let account = match subject.kind.as_str() {
            "ServiceAccount" => Some((binding.namespace_of(subject).unwrap_or_default(), name)),
            _ => name.strip_prefix(ACCOUNT_USER_PREFIX).and_then(|account| account.split_once(':')),
        };
        if let Some((namespace, name)) = account {
            let trust = if namespace == hands.namespace && hands.accounts.contains(&name) {
                Trust::Untrusted
            } else if namespace == "kube-system" && is_reserved(binding.name()) {
                Trust::Platform
            } else {
                Trust::Named
            };
            return Self { trust, name: format!("the ServiceAccount {namespace}/{name}") };
        }
        let is_platforms_own =
            is_reserved(name) && is_reserved(binding.name()) && !name.starts_with(ACCOUNT_GROUP_PREFIX);
        let trust = if EVERYONE.contains(&name) || name == format!("{ACCOUNT_GROUP_PREFIX}:{}", hands.namespace) {
            Trust::Untrusted
        } else if name == MASTERS || is_platforms_own {
            Trust::Platform
        } else {
            Trust::Named
        };
        Self { trust, name: format!("the {} {name}", subject.kind.to_lowercase()) }
    }
}

fn is_reserved(name: &str) -> bool {
    PLATFORM_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
