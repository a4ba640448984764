//! Asks for an answer in JSON, and checks it against the user's schema on this machine.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use jsonschema::Validator;
use serde_json::Value;

use crate::operator::ui::Failure;
use crate::shared::input::{self, KIB, MIB};
use crate::shared::text::{one_line, shorten};

/// The schema is part of the briefing, whose size has a bound.
const MAX_SCHEMA_BYTES: u64 = 32 * KIB;
const MAX_SHOWN_VIOLATIONS: usize = 5;
const MAX_VIOLATION_CHARS: usize = 200;

/// The user's schema has no fixed shape, and so neither has the answer.
pub struct AnswerSchema {
    /// The schema without its white space.
    text: String,
    validator: Validator,
}

impl AnswerSchema {
    pub fn read(file: &Path) -> Result<Self> {
        let read = || Self::parse(&input::read_document(file, MIB)?);
        read().with_context(|| Failure::usage(format!("read the schema {}", file.display())))
    }

    pub fn parse(json: &str) -> Result<Self> {
        let schema: Value = serde_json::from_str(json)?;
        let text = schema.to_string();
        ensure!(text.len() as u64 <= MAX_SCHEMA_BYTES, "it is larger than {} KiB", MAX_SCHEMA_BYTES / KIB);
        // A validator ignores keywords that it does not know, so any answer would fit such a wrapper.
        let is_wrapped = schema["schema"].is_object() && schema["type"].is_null();
        ensure!(!is_wrapped, "it only wraps a schema; save the value of its key `schema` alone");
        let built = jsonschema::options().should_validate_formats(true).build(&schema);
        let validator = built.map_err(|error| anyhow!("schema{}: {error}", error.instance_path()))?;
        Ok(Self { text, validator })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// What the model is told.
    pub fn instruction(&self) -> String {
        format!(
            "A program reads your last message. It must be one JSON value, with no other text, that is valid under \
             this JSON Schema:\n{}",
            self.text
        )
    }

    pub fn check(&self, answer: &str) -> Result<Value, Failure> {
        let Some(value) = find_json(answer) else {
            let start = shorten(&one_line(answer), MAX_VIOLATION_CHARS);
            return Err(Failure::failed(format!("the agent's answer is not JSON: {start}")));
        };
        let mut violations = Vec::new();
        for error in self.validator.iter_errors(&value).take(MAX_SHOWN_VIOLATIONS) {
            let line = one_line(&format!("answer{}: {error}", error.instance_path()));
            violations.push(shorten(&line, MAX_VIOLATION_CHARS));
        }
        if !violations.is_empty() {
            let violations = violations.join("\n");
            return Err(Failure::failed(format!("the agent's answer does not fit the schema:\n{violations}")));
        }
        Ok(value)
    }
}

/// Models like to put a code fence or a sentence around JSON. A part of a broken value is never taken.
fn find_json(answer: &str) -> Option<Value> {
    if let Ok(whole) = serde_json::from_str(answer) {
        return Some(whole);
    }
    let last_fenced = answer.split("```").skip(1).step_by(2).last();
    if let Some(block) = last_fenced
        && let Ok(value) = serde_json::from_str(block.trim_start_matches("json"))
    {
        return Some(value);
    }
    let start = answer.find(['{', '['])?;
    let end = answer.rfind(['}', ']'])?;
    serde_json::from_str(answer.get(start..=end)?).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SCHEMA: &str = r#"{"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}"#;

    #[test]
    fn an_answer_is_found_inside_prose_or_a_fence() {
        let schema = AnswerSchema::parse(SCHEMA).unwrap();
        for answer in [
            "{\"n\": 1}",
            "[x] Done:\n  ```json\n{\n\"n\": 1\n}\n  ```\n[docs](there)",
            "```\n{\"n\": 0}\n```\nNo, rather:\n```\n{\"n\": 1}\n```",
            "The answer is {\"n\":\n1}, I think.",
        ] {
            assert_eq!(schema.check(answer).unwrap(), json!({"n": 1}), "{answer}");
        }
    }

    #[test]
    fn an_answer_that_does_not_fit_is_refused_with_the_reason() {
        let schema = AnswerSchema::parse(SCHEMA).unwrap();
        for (answer, reason) in [
            ("It is one.", "is not JSON"),
            ("[\n{\"n\": 1}", "is not JSON"),
            ("{\"n\": \"1\"}", "answer/n: \"1\" is not of type \"integer\""),
            ("{\"n\": 1}\n{\"n\": 2}", "is not JSON"),
            ("Result: {\"parts\": [\n{\"n\": 1}\n]}", "\"n\" is a required property"),
            ("{}", "\"n\" is a required property"),
        ] {
            let failure = schema.check(answer).unwrap_err();
            assert!(failure.message.contains(reason), "{failure}");
        }
    }

    #[test]
    fn a_schema_that_is_invalid_or_needs_another_document_is_refused() {
        for schema in [r#"{"type": "thing"}"#, r#"{"$ref": "other.json"}"#, "type: object", r#"{"schema": {}}"#] {
            assert!(AnswerSchema::parse(schema).is_err(), "{schema}");
        }
        let nested = AnswerSchema::parse(r#"{"properties": {"n": {"required": true}}}"#).err().unwrap();
        assert!(nested.to_string().starts_with("schema/properties/n/required: "), "{nested}");
    }
}
