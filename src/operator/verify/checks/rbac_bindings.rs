//! Reads every binding that applies to an account. Questions try a few rights, and a binding can grant any other.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use anyhow::Result;
use itertools::iproduct;
use k8s_openapi::api::rbac::v1::PolicyRule;

use crate::operator::install::desired;
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::{Binding, BoundRole, Fixtures, Install};
use crate::shared::text::{count, join};

const MAX_RIGHTS_SHOWN: usize = 8;
/// The first segments of the URLs that Kubernetes lets everyone read: discovery, health and public keys.
const PUBLIC_URLS: [&str; 9] =
    ["api", "apis", "healthz", "livez", "readyz", "openapi", "version", ".well-known", "openid"];
const QUESTIONS_ABOUT_ONESELF: [&str; 3] = [
    "selfsubjectaccessreviews.authorization.k8s.io",
    "selfsubjectrulesreviews.authorization.k8s.io",
    "selfsubjectreviews.authentication.k8s.io",
];
const TRUST_BUNDLES: &str = "clustertrustbundles.certificates.k8s.io";
/// Calico gives this role to everyone, and then itself demands a right on the policy's tier. Such a right is a fault.
const CALICO_PASSTHROUGH: &str = "calico-tiered-policy-passthrough";
const CALICO_POLICIES: [&str; 4] = [
    "networkpolicies.projectcalico.org",
    "globalnetworkpolicies.projectcalico.org",
    "stagednetworkpolicies.projectcalico.org",
    "stagedglobalnetworkpolicies.projectcalico.org",
];

/// The ServiceAccount that a pod really runs as.
pub struct AccountIdentity<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> AccountIdentity<'a> {
    pub async fn of_brain(install: &'a Install<'_>) -> Result<Self> {
        Ok(Self { namespace: install.namespace, name: install.brain_account().await? })
    }

    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }

    pub fn groups(&self) -> Vec<String> {
        let of_namespace = format!("system:serviceaccounts:{}", self.namespace);
        vec!["system:authenticated".into(), "system:serviceaccounts".into(), of_namespace]
    }

    fn is_bound_by(&self, binding: &Binding) -> bool {
        binding.subjects.iter().any(|subject| match (subject.kind.as_str(), subject.name.as_str()) {
            // The brain can leave its token out of a request.
            ("Group", "system:unauthenticated") | ("User", "system:anonymous") => true,
            ("Group", _) => self.groups().contains(&subject.name),
            ("User", name) => name == self.user(),
            (_, name) => name == self.name && binding.namespace_of(subject) == Some(self.namespace),
        })
    }
}

/// One verb on one resource, as `plural.group`, or on one URL.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Right {
    verb: String,
    target: String,
}

pub async fn rules(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let account = AccountIdentity::of_brain(install).await?;
    judge_rights_of(&account, &desired::brain_rules(), install, evidence).await
}

/// `intended` are the rules that the account is meant to have in its own namespace.
pub async fn judge_rights_of(
    account: &AccountIdentity<'_>,
    intended: &[PolicyRule],
    install: &Install<'_>,
    evidence: &mut Evidence,
) -> Result<()> {
    let bindings = install.bindings().await?;
    let bound = bindings.with_rules(install.kube, |binding| account.is_bound_by(binding)).await?;
    judge_bound_roles(evidence, &bound, intended, account.namespace, bindings.all.len());
    Ok(())
}

fn judge_bound_roles(
    evidence: &mut Evidence,
    bound: &[BoundRole],
    intended: &[PolicyRule],
    namespace: &str,
    total_bindings: usize,
) {
    let faults = bound.iter().filter_map(|role| fault_of(role, intended, namespace));
    let total = count(total_bindings, "binding");
    let names = join(bound.iter().map(|role| role.binding.name()));
    evidence.expect_none(faults, format!("of {total}, these apply and add nothing: {names}"));
}

/// The rights of an account's own Role are intended only in the install's namespace.
fn fault_of(role: &BoundRole, intended: &[PolicyRule], our_namespace: &str) -> Option<String> {
    let binding = &role.binding;
    let mut extra = rights(&role.rules);
    extra.retain(|right| !right.is_given_to_everyone());
    if binding.role.name == CALICO_PASSTHROUGH {
        extra.retain(|right| !CALICO_POLICIES.contains(&right.target.as_str()));
    }
    if binding.namespace() == Some(our_namespace) {
        let intended = rights(intended);
        extra.retain(|right| !intended.contains(right));
    }
    if extra.is_empty() {
        return None;
    }
    let kind = match binding.namespace() {
        Some(namespace) => format!("in {namespace}, RoleBinding"),
        None => "ClusterRoleBinding".into(),
    };
    let shown = join(extra.iter().take(MAX_RIGHTS_SHOWN).map(|right| format!("{} {}", right.verb, right.target)));
    Some(format!("{kind} {} gives it {}: {shown}", binding.name(), count(extra.len(), "more right")))
}

/// A rule's resource names are left out, so a right on one object counts as a right on its kind.
fn rights(rules: &[PolicyRule]) -> BTreeSet<Right> {
    let mut rights = BTreeSet::new();
    for rule in rules {
        let mut targets = rule.non_resource_urls.clone().unwrap_or_default();
        for (group, resource) in iproduct!(rule.api_groups.iter().flatten(), rule.resources.iter().flatten()) {
            targets.push(if group.is_empty() { resource.clone() } else { format!("{resource}.{group}") });
        }
        for (verb, target) in iproduct!(&rule.verbs, &targets) {
            rights.insert(Right { verb: verb.clone(), target: target.clone() });
        }
    }
    rights
}

impl Right {
    /// Whether Kubernetes gives this to every ServiceAccount.
    fn is_given_to_everyone(&self) -> bool {
        if let Some(path) = self.target.strip_prefix('/') {
            let first_segment = path.split('/').next().unwrap_or_default();
            return self.verb == "get" && PUBLIC_URLS.contains(&first_segment);
        }
        match self.verb.as_str() {
            "create" => QUESTIONS_ABOUT_ONESELF.contains(&self.target.as_str()),
            "get" | "list" | "watch" => self.target == TRUST_BUNDLES,
            _ => false,
        }
    }
}
