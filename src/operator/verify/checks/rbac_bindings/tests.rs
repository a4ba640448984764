//! Judges the bindings of a healthy install, and those that give the brain more.

use k8s_openapi::api::rbac::v1::RoleRef;
use serde_json::{Value, json};

use super::*;
use crate::operator::verify::evidence::Verdict::{Fail, Pass};
use crate::operator::verify::testing::{edited, judged, parse};

const BRAIN: AccountIdentity = AccountIdentity { namespace: "agents", name: "brain" };

fn binding(namespace: Option<&str>, subject: Value) -> Binding {
    let metadata = parse(json!({"name": "extra", "namespace": namespace}));
    Binding { metadata, subjects: vec![parse(subject)], role: RoleRef::default() }
}

fn granted_in(namespace: Option<&str>, rules: Vec<PolicyRule>) -> Evidence {
    let bound = [BoundRole { binding: binding(namespace, json!({})), rules }];
    judged(|evidence| judge_bound_roles(evidence, &bound, &desired::brain_rules(), "agents", 40))
}

fn rule(verb: &str, group: &str, resource: &str) -> PolicyRule {
    parse(json!({"verbs": [verb], "apiGroups": [group], "resources": [resource]}))
}

fn url_rule(verb: &str, url: &str) -> PolicyRule {
    parse(json!({"verbs": [verb], "nonResourceURLs": [url]}))
}

#[test]
fn the_brain_is_bound_by_its_name_its_user_its_groups_and_as_nobody() {
    let subjects = [
        json!({"kind": "ServiceAccount", "name": "brain", "namespace": "agents"}),
        json!({"kind": "User", "name": "system:serviceaccount:agents:brain"}),
        json!({"kind": "User", "name": "system:anonymous"}),
        json!({"kind": "Group", "name": "system:serviceaccounts:agents"}),
        json!({"kind": "Group", "name": "system:serviceaccounts"}),
        json!({"kind": "Group", "name": "system:authenticated"}),
        json!({"kind": "Group", "name": "system:unauthenticated"}),
    ];
    for subject in subjects {
        assert!(BRAIN.is_bound_by(&binding(Some("shop"), subject.clone())), "{subject}");
    }
}

#[test]
fn the_bindings_of_others_do_not_apply() {
    let subjects = [
        json!({"kind": "ServiceAccount", "name": "brain", "namespace": "shop"}),
        json!({"kind": "ServiceAccount", "name": "default", "namespace": "agents"}),
        json!({"kind": "User", "name": "brain"}),
        json!({"kind": "Group", "name": "system:serviceaccounts:shop"}),
    ];
    for subject in subjects {
        assert!(!BRAIN.is_bound_by(&binding(Some("agents"), subject.clone())), "{subject}");
    }
}

#[test]
fn an_account_without_a_namespace_is_in_that_of_its_binding() {
    let subject = || json!({"kind": "ServiceAccount", "name": "brain"});
    assert!(BRAIN.is_bound_by(&binding(Some("agents"), subject())));
    assert!(!BRAIN.is_bound_by(&binding(Some("shop"), subject())));
}

#[test]
fn the_brains_own_rights_are_intended_only_in_its_namespace() {
    let own = desired::brain_rules;
    granted_in(Some("agents"), own()).assert(Pass, "of 40 bindings, these apply and add nothing: extra");
    granted_in(Some("shop"), own()).assert(Fail, "in shop, RoleBinding extra gives it 8 more rights");
    granted_in(None, own()).assert(Fail, "ClusterRoleBinding extra gives it 8 more rights");
}

#[test]
fn what_kubernetes_gives_everyone_is_no_fault() {
    let baseline = vec![
        url_rule("get", "/apis/*"),
        rule("create", "authorization.k8s.io", "selfsubjectaccessreviews"),
        rule("list", "certificates.k8s.io", "clustertrustbundles"),
    ];
    granted_in(None, baseline).assert(Pass, "add nothing");
}

#[test]
fn each_further_right_is_named() {
    let one_secret = edited(rule("get", "", "secrets"), "/resourceNames", json!(["database"]));
    let sabotages = [
        (rule("patch", "agents.x-k8s.io", "sandboxes"), "1 more right: patch sandboxes.agents.x-k8s.io"),
        (rule("create", "", "pods/exec"), "create pods/exec"),
        (rule("get", "", "configmaps"), "in agents, RoleBinding extra gives it 1 more right: get configmaps"),
        (rule("*", "*", "*"), "* *.*"),
        (one_secret, "get secrets"),
        (url_rule("get", "/metrics"), "get /metrics"),
        (url_rule("get", "*"), "get *"),
        (url_rule("post", "/api"), "post /api"),
    ];
    for (rule, saying) in sabotages {
        let mut rules = desired::brain_rules();
        rules.push(rule);
        granted_in(Some("agents"), rules).assert(Fail, saying);
    }
}
