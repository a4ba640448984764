//! What the policy and the audit log see of a call to a server's tool.

use rmcp::model::{CallToolResult, JsonObject};
use serde_json::Value;

use crate::shared::mcp_servers::{ALL_ARGUMENTS, FieldKind, ListedTool};
use crate::shared::text::shorten;
use crate::shared::tools::ToolError;

/// A line of the audit log has no room for a longer text of a result.
const MAX_RESULT_CHARS: usize = 64;

/// Fails if a declared argument is missing, spelt otherwise or of another type. The server might make sense of that,
/// and would then act on a value that the policy never saw.
pub fn input(tool: ListedTool, arguments: &JsonObject) -> Result<JsonObject, ToolError> {
    let mut input = JsonObject::new();
    for (name, field) in &tool.fields.arguments {
        let is_lookalike =
            |other: &&String| !tool.fields.arguments.contains_key(*other) && folded(other) == folded(name);
        if let Some(other) = arguments.keys().find(is_lookalike) {
            return Err(ToolError::invalid_argument(format!("{} takes `{name}`, and not `{other}`", tool.name())));
        }
        match arguments.get(name) {
            Some(value) if is_of(field.kind, value) => {
                input.insert(name.clone(), value.clone());
            }
            None | Some(Value::Null) if field.is_optional => {}
            _ => {
                let message = format!("{} needs the argument `{name}`, as {}", tool.name(), field.kind);
                return Err(ToolError::invalid_argument(message));
            }
        }
    }
    input.extend(all_arguments(arguments));
    Ok(input)
}

/// The part of an input that every call has. With sorted keys, equal arguments have equal texts.
pub fn all_arguments(arguments: &JsonObject) -> JsonObject {
    let mut all = Value::Object(arguments.clone());
    all.sort_all_objects();
    JsonObject::from_iter([(ALL_ARGUMENTS.to_owned(), all.to_string().into())])
}

/// Many servers read `dry_run`, `dryRun` and `DRY-RUN` as the same argument.
fn folded(name: &str) -> String {
    name.to_uppercase().to_lowercase().replace(['_', '-'], "")
}

/// The declared fields that the structured result has.
pub fn output(tool: ListedTool, result: &CallToolResult) -> JsonObject {
    let mut output = JsonObject::new();
    let Some(content) = &result.structured_content else { return output };
    for (name, field) in &tool.fields.result {
        let Some(value) = content.get(name).filter(|value| is_of(field.kind, value)) else { continue };
        let seen = match value.as_str() {
            Some(text) => shorten(text, MAX_RESULT_CHARS).into(),
            None => value.clone(),
        };
        output.insert(name.clone(), seen);
    }
    output
}

fn is_of(kind: FieldKind, value: &Value) -> bool {
    match kind {
        FieldKind::String => value.is_string(),
        FieldKind::Integer => value.is_i64(),
        FieldKind::Boolean => value.is_boolean(),
    }
}
