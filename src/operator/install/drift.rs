//! Compares what is ours with what it should be. Objects are compared as JSON, since drift can be in any field.

use std::fmt;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::DynamicObject;
use kube_quantity::ParsedQuantity;
use serde_json::{Value, json};

use super::desired::{Desired, Manifest};
use super::managed_fields;
use crate::operator::aws::{Association, Role, document};
use crate::operator::settings::FLOAT_ERROR;
use crate::operator::target::{brain_pod, pods};
use crate::shared::kube::Object;
use crate::shared::names;
use crate::shared::role::RoleName;
use crate::shared::text::join;

/// The fields of the manifests that Kubernetes lets nobody change.
const IMMUTABLE_FIELDS: [&str; 3] = ["/roleRef", "/spec/selector", "/type"];
/// The keys of the manifests whose values are quantities.
const QUANTITY_KEYS: [&str; 4] = ["cpu", "memory", "storage", "sizeLimit"];

/// How an object differs from its manifest, if it does. `preview` is what the server would store for the manifest.
pub fn object(manifest: &Manifest, live: &DynamicObject, preview: Option<&DynamicObject>) -> Option<String> {
    if live.is_terminating() {
        return Some("it is being deleted".into());
    }
    let stored = preview.map(|preview| &preview.data);
    if let Some(path) = first_unexplained_difference(manifest.body(), &live.data, stored) {
        return Some(format!("{} differs", path.trim_start_matches('.')));
    }
    let editors = managed_fields::editors(&live.metadata);
    if !editors.is_empty() {
        return Some(format!("edited by {}", join(editors)));
    }
    if !has_metadata_of(manifest, live) {
        return Some("applied from other settings".into());
    }
    None
}

/// Whether this very manifest was applied and nobody is known to have edited the object, which differs all the same.
pub fn may_be_admissions_doing(manifest: &Manifest, live: &DynamicObject) -> bool {
    // A Secret's metadata does not tell whether its values are those that were applied.
    let is_secret = manifest.body().get("data").is_some();
    let is_as_applied = has_metadata_of(manifest, live) && managed_fields::editors(&live.metadata).is_empty();
    let can_be_applied = !live.is_terminating() && !needs_replacing(manifest, live);
    !is_secret && is_as_applied && can_be_applied && first_difference(manifest.body(), &live.data).is_some()
}

fn has_metadata_of(manifest: &Manifest, live: &DynamicObject) -> bool {
    first_difference(&json!(manifest.metadata()), &json!(live.metadata)).is_none()
}

/// Whether a field differs that can only be changed by deleting the object.
pub fn needs_replacing(manifest: &Manifest, live: &DynamicObject) -> bool {
    let differs = |pointer| match manifest.body().pointer(pointer) {
        Some(wanted) => live.data.pointer(pointer) != Some(wanted),
        None => false,
    };
    IMMUTABLE_FIELDS.into_iter().any(differs) || (live.data["immutable"] == true && differs("/data"))
}

/// The first path at which `live` lacks or contradicts `wanted`. The server's defaults are extra, and do not count.
fn first_difference(wanted: &Value, live: &Value) -> Option<String> {
    first_unexplained_difference(wanted, live, None)
}

/// Like `first_difference`, but passes over a field that the server would store as it is in `live`.
fn first_unexplained_difference(wanted: &Value, live: &Value, stored: Option<&Value>) -> Option<String> {
    match (wanted, live) {
        _ if stored == Some(live) => None,
        (Value::Object(fields), _) => fields.iter().find_map(|(key, value)| {
            if QUANTITY_KEYS.contains(&key.as_str()) && is_same_quantity(value, &live[key]) {
                return None;
            }
            let path = first_unexplained_difference(value, &live[key], stored.map(|stored| &stored[key]))?;
            Some(format!(".{key}{path}"))
        }),
        (Value::Array(items), Value::Array(live_items)) if items.len() == live_items.len() => {
            items.iter().zip(live_items).enumerate().find_map(|(index, (item, live))| {
                let path = first_unexplained_difference(item, live, stored.map(|stored| &stored[index]))?;
                Some(format!("[{index}]{path}"))
            })
        }
        (Value::Array(items), Value::Null) if items.is_empty() => None,
        _ if wanted == live => None,
        _ => Some(String::new()),
    }
}

/// The server and the controller respell quantities: `0.5` becomes `500m`, and `1024Mi` becomes `1Gi`.
pub(super) fn is_same_quantity(a: &Value, b: &Value) -> bool {
    match (thousandths(a), thousandths(b)) {
        (Some(a), Some(b)) => (a - b).abs() <= a.abs() * FLOAT_ERROR,
        _ => false,
    }
}

/// The server rounds a container's resources up to whole thousandths, so nothing finer counts.
fn thousandths(quantity: &Value) -> Option<f64> {
    let amount = match quantity {
        Value::String(text) => ParsedQuantity::try_from(text.as_str()).ok()?.to_bytes_f64()?,
        other => other.as_f64()?,
    };
    let thousandths = amount * 1000.0;
    let nearest = thousandths.round();
    let is_whole = (thousandths - nearest).abs() <= nearest.abs() * FLOAT_ERROR;
    Some(if is_whole { nearest } else { thousandths.ceil() })
}

/// The warm Sandboxes that are neither as the template's manifest says, nor like a `sample` that admission has changed.
pub fn stale<'a>(
    template: &Value,
    sample: Option<&DynamicObject>,
    sandboxes: &'a [DynamicObject],
) -> Vec<&'a DynamicObject> {
    let differs_from_sample = |sandbox| sample.is_none_or(|sample| is_stale(&sample.data, sandbox));
    sandboxes.iter().filter(|sandbox| is_stale(template, sandbox) && differs_from_sample(sandbox)).collect()
}

/// Whether a warm Sandbox differs from the template: it lacks a field, or has one that no default explains.
fn is_stale(template: &Value, sandbox: &DynamicObject) -> bool {
    let wanted = pod_and_volumes(&template["spec"]);
    let live = pod_and_volumes(&sandbox.data["spec"]);
    first_difference(&wanted, &live).is_some() || first_difference(&without_defaults(live), &wanted).is_some()
}

fn pod_and_volumes(spec: &Value) -> Value {
    let volumes = spec["volumeClaimTemplates"].as_array().cloned().unwrap_or_default();
    // Nitro reads this when a pod starts, and the controller replaces no pod for an annotation.
    let bandwidth = &spec["podTemplate"]["metadata"]["annotations"][names::BANDWIDTH_ANNOTATION];
    json!({"pod": spec["podTemplate"]["spec"], "volumes": volumes, "bandwidth": bandwidth})
}

/// Removes what the controller's Go types and its CRD add to a spec.
fn without_defaults(value: Value) -> Value {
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

fn is_default(key: &str, value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Object(fields) => fields.is_empty(),
        Value::String(text) => {
            matches!((key, text.as_str()), ("protocol", "TCP") | ("apiVersion", "v1") | ("divisor", "0"))
        }
        _ => false,
    }
}

/// Why the Deployment cannot make its pod, if the server has refused one.
pub fn refusal_of_pod(deployment: &Deployment) -> Option<&str> {
    let conditions = deployment.status.as_ref()?.conditions.as_ref()?;
    let failure =
        conditions.iter().find(|condition| condition.type_ == "ReplicaFailure" && condition.status == "True")?;
    failure.message.as_deref()
}

/// A part of the IAM role that is not as it should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoleDrift {
    Trust,
    Policy,
    Boundary,
}

impl fmt::Display for RoleDrift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Trust => "the trust policy differs",
            Self::Policy => "the inline policy differs",
            Self::Boundary => "the permissions boundary differs",
        })
    }
}

pub fn role(desired: &Desired, live: &Role) -> Vec<RoleDrift> {
    let grants_the_same = |wanted: &Value, actual: &Value| document::differences(wanted, actual).is_empty();
    let mut drift = Vec::new();
    if !grants_the_same(&desired.trust_policy(), &live.trust) {
        drift.push(RoleDrift::Trust);
    }
    if let Some(wanted) = desired.role_policy()
        && !live.policy.as_ref().is_some_and(|policy| grants_the_same(&wanted, policy))
    {
        drift.push(RoleDrift::Policy);
    }
    // A boundary that the settings do not ask for is the account's own affair.
    if let Some(wanted) = &desired.settings.aws.boundary
        && live.boundary.as_deref() != Some(wanted.as_str())
    {
        drift.push(RoleDrift::Boundary);
    }
    drift
}

/// Why the association must be replaced, if it must.
pub fn association(live: &Association, role: Option<&Role>) -> Option<String> {
    if !live.extras.is_empty() {
        return Some(format!("it has {}", join(&live.extras)));
    }
    // A role that is made again has a new identity under its old ARN, and the association does not follow it.
    if role.is_none_or(|role| role.arn != live.role_arn) {
        return Some(format!("it is for the role {}", live.role_arn));
    }
    None
}

/// Why a running pod must be replaced, although the object that made it is right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodFault {
    Ended,
    DebugContainer,
    OtherImage,
    NoPodIdentity,
}

impl PodFault {
    pub fn describe(self, pod: &Pod) -> String {
        let what = match self {
            Self::Ended => "has failed",
            Self::DebugContainer => "was given a debug container",
            Self::OtherImage => "was given another image",
            Self::NoPodIdentity => "was admitted before its credentials",
        };
        format!("pod {} {what}", pod.name())
    }
}

/// `None` also for a pod that is not in the pool of `role`.
pub fn warm_pod_fault(pod: &Pod, role: RoleName) -> Option<PodFault> {
    if !pod.is_selected_by(&role.warm_selector()) || pod.is_terminating() {
        None
    } else if pods::has_ended(pod) {
        // The controller takes minutes to give up on such a pod, and makes a new one as soon as it is deleted.
        Some(PodFault::Ended)
    } else if has_debug_container(pod) {
        Some(PodFault::DebugContainer)
    } else {
        None
    }
}

/// `None` also for a pod that is not the brain's, and for one that has ended, which its Deployment replaces.
pub fn brain_pod_fault(pod: &Pod, desired: &Desired) -> Option<PodFault> {
    if !brain_pod::is_brain(pod) || !pods::is_live(pod) {
        None
    } else if has_debug_container(pod) {
        Some(PodFault::DebugContainer)
    } else if runs_another_image(pod) && managed_fields::image_was_edited(&pod.metadata) {
        Some(PodFault::OtherImage)
    } else if desired.uses_pod_identity() && !pods::has_pod_identity(pod) {
        Some(PodFault::NoPodIdentity)
    } else {
        None
    }
}

fn has_debug_container(pod: &Pod) -> bool {
    let added = pod.spec.as_ref().and_then(|spec| spec.ephemeral_containers.as_ref());
    added.is_some_and(|containers| !containers.is_empty())
}

fn runs_another_image(pod: &Pod) -> bool {
    let running = pod.spec.as_ref().and_then(|spec| spec.containers.first()?.image.as_deref());
    pod.annotation(names::IMAGE_ANNOTATION).is_some_and(|intended| Some(intended) != running)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures;
    use super::*;

    #[test]
    fn defaults_are_not_drift_but_a_longer_list_is() {
        let wanted = json!({"a": [{"cpu": "0.5", "memory": "1024Mi"}]});
        assert_eq!(first_difference(&wanted, &json!({"a": [{"cpu": "500m", "memory": "1Gi", "default": 1}]})), None);
        assert_eq!(first_difference(&wanted, &json!({"a": [{"cpu": "5", "memory": "1Gi"}]})).unwrap(), ".a[0].cpu");
        assert_eq!(first_difference(&wanted, &json!({"a": [{}, {}]})).unwrap(), ".a");
    }

    #[test]
    fn what_the_server_would_store_again_is_not_drift_but_the_rest_still_is() {
        let wanted = json!({"cpu": "10m", "list": [1], "replicas": 1});
        let stored = json!({"cpu": "50m", "list": [1, 2], "replicas": 1, "stamp": "now"});
        let difference = |live| first_unexplained_difference(&wanted, &live, Some(&stored));
        assert_eq!(difference(json!({"cpu": "50m", "list": [1, 2], "replicas": 1, "stamp": "earlier"})), None);
        assert_eq!(difference(json!({"cpu": "60m", "list": [1, 2], "replicas": 1})).unwrap(), ".cpu");
        assert_eq!(difference(json!({"cpu": "50m", "list": [1, 3], "replicas": 1})).unwrap(), ".list");
        assert_eq!(difference(json!({"cpu": "50m", "list": [1, 2]})).unwrap(), ".replicas");
    }

    #[test]
    fn quantities_compare_by_their_amount() {
        let same = [("0.02", "20m"), ("0.007", "7m"), ("1000m", "1"), ("1.5Gi", "1536Mi"), ("1000M", "1G")];
        for (a, b) in same.into_iter().chain([("1Gi", "1073741824"), ("2000k", "2M"), ("1024Gi", "1Ti")]) {
            assert!(is_same_quantity(&json!(a), &json!(b)), "{a} and {b}");
        }
        let respelt = [("1.1Gi", "1181116006400m"), ("1.0001Mi", "1048680857600u"), ("1.5e9", "1500e6")];
        for (a, b) in respelt.into_iter().chain([("0.1234567891", "123456790n"), ("+.5Gi", "512Mi")]) {
            assert!(is_same_quantity(&json!(a), &json!(b)), "{a} and {b}");
        }
        for (a, b) in [("1.0001Gi", "1073849198183m"), ("0.0101", "11m"), ("1500u", "2m")] {
            assert!(is_same_quantity(&json!(a), &json!(b)), "{a} and {b}");
        }
        for (a, b) in [("1G", "1Gi"), ("1Gi", "1073741825"), ("20m", "21m"), ("much", "much")] {
            assert!(!is_same_quantity(&json!(a), &json!(b)), "{a} and {b}");
        }
        assert!(is_same_quantity(&json!("2"), &json!(2)));
    }

    #[test]
    fn a_sandbox_is_stale_with_a_field_more_or_less_but_not_with_a_default() {
        let settings = fixtures::settings("");
        let template = fixtures::desired(&settings).template(RoleName::DEFAULT).unwrap();
        let is_stale_after = |edit: fn(&mut Value)| {
            let mut sandbox = fixtures::warm_sandbox(&template);
            edit(&mut sandbox.data["spec"]["podTemplate"]["spec"]);
            is_stale(&template, &sandbox)
        };
        assert!(!is_stale_after(|pod| pod["initContainers"][0]["lifecycle"] = json!({})));
        assert!(is_stale_after(|pod| pod["hostAliases"] = json!([{"ip": "192.0.2.1"}])));
        assert!(is_stale_after(|pod| pod["runtimeClassName"] = Value::Null));
    }

    #[test]
    fn a_sandbox_that_was_started_with_another_bandwidth_is_stale() {
        let template = |lines| fixtures::desired(&fixtures::settings(lines)).template(RoleName::DEFAULT).unwrap();
        let [usual, fast] = ["", "HANDS_BANDWIDTH=1G"].map(template);
        assert!(!is_stale(&fast, &fixtures::warm_sandbox(&fast)));
        assert!(is_stale(&fast, &fixtures::warm_sandbox(&usual)));
        assert!(is_stale(&usual, &fixtures::warm_sandbox(&fast)));
    }
}
