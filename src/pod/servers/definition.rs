//! Makes the definition that the model gets of a tool, from the one that its server gives.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use rmcp::model::{JsonObject, MetaObject, Tool};
use serde_json::{Value, json};

use crate::shared::mcp_servers::{Field, ListedTool, UNAVAILABLE_KEY};
use crate::shared::tools::large_result_meta;

const MAX_DEFINITION_KIB: usize = 32;

/// `listing` is the server's own. A tool that it does not define in a usable way gets a placeholder.
pub fn from_listing(tool: ListedTool, listing: &[Tool]) -> Tool {
    adopt(tool, listing).unwrap_or_else(|error| placeholder(tool, &error.to_string()))
}

pub fn placeholder(tool: ListedTool, reason: &str) -> Tool {
    let name = tool.name();
    tracing::warn!(reason, "mcp: the tool {name} has no definition");
    let description = format!("This tool was not available when the tools were listed. {reason}");
    let any_arguments = JsonObject::from_iter([("type".to_owned(), json!("object"))]);
    let meta = JsonObject::from_iter([(UNAVAILABLE_KEY.to_owned(), reason.into())]);
    Tool::new(name, description, any_arguments).with_meta(MetaObject(meta))
}

/// The server's schema of the result is left out. A client would hold a result to it, which redaction can break.
fn adopt(tool: ListedTool, listing: &[Tool]) -> Result<Tool> {
    let theirs = listing.iter().find(|theirs| theirs.name == tool.own_name);
    let theirs =
        theirs.with_context(|| format!("The MCP server {} has no tool {}.", tool.server_name, tool.own_name))?;
    // A model's API refuses a whole request for one such schema, which would cost the agent all its tools.
    ensure!(theirs.input_schema.get("type") == Some(&json!("object")), "The schema of its arguments is no object's.");
    require_fields("argument", &tool.fields.arguments, &theirs.input_schema)?;
    if let Some(schema) = &theirs.output_schema {
        require_fields("result field", &tool.fields.result, schema)?;
    }
    let mut ours = Tool::new_with_raw(tool.name(), theirs.description.clone(), theirs.input_schema.clone());
    ours.annotations = theirs.annotations.clone();
    let bytes = serde_json::to_vec(&ours)?.len();
    ensure!(bytes <= MAX_DEFINITION_KIB << 10, "Its definition is longer than {MAX_DEFINITION_KIB} KiB.");
    Ok(ours.with_meta(large_result_meta()))
}

/// A rule on a field that is misspelt would never match, and nothing else would show that.
fn require_fields(what: &str, declared: &BTreeMap<String, Field>, schema: &JsonObject) -> Result<()> {
    let Some(Value::Object(properties)) = schema.get("properties") else { return Ok(()) };
    match declared.keys().find(|name| !properties.contains_key(*name)) {
        Some(name) => bail!("bh.toml declares the {what} {name}, which the server's schema does not have."),
        None => Ok(()),
    }
}
