//! Compares what is ours with what it should be.

use serde_json::{Value, json};

use super::Resource;
use super::desired::Desired;
use super::observe::Observed;
use crate::operator::aws::{Association, Role, document};
use crate::operator::reading::Reading;
use crate::operator::untyped::pods;
use crate::shared::kube::FIELD_MANAGER;
use crate::shared::names;
use crate::shared::text::join;
use crate::shared::untyped::Object;

/// What `setup` owns whole: a field that anyone else adds below these is drift.
const BODIES: [&str; 5] = ["f:spec", "f:rules", "f:subjects", "f:roleRef", "f:automountServiceAccountToken"];

/// The first path at which `live` lacks or contradicts `wanted`. The server's defaults are extra, and do not count.
pub fn first_difference(wanted: &Value, live: &Value) -> Option<String> {
    match (wanted, live) {
        (Value::Object(fields), _) => {
            fields.iter().find_map(|(key, value)| Some(format!(".{key}{}", first_difference(value, &live[key])?)))
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => items
            .iter()
            .zip(others)
            .enumerate()
            .find_map(|(index, (item, other))| Some(format!("[{index}]{}", first_difference(item, other)?))),
        (Value::Array(items), Value::Null) if items.is_empty() => None,
        _ if wanted == live || same_quantity(wanted, live) => None,
        _ => Some(String::new()),
    }
}

/// The controller's copy of a template spells `0.5` as `500m`, and `1024Mi` as `1Gi`.
fn same_quantity(a: &Value, b: &Value) -> bool {
    let amount = |value: &Value| {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let cpu = || {
            text.strip_suffix('m')
                .map_or_else(|| text.parse().ok(), |millis| millis.parse::<f64>().ok().map(|millis| millis / 1000.0))
        };
        text.parse::<crate::operator::settings::Size>().ok().map(|size| size.bytes() as f64).or_else(cpu)
    };
    amount(a).is_some() && amount(a) == amount(b)
}

/// `kubectl rollout restart` leaves a harmless annotation.
fn is_restart_only(entry: &Value) -> bool {
    let restart = json!({"f:template": {"f:metadata": {"f:annotations": {"f:kubectl.kubernetes.io/restartedAt": {}}}}});
    entry["fieldsV1"]["f:spec"] == restart
}

fn is_outsider(entry: &Value) -> bool {
    let ours = entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply";
    !ours && !is_restart_only(entry) && BODIES.iter().any(|body| entry["fieldsV1"].get(body).is_some())
}

/// Those who wrote to the object's body since `setup` did.
pub fn editors(live: &Value) -> Vec<&str> {
    live.items("/metadata/managedFields")
        .iter()
        .filter(|entry| is_outsider(entry))
        .map(|entry| entry.text("/manager"))
        .collect()
}

fn merge(into: &mut Value, from: &Value) {
    for (key, value) in from.as_object().into_iter().flatten() {
        if into.get(key).is_none() {
            into[key] = json!({});
        }
        merge(&mut into[key], value);
    }
}

/// Server-side apply removes only fields that its manager owns. This patch makes the editors' fields ours, so that the
/// next apply removes them. It also clears our digest, so that a crash in between still reads as drift.
pub fn takeover(live: &Value) -> Option<Value> {
    let (mut ours, mut entries) = (json!({}), Vec::new());
    for entry in live.items("/metadata/managedFields") {
        if entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply" {
            merge(&mut ours, &entry["fieldsV1"]);
            continue;
        }
        let (outsider, mut entry) = (is_outsider(entry), entry.clone());
        for body in BODIES.iter().filter(|_| outsider) {
            if let Some(fields) = entry["fieldsV1"].as_object_mut().and_then(|fields| fields.remove(*body)) {
                merge(&mut ours, &json!({*body: fields}));
            }
        }
        entries.push(entry);
    }
    entries.push(json!({"manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": live["apiVersion"], "fieldsType": "FieldsV1", "fieldsV1": ours}));
    let metadata = json!({"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": entries, "annotations": {names::APPLIED_ANNOTATION: null}});
    (!editors(live).is_empty()).then(|| json!({"metadata": metadata}))
}

/// Whether a field differs that Kubernetes does not let anyone change.
pub fn needs_recreating(wanted: &Value, live: &Value) -> bool {
    let differs = |pointer: &&str| wanted.pointer(pointer).is_some_and(|value| live.pointer(pointer) != Some(value));
    ["/roleRef", "/spec/selector", "/type"].iter().any(differs) || (live["immutable"] == true && differs(&"/data"))
}

pub fn object(wanted: &Value, live: &Value) -> Option<String> {
    let mut body = wanted.clone();
    let metadata = body.as_object_mut()?.remove("metadata")?;
    let changed = first_difference(&body, live).map(|path| format!("{} differs", &path[1..]));
    let edited = || {
        Some(editors(live)).filter(|editors| !editors.is_empty()).map(|editors| format!("edited by {}", join(editors)))
    };
    changed
        .or_else(edited)
        .or_else(|| first_difference(&metadata, &live["metadata"]).map(|_| "applied from other settings".into()))
}

pub fn role(desired: &Desired, live: &Role) -> Option<String> {
    let policy = desired.profile.as_ref().map(super::desired::invoke_policy);
    let differences = [
        ("the trust policy", !document::differences(&desired.trust(), &live.trust).is_empty()),
        (
            "the inline policy",
            policy.is_some_and(|wanted| {
                live.policy.as_ref().is_none_or(|policy| !document::differences(&wanted, policy).is_empty())
            }),
        ),
        (
            "the permissions boundary",
            desired.settings.aws.boundary.is_some() && desired.settings.aws.boundary != live.boundary,
        ),
    ];
    Some(join(differences.into_iter().filter(|(_, differs)| *differs).map(|(what, _)| format!("{what} differs"))))
        .filter(|text| !text.is_empty())
}

pub fn association(live: &Association, role: &Reading<Role>) -> Option<String> {
    if !live.extras.is_empty() {
        return Some(format!("it has {}", join(&live.extras)));
    }
    // A role made again has a new identity, which the old association does not follow.
    role.present().is_none_or(|role| role.arn != live.role_arn).then(|| format!("it is for the role {}", live.role_arn))
}

/// It lacks something of the template, or has a field that neither the template nor a default explains.
pub fn is_stale(desired: &Desired, warm_sandbox: &Value) -> bool {
    let (wanted, live) = (&desired.template()["spec"], &warm_sandbox["spec"]);
    let pod =
        |spec: &Value| json!({"pod": spec["podTemplate"]["spec"], "volumes": spec.items("/volumeClaimTemplates")});
    first_difference(&pod(wanted), &pod(live)).is_some()
        || first_difference(&without_defaults(pod(live)), &pod(wanted)).is_some()
}

/// What the controller's Go types and the CRD add to a spec.
fn without_defaults(value: Value) -> Value {
    let is_default = |key: &str, value: &Value| {
        value.is_null()
            || *value == json!({})
            || matches!(
                (key, value.as_str()),
                ("protocol", Some("TCP")) | ("apiVersion", Some("v1")) | ("divisor", Some("0"))
            )
    };
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, value)| (key, without_defaults(value)))
            .filter(|(key, value)| !is_default(key, value))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_defaults).collect(),
        other => other,
    }
}

/// Why a running pod must be replaced although what made it is right. `needs_identity` on EKS.
pub fn pod_fault(pod: &Value, needs_identity: bool) -> Option<&'static str> {
    let swapped =
        pod.annotation(names::IMAGE_ANNOTATION).is_some_and(|image| image != pod.text("/spec/containers/0/image"));
    match pods::is_brain(pod) {
        is_brain if pod.is_terminating() || !(is_brain || pod.is_selected_by(names::WARM_SELECTOR)) => None,
        _ if !pod.items("/spec/ephemeralContainers").is_empty() => Some("was given a debug container"),
        true if swapped && edited_image(pod) => Some("was given another image"),
        true if needs_identity && !pods::has_pod_identity(pod) => Some("was admitted before its credentials"),
        _ => None,
    }
}

/// An admission webhook that points images at a mirror would do so again for every new pod.
fn edited_image(pod: &Value) -> bool {
    let sets_image = |entry: &&Value| entry["fieldsV1"]["f:spec"].to_string().contains("\"f:image\"");
    pod.items("/metadata/managedFields")
        .iter()
        .filter(sets_image)
        .any(|entry| entry["manager"] != "kube-controller-manager")
}

/// Drift that shows in pods rather than in the object that made them.
pub fn in_pods(resource: Resource, desired: &Desired, observed: &Observed) -> Option<String> {
    let faulty = |of_brain: bool| {
        let mut candidates = observed.pods.found().iter().filter(|pod| pods::is_brain(pod) == of_brain);
        candidates.find_map(|pod| Some(format!("pod {} {}", pod.name(), pod_fault(pod, observed.aws.is_some())?)))
    };
    match resource {
        Resource::Pool if observed.sandboxes.found().iter().any(|sandbox| is_stale(desired, sandbox)) => {
            Some("a warm pod is from an older template".into())
        }
        Resource::Pool => faulty(false),
        Resource::Brain => faulty(true),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_are_not_drift_but_a_longer_list_is() {
        let wanted = json!({"a": [{"cpu": "0.5", "memory": "1024Mi"}]});
        assert_eq!(first_difference(&wanted, &json!({"a": [{"cpu": "500m", "memory": "1Gi", "default": 1}]})), None);
        assert_eq!(first_difference(&wanted, &json!({"a": [{"cpu": "5", "memory": "1Gi"}]})).unwrap(), ".a[0].cpu");
        assert_eq!(first_difference(&wanted, &json!({"a": [{}, {}]})).unwrap(), ".a");
    }

    #[test]
    fn a_takeover_moves_only_the_body() {
        let live = json!({"metadata": {"managedFields": [
            {"manager": "bh", "operation": "Apply", "fieldsV1": {"f:spec": {"f:a": {}}}},
            {"manager": "kubectl-edit", "operation": "Update", "fieldsV1": {"f:spec": {"f:b": {}}, "f:metadata": {"f:labels": {}}}},
        ]}});
        let entries = &takeover(&live).unwrap()["metadata"]["managedFields"];
        assert_eq!(entries[0]["fieldsV1"], json!({"f:metadata": {"f:labels": {}}}));
        assert_eq!(entries[1]["fieldsV1"], json!({"f:spec": {"f:a": {}, "f:b": {}}}));
    }
}
