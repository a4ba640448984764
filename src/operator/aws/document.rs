//! Compares IAM documents by meaning. IAM reorders lists and unwraps single items, and people split and merge statements.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::shared::text::join;

/// IAM returns documents percent-encoded; `+` stands for itself. What does not parse equals no policy.
pub fn decode(text: &str) -> Value {
    let decoded = || serde_json::from_str(&percent_decode_str(text).decode_utf8_lossy());
    serde_json::from_str(text).or_else(|_| decoded()).unwrap_or_else(|_| text.into())
}

fn list(value: &Value) -> Vec<&Value> {
    value.as_array().map_or_else(|| vec![value], |items| items.iter().collect())
}

fn words(value: &Value) -> BTreeSet<String> {
    list(value).into_iter().map(|item| item.as_str().map_or_else(|| item.to_string(), str::to_owned)).collect()
}

/// An element other than `Action` and `Resource`, spelt one way. Condition keys ignore case.
fn canonical(value: &Value, depth: usize) -> String {
    match value.as_object() {
        Some(fields) => {
            let key = |key: &String| if depth == 1 { key.to_lowercase() } else { key.clone() };
            format!(
                "{{{}}}",
                join(
                    fields
                        .iter()
                        .map(|(name, value)| format!("{}: {}", key(name), canonical(value, depth + 1)))
                        .collect::<BTreeSet<_>>()
                )
            )
        }
        None => format!("{:?}", Vec::from_iter(words(value))),
    }
}

/// One line for each action on each resource. An element that is not known here, such as `NotAction`, is kept, so it counts as a difference.
fn grants(document: &Value) -> BTreeSet<String> {
    let mut grants = BTreeSet::new();
    for statement in list(&document["Statement"]) {
        let Some(elements) = statement.as_object() else {
            grants.insert(format!("something unreadable: {document}"));
            continue;
        };
        let rest =
            elements.iter().filter(|(name, _)| !matches!(name.as_str(), "Sid" | "Effect" | "Action" | "Resource"));
        let rest: BTreeSet<String> =
            rest.map(|(name, value)| format!(" with {name} {}", canonical(value, 0))).collect();
        let (effect, rest) = (statement["Effect"].as_str().unwrap_or("?"), String::from_iter(rest));
        for action in words(&statement["Action"]) {
            for resource in words(&statement["Resource"]) {
                let on = if statement["Resource"].is_null() { String::new() } else { format!(" on {resource}") };
                grants.insert(format!("{effect} {}{on}{rest}", action.to_lowercase()));
            }
        }
    }
    grants
}

/// Empty when the two documents grant the same.
pub fn differences(expected: &Value, actual: &Value) -> Vec<String> {
    let (expected, actual) = (grants(expected), grants(actual));
    let added = actual.difference(&expected).map(|grant| format!("has: {grant}"));
    added.chain(expected.difference(&actual).map(|grant| format!("lacks: {grant}"))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn policy() -> Value {
        json!({"Statement": [
            {"Effect": "Allow", "Action": ["s:A", "s:B"], "Resource": ["p"]},
            {"Effect": "Allow", "Action": ["s:A", "s:B"], "Resource": ["m1", "m2"], "Condition": {"StringEquals": {"s:Key": ["p"]}}},
        ]})
    }

    /// Splits, shuffles, repeats, unwraps and recases without changing the meaning.
    fn respell(document: &Value, rng: &mut fastrand::Rng) -> Value {
        let mut statements = Vec::new();
        for statement in list(&document["Statement"]) {
            let field = if rng.bool() { "Action" } else { "Resource" };
            for item in list(&statement[field]) {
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
    fn documents_decode_with_or_without_percent_encoding() {
        assert_eq!(decode("%7B%22a%22%3A%22x+y%22%7D"), json!({"a": "x+y"}));
        assert_eq!(decode(r#"{"a":"50%20"}"#), json!({"a": "50%20"}));
        assert!(!differences(&policy(), &decode("not json")).is_empty());
    }
}
