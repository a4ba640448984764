"""Reads a Messages API request: the prompt, and the tool calls with their results."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from .records import Json

HANDS = "mcp__hands__"
_CLAIM = r"sandbox-claim-[0-9a-f]+"
# Claude Code adds these to messages; no person typed them and no tool returned them.
_REMINDER = re.compile(r"<system-reminder>.*?</system-reminder>", re.DOTALL)
_NOT_A_PROMPT = ("[Request interrupted", "<local-command-", "<command-name>")


@dataclass
class ToolCall:
    name: str
    input: Json
    result: str = ""
    failed: bool = False

    def fields(self) -> Json:
        """The JSON object that the result starts with; empty if there is none."""
        try:
            value, _ = json.JSONDecoder().raw_decode(self.result)
        except ValueError:
            return {}
        return value if isinstance(value, dict) else {}


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or [])


def text_of(content: Any) -> str:
    return "\n".join(block["text"] for block in _blocks(content) if block.get("type") == "text")


@dataclass
class Conversation:
    tools: list[str]
    prompts: list[str] = field(default_factory=list)
    # Since the latest prompt.
    calls: list[ToolCall] = field(default_factory=list)
    claim: str = ""

    @staticmethod
    def read(body: Json) -> "Conversation":
        talk = Conversation([tool["name"] for tool in body.get("tools", [])])
        by_id: dict[str, ToolCall] = {}
        for message in body.get("messages", []):
            for block in _blocks(message["content"]):
                if block["type"] == "tool_use":
                    by_id[block["id"]] = ToolCall(block["name"], block["input"])
                    talk.calls.append(by_id[block["id"]])
                elif block["type"] == "tool_result" and (call := by_id.get(block["tool_use_id"])):
                    call.result = _REMINDER.sub("", text_of(block.get("content"))).strip()
                    call.failed = bool(block.get("is_error"))
                    talk.claim = call.fields().get("sandbox_claim_name") or talk.claim
                elif block["type"] == "text" and message["role"] == "user":
                    prompt = _REMINDER.sub("", block["text"]).strip()
                    if prompt and not prompt.startswith(_NOT_A_PROMPT):
                        talk.prompts.append(prompt)
                        talk.calls = []
        if not talk.claim:
            mentioned = re.search(_CLAIM, json.dumps([body.get("system"), body.get("messages")]))
            talk.claim = mentioned[0] if mentioned else ""
        return talk

    @property
    def prompt(self) -> str:
        return self.prompts[-1] if self.prompts else ""

    @property
    def has_hands(self) -> bool:
        return any(name.startswith(HANDS) for name in self.tools)
