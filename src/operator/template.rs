//! Fills embedded YAML and JSON documents. A whole value `${name}` is replaced in the parsed tree, so no value can change the structure around it.

use serde_json::Value;

/// A null drops the key or element; a list that replaces an element is spliced in.
///
/// # Panics
/// When the document is not valid or names a value that is not given: both are embedded, and tests render them all.
pub fn fill(document: &str, values: &Value) -> Value {
    let tree: Value = serde_saphyr::from_str(document).expect("embedded documents parse");
    replace(tree, values)
}

fn replace(node: Value, values: &Value) -> Value {
    match node {
        Value::String(text) => match text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')) {
            Some(name) => values.get(name).unwrap_or_else(|| panic!("no value for {text}")).clone(),
            None => Value::String(text),
        },
        Value::Array(items) => items
            .into_iter()
            .flat_map(|item| match replace(item, values) {
                Value::Array(spliced) => spliced,
                Value::Null => Vec::new(),
                other => vec![other],
            })
            .collect(),
        Value::Object(fields) => Value::Object(
            fields
                .into_iter()
                .map(|(key, value)| (key, replace(value, values)))
                .filter(|(_, value)| !value.is_null())
                .collect(),
        ),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn values_keep_their_type_and_cannot_add_structure() {
        let values = json!({"n": 3, "gone": null, "more": ["x", "z"], "text": "a\nb: ${n}"});
        let filled = super::fill("count: ${n}\nold: ${gone}\nlist: [w, '${more}', '${gone}']\ntext: ${text}", &values);
        assert_eq!(filled, json!({"count": 3, "list": ["w", "x", "z"], "text": "a\nb: ${n}"}));
    }
}
