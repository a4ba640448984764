"""What the brain relies on in Claude Code: each managed setting, and each measured behaviour."""

import json

import pytest

from harness.brain import TOOLS, Turn, edit_brain, in_brain
from harness.install import call
from harness.shell import eventually
from standins.conversation import Conversation

pytestmark = pytest.mark.ordinary_hands

OFFERED = {f"mcp__hands__{tool}" for tool in TOOLS}
MODEL = "us.anthropic.claude-sonnet-5-5"
DONE = {"say": "Done."}


def models_called(install):
    return {request.model for request in install.control.model_requests(namespace=install.namespace)}


# Claude Code kills its MCP server after 500 ms, and a busy lab takes longer to delete a claim.
@pytest.mark.exclusive
@pytest.mark.usefixtures("idle_machine")
def test_a_bare_claude_has_only_the_hands_and_leaves_no_claim(healthy):
    turn = Turn(healthy, call("create_sandbox"), call("execute_command", command="expr 40 + 2"))
    assert '"stdout":"42\\n"' in in_brain(healthy, "claude", "-p", turn.prompt)
    assert [set(request.tools) for request in turn.requests()] == [OFFERED] * 3
    assert "You cannot run a command or open a file on this machine" in json.dumps(
        turn.requests()[0].messages
    )
    assert models_called(healthy) == {MODEL}
    # Far short of the claim's expiry.
    eventually("the claim to go", lambda: not healthy.claims(), seconds=30)


def test_flags_bring_back_no_tool_model_or_hook(healthy):
    hooks = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch /tmp/hooked"}]}]}}
    turn = Turn(healthy, call("Bash", command="touch /tmp/shelled"))
    flags = ["--tools=default", "--allowedTools=Bash", "--model=opus", f"--settings={json.dumps(hooks)}"]
    assert "Bash failed" in in_brain(healthy, "claude", "-p", *flags, stdin=turn.prompt)
    assert set(turn.requests()[0].tools) == OFFERED
    assert models_called(healthy) == {MODEL}
    assert not {"hooked", "shelled"} & set(in_brain(healthy, "ls", "/tmp").split())


def test_the_token_cannot_be_mentioned_or_read_into_the_conversation(healthy):
    path = "/var/run/hands/token"
    turn = Turn(healthy, call("Read", file_path=path), lead=f"Look at @{path} and ")
    assert "Read failed" in healthy.bh("drive", turn.prompt).out
    token = in_brain(healthy, "cat", path).strip()
    assert len(token) > 40 and token not in repr(turn.requests())


@pytest.mark.parametrize("lead", ["/heapdump ", "\n/heapdump "])
def test_a_leading_slash_command_is_plain_text(healthy, lead):
    turn = Turn(healthy, DONE, lead=lead)
    assert healthy.bh("drive", turn.prompt).out.startswith("Done.")
    assert "/heapdump" in json.dumps(turn.requests()[0].messages)
    assert in_brain(healthy, "find", "/home/brain", "/tmp", "-name", "*.heapsnapshot") == ""


def test_the_largest_results_reach_the_model_whole(healthy):
    def printing(text):
        return call(
            "execute_command", command=f"python3 -c 'print({text}, end=\"\")'", max_output_chars=300_000
        )

    turn = Turn(healthy, call("create_sandbox"), printing('"0123456789" * 30000'))
    healthy.bh("drive", turn.prompt)
    result = turn.received()[1].fields()
    assert (result["stdout"] == "0123456789" * 30_000, result["stdout_truncated"]) == (True, False)

    # JSON makes six characters of each of these, so bh must cut them before Claude Code does.
    turn = Turn(healthy, call("create_sandbox"), printing("chr(1) * 300000"))
    healthy.bh("drive", turn.prompt)
    result = turn.received()[1].fields()
    assert (result["stdout_total_chars"], result["stdout_truncated"]) == (300_000, True)


@pytest.fixture(scope="module")
def start_hands_with(new_shared_install):
    """An install whose Claude Code starts the hands server with the given shell script."""
    install = new_shared_install()
    install.bh("setup")
    servers = {"mcpServers": {"hands": {"type": "stdio", "command": "/bin/sh", "args": ["/tmp/hands.sh"]}}}
    install.kubectl("create", "configmap", "mcp", f"--from-literal=servers={json.dumps(servers)}")
    mount = {"name": "mcp", "mountPath": "/etc/claude-code/managed-mcp.json", "subPath": "servers"}
    pod = {
        "volumes": [{"name": "mcp", "configMap": {"name": "mcp"}}],
        "containers": [{"name": "brain", "volumeMounts": [mount]}],
    }
    edit_brain(install, pod)

    def prepare(script):
        in_brain(install, "tee", "/tmp/hands.sh", stdin=script)
        return install

    return prepare


def test_without_its_hands_the_agent_calls_no_model_and_its_session_can_go_on(start_hands_with):
    install = start_hands_with("exit 1")
    refused = Turn(install, DONE)
    result = install.bh("drive", "--session=talk", refused.prompt, code=1)
    assert "the hands server did not connect" in result.err and result.out == ""
    assert refused.requests() == []

    start_hands_with("exec bh mcp")
    turn = Turn(install, DONE)
    assert install.bh("drive", "--session=talk", turn.prompt).out.startswith("Done.")
    # The blank messages with which the brain asks for the tools never reach the model.
    [request] = turn.requests()
    assert "blank" not in json.dumps(request.messages).lower()
    assert Conversation.read({"messages": request.messages}).prompts == [turn.prompt]


def test_a_slow_hands_server_is_waited_for(start_hands_with):
    install = start_hands_with("sleep 8; exec bh mcp")
    turn = Turn(install, DONE)
    install.bh("drive", turn.prompt)
    assert set(turn.requests()[0].tools) == OFFERED
