//! What `setup` and `policy` do with the MCP servers of `bh.toml`.

use crate::support::{NAMESPACE, TestContext, assert_snapshot, fixtures};

const SERVERS: &str = include_str!("../../docs/examples/deploy-tools/bh.toml");
const POLICY: &str = include_str!("../../docs/examples/deploy-tools/policy.dw");
const CREDENTIAL: &str = "Authorization: Bearer sk-0123456789";

#[test]
fn a_policy_can_name_a_tool_only_beside_the_file_that_lists_it() {
    let context = TestContext::new();
    context.write("policy.dw", POLICY);
    context.bh("policy check policy.dw").exits(1).assert_says("deploy__deploy_checkout");
    context.write("bh.toml", SERVERS);
    context.bh("policy check policy.dw").succeeds();
    context.write("policy.dw", POLICY.replace("input.version", "input.versoin"));
    context.bh("policy check policy.dw").exits(1).assert_says("versoin");
}

#[test]
fn a_policy_is_checked_whatever_state_the_flat_settings_are_in() {
    let context = TestContext::new();
    context.write("policy.dw", POLICY);
    context.write("bh.toml", SERVERS);
    for settings in [b"POOL_SIZE=many\nnot a line\n".to_vec(), vec![0xff; 64], vec![b'#'; 2 << 20]] {
        context.write(".env", settings);
        context.bh("policy check policy.dw").succeeds();
    }
}

#[test]
fn setup_needs_the_credential_and_shows_each_tool_that_comes_or_goes() {
    let mut context = fixtures::installed();
    context.world().rules_apply_in = Some(NAMESPACE);
    context.write("bh.toml", SERVERS);
    context.bh("setup").exits_without_writes(2).assert_says("an MCP server names the credential DEPLOY");

    context.set("HTTP_CREDENTIAL_DEPLOY", CREDENTIAL);
    let added = context.transcript(&["setup --dry-run"]);
    context.bh("setup").succeeds();
    context.bh("setup").exits_without_writes(0);
    context.write("bh.toml", SERVERS.replace("[mcp.deploy.tools.deployment_status]", ""));
    assert_snapshot("mcp_tools", added + &context.transcript(&["setup --dry-run"]));
}
