"""An agent stops when its drive does, and only then."""

import os
import signal
from pathlib import Path

import pytest

from harness.brain import Turn, await_event, brain_programs, pod_of
from harness.install import call, finish
from harness.proxy import forward_proxy
from harness.shell import eventually, kubectl, run

pytestmark = pytest.mark.ordinary_hands

CREATE = call("create_sandbox")
SECONDS_OF_WORK = [call("execute_command", command="sleep 1")] * 200


def assert_stopped(install):
    assert install.claims() == []
    assert "claude" not in brain_programs(install)


def working(install, **settings):
    turn = Turn(install, CREATE, *SECONDS_OF_WORK)
    drive = turn.start(**settings)
    await_event(drive, "tool_result", "execute_command")
    assert "claude" in brain_programs(install) and len(install.claims()) == 1
    return turn, drive


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_stops_the_agent_and_releases_its_claims(healthy, number):
    _, drive = working(healthy)
    drive.send_signal(number)
    report = finish(drive).expect(130).json
    assert report["ok"] is False and report["cost_usd"] > 0
    assert_stopped(healthy)


def test_a_timeout_stops_the_agent_in_mid_reply(healthy):
    result = healthy.bh("drive", "--timeout", "8s", Turn(healthy, CREATE, {"sleep": 500}).prompt, code=1)
    assert "timed out after 8 s" in result.err and "raise --timeout" in result.err
    assert_stopped(healthy)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=lambda number: number.name)
def test_the_agent_does_not_spend_without_its_drive(healthy, number):
    turn, drive = working(healthy)
    drive.send_signal(number)
    before = len(turn.requests())
    try:
        eventually("the claims to go", lambda: not healthy.claims())
        assert_stopped(healthy)
        # Each step takes at least a second, so a busy machine only lowers this count.
        assert len(turn.requests()) - before <= 15
    finally:
        drive.send_signal(signal.SIGCONT)
    if number == signal.SIGSTOP:
        assert "lost the connection to the brain" in finish(drive).expect(1).err


def test_the_agent_does_not_spend_after_its_connection_drops(healthy):
    with forward_proxy() as proxy:
        turn, drive = working(healthy, HTTPS_PROXY=proxy.url, NO_PROXY="")
        proxy.cut, before = True, len(turn.requests())
        eventually("the claims to go", lambda: not healthy.claims())
        assert_stopped(healthy)
        assert len(turn.requests()) - before <= 15
        proxy.cut = False
        assert "lost the connection to the brain" in finish(drive).expect(1).err


def test_losing_the_brain_fails_the_turn_and_releases_its_claims(healthy):
    _, drive = working(healthy)
    healthy.kubectl("delete", "pod", "-l", "app=brain")
    assert "lost the connection to the brain" in finish(drive).expect(1).err
    assert healthy.claims() == []
    healthy.bh("setup")


@pytest.mark.exclusive
def test_a_turn_keeps_its_sandbox_through_restarts_of_the_api_server_and_the_controller(healthy):
    wait = "echo kept >note; until test -e go; do sleep 0.2; done; echo waited"
    turn = Turn(
        healthy,
        CREATE,
        call("execute_command", command=wait, timeout=600),
        call("execute_command", command="cat note"),
        call("get_sandbox_status"),
    )
    drive = turn.start()
    claim = await_event(drive, "tool_result", "create_sandbox")["result"]["sandbox_claim_name"]
    await_event(drive, "tool_call", "execute_command")

    # Longer than the brain waits for a drive that could reach it.
    run(str(Path(os.environ["LAB_REPO"], "tests/lab/restart")), "apiserver", "12")
    controller = ["-n", "agent-sandbox-system"]

    def leader():
        return kubectl(*controller, "get", "leases", "-o", "jsonpath={.items[*].spec.holderIdentity}")

    old = leader()
    kubectl(*controller, "delete", "pod", "-l", "app=agent-sandbox-controller")
    # The new controller would otherwise wait for the old one's lease to run out.
    kubectl(*controller, "delete", "leases", "--all")
    eventually("a new controller to lead", lambda: leader() not in ("", old))
    kubectl(*controller, "wait", "--for=condition=Available", "--timeout=120s", "deployment", "--all")

    healthy.kubectl("exec", pod_of(healthy, claim), "-c", "hands", "--", "touch", "/workspace/go")
    _, waited, note, status = (each["result"] for each in finish(drive).expect(0).json["tool_calls"])
    assert (waited["stdout"], note["stdout"], status["ready"]) == ("waited\n", "kept\n", True)
    assert_stopped(healthy)
