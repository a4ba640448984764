"""The operator's own MCP servers: a remote one on the official Python SDK, and commands in sandboxes."""

import json
from pathlib import Path

import pytest

from harness import agents, deploy_server, stdio_server
from harness import service as api
from harness.install import call, script
from harness.mcp import Mcp, ToolError
from harness.shell import eventually
from harness.verdicts import MCP_SERVERS, each, verify_only

pytestmark = pytest.mark.ordinary_hands

SECRET = "sk-lab/0123456789+abcdef"
LOCAL_SERVERS = """
[roles.fetcher]
egress = ["{origin} private credential=ORDERS"]

[mcp.local]
command = {command}
role = "fetcher"
used_by = ["fetcher", "idle"]
tools = ["pod", "fetch", "crash"]

[roles.idle]
pool_size = 0
"""


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    with api.running(tmp_path_factory.mktemp("orders")) as service:
        yield service


@pytest.fixture(scope="module")
def deployments(tmp_path_factory):
    with api.running(tmp_path_factory.mktemp("deployments"), deploy_server.__name__) as service:
        yield service


@pytest.fixture(scope="module")
def install(new_shared_install, orders, deployments):
    install = new_shared_install(
        POLICY_FILE=str(deploy_server.EXAMPLE / "policy.dw"),
        HTTP_CREDENTIAL_DEPLOY=f"Authorization: {deploy_server.CREDENTIAL}",
        HTTP_CREDENTIAL_ORDERS=f"Authorization: Bearer {SECRET}",
    )
    command = json.dumps(["python3", "-c", Path(stdio_server.__file__).read_text()])
    local = LOCAL_SERVERS.format(origin=orders.origin(), command=command)
    remote = deploy_server.declaration(deployments.origin())
    (install.folder / "bh.toml").write_text(remote + local + agents.strands("strands", pool_size=0))
    install.bh("setup")
    return install


def connected(install, role):
    return Mcp(install.start("mcp", "--connect", "--role", role))


def audit_of(install):
    return [json.loads(line) for line in install.bh("audit", "--output", "json").out.splitlines()]


def test_the_cooldown_stops_the_fourth_deployment_in_a_later_turn_and_status_checks_go_on(
    install, deployments
):
    def turn(*steps):
        result = install.bh("drive", "--session", "incident", "--output", "json", script(*steps))
        return result.json["tool_calls"]

    deploy = call("deploy__deploy_checkout", version="v1.2.0")
    assert [each["result"]["status"] for each in turn(deploy, deploy, deploy)] == [503] * 3
    denied, unlisted, status = turn(
        deploy, call("deploy__forget_deployments"), call("deploy__deployment_status")
    )
    assert denied["is_error"] and "deployment_cooldown" in denied["result"]
    assert unlisted["is_error"]
    assert status["result"] == {"result": "3 deployments have failed"}
    assert deployments.take_requests() == [], "a request came without the credential"

    log = install.folder / "log.jsonl"
    log.write_text(install.bh("audit", "--local", "--session", "incident", "--output", "json").out)
    replay = install.bh("policy", "replay", install.settings["POLICY_FILE"], str(log), "--output", "json")
    assert [each["decision"] for each in replay.json["calls"]] == ["allow"] * 3 + ["deny", "allow"]
    install.bh("sessions", "delete", "incident")


def test_the_cooldown_holds_for_an_agent_in_a_sandbox(install):
    deploy = call("deploy__deploy_checkout", version="v1.2.0")
    prompt = script(*[deploy] * 4, call("deploy__deployment_status"))
    calls = install.bh("drive", "--agent", "strands", "--output", "json", prompt).json["tool_calls"]
    assert [each["is_error"] for each in calls] == [False, False, False, True, False]
    assert "deployment_cooldown" in calls[3]["result"]


def test_a_command_runs_in_a_sandbox_of_its_own_with_the_egress_of_its_role(install, orders):
    with connected(install, "idle") as mcp:
        offered = [tool["name"] for tool in mcp.request("tools/list")["tools"] if "__" in tool["name"]]
        assert offered == ["local__crash", "local__fetch", "local__pod"]
        assert mcp.call("local__pod")["text"].startswith("hands-fetcher-pool-")
        assert mcp.call("local__fetch", url=orders.origin())["text"] == "ok"
        assert [request["sent"] for request in orders.take_requests()] == [f"Bearer {SECRET}"]
        with pytest.raises(ToolError, match="403"):
            mcp.call("local__fetch", url="http://10.100.0.2/")
    eventually("the server's claim to go", lambda: not install.claims())
    roles = {line["tool"]: line["role"] for line in audit_of(install)}
    assert (roles["local__fetch"], roles["sandbox_request"]) == ("idle", "fetcher")


def test_the_agent_cannot_use_its_servers_sandbox_and_a_server_that_crashes_starts_again(install):
    with connected(install, "fetcher") as mcp:
        first_pod = mcp.call("local__pod")["text"]
        [claim] = install.claims()
        with pytest.raises(ToolError, match="not found"):
            mcp.execute(claim["metadata"]["name"], "true")
        with pytest.raises(ToolError, match="the server's last words"):
            mcp.call("local__crash")
        assert mcp.call("local__pod")["text"] != first_pod
    eventually("the server's claims to go", lambda: not install.claims())


def test_verify_finds_each_roles_tools_and_leaves_no_sandbox(install):
    report = verify_only(install, 0, each("pass", f"{MCP_SERVERS} brain.tools brain.schema http.credentials"))
    assert "role idle: the agent gets [local__crash, local__fetch, local__pod]" in report.evidence("pass")
    assert install.claims() == []
