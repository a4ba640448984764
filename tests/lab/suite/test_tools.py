"""The eight tools: their arguments, their results, and whose sandboxes they reach."""

import json
import secrets
import subprocess

import anyio
import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from harness.brain import TOOLS, await_warm_pod, named_session
from harness.mcp import Mcp, ToolError
from harness.shell import eventually

pytestmark = pytest.mark.xdist_group("hands-tools")

CLAIM = "sandbox_claim_name"
SESSION_LABEL = "mcp.k8s-agent-sandbox/session-id"


def test_the_tools_take_upstreams_arguments_and_defaults(healthy):
    with Mcp.in_brain(healthy) as mcp:
        schemas = {tool["name"]: tool["inputSchema"] for tool in mcp.request("tools/list")["tools"]}
    found = {
        name: (
            set(schema["required"]),
            {key: value["default"] for key, value in schema["properties"].items() if "default" in value},
        )
        for name, schema in schemas.items()
    }
    assert found == {
        "create_sandbox": (set(), {"sandbox_ready_timeout": 180, "shutdown_after_seconds": 300}),
        "delete_sandbox": ({CLAIM}, {}),
        "execute_command": ({CLAIM, "command"}, {"timeout": 60, "max_output_chars": 30000}),
        "upload_file": ({CLAIM, "path", "content"}, {"binary": False, "timeout": 60}),
        "download_file": ({CLAIM, "path"}, {"binary": False, "timeout": 60}),
        "list_files": ({CLAIM, "path"}, {"timeout": 60, "max_entries": 1000}),
        "file_exists": ({CLAIM, "path"}, {"timeout": 60}),
        "get_sandbox_status": ({CLAIM}, {}),
    }


def test_each_tool_returns_upstreams_fields(healthy):
    await_warm_pod(healthy)
    with named_session(healthy, "fields") as mcp:
        created = mcp.call("create_sandbox")
        assert list(created) == [CLAIM]
        claim = healthy.get("sandboxclaim", created[CLAIM])
        assert claim["metadata"]["labels"][SESSION_LABEL] == "fields"
        assert claim["spec"]["lifecycle"]["shutdownPolicy"] == "Delete"
        assert claim["status"]["sandbox"]["name"].startswith("hands-pool-")

        status = mcp.call("get_sandbox_status", **created)
        assert status == {"status": "SandboxReady", "ready": True, "message": status["message"]}
        assert mcp.call("upload_file", **created, path="d/é.txt", content="né") == {"bytes_written": 3}
        assert mcp.call("download_file", **created, path="d/é.txt") == {"content": "né", "bytes_read": 3}
        assert mcp.call("file_exists", **created, path="d/é.txt") == {"exists": True}
        assert mcp.call("file_exists", **created, path="d/other") == {"exists": False}
        command = "touch -d @1700000000.5 d/é.txt; cat d/é.txt; echo no >&2; exit 3"
        assert mcp.call("execute_command", **created, command=command) == {
            "exit_code": 3,
            "stdout": "né",
            "stderr": "no\n",
            "stdout_total_chars": 2,
            "stderr_total_chars": 3,
            "stdout_truncated": False,
            "stderr_truncated": False,
        }
        assert mcp.call("list_files", **created, path="d") == {
            "entries": [{"name": "é.txt", "size": 3, "type": "file", "mod_time": 1700000000.5}],
            "total_entries": 1,
            "truncated": False,
        }
        assert mcp.call("delete_sandbox", **created) is None
        assert healthy.claims() == []
        with pytest.raises(ToolError, match="is not found in namespace"):
            mcp.execute(created[CLAIM], "true")


def test_bad_arguments_are_named(healthy):
    cases = [
        ("execute_command", {CLAIM: "x"}, "needs the argument `command`"),
        ("execute_command", {CLAIM: "x", "command": ["ls"]}, "`command` must be a string"),
        ("execute_command", {CLAIM: "x", "command": "ls", "timeout": 0}, "`timeout`.* from 1 to 600"),
        ("execute_command", {CLAIM: "x", "command": "ls", "max_output_chars": 300_001}, "128 to 300000"),
        ("list_files", {CLAIM: "x", "path": ".", "max_entries": 1.5}, "`max_entries` must be a whole"),
        ("download_file", {CLAIM: "x", "path": "a", "binary": "yes"}, "`binary` must be true or false"),
        ("create_sandbox", {"namespace": "default"}, "no argument `namespace`"),
        ("create_sandbox", {"warmpool": "other"}, "no argument `warmpool`"),
        ("create_sandbox", {"shutdown_after_seconds": -1}, "at least 1"),
        ("get_sandbox_status", {CLAIM: "../pods"}, "is not found"),
        ("run_anything", {}, "there is no tool run_anything"),
    ]
    with Mcp.in_brain(healthy) as mcp:
        for tool, arguments, words in cases:
            with pytest.raises(ToolError, match=words):
                mcp.call(tool, **arguments)
        assert healthy.claims() == []


def test_another_sessions_claim_looks_like_no_claim(healthy):
    uses = {
        "execute_command": {"command": "touch intruded"},
        "upload_file": {"path": "intruded", "content": ""},
        "download_file": {"path": "mine"},
        "list_files": {"path": "."},
        "file_exists": {"path": "mine"},
        "get_sandbox_status": {},
        "delete_sandbox": {},
    }
    with Mcp.in_brain(healthy) as owner:
        claim, missing = owner.create(), "sandbox-claim-00000000"
        owner.execute(claim, "touch mine")
        with Mcp.in_brain(healthy) as other:
            for tool, arguments in uses.items():
                errors = []
                for name in (claim, missing):
                    with pytest.raises(ToolError, match="is not found in namespace") as error:
                        other.call(tool, **{CLAIM: name}, **arguments)
                    errors.append(str(error.value).replace(name, "NAME"))
                assert errors[0] == errors[1]
        assert owner.execute(claim, "ls")["stdout"] == "mine\n"
    assert healthy.claims() == []


def test_a_restarted_server_finds_its_sessions_sandbox(healthy):
    session = secrets.token_hex(8)
    with named_session(healthy, session) as first, named_session(healthy, session) as second:
        claim = first.create()
        first.execute(claim, "echo kept >note")
        assert second.execute(claim, "cat note")["stdout"] == "kept\n"


def test_commands_and_files_need_no_kubernetes_api(healthy):
    rules = healthy.get("role", "brain")["rules"]

    def set_rules(rules):
        healthy.kubectl("patch", "role", "brain", "--type=merge", "-p", json.dumps({"rules": rules}))

    with Mcp.in_brain(healthy) as mcp:
        claim = mcp.create()

        def may_read_claims():
            status = mcp.request("tools/call", name="get_sandbox_status", arguments={CLAIM: claim})
            return not status.get("isError")

        set_rules([])
        try:
            eventually("the brain to lose its rights", lambda: not may_read_claims())
            mcp.call("upload_file", **{CLAIM: claim}, path="a", content="offline")
            assert mcp.execute(claim, "cat a")["stdout"] == "offline"
        finally:
            set_rules(rules)
            eventually("the brain to regain its rights", may_read_claims)


def test_the_official_client_uses_the_hands_through_connect(healthy):
    server = StdioServerParameters(
        command=str(healthy.binary), args=["mcp", "--connect"], env=healthy.environment(), cwd=healthy.folder
    )

    async def use():
        async with stdio_client(server, subprocess.DEVNULL) as streams, ClientSession(*streams) as client:
            await client.initialize()
            assert {tool.name for tool in (await client.list_tools()).tools} == TOOLS
            claim = (await client.call_tool("create_sandbox", {})).structured_content
            await client.call_tool("upload_file", {**claim, "path": "big", "content": "x" * 3_000_000})
            ran = await client.call_tool("execute_command", {**claim, "command": "wc -c <big"})
            assert ran.structured_content["stdout"] == "3000000\n"
            assert json.loads(ran.content[0].text) == ran.structured_content
            assert (await client.call_tool("download_file", {**claim, "path": "none"})).is_error
            assert [each["metadata"]["name"] for each in healthy.claims()] == [claim[CLAIM]]

    anyio.run(use)
    eventually("the claim to go", lambda: not healthy.claims())


def test_connect_ends_cleanly_when_its_client_does(healthy):
    with Mcp(healthy.start("mcp", "--connect")) as mcp:
        mcp.create()
    assert mcp.process.returncode == 0
    assert healthy.claims() == []


def test_mcp_outside_the_brain_points_to_connect(healthy):
    assert "bh mcp --connect" in healthy.bh("mcp", code=1).err
