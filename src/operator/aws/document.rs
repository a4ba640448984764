//! Compares IAM documents by their meaning.
//!
//! IAM reorders lists and unwraps single items, and people split and merge statements. So a document is reduced to a
//! set of grants, each of one action on one resource.

use std::collections::BTreeSet;
use std::slice;

use itertools::Itertools;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

/// Every other element of a statement, such as `Condition` or `NotAction`, qualifies each of its grants.
const PLAIN_ELEMENTS: [&str; 4] = ["Sid", "Effect", "Action", "Resource"];
/// In `{"StringEquals": {"aws:SourceArn": …}}`, the operator is at depth 0 and the condition key at depth 1.
const CONDITION_KEY_DEPTH: usize = 1;

/// Parses a document as IAM returns it: percent-encoded, with `+` standing for itself.
///
/// Text that does not parse becomes a string, which differs from every policy.
pub(super) fn decode(text: &str) -> Value {
    if let Ok(document) = serde_json::from_str(text) {
        return document;
    }
    let decoded = percent_decode_str(text).decode_utf8_lossy();
    serde_json::from_str(&decoded).unwrap_or_else(|_| Value::from(text))
}

/// A line for each grant that `actual` has too many or lacks. There are none when both documents grant the same.
pub fn differences(expected: &Value, actual: &Value) -> Vec<String> {
    let expected = grants(expected);
    let actual = grants(actual);
    let added = actual.difference(&expected).map(|grant| format!("has: {grant}"));
    let missing = expected.difference(&actual).map(|grant| format!("lacks: {grant}"));
    added.chain(missing).collect()
}

fn grants(document: &Value) -> BTreeSet<String> {
    let mut grants = BTreeSet::new();
    for statement in as_list(&document["Statement"]) {
        let Some(elements) = statement.as_object() else {
            grants.insert(format!("something unreadable: {document}"));
            continue;
        };
        let effect = statement["Effect"].as_str().unwrap_or("?");
        let qualifiers = qualifiers(elements);
        for action in strings(&statement["Action"]) {
            for target in targets(&statement["Resource"]) {
                // IAM ignores case in actions, but not in resources.
                grants.insert(format!("{effect} {}{target}{qualifiers}", action.to_lowercase()));
            }
        }
    }
    grants
}

/// A phrase for each resource. A statement of a trust policy has no resource, and gets one empty phrase.
fn targets(resources: &Value) -> Vec<String> {
    if resources.is_null() {
        return vec![String::new()];
    }
    strings(resources).iter().map(|resource| format!(" on {resource}")).collect()
}

/// An element that is not understood here is kept all the same, so that it counts as a difference.
fn qualifiers(statement: &Map<String, Value>) -> String {
    let others = statement.iter().filter(|(name, _)| !PLAIN_ELEMENTS.contains(&name.as_str()));
    others.map(|(name, value)| format!(" with {name} {}", canonical(value, 0))).sorted().collect()
}

/// Spells a value in one way, whatever its order. IAM ignores case in condition keys.
fn canonical(value: &Value, depth: usize) -> String {
    let Some(fields) = value.as_object() else {
        return format!("{:?}", strings(value).iter().collect_vec());
    };
    let mut entries = BTreeSet::new();
    for (key, value) in fields {
        let key = if depth == CONDITION_KEY_DEPTH { key.to_lowercase() } else { key.clone() };
        entries.insert(format!("{key}: {}", canonical(value, depth + 1)));
    }
    format!("{{{}}}", entries.iter().join(", "))
}

fn strings(value: &Value) -> BTreeSet<String> {
    let text = |item: &Value| item.as_str().map_or_else(|| item.to_string(), str::to_owned);
    as_list(value).iter().map(text).collect()
}

/// IAM takes a single item for a list of one.
fn as_list(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        item => slice::from_ref(item),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn policy() -> Value {
        let condition = json!({"StringEquals": {"s:Key": ["p"]}});
        json!({"Statement": [
            {"Effect": "Allow", "Action": ["s:A", "s:B"], "Resource": ["p"]},
            {"Effect": "Allow", "Action": ["s:A", "s:B"], "Resource": ["m1", "m2"], "Condition": condition},
        ]})
    }

    /// Splits, shuffles, repeats, unwraps and recases without changing the meaning.
    fn respell(document: &Value, rng: &mut fastrand::Rng) -> Value {
        let mut statements = Vec::new();
        for statement in as_list(&document["Statement"]) {
            let field = if rng.bool() { "Action" } else { "Resource" };
            for item in as_list(&statement[field]) {
                let mut part = statement.clone();
                let item = if field == "Action" && rng.bool() {
                    item.as_str().unwrap().to_uppercase().into()
                } else {
                    item.clone()
                };
                part[field] = if rng.bool() { item } else { json!([item, item]) };
                part["Sid"] = rng.u8(..).to_string().into();
                if part.get("Condition").is_some() && rng.bool() {
                    part["Condition"] = json!({"StringEquals": {"S:KEY": "p"}});
                }
                statements.push(part);
            }
        }
        rng.shuffle(&mut statements);
        json!({"Statement": statements})
    }

    #[test]
    fn spelling_is_no_difference_and_any_edit_is_one() {
        let edits = [
            ("Resource", json!("*")),
            ("Resource", json!("P")),
            ("Action", json!("s:*")),
            ("Effect", json!("Deny")),
            ("NotResource", json!("x")),
            ("Principal", json!("*")),
            ("Condition", json!({"StringLike": {"s:Key": "p"}})),
        ];
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut other = respell(&respell(&policy(), &mut rng), &mut rng);
            assert_eq!(differences(&policy(), &other), Vec::<String>::new(), "seed {seed}");
            let (field, value) = edits[rng.usize(..edits.len())].clone();
            let statements = other["Statement"].as_array_mut().unwrap();
            let index = rng.usize(..statements.len());
            statements[index][field] = value;
            assert!(!differences(&policy(), &other).is_empty(), "seed {seed}");
        }
    }

    #[test]
    fn a_difference_names_the_grant() {
        let allow = |action| json!({"Statement": {"Effect": "Allow", "Action": action, "Resource": "p"}});
        assert_eq!(differences(&allow("s:A"), &allow("s:*")), ["has: Allow s:* on p", "lacks: Allow s:a on p"]);
        let trust = json!({"Statement": {"Effect": "Allow", "Action": "s:A", "Principal": {"Service": "x"}}});
        let expected = [r#"has: Allow s:a with Principal {Service: ["x"]}"#];
        assert_eq!(differences(&json!({"Statement": []}), &trust), expected);
    }

    #[test]
    fn documents_decode_with_or_without_percent_encoding() {
        assert_eq!(decode("%7B%22a%22%3A%22x+y%22%7D"), json!({"a": "x+y"}));
        assert_eq!(decode(r#"{"a":"50%20"}"#), json!({"a": "50%20"}));
        assert!(!differences(&policy(), &decode("not json")).is_empty());
    }
}
