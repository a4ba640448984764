//! Reads the error in a tool's result, also from a brain that is older than error codes.
//!
//! The phrases here are those that such brains were released with. They stay as they are when a message is reworded.

use rmcp::model::CallToolResult;

use super::error::{ErrorCode, ToolError};

const DENIAL: &str = "Denied by the operator's policy (rule: ";

const PHRASES: &[(&str, ErrorCode)] = &[
    ("Denied by the operator's policy, which cannot be applied", ErrorCode::GateUnavailable),
    ("there is no tool ", ErrorCode::UnknownTool),
    (" has no argument `", ErrorCode::UnknownArgument),
    ("' is not found in namespace '", ErrorCode::SandboxNotFound),
    ("The operator allows ", ErrorCode::CeilingReached),
    (" is not a destination that the operator named", ErrorCode::UnknownDestination),
];

/// The error that a result reports, or `None` if the call succeeded.
pub fn error_of(result: &CallToolResult) -> Option<ToolError> {
    if result.is_error != Some(true) {
        return None;
    }
    let text = result.content.first().and_then(|block| block.as_text());
    let message = text.map_or("", |text| &text.text);
    let coded = result.meta.as_ref().and_then(|meta| ToolError::from_meta(meta, message));
    Some(coded.unwrap_or_else(|| from_message(message)))
}

fn from_message(message: &str) -> ToolError {
    if let Some((_, after_denial)) = message.split_once(DENIAL)
        && let Some((rule, _)) = after_denial.split_once(')')
    {
        return ToolError { rule: Some(rule.to_owned()), ..ToolError::new(ErrorCode::Denied, message) };
    }
    let known = PHRASES.iter().find(|(phrase, _)| message.contains(phrase));
    ToolError::new(known.map_or(ErrorCode::Other, |(_, code)| *code), message)
}
