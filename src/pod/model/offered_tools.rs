//! Reads the tools that a request offers the model, in the spelling of any API.

use serde_json::Value;

use crate::shared::names::TOOL_PREFIX;

/// The kinds of tool that the caller defines.
const FUNCTION_KINDS: [&str; 2] = ["function", "custom"];
/// How the kinds start that a provider defines, and that the caller runs.
const CALLER_RUN_KINDS: [&str; 6] = ["bash_", "text_editor_", "computer_", "memory_", "local_shell", "apply_patch"];

#[derive(Debug, PartialEq, Eq)]
pub enum OfferedTool {
    /// The agent runs it, in its own sandbox or through the hands.
    Callers(String),
    /// This is every kind that is not known to be the caller's.
    Providers(String),
}

/// The tools that a preset may offer beside the hands'. None of them can run or read anything.
#[derive(Clone, Copy, Debug)]
pub struct ToolLock {
    pub harmless: &'static [&'static str],
}

impl OfferedTool {
    pub fn name(&self) -> &str {
        let (Self::Callers(name) | Self::Providers(name)) = self;
        name
    }
}

impl ToolLock {
    pub fn allows(&self, tool: &OfferedTool) -> bool {
        match tool {
            OfferedTool::Callers(name) => name.starts_with(TOOL_PREFIX) || self.harmless.contains(&name.as_str()),
            OfferedTool::Providers(_) => false,
        }
    }
}

/// Some servers ignore the case of a field's name, so each spelling counts.
pub fn fields<'a>(object: &'a Value, name: &'a str) -> impl Iterator<Item = &'a Value> {
    let all = object.as_object().into_iter().flatten();
    all.filter(move |(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null()).map(|(_, value)| value)
}

pub fn read_list(list: &Value) -> Vec<OfferedTool> {
    match list {
        Value::Array(tools) => tools.iter().flat_map(read_tool).collect(),
        _ => vec![OfferedTool::Providers(list.to_string())],
    }
}

pub fn read_tool(tool: &Value) -> Vec<OfferedTool> {
    let kinds: Vec<&Value> = fields(tool, "type").collect();
    let kind = match kinds[..] {
        [] => return Vec::from_iter(read_tool_without_kind(tool)),
        [Value::String(kind)] => kind.as_str(),
        _ => return vec![OfferedTool::Providers(tool.to_string())],
    };
    if kind == "namespace" {
        let members = fields(tool, "tools").flat_map(read_list);
        return members.map(|member| in_namespace(name_of(tool), member)).collect();
    }
    let offered = if FUNCTION_KINDS.contains(&kind) {
        // Chat Completions has the definition in a field that is named after the kind.
        OfferedTool::Callers(name_of(tool.get(kind).unwrap_or(tool)).to_owned())
    } else if CALLER_RUN_KINDS.iter().any(|start| kind.starts_with(start)) {
        OfferedTool::Callers(kind.to_owned())
    } else {
        OfferedTool::Providers(kind.to_owned())
    };
    vec![offered]
}

/// Messages may leave out the kind of a function. Converse has the kind as the tool's one field.
fn read_tool_without_kind(tool: &Value) -> Option<OfferedTool> {
    let keys: Vec<&str> = tool.as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect();
    match keys[..] {
        ["cachePoint"] => None,
        ["toolSpec"] => Some(OfferedTool::Callers(name_of(&tool["toolSpec"]).to_owned())),
        _ if keys.contains(&"name") => Some(OfferedTool::Callers(name_of(tool).to_owned())),
        _ => Some(OfferedTool::Providers(tool.to_string())),
    }
}

fn in_namespace(namespace: &str, member: OfferedTool) -> OfferedTool {
    match member {
        OfferedTool::Callers(name) => OfferedTool::Callers(format!("{namespace}__{name}")),
        providers => providers,
    }
}

fn name_of(tool: &Value) -> &str {
    tool["name"].as_str().unwrap_or_default()
}
