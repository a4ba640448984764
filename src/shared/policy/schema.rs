//! The actions and fields that a policy can refer to: those of the hands, and one action for each tool of an MCP server.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::shared::mcp_servers::{ALL_ARGUMENTS, Field, FieldKind, ListedTool, McpServers};

const HANDS: &str = include_str!("../../../policies/tools.cedarschema");
/// Released policies were checked against this, which lacks `sandbox_request` and `model_call`.
const RELEASED: &str = include_str!("../../../policies/released.cedarschema");

/// The schema of an install with these servers, in Cedar's syntax.
pub fn current(servers: &McpServers) -> String {
    extended(HANDS, servers)
}

pub(super) fn released(servers: &McpServers) -> String {
    extended(RELEASED, servers)
}

fn extended(base: &str, servers: &McpServers) -> String {
    let unclosed = base.trim_end().strip_suffix('}').expect("a schema ends with its namespace");
    let actions: String = servers.tools().map(action).collect();
    format!("{unclosed}{actions}}}\n")
}

fn action(tool: ListedTool) -> String {
    let all_arguments = format!("{ALL_ARGUMENTS}: String");
    let input = attributes(&tool.fields.arguments).chain([all_arguments]).join(", ");
    let mut context = format!("input: {{ {input} }}");
    if !tool.fields.result.is_empty() {
        context += &format!(", output?: {{ {} }}", attributes(&tool.fields.result).join(", "));
    }
    let name = tool.name();
    format!(
        r#"    action "{name}" appliesTo {{
        principal: Agent, resource: Hands,
        context: {{ {context} }}
    }};
"#
    )
}

/// A name is quoted, since it may be one of Cedar's keywords.
fn attributes(fields: &BTreeMap<String, Field>) -> impl Iterator<Item = String> {
    fields.iter().map(|(name, field)| {
        let mark = if field.is_optional { "?" } else { "" };
        let kind = match field.kind {
            FieldKind::String => "String",
            FieldKind::Integer => "Long",
            FieldKind::Boolean => "Bool",
        };
        format!(r#""{name}"{mark}: {kind}"#)
    })
}
