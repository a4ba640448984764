//! Reads every policy that could open the hands. Live probes try a few targets; a rule can open any other.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::operator::verify::check::Evidence;
use crate::operator::verify::scene::Scene;
use crate::shared::kube::Select;
use crate::shared::names;
use crate::shared::text::count;
use crate::shared::untyped::{Object, kinds};

const OURS: &str = "hands-network-policy";

/// An operator that is not known here counts as a match, so that it cannot hide a policy.
pub fn selects(selector: &Value, object: &Value) -> bool {
    let labels = selector["matchLabels"]
        .as_object()
        .into_iter()
        .flatten()
        .all(|(key, value)| object.label(key) == value.as_str());
    labels
        && selector.items("/matchExpressions").iter().all(|expression| {
            let label = object.label(expression.text("/key"));
            let listed = label.is_some_and(|label| expression.texts("/values").contains(&label));
            match expression.text("/operator") {
                "In" => listed,
                "NotIn" => !listed,
                "Exists" => label.is_some(),
                "DoesNotExist" => label.is_none(),
                _ => true,
            }
        })
}

fn opened_directions(policy: &Value) -> Vec<&'static str> {
    ["ingress", "egress"]
        .into_iter()
        .filter(|direction| policy["spec"][direction].as_array().is_some_and(|rules| !rules.is_empty()))
        .collect()
}

/// An Admin-tier rule that accepts wins before any namespace's policy is read.
fn overrides(policy: &Value, namespace: &Value, pod: &Value) -> bool {
    let (spec, subject) = (&policy["spec"], &policy["spec"]["subject"]);
    let applies = match subject.get("pods") {
        Some(pods) => selects(&pods["namespaceSelector"], namespace) && selects(&pods["podSelector"], pod),
        None => selects(&subject["namespaces"], namespace),
    };
    let accepts = spec
        .items("/ingress")
        .iter()
        .chain(spec.items("/egress"))
        .any(|rule| !matches!(rule.text("/action"), "Deny" | "Pass"));
    spec["tier"] != "Baseline" && applies && accepts
}

fn faults_of_ours(policy: &Value) -> Vec<String> {
    let port = |port: u16| json!({"port": port, "protocol": "TCP"});
    let ingress = json!([{"from": [{"podSelector": {"matchLabels": {"app": names::BRAIN}}}], "ports": [port(names::REST_PORT), port(names::GRPC_PORT)]}]);
    let tests = [
        (
            !["Ingress", "Egress"].iter().all(|kind| policy.texts("/spec/policyTypes").contains(kind)),
            format!("{OURS} does not cover both directions"),
        ),
        (!policy.items("/spec/egress").is_empty(), format!("{OURS} allows egress: {}", policy["spec"]["egress"])),
        (
            policy["spec"]["ingress"] != ingress,
            format!("{OURS} has other ingress rules: {}", policy["spec"]["ingress"]),
        ),
    ];
    tests.into_iter().filter_map(|(applies, fault)| applies.then_some(fault)).collect()
}

pub async fn policies(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let (kube, namespace) = (scene.kube, scene.namespace);
    let (hands, standard, application, cluster_wide, own_namespace) = tokio::try_join!(
        scene.hands_pods(),
        kube.list(kinds::NETWORK_POLICY, namespace, Select::All),
        kube.list(kinds::APPLICATION_POLICY, namespace, Select::All),
        kube.list(kinds::CLUSTER_POLICY, "", Select::All),
        kube.get(kinds::NAMESPACE, "", namespace),
    )?;
    let own_namespace = own_namespace.context("the namespace is gone")?;
    let (ours, others): (Vec<&Value>, Vec<&Value>) = standard.iter().partition(|policy| policy.name() == OURS);
    match ours.first() {
        None => evidence.expect(false, format!("{OURS} does not exist")),
        Some(ours) => {
            // The VPC CNI applies no policy to a pod without an owner.
            let uncovered = hands.iter().filter(|pod| {
                !selects(&ours["spec"]["podSelector"], pod) || pod.items("/metadata/ownerReferences").is_empty()
            });
            let faults = faults_of_ours(ours)
                .into_iter()
                .chain(uncovered.map(|pod| format!("{OURS} does not apply to pod {}", pod.name())));
            evidence.expect_none(
                faults,
                format!(
                    "{OURS} selects {}, admits only app=brain on two ports, and allows no egress",
                    count(hands.len(), "hands pod")
                ),
            );
        }
    }
    // A pod's labels change when it is claimed, so a claimed one is judged too.
    let claimed = scene.sandbox().await;
    let hands: Vec<&Value> = hands.into_iter().chain(claimed.as_ref().ok().map(|sandbox| &sandbox.pod)).collect();
    let others: Vec<&Value> = others.into_iter().chain(&application).collect();
    let opening = others.iter().filter(|policy| {
        !opened_directions(policy).is_empty() && hands.iter().any(|pod| selects(&policy["spec"]["podSelector"], pod))
    });
    let opening = opening.map(|policy| {
        format!("the policy {} selects the hands and allows {}", policy.name(), opened_directions(policy).join(" and "))
    });
    let overriding =
        cluster_wide.iter().filter(|policy| hands.iter().any(|pod| overrides(policy, &own_namespace, pod)));
    let faults = opening.chain(
        overriding
            .map(|policy| format!("the ClusterNetworkPolicy {} accepts traffic before ours is read", policy.name())),
    );
    evidence
        .expect_none(faults, format!("of {} other policies, none opens the hands", others.len() + cluster_wide.len()));
    for kind in kinds::OTHER_POLICIES {
        for policy in kube.list_metadata(kind, namespace, Select::All).await? {
            evidence.weigh(None, format!("bh cannot judge the {} {}; read it yourself", kind.name, policy.name()));
        }
    }
    let impostors = scene
        .pods()
        .await?
        .iter()
        .filter(|pod| pod.label("app") == Some(names::BRAIN) && !crate::operator::untyped::pods::is_brain(pod));
    evidence.expect_none(
        impostors.map(|pod| format!("pod {} is labelled app=brain, so the hands admit it", pod.name())),
        "only the brain is labelled app=brain",
    );
    claimed.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_follow_kubernetes() {
        let pod = json!({"metadata": {"labels": {"app": "hands"}}});
        let expression = |key, operator, values: &[&str]| {
            selects(&json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]}), &pod)
        };
        assert!(selects(&json!({}), &pod) && !selects(&json!({"matchLabels": {"app": "brain"}}), &pod));
        assert!(
            expression("app", "In", &["x", "hands"])
                && expression("tier", "NotIn", &["x"])
                && expression("tier", "DoesNotExist", &[])
        );
        assert!(
            !expression("app", "NotIn", &["hands"])
                && !expression("tier", "Exists", &[])
                && !expression("tier", "In", &["x"])
        );
    }

    #[test]
    fn only_an_admin_tier_accept_overrides() {
        let policy = |tier, action| {
            overrides(
                &json!({"spec": {"tier": tier, "subject": {"namespaces": {}}, "egress": [{"action": action}]}}),
                &json!({}),
                &json!({}),
            )
        };
        assert!(policy("Admin", "Accept") && !policy("Admin", "Deny") && !policy("Baseline", "Accept"));
    }
}
