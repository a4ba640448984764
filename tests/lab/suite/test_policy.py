"""The policy on every call, with the two example policies against a real service."""

import json
import os
from pathlib import Path

import pytest

from harness import service as api
from harness.install import call, script
from harness.mcp import Mcp, ToolError

pytestmark = pytest.mark.xdist_group("governed")
EXAMPLES = Path(os.environ["LAB_REPO"], "policies/examples")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with api.running(tmp_path_factory.mktemp("service")) as running:
        yield running


@pytest.fixture(scope="module")
def install(new_shared_install, service):
    return new_shared_install(HTTP_DESTINATIONS=f"{service.origin()} private", POLICY_FILE="policy.dw")


def use_example(install, name, host):
    (install.folder / "policy.dw").write_text((EXAMPLES / name).read_text().replace(host, "orders.lab.test"))
    install.bh("setup")


def outcomes(result):
    """Each call's status, or the rule that denied it."""
    calls = result.json["tool_calls"]
    return [
        c["result"].split("rule: ")[1].split(")")[0] if c["is_error"] else c["result"]["status"]
        for c in calls
    ]


def test_no_dispatch_without_a_check_of_the_same_order_even_across_turns(install, service):
    def order(method, path):
        return call("http_request", method=method, url=f"{service.origin()}/orders/{path}")

    def turn(*steps, session="orders"):
        return install.bh("drive", "--session", session, "--output", "json", script(*steps))

    use_example(install, "check-before-dispatch.dw", "orders.example.com")
    denied = "check_before_dispatch"
    first = turn(order("POST", "1/dispatch"), order("GET", "1/dispatch"), order("GET", "2/dispatch"))
    assert outcomes(first) == [denied, 200, 409]
    assert denied in first.json["answer"] and denied in first.err

    # The history is the session's, and outlasts the brain's pod.
    install.kubectl("delete", "pod", "-l", "app=brain")
    install.bh("setup")
    later = [order("POST", path) for path in ("2/dispatch", "1/../3/dispatch", "%31//dispatch")]
    assert outcomes(turn(*later)) == [denied, denied, 201]
    assert outcomes(turn(order("POST", "1/dispatch"), session="other")) == [denied]
    assert [r["path"] for r in service.take_requests() if r["method"] == "POST"] == ["/orders/1/dispatch"]

    log = install.folder / "log.jsonl"
    log.write_text(install.bh("audit", "--local", "--session", "orders", "--output", "json").out)
    same = install.bh("policy", "replay", "policy.dw", str(log), "--output", "json").json
    assert (len(same["calls"]), same["changed"]) == (6, 0)
    (install.folder / "default.dw").write_text(install.bh("policy", "default").out)
    assert "3 of 6 calls" in install.bh("policy", "replay", "default.dw", str(log)).err
    for name in ("orders", "other"):
        install.bh("sessions", "delete", name)


def test_parallel_deployments_stop_at_the_third_failure_while_status_goes_on(install, service):
    use_example(install, "deployment-cooldown.dw", "deploy.example.com")
    service.take_requests()
    deploy = {
        "name": "http_request",
        "arguments": {"method": "POST", "url": f"{service.origin()}/deployments"},
    }
    with Mcp.in_brain(install) as mcp:
        for _ in range(8):
            mcp.send("tools/call", **deploy)
        answers = [json.dumps(mcp.receive()) for _ in range(8)]
        assert sum("rule: deployment_cooldown" in answer for answer in answers) == 5
        assert mcp.call("http_request", url=f"{service.origin()}/status")["status"] == 200
    assert [request["path"] for request in service.take_requests()] == ["/deployments"] * 3 + ["/status"]


def test_a_rule_on_paths_sees_one_spelling(install):
    rule = """permit (principal, action, resource);
        @id("no_notes") forbid (principal, action == Bh::Action::"upload_file", resource)
        when { context.input.path like "notes/*" };"""
    (install.folder / "policy.dw").write_text(rule)
    install.bh("setup")
    with Mcp.in_brain(install) as mcp:
        claim = mcp.create()
        for path in ("notes/a", "./notes//a", "/workspace/notes/a"):
            with pytest.raises(ToolError, match="rule: no_notes"):
                mcp.call("upload_file", sandbox_claim_name=claim, path=path, content="x")
        assert mcp.execute(claim, "ls")["stdout"] == ""
