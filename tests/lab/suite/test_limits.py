"""The operator's ceilings hold, and the model is told which one it met."""

from datetime import datetime

import pytest

from harness.brain import Turn, await_event, crash, in_brain, pod_of
from harness.install import call, finish
from harness.mcp import Mcp, ToolError
from harness.shell import eventually, run


@pytest.fixture(scope="module")
def tight(new_shared_install):
    install = new_shared_install(
        MAX_COMMAND_TIME="100s",
        MAX_SANDBOX_LIFETIME="20m",
        MAX_SANDBOXES_PER_SESSION="2",
        MAX_SANDBOXES="3",
        HANDS_MEMORY_LIMIT="256Mi",
        HANDS_WORKSPACE_SIZE="16Mi",
    )
    install.bh("setup")
    return install


@pytest.fixture
def mcp(tight):
    with Mcp.in_brain(tight) as mcp:
        yield mcp


def lifetime(claim):
    end, start = claim["spec"]["lifecycle"]["shutdownTime"], claim["metadata"]["creationTimestamp"]
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()


def test_sandboxes_are_capped_per_session_and_per_install(tight, mcp):
    for _ in range(3):
        mcp.send("tools/call", name="create_sandbox", arguments={})
    results = sorted((mcp.receive() for _ in range(3)), key=lambda result: result["isError"])
    assert [result["isError"] for result in results] == [False, False, True]
    refusal = results[2]["content"][0]["text"]
    assert "allows 2 sandboxes per session" in refusal
    assert all(made["structuredContent"]["sandbox_claim_name"] in refusal for made in results[:2])
    with Mcp.in_brain(tight) as other:
        other.create()
        with pytest.raises(ToolError, match="allows 3 sandboxes in this install"):
            other.create()
        assert len(tight.claims()) == 3
        mcp.call("delete_sandbox", **results[0]["structuredContent"])
        other.create()


def test_a_full_workspace_is_named_and_can_be_emptied(mcp):
    claim = mcp.create()
    for folder in ("/tmp", "/workspace"):
        result = mcp.execute(claim, f"head -c 20M /dev/zero >{folder}/fill")
        assert result["exit_code"] == 1 and "is full: the operator allows 16Mi" in result["note"]
    for hidden in ("echo x >more", "seq 9 2>&1 >more | tail"):
        assert "is full: the operator allows 16Mi" in mcp.execute(claim, hidden)["note"]
    upload = {"sandbox_claim_name": claim, "path": "more", "content": "x" * 100_000}
    with pytest.raises(ToolError, match="is full: the operator allows 16Mi"):
        mcp.call("upload_file", **upload)
    assert mcp.execute(claim, "rm fill & wait")["exit_code"] == 0
    assert mcp.call("upload_file", **upload) == {"bytes_written": 100_000}


def test_running_out_of_memory_is_named_and_the_sandbox_comes_back(mcp):
    claim = mcp.create()
    hog = "echo before; sleep 1; python3 -c 'held = b\"x\" * (600 << 20)'"
    # The kernel may end the whole pod, which is an error, or only the process, which is a result.
    try:
        told = str(mcp.execute(claim, hog, timeout=100))
    except ToolError as error:
        told = str(error)
    assert "out of memory: the operator allows 256Mi" in told and "before" in told
    assert mcp.execute(claim, "echo back")["stdout"] == "back\n"


def test_a_killed_command_is_told_of_the_memory_limit(mcp):
    result = mcp.execute(mcp.create(), "kill -KILL $$")
    assert result["exit_code"] == 137 and "out of memory: the operator allows 256Mi" in result["note"]


def test_a_kill_that_the_exit_code_hides_is_told_too(mcp):
    result = mcp.execute(mcp.create(), "sh -c 'kill -KILL $$'; echo done")
    assert result["exit_code"] == 0 and "out of memory: the operator allows 256Mi" in result["note"]


def test_a_crash_between_calls_is_named_once(tight, mcp):
    claim = mcp.create()
    mcp.execute(claim, "touch kept; sleep 3")
    crash(tight, claim)
    with pytest.raises(ToolError, match="crashed and restarted"):
        mcp.execute(claim, "touch unaware")
    assert mcp.execute(claim, "ls")["stdout"] == "kept\n"


def test_a_sandbox_that_falls_silent_is_not_taken_for_a_slow_command(tight, mcp):
    claim = mcp.create()
    mcp.execute(claim, "true")
    address = tight.get("sandboxclaim", claim)["status"]["sandbox"]["podIPs"][0]
    rule = ["PREROUTING", "-t", "raw", "-d", address, "-p", "tcp", "--dport", "9090", "-j", "DROP"]
    run("iptables", "-w", "-I", *rule)
    try:
        arguments = {"sandbox_claim_name": claim, "command": "true", "timeout": 100}
        mcp.send("tools/call", name="execute_command", arguments=arguments)
        established = ":2382 01 "
        eventually("bh to hang up", lambda: established not in in_brain(tight, "cat", "/proc/net/tcp"), 90)
    finally:
        run("iptables", "-w", "-D", *rule)
    assert "connection to the sandbox was lost" in mcp.receive()["content"][0]["text"]
    assert mcp.execute(claim, "echo back")["stdout"] == "back\n"


@pytest.mark.parametrize("kind", ["pod", "sandbox"])
def test_a_replaced_sandbox_is_named_before_it_is_used(tight, mcp, kind):
    claim = mcp.create()
    mcp.execute(claim, "touch old")
    tight.kubectl("delete", kind, pod_of(tight, claim), "--cascade=foreground")
    with pytest.raises(ToolError, match="was replaced"):
        if kind == "pod":
            mcp.execute(claim, "touch unaware")
        else:
            mcp.call("upload_file", sandbox_claim_name=claim, path="unaware", content="")
    assert mcp.execute(claim, "ls")["stdout"] == ""


def test_expiry_in_mid_command_is_named_and_keeps_the_output(tight, mcp):
    claim = mcp.create()
    mcp.send(
        "tools/call",
        name="execute_command",
        arguments={
            "sandbox_claim_name": claim,
            "command": "echo so far; touch begun; sleep 99",
            "timeout": 100,
        },
    )
    eventually(
        "the command", lambda: mcp.call("file_exists", sandbox_claim_name=claim, path="begun")["exists"]
    )
    past = '{"spec": {"lifecycle": {"shutdownTime": "2020-01-01T00:00:00Z"}}}'
    tight.kubectl("patch", "sandboxclaim", claim, "--type=merge", "-p", past)
    result = mcp.receive()
    assert result["isError"], result
    assert "expired" in result["content"][0]["text"] and "so far" in result["content"][0]["text"]


def test_a_drive_renews_its_lease_up_to_the_lifetime_and_other_claims_expire(new_install):
    # Both claims get a warm pod, because a busy lab can take the whole lease to start a cold one.
    install = new_install(SANDBOX_LEASE="15s", MAX_SANDBOX_LIFETIME="50s", POOL_SIZE="2")
    install.bh("setup")
    turn = Turn(
        install,
        call("create_sandbox", shutdown_after_seconds=1),
        call("execute_command", command="sleep 18; echo outlived"),
        call("execute_command", command="sleep 500", timeout=600),
    )
    drive = turn.start()
    await_event(drive, "tool_result", "create_sandbox")
    with Mcp.in_brain(install) as bare:
        unrenewed = bare.create()
        assert lifetime(install.get("sandboxclaim", unrenewed)) <= 15
        _, outlived, ended = finish(drive).expect(0).json["tool_calls"]
        assert outlived["result"]["stdout"] == "outlived\n"
        assert ended["is_error"] and "expired (a sandbox lives at most 50s)" in ended["result"]
        eventually("both claims to expire", lambda: not install.claims())
        eventually("their pods to go", lambda: len(install.get("pods", "-l", "app=hands")["items"]) == 2)
        with pytest.raises(ToolError, match="expired"):
            bare.execute(unrenewed, "true")
