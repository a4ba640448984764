"""Reads a request of Converse, Responses or Chat Completions as one of Messages, which the model knows."""

import json
from typing import Any

from .conversation import HANDS
from .records import Json

# Codex puts the time that a call took before its result.
_CODEX_OUTPUT = "\nOutput:\n"


def _text(role: str, text: str) -> Json:
    return {"role": role, "content": [{"type": "text", "text": text}]}


def _call(call_id: str, name: str, arguments: Json) -> Json:
    block = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
    return {"role": "assistant", "content": [block]}


def _result(call_id: str, text: str, failed: bool = False) -> Json:
    block = {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": failed}
    return {"role": "user", "content": [block]}


def _joined(content: Any) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


def _request(system: list[str], messages: list[Json], tools: list[str]) -> Json:
    return {"system": "\n".join(system), "messages": messages, "tools": [{"name": name} for name in tools]}


def read_converse(body: Json) -> Json:
    """The tools have no prefix in this API and in Chat Completions, so all count as the hands'."""
    messages = []
    for message in body.get("messages", []):
        for block in message["content"]:
            if use := block.get("toolUse"):
                messages.append(_call(use["toolUseId"], HANDS + use["name"], use["input"]))
            elif result := block.get("toolResult"):
                failed = result.get("status") == "error"
                messages.append(_result(result["toolUseId"], _joined(result["content"]), failed))
            elif "text" in block:
                messages.append(_text(message["role"], block["text"]))
    specs = [tool["toolSpec"] for tool in body.get("toolConfig", {}).get("tools", []) if "toolSpec" in tool]
    return _request([_joined(body.get("system"))], messages, [HANDS + spec["name"] for spec in specs])


def read_chat(body: Json) -> Json:
    system, messages = [], []
    for message in body.get("messages", []):
        text = _joined(message.get("content"))
        if message["role"] in ("system", "developer"):
            system.append(text)
        elif message["role"] == "tool":
            messages.append(_result(message["tool_call_id"], text))
        else:
            messages.append(_text(message["role"], text))
        for call in message.get("tool_calls", []):
            function = call["function"]
            messages.append(_call(call["id"], HANDS + function["name"], json.loads(function["arguments"])))
    return _request(system, messages, [HANDS + tool["function"]["name"] for tool in body.get("tools", [])])


def read_responses(body: Json) -> Json:
    system, messages = [body.get("instructions") or ""], []
    items = body.get("input", [])
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        if item.get("type") == "function_call":
            name = f"{item['namespace']}__{item['name']}" if "namespace" in item else item["name"]
            messages.append(_call(item["call_id"], name, json.loads(item["arguments"])))
        elif item.get("type") == "function_call_output":
            messages.append(_result(item["call_id"], _joined(item["output"]).split(_CODEX_OUTPUT, 1)[-1]))
        elif item.get("role") in ("system", "developer"):
            system.append(_joined(item["content"]))
        elif "role" in item:
            messages.append(_text(item["role"], _joined(item["content"])))
    tools = []
    for tool in body.get("tools", []):
        members = [f"{tool['name']}__{member['name']}" for member in tool.get("tools", [])]
        tools += members or [tool.get("name", tool["type"])]
    return _request(system, messages, tools)
