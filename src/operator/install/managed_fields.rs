//! Reads and rewrites `managedFields`, the API server's record of who wrote which field of an object.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::api::ObjectMeta;
use serde_json::{Map, Value, json};

use crate::shared::kube::FIELD_MANAGER;
use crate::shared::names;

/// The parts of an object that `setup` owns whole. A field that anyone else adds below one of them is drift.
const BODY_FIELDS: [&str; 5] = ["f:spec", "f:rules", "f:subjects", "f:roleRef", "f:automountServiceAccountToken"];
const APPLY: &str = "Apply";
const CONTROLLER_MANAGER: &str = "kube-controller-manager";

/// The managers, other than `setup`, that own a field in the object's body.
pub fn editors(metadata: &ObjectMeta) -> Vec<&str> {
    entries(metadata).iter().filter(|entry| is_edit(entry)).map(manager).collect()
}

/// Whether someone set a pod's image after the pod was made.
///
/// An admission webhook that points images at a mirror does not count: its change is recorded as the controller's.
pub fn image_was_edited(pod: &ObjectMeta) -> bool {
    let sets_image = |entry| field(entry, "f:spec").is_some_and(|spec| has_key(spec, "f:image"));
    entries(pod).iter().any(|entry| sets_image(entry) && manager(entry) != CONTROLLER_MANAGER)
}

/// A merge patch that makes the editors' fields ours, or `None` when there is no editor.
///
/// Server-side apply removes only fields that its own manager has, so this must come before it. The patch also clears
/// the `applied` digest, so that a crash between the two still reads as drift.
pub fn takeover_patch(metadata: &ObjectMeta, api_version: &str) -> Option<Value> {
    if editors(metadata).is_empty() {
        return None;
    }
    let mut ours = Map::new();
    let mut managed_fields = Vec::new();
    for mut entry in entries(metadata).iter().cloned() {
        let is_ours = is_our_apply(&entry);
        let is_edit = is_edit(&entry);
        if let Some(FieldsV1(Value::Object(fields))) = &mut entry.fields_v1 {
            if is_ours {
                add_fields(&mut ours, fields);
            } else if is_edit {
                add_fields(&mut ours, &take_body(fields));
            }
        }
        if !is_ours {
            managed_fields.push(entry);
        }
    }
    managed_fields.push(ManagedFieldsEntry {
        manager: Some(FIELD_MANAGER.into()),
        operation: Some(APPLY.into()),
        api_version: Some(api_version.into()),
        fields_type: Some("FieldsV1".into()),
        fields_v1: Some(FieldsV1(ours.into())),
        ..ManagedFieldsEntry::default()
    });
    Some(json!({"metadata": {
        "resourceVersion": metadata.resource_version,
        "managedFields": managed_fields,
        "annotations": {names::APPLIED_ANNOTATION: null},
    }}))
}

fn entries(metadata: &ObjectMeta) -> &[ManagedFieldsEntry] {
    metadata.managed_fields.as_deref().unwrap_or_default()
}

fn manager(entry: &ManagedFieldsEntry) -> &str {
    entry.manager.as_deref().unwrap_or_default()
}

fn field<'a>(entry: &'a ManagedFieldsEntry, name: &str) -> Option<&'a Value> {
    entry.fields_v1.as_ref()?.0.get(name)
}

fn is_our_apply(entry: &ManagedFieldsEntry) -> bool {
    manager(entry) == FIELD_MANAGER && entry.operation.as_deref() == Some(APPLY)
}

fn is_edit(entry: &ManagedFieldsEntry) -> bool {
    let owns_body = BODY_FIELDS.iter().any(|name| field(entry, name).is_some());
    owns_body && !is_our_apply(entry) && !is_only_a_restart(entry)
}

/// `kubectl rollout restart` leaves a harmless annotation in the pod template.
fn is_only_a_restart(entry: &ManagedFieldsEntry) -> bool {
    let annotations = json!({"f:annotations": {"f:kubectl.kubernetes.io/restartedAt": {}}});
    field(entry, "f:spec") == Some(&json!({"f:template": {"f:metadata": annotations}}))
}

fn has_key(fields: &Value, key: &str) -> bool {
    let Value::Object(fields) = fields else { return false };
    fields.contains_key(key) || fields.values().any(|below| has_key(below, key))
}

fn take_body(fields: &mut Map<String, Value>) -> Map<String, Value> {
    BODY_FIELDS.iter().filter_map(|name| fields.remove_entry(*name)).collect()
}

/// Makes `into` the union of two sets of fields.
fn add_fields(into: &mut Map<String, Value>, from: &Map<String, Value>) {
    for (name, added) in from {
        let known = into.entry(name).or_insert_with(|| json!({}));
        if let Value::Object(known) = known
            && let Value::Object(added) = added
        {
            add_fields(known, added);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, fields: Value) -> Value {
        json!({"manager": manager, "operation": operation, "fieldsV1": fields})
    }

    fn metadata(entries: &[Value]) -> ObjectMeta {
        serde_json::from_value(json!({"resourceVersion": "7", "managedFields": entries})).unwrap()
    }

    #[test]
    fn a_takeover_moves_only_the_body_and_clears_the_digest() {
        let live = metadata(&[
            entry("bh", "Apply", json!({"f:spec": {"f:a": {}}})),
            entry("kubectl-edit", "Update", json!({"f:spec": {"f:b": {}}, "f:metadata": {"f:labels": {}}})),
        ]);
        let patch = &takeover_patch(&live, "apps/v1").unwrap()["metadata"];
        assert_eq!(patch["managedFields"][0]["fieldsV1"], json!({"f:metadata": {"f:labels": {}}}));
        assert_eq!(patch["managedFields"][1]["fieldsV1"], json!({"f:spec": {"f:a": {}, "f:b": {}}}));
        assert_eq!(patch["resourceVersion"], "7");
        assert_eq!(patch["annotations"], json!({names::APPLIED_ANNOTATION: null}));
    }

    #[test]
    fn a_restart_a_label_or_a_status_is_no_edit() {
        let restart = json!({"f:annotations": {"f:kubectl.kubernetes.io/restartedAt": {}}});
        let live = metadata(&[
            entry("kubectl-rollout", "Update", json!({"f:spec": {"f:template": {"f:metadata": restart}}})),
            entry("kubectl-label", "Update", json!({"f:metadata": {"f:labels": {}}})),
            entry(CONTROLLER_MANAGER, "Update", json!({"f:status": {}})),
        ]);
        assert_eq!(editors(&live), Vec::<&str>::new());
        assert_eq!(takeover_patch(&live, "apps/v1"), None);
    }

    #[test]
    fn an_image_counts_as_edited_only_when_someone_other_than_the_controller_set_it() {
        let image = json!({"f:spec": {"f:containers": {"k:{\"name\":\"brain\"}": {"f:image": {}}}}});
        assert!(!image_was_edited(&metadata(&[entry(CONTROLLER_MANAGER, "Update", image.clone())])));
        assert!(image_was_edited(&metadata(&[entry("kubectl-set", "Update", image)])));
    }
}
