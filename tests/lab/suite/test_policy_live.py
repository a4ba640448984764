"""The policy and the audit log of a brain that keeps running, or that restarts in its pod."""

import json

import pytest

from harness import service as api
from harness.brain import Turn, await_event, in_brain, pod_of
from harness.condition import brain_pod
from harness.install import call, finish
from harness.mcp import Mcp, ToolError
from harness.shell import eventually

pytestmark = pytest.mark.ordinary_hands

NO_LISTING = """permit (principal, action, resource);
@id("no_listing") forbid (principal, action == Bh::Action::"list_files", resource);
"""
KILL_MAIN_PROCESS = r"""
for process in /proc/[0-9]*; do
    [ "$(tr '\0' ' ' <$process/cmdline)" = 'bh pod serve ' ] && main=${process#/proc/}
done
(sleep 1; kill -9 $main) >/dev/null 2>&1 &
"""


@pytest.fixture(scope="module")
def install(new_shared_install):
    install = new_shared_install()
    install.bh("setup")
    return install


def container(install):
    return brain_pod(install)["status"]["containerStatuses"][0]


def test_a_new_policy_and_destination_reach_a_turn_that_is_running(install, tmp_path):
    started = container(install)["containerID"]
    listing = call("list_files", path=".")
    until_told = call("execute_command", command="until [ -e go ]; do sleep 0.2; done", timeout=300)
    with api.running(tmp_path) as service:
        request = call("http_request", url=service.origin())
        drive = Turn(install, call("create_sandbox"), listing, until_told, listing, request).start()
        await_event(drive, "tool_call", "execute_command")

        (install.folder / "policy.dw").write_text(NO_LISTING)
        rules = {
            "POLICY_FILE": "policy.dw",
            "HTTP_DESTINATIONS": f"{service.origin()} private credential=ORDERS",
            "HTTP_CREDENTIAL_ORDERS": "Authorization: Bearer dummy-key",
        }
        assert '+@id("no_listing")' in install.bh("setup", **rules).err
        [claim] = install.claims()
        install.kubectl(
            "exec", pod_of(install, claim["metadata"]["name"]), "-c", "hands", "--", "touch", "go"
        )

        _, before, _, after, answered = finish(drive).expect(0).json["tool_calls"]
        assert not before["is_error"]
        assert "rule: no_listing" in after["result"]
        assert not answered["is_error"], answered
        assert [seen["sent"] for seen in service.take_requests()] == ["Bearer dummy-key"]
    assert install.bh("setup", "--output", "json", **rules).json["steps"] == []

    assert "this removes the install's policy" in install.bh("setup").err
    assert install.bh("setup", "--output", "json").json["steps"] == []
    install.bh("verify", "--only", "policy,http")
    assert container(install)["containerID"] == started


def test_the_audit_outlasts_the_container_and_names_who_ran_what(install):
    long_word = "x" * 40_000
    install.bh("run", "--", "sh", "-c", f"exit 7 # {long_word}", code=7)
    with Mcp(install.start("mcp", "--connect")) as mcp, pytest.raises(ToolError):
        mcp.call("download_file", sandbox_claim_name="none", path="../secret")
    before = install.bh("audit", "--output", "json").out

    restarts = container(install)["restartCount"]
    in_brain(install, "sh", "-c", KILL_MAIN_PROCESS)

    def is_back():
        status = container(install)
        return status["restartCount"] > restarts and status["ready"]

    eventually("the brain to restart", is_back)
    assert "bh_audit" not in install.kubectl("logs", "deploy/brain")
    assert install.bh("audit", "--output", "json").out == before
    assert "the chain is whole" in install.bh("audit", "--check").err

    assert max(len(line) for line in before.splitlines()) < 16 * 1024
    *_, ran, refused = [json.loads(line) for line in before.splitlines()]
    assert (ran["tool"], ran["output"]) == ("run", {"exit_code": 7})
    assert (refused["tool"], refused["decision"]) == ("download_file", "refuse")
    for line in (ran, refused):
        assert line["caller"] == f"aws:{install.key}"
        assert line["install"].endswith(f"/{install.namespace}")
