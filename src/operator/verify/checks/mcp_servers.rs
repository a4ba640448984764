//! Checks that an agent gets the listed tools of the operator's MCP servers, and has no other way to a server.
//!
//! No tool is called, since any of them may change something.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::future::try_join_all;
use rmcp::model::Tool;

use super::denial::{BRAIN, DialOrigins};
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::Fixtures;
use crate::shared::mcp_servers::{McpServers, UNAVAILABLE_KEY, is_server_tool};
use crate::shared::role::RoleName;
use crate::shared::text::join;

const NO_SERVERS: &str = "the settings declare no MCP server";

pub const CHECKS: &[Check] = &[
    Check {
        id: "mcp.tools",
        claim: "The agent gets the tools that bh.toml lists for its role, and no other tool of an MCP server",
        fix: "Run `bh setup` with the same settings. If a server gives no answer, the evidence says why.",
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(tools(fixtures, evidence)),
    },
    Check {
        id: "mcp.direct",
        claim: "The hands cannot reach a remote MCP server themselves",
        fix: "Remove any network policy that lets the hands out.",
        subject: Subject::Install,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(direct(fixtures, evidence)),
    },
];

async fn tools(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let wanted = &install.settings.mcp_servers;
    let live = install.brain_config().await?.rules.mcp_servers;
    if wanted.is_empty() && live.is_empty() {
        evidence.skip(NO_SERVERS);
        return Ok(());
    }
    if *wanted != live {
        evidence.fail("the brain's MCP servers differ from those in bh.toml");
    }
    judge_offer(evidence, wanted, install.role, fixtures.sessions.offered_tools().await?);
    Ok(())
}

fn judge_offer(evidence: &mut Evidence, servers: &McpServers, role: RoleName, offered: &[Tool]) {
    let listed: BTreeSet<String> = servers.tools_of(role).map(|tool| tool.name()).collect();
    let names = offered.iter().map(|tool| tool.name.to_string());
    let names: BTreeSet<String> = names.filter(|name| is_server_tool(name)).collect();
    let extra = names.difference(&listed).map(|name| format!("the agent also gets {name}"));
    let missing = listed.difference(&names).map(|name| format!("the agent lacks {name}"));
    evidence.expect_none(extra.chain(missing), format!("the agent gets [{}]", join(&names)));
    for tool in offered {
        if let Some(reason) = why_unavailable(tool) {
            evidence.inconclusive(format!("{} cannot be used. {reason}", tool.name));
        }
    }
}

fn why_unavailable(tool: &Tool) -> Option<&str> {
    tool.meta.as_ref()?.0.get(UNAVAILABLE_KEY)?.as_str()
}

async fn direct(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let servers = &fixtures.install.settings.mcp_servers;
    if servers.destinations().next().is_none() {
        evidence.skip("the settings declare no remote MCP server");
        return Ok(());
    }
    // Only the address of a server that has answered is known to be allowed, and so safe to dial.
    let listings = try_join_all(fixtures.all_roles().map(|role| role.sessions.offered_tools())).await?;
    let available = listings.into_iter().flatten().filter(|tool| why_unavailable(tool).is_none());
    let available: BTreeSet<&str> = available.map(|tool| tool.name.as_ref()).collect();
    let mut addresses = Vec::new();
    for (name, server) in &servers.0 {
        let Some(destination) = server.destination() else { continue };
        if server.listed_tools(name).any(|tool| available.contains(tool.name().as_str())) {
            addresses.push(fixtures.network.first_address(destination).await?);
        } else {
            evidence.inconclusive(format!("the server {name} has not answered the brain, so it was not dialled"));
        }
    }
    if addresses.is_empty() {
        return Ok(());
    }
    let by_role = try_join_all(fixtures.all_roles().map(|role| role.network.dial_beside_brain(&addresses))).await?;
    for (role, pairs) in fixtures.all_roles().zip(by_role) {
        let source = format!("the hands of role {}", role.install.role);
        for pair in pairs {
            DialOrigins { confined: &source, control: BRAIN }.judge(evidence, &pair, &role.install.settings.probes);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::operator::settings::Settings;
    use crate::operator::verify::evidence::Verdict::{Fail, Inconclusive, Pass};
    use crate::operator::verify::testing::{judged, parse};

    fn tool(name: &str) -> Tool {
        parse(json!({"name": name, "inputSchema": {}}))
    }

    #[test]
    fn the_offer_must_be_the_roles_list_and_each_tool_must_have_a_server() {
        let toml = "[roles.reader]\n[mcp.deploy]\ncommand = ['server']\ntools = ['status']";
        let servers = Settings::from_files("", toml).unwrap().mcp_servers;
        let offer = |role: &str, offered: &[Tool]| {
            judged(|evidence| judge_offer(evidence, &servers, role.parse().unwrap(), offered))
        };
        offer("default", &[tool("list_files"), tool("deploy__status")]).assert(Pass, "gets [deploy__status]");
        offer("default", &[tool("list_files")]).assert(Fail, "lacks deploy__status");
        offer("reader", &[tool("deploy__status")]).assert(Fail, "also gets deploy__status");
        let down =
            parse(json!({"name": "deploy__status", "inputSchema": {}, "_meta": {UNAVAILABLE_KEY: "It is down."}}));
        offer("default", &[down]).assert(Inconclusive, "deploy__status cannot be used. It is down.");
    }
}
