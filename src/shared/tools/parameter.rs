//! One parameter of a tool: its JSON Schema, and the check of a value against it.
//!
//! Bounds and defaults come from the operator's settings at run time, so a derived schema cannot express them.

use serde_json::{Value, json};

use super::error::ToolError;

/// The policy holds numbers as signed 64-bit integers.
const MAX_INTEGER: u64 = i64::MAX as u64;

pub(super) struct Parameter {
    pub name: &'static str,
    kind: Kind,
    description: String,
}

pub(super) enum Kind {
    /// A string that must be given.
    Text,
    OptionalText {
        default: &'static str,
    },
    /// A boolean that is false unless given.
    Flag,
    Integer {
        default: u64,
        min: u64,
        max: u64,
    },
    NullableInteger {
        default: u64,
        min: u64,
    },
    /// An object of strings that is empty unless given.
    TextMap,
}

impl Parameter {
    pub fn new(name: &'static str, kind: Kind, description: impl Into<String>) -> Self {
        Self { name, kind, description: description.into() }
    }

    pub fn is_required(&self) -> bool {
        matches!(self.kind, Kind::Text)
    }

    pub fn schema(&self) -> Value {
        let description = &self.description;
        match self.kind {
            Kind::Text => json!({"type": "string", "description": description}),
            Kind::OptionalText { default } => json!({"type": "string", "description": description, "default": default}),
            Kind::Flag => json!({"type": "boolean", "description": description, "default": false}),
            Kind::Integer { default, min, max } => json!({
                "type": "integer", "description": description, "default": default, "minimum": min, "maximum": max,
            }),
            Kind::NullableInteger { default, min } => json!({
                "type": ["integer", "null"], "default": default, "minimum": min, "description": description,
            }),
            Kind::TextMap => json!({"type": "object", "additionalProperties": {"type": "string"}, "default": {}}),
        }
    }

    pub fn check(&self, value: &Value) -> Result<(), ToolError> {
        if self.kind.accepts(value) {
            return Ok(());
        }
        Err(ToolError::invalid_argument(format!("`{}` must be {}", self.name, self.kind.expectation())))
    }
}

impl Kind {
    fn accepts(&self, value: &Value) -> bool {
        let is_between = |min, max| value.as_u64().is_some_and(|number| (min..=max).contains(&number));
        match *self {
            Self::Text | Self::OptionalText { .. } => value.is_string(),
            Self::Flag => value.is_boolean(),
            Self::Integer { min, max, .. } => is_between(min, max),
            Self::NullableInteger { min, .. } => value.is_null() || is_between(min, MAX_INTEGER),
            Self::TextMap => value.is_object(),
        }
    }

    fn expectation(&self) -> String {
        match self {
            Self::Text | Self::OptionalText { .. } => "a string".into(),
            Self::Flag => "true or false".into(),
            Self::Integer { min, max, .. } => {
                format!("a whole number from {min} to {max}; that limit cannot be raised")
            }
            Self::NullableInteger { min, .. } => format!("a whole number of at least {min}"),
            Self::TextMap => "an object".into(),
        }
    }
}
