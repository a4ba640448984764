"""Looking into a running brain, and following a turn."""

import json
import secrets
import subprocess
from typing import Any

from standins.control import ModelRequest
from standins.conversation import Conversation, ToolCall

from .install import Install, call, script
from .mcp import Mcp
from .shell import eventually

TOOLS = {
    "create_sandbox",
    "delete_sandbox",
    "download_file",
    "edit_file",
    "execute_command",
    "file_exists",
    "get_sandbox_status",
    "list_files",
    "upload_file",
}
# This step holds a turn for as long as a test needs, however busy the machine is.
WAIT_COMMAND = "until test -e /tmp/go; do sleep 0.5; done"
WAIT = call("execute_command", command=WAIT_COMMAND, timeout=600)


def in_brain(install: Install, *command: str, stdin: str = "") -> str:
    # An exec with an empty stdin has come back without its output on a busy machine.
    with_stdin = ["-i"] if stdin else []
    return install.kubectl("exec", *with_stdin, "deploy/brain", "--", *command, stdin=stdin)


def edit_brain(install: Install, pod_spec: dict[str, Any]) -> None:
    """Merges these fields into the brain's pod, and waits until only the new pod is left."""
    install.kubectl("patch", "deploy/brain", "-p", json.dumps({"spec": {"template": {"spec": pod_spec}}}))
    install.kubectl("rollout", "status", "deploy/brain")
    eventually("the old brain to go", lambda: len(install.get("pods", "-l", "app=brain")["items"]) == 1)


def brain_programs(install: Install) -> list[str]:
    return in_brain(install, "sh", "-c", "cat /proc/[0-9]*/comm 2>/dev/null; true").split()


def named_session(install: Install, session: str) -> Mcp:
    """`bh mcp` as Claude Code starts it for that conversation."""
    return Mcp.in_brain(install, f"CLAUDE_CODE_SESSION_ID={session}")


def pod_of(install: Install, claim: str) -> str:
    return str(install.get("sandboxclaim", claim)["status"]["sandbox"]["name"])


def go_on(install: Install) -> None:
    """Ends the step `WAIT` in the install's newest sandbox."""
    newest = max(
        (claim["metadata"] for claim in install.claims()), key=lambda each: each["creationTimestamp"]
    )
    install.kubectl("exec", pod_of(install, newest["name"]), "-c", "hands", "--", "touch", "/tmp/go")


def crash(install: Install, claim: str) -> None:
    """Ends sandboxd, and waits until the kubelet has started it again in the same pod."""
    pod = pod_of(install, claim)
    install.kubectl("exec", pod, "-c", "hands", "--", "sh", "-c", "(sleep 1; kill 1) >/dev/null 2>&1 &")

    def is_back() -> bool:
        statuses = install.get("pod", pod)["status"]["containerStatuses"]
        [hands] = [status for status in statuses if status["name"] == "hands"]
        return bool(hands["restartCount"] and hands["ready"])

    eventually("the sandbox to restart", is_back)


def await_warm_pod(install: Install) -> None:
    eventually("a warm pod", lambda: install.get("swp", "hands-pool")["status"].get("readyReplicas"))


class Turn:
    """A scripted prompt, marked so that its model calls can be told from all others."""

    def __init__(self, install: Install, *steps: Any, lead: str = "") -> None:
        self.install = install
        self.mark = secrets.token_hex(8)
        self.prompt = f"{lead}{script(*steps)} {self.mark}"

    def requests(self) -> list[ModelRequest]:
        return self.install.control.model_requests(namespace=self.install.namespace, containing=self.mark)

    def received(self) -> list[ToolCall]:
        """The tool calls with the results that the model was last sent."""
        return Conversation.read({"messages": self.requests()[-1].messages}).calls

    def start(self, *flags: str, **settings: str) -> subprocess.Popen[str]:
        drive = self.install.start("drive", "--output", "json", *flags, self.prompt, **settings)
        # bh would wait a while for input to add to the prompt.
        assert drive.stdin
        drive.stdin.close()
        drive.stdin = None
        return drive


def await_event(drive: subprocess.Popen[str], kind: str, tool: str) -> Any:
    """Reads the progress of `drive --output json` up to the next such event."""
    assert drive.stderr
    seen = []
    for line in drive.stderr:
        seen.append(line)
        event = json.loads(line)
        if event["event"] == kind and event["tool"] == tool:
            return event
    raise AssertionError(f"drive ended before a {kind} of {tool}:\n{''.join(seen)}")


def await_message(drive: subprocess.Popen[str], words: str) -> None:
    """Reads the progress of `drive --output json` up to the next message with these words."""
    assert drive.stderr
    seen = []
    for line in drive.stderr:
        seen.append(line)
        if words in json.loads(line)["message"]:
            return
    raise AssertionError(f"drive ended before it said {words!r}:\n{''.join(seen)}")
