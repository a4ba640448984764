//! Merge patches and server-side apply, with `managedFields` to say who set what. A list counts as one field.

use serde_json::{Map, Value, json};

/// A create or a merge patch. The manager comes to own the fields that it names.
pub fn update(object: &mut Value, patch: &Value, manager: &str) {
    merge(object, patch);
    // A patch that rewrites the record of owners is taken at its word.
    if patch["metadata"]["managedFields"].is_null() {
        let mut owned = owned_by(object, manager, "Update");
        merge(&mut owned, &field_set(patch));
        set_owner(object, manager, "Update", owned);
    }
}

/// A forced server-side apply. Fields that the manager owned and no longer names are removed.
pub fn apply(object: &mut Value, manifest: &Value, manager: &str) {
    let previous = owned_by(object, manager, "Apply");
    remove_fields(object, &previous);
    merge(object, manifest);
    set_owner(object, manager, "Apply", field_set(manifest));
}

/// RFC 7386.
fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else {
        *target = patch.clone();
        return;
    };
    if !target.is_object() {
        *target = json!({});
    }
    for (name, change) in changes {
        if change.is_null() {
            target.as_object_mut().unwrap().remove(name);
        } else {
            merge(&mut target[name], change);
        }
    }
}

/// The fields of a document, in the notation of `fieldsV1`.
fn field_set(document: &Value) -> Value {
    let fields = document.as_object().into_iter().flatten();
    Value::Object(fields.map(|(name, value)| (format!("f:{name}"), field_set(value))).collect::<Map<_, _>>())
}

fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(Map::is_empty)
}

fn remove_fields(document: &mut Value, set: &Value) {
    let Some(document) = document.as_object_mut() else { return };
    for (field, below) in set.as_object().into_iter().flatten() {
        let name = field.trim_start_matches("f:");
        let Some(value) = document.get_mut(name) else { continue };
        remove_fields(value, below);
        if is_empty(below) || is_empty(value) {
            document.remove(name);
        }
    }
}

fn subtract(set: &mut Value, taken: &Value) {
    set.as_object_mut().unwrap().retain(|field, below| {
        let Some(taken_below) = taken.get(field) else { return true };
        subtract(below, taken_below);
        !is_empty(below)
    });
}

fn entries(object: &Value) -> Vec<Value> {
    object["metadata"]["managedFields"].as_array().cloned().unwrap_or_default()
}

fn is_entry_of(entry: &Value, manager: &str, operation: &str) -> bool {
    entry["manager"] == manager && entry["operation"] == operation
}

fn owned_by(object: &Value, manager: &str, operation: &str) -> Value {
    let entry = entries(object).into_iter().find(|entry| is_entry_of(entry, manager, operation));
    entry.map_or(json!({}), |entry| entry["fieldsV1"].clone())
}

fn set_owner(object: &mut Value, manager: &str, operation: &str, owned: Value) {
    let mut entries = entries(object);
    entries.retain(|entry| !is_entry_of(entry, manager, operation));
    for entry in &mut entries {
        subtract(&mut entry["fieldsV1"], &owned);
    }
    entries.retain(|entry| !is_empty(&entry["fieldsV1"]));
    entries.push(json!({
        "manager": manager,
        "operation": operation,
        "apiVersion": object["apiVersion"],
        "fieldsType": "FieldsV1",
        "fieldsV1": owned,
    }));
    object["metadata"]["managedFields"] = json!(entries);
}
