//! Judges the policies of a healthy install, and sabotaged ones.

use super::*;
use crate::operator::verify::evidence::Verdict::{Fail, Pass};
use crate::operator::verify::testing::{self, edited, hands_pod, judged, parse, pod_labelled};
use crate::shared::role::RoleName;

const OURS: &str = "hands-network-policy";

fn ours() -> Value {
    let selector = RoleName::DEFAULT.hands_selector();
    let (key, value) = selector.split_once('=').unwrap();
    json!({
        "metadata": {"name": OURS},
        "spec": {
            "podSelector": {"matchLabels": {key: value}},
            "policyTypes": ["Ingress", "Egress"],
            "ingress": [{
                "ports": [{"protocol": "TCP", "port": 8080}, {"protocol": "TCP", "port": 9090}],
                "from": [{"podSelector": {"matchLabels": {"app": "brain"}}}],
            }],
        },
    })
}

fn temporary(spec: Value) -> Value {
    json!({"metadata": {"name": "temporary"}, "spec": spec})
}

fn standard(policies: Value) -> Policies {
    let local = NamespacePolicies { standard: parse(policies), application: Vec::new() };
    Policies { ours: OURS.into(), local, cluster_wide: Vec::new(), namespace: Namespace::default() }
}

fn judge_for(pod: &Pod, policies: &Policies) -> Evidence {
    judged(|evidence| {
        judge_ours(evidence, policies, &[pod]);
        judge_others(evidence, policies, &[pod]);
    })
}

fn judge(policies: &Policies) -> Evidence {
    judge_for(&hands_pod(), policies)
}

#[test]
fn our_policy_alone_passes() {
    judge(&standard(json!([ours()]))).assert(Pass, "selects 1 hands pod, admits only app=brain on two ports");
}

#[test]
fn a_missing_policy_fails() {
    judge(&standard(json!([]))).assert(Fail, "hands-network-policy does not exist");
}

#[test]
fn each_edit_of_our_policy_fails() {
    let sabotages = [
        ("/spec/policyTypes", json!(["Ingress"]), "does not cover both directions"),
        ("/spec/egress", json!([{}]), "allows egress: [{}]"),
        ("/spec/ingress/0/from/0/namespaceSelector", json!({}), "other ingress rules"),
        ("/spec/ingress/0/from/0/selectorOfALaterKubernetes", json!({}), "other ingress rules"),
        ("/spec/ingress/0/ports/0/endPort", json!(9000), "other ingress rules"),
        ("/spec/podSelector/matchLabels/app", json!("other"), "does not apply to pod hands-pool-a"),
    ];
    for (pointer, value, saying) in sabotages {
        judge(&standard(json!([edited(ours(), pointer, value)]))).assert(Fail, saying);
    }
}

#[test]
fn a_hands_pod_that_was_made_by_hand_is_not_covered() {
    for label in ["app=hands", &RoleName::DEFAULT.hands_selector()] {
        judge_for(&pod_labelled("copy", label), &standard(json!([ours()]))).assert(Fail, "does not apply to pod copy");
    }
}

#[test]
fn another_policy_fails_only_if_it_selects_the_hands_and_allows_something() {
    let beside_ours = |spec| judge(&standard(json!([ours(), temporary(spec)])));
    let not_the_brain = json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["brain"]}]});
    beside_ours(json!({"podSelector": not_the_brain, "egress": [{"ports": [{"port": 5432}]}]}))
        .assert(Fail, "the policy temporary selects the hands and allows egress");
    beside_ours(json!({"podSelector": {}, "ingress": [{}], "egress": [{}]})).assert(Fail, "allows ingress and egress");
    beside_ours(json!({"podSelector": {}, "egress": []})).assert(Pass, "of 1 other policies, none opens the hands");
    beside_ours(json!({"podSelector": {"matchLabels": {"app": "shop"}}, "ingress": [{}]})).assert(Pass, "none opens");
}

#[test]
fn the_policies_of_eks_count_too() {
    let mut with_domains = standard(json!([ours()]));
    let spec = json!({"podSelector": {}, "egress": [{"to": [{"domainNames": ["example.com"]}]}]});
    with_domains.local.application.push(parse(json!({"metadata": {"name": OURS}, "spec": spec})));
    judge(&with_domains).assert(Fail, "selects the hands and allows egress");

    let mut with_override = standard(json!([ours()]));
    let spec = json!({"tier": "Admin", "subject": {"namespaces": {}}, "ingress": [{"action": "Accept"}]});
    with_override.cluster_wide.push(parse(temporary(spec)));
    judge(&with_override).assert(Fail, "the ClusterNetworkPolicy temporary accepts traffic before ours is read");
}

#[test]
fn only_the_brain_may_be_labelled_as_the_brain() {
    let beside_the_brain = |pod: Pod| judged(|evidence| judge_brain_label(evidence, &[&testing::brain_pod(), &pod]));
    beside_the_brain(hands_pod()).assert(Pass, "only the brain is labelled app=brain");
    beside_the_brain(pod_labelled("debug", "app=brain")).assert(Fail, "pod debug is labelled app=brain");
}

#[test]
fn a_second_network_fails() {
    let attached = edited(hands_pod(), "/metadata/annotations", json!({FURTHER_NETWORKS: "storage"}));
    judged(|evidence| judge_further_networks(evidence, &[&attached])).assert(Fail, "also joins storage");
}
