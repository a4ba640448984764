//! Reads the files that the settings name for the brain's rules.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde_json::json;

use crate::operator::settings::{Instructions, RoleSettings, Settings};
use crate::operator::ui::Failure;
use crate::shared::input::{self, KIB};
use crate::shared::mcp_servers::McpServers;
use crate::shared::policy::{self, Policy};
use crate::shared::role::RoleName;
use crate::shared::rules::RoleRules;

/// The instructions are part of a turn's briefing, whose size has a bound.
const MAX_INSTRUCTIONS_KIB: u64 = 16;
/// The rules travel in an annotation. A pod's annotations hold 256 KiB, and the install's own policy may take half.
const MAX_ROLES_KIB: u64 = 120;

/// The validated text of `POLICY_FILE`, or the default policy.
pub fn policy_text(settings: &Settings) -> Result<String> {
    match &settings.policy_file {
        Some(path) => Ok(Policy::read(path, &settings.mcp_servers)?.text),
        None => Ok(policy::DEFAULT.into()),
    }
}

/// The rules of each role in `bh.toml`.
pub fn role_rules(settings: &Settings) -> Result<BTreeMap<RoleName, RoleRules>> {
    let mut roles = BTreeMap::new();
    for (name, role) in &settings.roles {
        roles.insert(*name, rules_of(role, &settings.mcp_servers).with_context(|| format!("role {name}"))?);
    }
    if json!([roles, settings.mcp_servers, settings.agents]).to_string().len() as u64 > MAX_ROLES_KIB * KIB {
        let parts = "the MCP servers, the agents and the roles' policies and instructions";
        let failure = Failure::usage(format!("{parts} take over {MAX_ROLES_KIB} KiB"));
        bail!(failure.hint("shorten them, or let roles share POLICY_FILE, whose rules can name the principal"));
    }
    Ok(roles)
}

fn rules_of(role: &RoleSettings, servers: &McpServers) -> Result<RoleRules> {
    let policy = role.policy_file.as_deref().map(|path| Policy::read(path, servers)).transpose()?;
    let instructions =
        role.instructions.as_ref().map(|source| text_of(source, "the instructions", MAX_INSTRUCTIONS_KIB));
    Ok(RoleRules {
        policy: policy.map(|policy| policy.text),
        instructions: instructions.transpose()?,
        destinations: role.destinations.clone(),
        hands_egress: role.hands_egress.clone(),
        sizes: role.hands.sizes(),
    })
}

/// `what` is how a message calls the text.
pub(super) fn text_of(source: &Instructions, what: &str, max_kib: u64) -> Result<String> {
    let text = match source {
        Instructions::Text(text) => text.clone(),
        Instructions::File(path) => input::read_document(path, max_kib * KIB)
            .with_context(|| Failure::usage(format!("read {what} in {}", path.display())))?,
    };
    if text.len() as u64 > max_kib * KIB {
        bail!(Failure::usage(format!("{what} may not be longer than {max_kib} KiB")));
    }
    // The same file must give the same text, whichever system has checked it out.
    Ok(text.trim().replace("\r\n", "\n"))
}
