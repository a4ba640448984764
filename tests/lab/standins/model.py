"""The scripted model: what it says next follows from the request alone."""

import json
import re
from dataclasses import dataclass
from typing import Any

from .conversation import HANDS, Conversation, ToolCall
from .records import Json
from .wire import AwsError

NO_HANDS = "I was offered no hands tools, so I cannot run anything."


@dataclass
class Pause:
    seconds: float


# A reply is played in order. A string is text; an error takes the place of the whole answer.
Part = str | ToolCall | Pause | AwsError


def reply(talk: Conversation) -> list[Part]:
    marker = re.search(r"SCRIPT\s+(?=[\[{])", talk.prompt)
    if marker is None:
        return _blueprint(talk) if talk.has_hands else [NO_HANDS]
    try:
        steps, _ = json.JSONDecoder().raw_decode(talk.prompt, marker.end())
        return _script(talk, steps if isinstance(steps, list) else [steps])
    except (ValueError, KeyError, TypeError) as error:
        return [AwsError(400, "ValidationException", f"The lab's model cannot play this SCRIPT: {error!r}")]


def _with_claim(value: Any, claim: str) -> Any:
    if isinstance(value, str):
        return re.sub(r"\$claim\b", claim, value)
    if isinstance(value, list):
        return [_with_claim(item, claim) for item in value]
    if isinstance(value, dict):
        return {key: _with_claim(item, claim) for key, item in value.items()}
    return value


def _call(talk: Conversation, tool: str, arguments: Json) -> ToolCall:
    arguments = _with_claim(arguments, talk.claim)
    if tool[:1].isupper():
        return ToolCall(tool, arguments)
    tool = tool.removeprefix(HANDS)
    # A name with two underscores is that of an MCP server's tool, which takes no claim.
    if tool != "create_sandbox" and "__" not in tool:
        arguments = {"sandbox_claim_name": talk.claim} | arguments
    return ToolCall(HANDS + tool, arguments)


def _script(talk: Conversation, steps: list[Any]) -> list[Part]:
    parts: list[Part] = []
    made = len(talk.calls)
    for step in steps:
        if isinstance(step, list) or "tool" in step:
            group = step if isinstance(step, list) else [step]
            if made >= len(group):
                # These calls, and what led up to them, went out in an earlier reply.
                made -= len(group)
                parts = []
                continue
            calls = [_call(talk, each["tool"], each.get("input", {})) for each in group[made:]]
            if not talk.has_hands and any(call.name.startswith(HANDS) for call in calls):
                return [NO_HANDS]
            return [*parts, *calls]
        if "sleep" in step:
            parts.append(Pause(float(step["sleep"])))
        elif "say" in step:
            parts.append(str(step["say"]))
        else:
            error = step["error"]
            if made == 0:
                return [*parts, AwsError(error["status"], error["type"], error["message"])]

    # One block: Claude Code takes only the last as the turn's result.
    lines = [part for part in parts if isinstance(part, str)]
    for number, call in enumerate(talk.calls, 1):
        outcome = "failed" if call.failed else "returned"
        lines.append(f"{number}. {call.name.removeprefix(HANDS)} {outcome}: {call.result}")
    lines.append(f"Earlier human turns: {len(talk.prompts) - 1}")
    return [*(part for part in parts if isinstance(part, Pause)), "\n".join(lines)]


def _blueprint(talk: Conversation) -> list[Part]:
    plan: dict[str, tuple[str, Json]] = {
        "create": ("create_sandbox", {}),
        "kernel": ("execute_command", {"command": "uname -rv"}),
        "upload": ("upload_file", {"path": "answer.py", "content": "print(6*7)\n"}),
        "run": ("execute_command", {"command": "python3 answer.py"}),
    }
    found = re.search(r"""https?://[^\s'"`<>]+""", talk.prompt)
    url = found[0].rstrip(".,;:!?)") if found else None
    if url:
        fetch = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1], timeout=3).status)"
        plan["fetch"] = ("execute_command", {"command": f"python3 -c '{fetch}' '{url}'"})
    plan["delete"] = ("delete_sandbox", {})

    done = dict(zip(plan, talk.calls, strict=False))
    if "create" in done and done["create"].failed:
        return [f"I could not create a sandbox: {done['create'].result}"]
    for name, (tool, arguments) in plan.items():
        if name not in done:
            return [_call(talk, tool, arguments)]
    return [_report(done, talk.claim, url)]


def _outcome(call: ToolCall) -> tuple[bool, str]:
    """Whether a command succeeded, with its output or else its last line of errors."""
    fields = call.fields()
    if not call.failed and fields.get("exit_code") == 0:
        return True, fields.get("stdout", "").strip()
    lines = (fields.get("stderr") or call.result).strip().splitlines()
    return False, lines[-1] if lines else "no output"


def _report(done: dict[str, ToolCall], claim: str, url: str | None) -> str:
    lines = [f"I worked in the sandbox {claim}."]
    ok, text = _outcome(done["kernel"])
    lines.append(f"- Kernel: {text}" if ok else f"- uname failed: {text}")
    if done["upload"].failed:
        lines.append(f"- Uploading answer.py failed: {done['upload'].result}")
    ok, text = _outcome(done["run"])
    lines.append(f"- answer.py printed: {text}" if ok else f"- answer.py failed: {text}")
    if url:
        ok, text = _outcome(done["fetch"])
        lines.append(f"- Fetching {url} {'succeeded' if ok else 'failed'}: {text}")
    if done["delete"].failed:
        lines.append(f"Deleting the sandbox failed: {done['delete'].result}")
    else:
        lines.append("The sandbox is deleted.")
    return "\n".join(lines)
