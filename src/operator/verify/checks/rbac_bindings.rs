//! Reads every binding that applies to the brain. Questions try a few rights, and a binding can grant any other.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use anyhow::Result;
use itertools::iproduct;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject};
use kube::api::ObjectMeta;

use crate::operator::install::desired;
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::{Fixtures, Install};
use crate::shared::kube::{Kube, Select};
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

/// The ServiceAccount that the brain's pod really runs as.
pub struct BrainIdentity<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> BrainIdentity<'a> {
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
            (_, name) => {
                let given_namespace = subject.namespace.as_deref().filter(|namespace| !namespace.is_empty());
                name == self.name && given_namespace.or(binding.namespace()) == Some(self.namespace)
            }
        })
    }
}

/// A RoleBinding, or without a namespace a ClusterRoleBinding.
struct Binding {
    metadata: ObjectMeta,
    subjects: Vec<Subject>,
    role: RoleRef,
}

/// A binding that applies to the brain, and the rules of its role.
struct BoundRole {
    binding: Binding,
    rules: Vec<PolicyRule>,
}

/// One verb on one resource, as `plural.group`, or on one URL.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Right {
    verb: String,
    target: String,
}

pub async fn rules(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let (account, bindings) = tokio::try_join!(BrainIdentity::of_brain(install), list_bindings(install.kube))?;
    let total = bindings.len();
    let mut bound = Vec::new();
    for binding in bindings.into_iter().filter(|binding| account.is_bound_by(binding)) {
        let rules = binding.read_rules(install.kube).await?;
        bound.push(BoundRole { binding, rules });
    }
    judge_bound_roles(evidence, &bound, account.namespace, total);
    Ok(())
}

/// The bindings of every namespace, and then the cluster's.
async fn list_bindings(kube: &Kube) -> Result<Vec<Binding>> {
    let local = kube.all::<RoleBinding>();
    let global = kube.all::<ClusterRoleBinding>();
    let (local, global) = tokio::try_join!(local.list(Select::All), global.list(Select::All))?;
    let mut bindings = Vec::new();
    for RoleBinding { metadata, subjects, role_ref } in local {
        bindings.push(Binding { metadata, subjects: subjects.unwrap_or_default(), role: role_ref });
    }
    for ClusterRoleBinding { metadata, subjects, role_ref } in global {
        bindings.push(Binding { metadata, subjects: subjects.unwrap_or_default(), role: role_ref });
    }
    Ok(bindings)
}

impl Binding {
    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    fn namespace(&self) -> Option<&str> {
        self.metadata.namespace.as_deref()
    }

    /// A binding to a role that does not exist grants nothing.
    async fn read_rules(&self, kube: &Kube) -> Result<Vec<PolicyRule>> {
        let rules = match self.namespace() {
            Some(namespace) if self.role.kind == "Role" => {
                kube.namespaced::<Role>(namespace).get(&self.role.name).await?.and_then(|role| role.rules)
            }
            _ => kube.all::<ClusterRole>().get(&self.role.name).await?.and_then(|role| role.rules),
        };
        Ok(rules.unwrap_or_default())
    }
}

fn judge_bound_roles(evidence: &mut Evidence, bound: &[BoundRole], namespace: &str, total_bindings: usize) {
    let faults = bound.iter().filter_map(|role| fault_of(role, namespace));
    let total = count(total_bindings, "binding");
    let names = join(bound.iter().map(|role| role.binding.name()));
    evidence.expect_none(faults, format!("of {total}, these apply and add nothing: {names}"));
}

/// The rights of the brain's own Role are intended only in the brain's own namespace.
fn fault_of(role: &BoundRole, our_namespace: &str) -> Option<String> {
    let binding = &role.binding;
    let mut extra = rights(&role.rules);
    extra.retain(|right| !right.is_given_to_everyone());
    if binding.namespace() == Some(our_namespace) {
        let intended = rights(&desired::brain_rules());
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
