//! The tables `[mcp.NAME]` of `bh.toml`.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::error::Expected;
use super::parse::{is_dns_label, is_made_of};
use super::remote::{Remote, read_remote};
use super::roles::{role_name, unknown_roles};
use super::toml_file::{Table, TomlReader, word};
use crate::shared::ids::ServerName;
use crate::shared::mcp_servers::{ALL_ARGUMENTS, Field, FieldKind, Location, McpServer, McpServers, PolicyFields};
use crate::shared::names::TOOL_PREFIX;
use crate::shared::role::RoleName;

const MAX_SERVERS: usize = 16;
const MAX_SERVER_NAME_LENGTH: usize = 24;
/// The APIs of some models take no longer name for a tool.
const MAX_MODEL_NAME_LENGTH: usize = 64;
/// With these limits, a line of the audit log stays within its size.
const MAX_ARGUMENTS: usize = 6;
const MAX_RESULT_FIELDS: usize = 4;
const MAX_FIELD_NAME_LENGTH: usize = 64;

/// `roles` are the names that a server may refer to.
pub(super) fn read_servers<'a>(toml: &mut TomlReader<'a>, tables: Vec<Table<'a>>, roles: &[RoleName]) -> McpServers {
    if let Some(excess) = tables.get(MAX_SERVERS) {
        toml.refuse(excess, format!("an install has at most {MAX_SERVERS} MCP servers"));
    }
    let mut servers = McpServers::default();
    for mut table in tables.into_iter().take(MAX_SERVERS) {
        let Some(name) = server_name(&table.name) else {
            let rule = format!("up to {MAX_SERVER_NAME_LENGTH} lowercase letters, digits and inner dashes");
            toml.refuse(&table, format!("an MCP server's name has {rule}"));
            continue;
        };
        let Some(server) = read_server(toml, &mut table) else { continue };
        for fault in unknown_roles(&roles_of(&server), roles).into_iter().chain(unusable_tool_names(&name, &server)) {
            toml.refuse(&table, fault);
        }
        servers.0.insert(name, server);
    }
    servers
}

fn server_name(text: &str) -> Option<ServerName> {
    if text.len() <= MAX_SERVER_NAME_LENGTH && is_dns_label(text) { text.parse().ok() } else { None }
}

fn read_server<'a>(toml: &mut TomlReader<'a>, table: &mut Table<'a>) -> Option<McpServer> {
    let location = match (table.has("url"), table.has("command")) {
        (true, false) => {
            read_remote(toml, table, "url").map(|Remote { destination, path }| Location::Remote { destination, path })
        }
        (false, true) => read_sandboxed(toml, table),
        (true, true) | (false, false) => {
            toml.refuse(table, "an MCP server needs either a url or a command, and not both");
            return None;
        }
    };
    let used_by = toml.each(table, "used_by", role_name).unwrap_or_else(|| vec![RoleName::DEFAULT]);
    let tools = read_tools(toml, table);
    toml.refuse_other_keys(table);
    Some(McpServer { location: location?, used_by: BTreeSet::from_iter(used_by), tools })
}

fn read_sandboxed<'a>(toml: &mut TomlReader<'a>, table: &mut Table<'a>) -> Option<Location> {
    let command = toml.each(table, "command", word);
    let role = toml.value(table, "role", role_name).unwrap_or_default();
    Some(Location::Sandbox { command: command?, role })
}

/// The tools are a list of names, or a table for each.
fn read_tools<'a>(toml: &mut TomlReader<'a>, server: &mut Table<'a>) -> BTreeMap<String, PolicyFields> {
    if !server.has("tools") {
        toml.refuse(server, r#"an MCP server needs the list of its tools that may be called, as tools = ["NAME"]"#);
    }
    if !server.has_table("tools") {
        let names = toml.each(server, "tools", tool_name).unwrap_or_default();
        return names.into_iter().map(|name| (name, PolicyFields::default())).collect();
    }
    let mut tools = BTreeMap::new();
    for mut table in toml.named_tables(server, "tools") {
        if let Err(expected) = tool_name(&table.name) {
            toml.refuse(&table, format!("a tool must be {expected}"));
            continue;
        }
        let fields = read_fields(toml, &mut table);
        tools.insert(table.name, fields);
    }
    tools
}

fn read_fields<'a>(toml: &mut TomlReader<'a>, tool: &mut Table<'a>) -> PolicyFields {
    let arguments = toml.map(tool, "arguments", field);
    let result = toml.map(tool, "result", field);
    toml.refuse_other_keys(tool);
    if arguments.len() > MAX_ARGUMENTS || result.len() > MAX_RESULT_FIELDS {
        let most = format!("{MAX_ARGUMENTS} arguments of a tool, and {MAX_RESULT_FIELDS} fields of its result");
        toml.refuse(tool, format!("a policy can name at most {most}"));
    }
    if arguments.contains_key(ALL_ARGUMENTS) {
        toml.refuse(tool, format!("no argument can be named {ALL_ARGUMENTS}, which stands for all of them"));
    }
    PolicyFields { arguments, result }
}

fn roles_of(server: &McpServer) -> BTreeSet<RoleName> {
    let mut named = server.used_by.clone();
    if let Location::Sandbox { role, .. } = server.location {
        named.insert(role);
    }
    named
}

fn unusable_tool_names(server_name: &ServerName, server: &McpServer) -> Vec<String> {
    let max_length = MAX_MODEL_NAME_LENGTH - TOOL_PREFIX.len();
    let names = server.listed_tools(server_name).map(|tool| tool.name());
    let too_long = names.clone().filter(|name| name.len() > max_length);
    let too_long = too_long.map(|name| format!("the model's name for a tool, {name}, is over {max_length} characters"));
    let shared = names.duplicates().map(|name| format!("two tools would have the name {name}"));
    too_long.chain(shared).collect()
}

fn tool_name(text: &str) -> Result<String, Expected> {
    if !is_made_of(text, MAX_MODEL_NAME_LENGTH, |c| c.is_ascii_alphanumeric() || "_-.".contains(c)) {
        return Err(Expected::new("one tool's name, made of letters, digits and _ - ."));
    }
    Ok(text.to_owned())
}

fn field(name: &str, text: &str) -> Result<Field, Expected> {
    if !is_made_of(name, MAX_FIELD_NAME_LENGTH, |c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(Expected::new("named with letters, digits and _ alone"));
    }
    let required = text.strip_suffix('?').unwrap_or(text);
    let kind = match required {
        "string" => FieldKind::String,
        "integer" => FieldKind::Integer,
        "boolean" => FieldKind::Boolean,
        _ => return Err(Expected::new(r#""string", "integer" or "boolean", with a ? after it if it is optional"#)),
    };
    Ok(Field { kind, is_optional: required != text })
}

#[cfg(test)]
mod tests;
