//! The operator's own MCP servers, whose tools an agent gets beside those of the hands.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use itertools::iproduct;
use serde::{Deserialize, Serialize};

use super::destination::Destination;
use super::ids::ServerName;
use super::role::RoleName;

/// Joins a server's name to its tool's. No server's name has an underscore, and no tool of the hands has two in a row.
const SEPARATOR: &str = "__";
/// The field of a call's input that holds all its arguments, as JSON.
pub const ALL_ARGUMENTS: &str = "arguments";
/// The key in a tool's `_meta` that says why its server gave no definition of it.
pub const UNAVAILABLE_KEY: &str = "bh/unavailable";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct McpServers(pub BTreeMap<ServerName, McpServer>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct McpServer {
    pub location: Location,
    /// The roles whose sessions get the tools.
    pub used_by: BTreeSet<RoleName>,
    /// The tools that appear, by the server's own names for them.
    pub tools: BTreeMap<String, PolicyFields>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Location {
    /// The server speaks streamable HTTP at this path of the destination.
    Remote { destination: Destination, path: String },
    /// The server is a program in a sandbox of the role, and speaks on its stdin and stdout.
    Sandbox { command: Vec<String>, role: RoleName },
}

/// The arguments of a tool, and the fields of its structured result, that a policy can name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PolicyFields {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub arguments: BTreeMap<String, Field>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub result: BTreeMap<String, Field>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub kind: FieldKind,
    pub is_optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FieldKind {
    String,
    Integer,
    Boolean,
}

/// One tool that `bh.toml` lists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ListedTool<'a> {
    pub server_name: &'a ServerName,
    pub server: &'a McpServer,
    /// The server's own name for the tool.
    pub own_name: &'a str,
    pub fields: &'a PolicyFields,
}

impl McpServers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn tools(&self) -> impl Iterator<Item = ListedTool<'_>> {
        self.0.iter().flat_map(|(name, server)| server.listed_tools(name))
    }

    pub fn used_by(&self, role: RoleName) -> impl Iterator<Item = (&ServerName, &McpServer)> {
        self.0.iter().filter(move |(_, server)| server.used_by.contains(&role))
    }

    pub fn tools_of(&self, role: RoleName) -> impl Iterator<Item = ListedTool<'_>> {
        self.used_by(role).flat_map(|(name, server)| server.listed_tools(name))
    }

    /// The role's tool that the model calls by `name`.
    pub fn find(&self, role: RoleName, name: &str) -> Option<ListedTool<'_>> {
        self.tools_of(role).find(|tool| tool.name() == name)
    }

    pub fn destinations(&self) -> impl Iterator<Item = &Destination> {
        self.0.values().filter_map(McpServer::destination)
    }

    /// A line for each tool of each role, by which two sets of servers can be compared.
    pub fn grants(&self) -> Vec<String> {
        let mut grants = Vec::new();
        for (name, server) in &self.0 {
            for (tool, role) in iproduct!(server.listed_tools(name), &server.used_by) {
                grants.push(format!("{} for role {role}, from {}", tool.name(), server.location));
            }
        }
        grants
    }
}

impl McpServer {
    pub fn listed_tools<'a>(&'a self, server_name: &'a ServerName) -> impl Iterator<Item = ListedTool<'a>> + Clone {
        self.tools.iter().map(move |(own_name, fields)| ListedTool { server_name, server: self, own_name, fields })
    }

    /// `None` for a server that runs in a sandbox.
    pub fn destination(&self) -> Option<&Destination> {
        match &self.location {
            Location::Remote { destination, .. } => Some(destination),
            Location::Sandbox { .. } => None,
        }
    }
}

impl ListedTool<'_> {
    /// The name by which the model, the policy and the audit log know the tool. A model's API takes no dot in it.
    pub fn name(&self) -> String {
        format!("{}{SEPARATOR}{}", self.server_name.as_str(), self.own_name.replace('.', "_"))
    }
}

/// Whether a name has the form of `ListedTool::name`.
pub fn is_server_tool(name: &str) -> bool {
    name.contains(SEPARATOR)
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Remote { destination, path } => {
                write!(f, "{}{path}", destination.origin())?;
                if destination.private {
                    f.write_str(" (private)")?;
                }
                match &destination.credential {
                    Some(name) => write!(f, " with the credential {name}"),
                    None => Ok(()),
                }
            }
            Self::Sandbox { command, role } => write!(f, "`{}` in a sandbox of role {role}", command.join(" ")),
        }
    }
}

impl fmt::Display for FieldKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::String => "a string",
            Self::Integer => "an integer",
            Self::Boolean => "true or false",
        })
    }
}
