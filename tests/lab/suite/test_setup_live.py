"""Setup on an install that is in use, or whose pods have failed."""

import pytest

from harness.brain import Turn, await_event
from harness.condition import brain_pod, patch, warm_pods
from harness.install import call, finish
from harness.shell import eventually

pytestmark = pytest.mark.ordinary_hands


@pytest.fixture(scope="module")
def install(new_shared_install):
    # The cluster respells these quantities, and rounds the last two.
    install = new_shared_install(
        HANDS_MEMORY="0.033Gi", HANDS_CPU="0.0101234567891", BRAIN_MEMORY_LIMIT="1.0001Gi"
    )
    install.bh("setup")
    return install


def test_the_brain_is_replaced_only_once_its_turn_has_ended(install):
    old_brain = brain_pod(install)["metadata"]["name"]
    until_told = call("execute_command", command="until [ -e go ]; do sleep 0.2; done")
    drive = Turn(install, call("create_sandbox"), until_told).start()
    await_event(drive, "tool_call", "execute_command")
    [claim] = install.claims()
    session = claim["metadata"]["labels"]["mcp.k8s-agent-sandbox/session-id"]

    install.settings["BRAIN_LOG"] = "debug"
    plan = install.bh("setup", "--dry-run", "--output", "json").json
    assert plan["running"] == [{"kind": "turn", "session": session}]
    setup = install.start("setup")
    assert any(session in line for line in setup.stderr)
    assert brain_pod(install)["metadata"]["name"] == old_brain

    install.kubectl("exec", claim["status"]["sandbox"]["name"], "-c", "hands", "--", "touch", "go")
    assert finish(drive).expect(0).json["ok"]
    finish(setup).expect(0)
    assert brain_pod(install)["metadata"]["name"] != old_brain


def fail(install, pod):
    name = pod["metadata"]["name"]
    patch(install, f"pod/{name}", {"spec": {"activeDeadlineSeconds": 1}})
    eventually("the pod to fail", lambda: install.get("pod", name)["status"]["phase"] == "Failed")


@pytest.mark.slow
def test_failed_pods_hold_up_neither_setup_nor_verify(install):
    fail(install, brain_pod(install))
    fail(install, *warm_pods(install))
    install.bh("setup")
    assert install.bh("setup", "--output", "json").json["steps"] == []
    assert install.bh("status", "--output", "json").json["brain"]["ready"]

    fail(install, *warm_pods(install))
    install.bh("verify", "--only", "hands.warm-start")
