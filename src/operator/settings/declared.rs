//! All that `bh.toml` declares.

use std::collections::BTreeMap;

use super::agents::read_agent;
use super::error::SettingsError;
use super::hands::HandsWishes;
use super::mcp_servers::read_servers;
use super::model::RoleSettings;
use super::reader::Reader;
use super::roles::{MAX_ROLES, read_roles};
use super::schedules::{Schedules, read_schedules};
use super::sources::Sources;
use super::toml_file::TomlReader;
use crate::shared::agents::Agents;
use crate::shared::mcp_servers::McpServers;
use crate::shared::role::RoleName;

#[derive(Default)]
pub(super) struct Declared {
    /// These include the role that each agent has for its own sandboxes.
    pub roles: BTreeMap<RoleName, RoleSettings>,
    pub mcp_servers: McpServers,
    pub agents: Agents,
    pub schedules: Schedules,
}

impl Declared {
    /// `flat` is what the flat settings ask of the default role.
    pub fn read(reader: &mut Reader, flat: &HandsWishes) -> Self {
        let Some(file) = &reader.sources.toml else { return Self::default() };
        let mut toml = TomlReader::new(file);
        let mut top_level = toml.top_level();
        let role_tables = toml.named_tables(&mut top_level, "roles");
        let server_tables = toml.named_tables(&mut top_level, "mcp");
        let agent_tables = toml.named_tables(&mut top_level, "agents");
        let schedule_tables = toml.named_tables(&mut top_level, "schedules");
        toml.refuse_other_keys(&mut top_level);

        // A role with a bad value still has its name, so that a server which uses it is not refused as well.
        let named = role_tables.iter().filter_map(|table| table.name.parse().ok());
        let role_names: Vec<RoleName> = [RoleName::DEFAULT].into_iter().chain(named).collect();
        let mut roles = read_roles(&mut toml, role_tables, file, flat);
        let mcp_servers = read_servers(&mut toml, server_tables, &role_names);
        let mut agents = Agents::new();
        for mut table in agent_tables {
            if roles.len() >= MAX_ROLES {
                toml.refuse(&table, format!("an install has at most {MAX_ROLES} roles and agents together"));
                break;
            }
            if let Some(agent) = read_agent(&mut toml, &mut table, &role_names, flat) {
                roles.insert(agent.name.own_role(), agent.own_role);
                agents.insert(agent.name, agent.rules);
            }
        }
        let schedules = read_schedules(&mut toml, schedule_tables, file, &role_names, &agents);
        reader.toml_problems = toml.finish();
        Self { roles, mcp_servers, agents, schedules }
    }
}

/// The servers of `bh.toml`, for a command that needs no other setting and so minds no bad one.
pub fn read_mcp_servers(sources: &Sources) -> Result<McpServers, SettingsError> {
    let mut reader = Reader::new(sources);
    let flat = HandsWishes::read(&mut reader);
    let declared = Declared::read(&mut reader, &flat);
    if !reader.toml_problems.is_empty() {
        return Err(SettingsError::InvalidToml(reader.toml_problems));
    }
    Ok(declared.mcp_servers)
}
