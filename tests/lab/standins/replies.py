"""Sends a reply as an answer of Converse, Responses or Chat Completions: whole, or as a stream."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from aiohttp import web

from .conversation import HANDS, ToolCall
from .messages import EVENT_STREAM, SERVER_SENT_EVENTS, aws_event, count_tokens, server_sent_event
from .model import Part, Pause
from .records import Json
from .wire import AwsError

Block = str | ToolCall


@dataclass
class Usage:
    input: int
    output: int


class Speaker(Protocol):
    """One answer in one API."""

    content_type: str

    def whole(self, blocks: list[Block], usage: Usage) -> Json: ...

    def opening(self) -> Iterator[bytes]: ...

    def block(self, index: int, block: Block) -> Iterator[bytes]: ...

    def closing(self, blocks: list[Block], usage: Usage) -> Iterator[bytes]: ...


def _new_id() -> str:
    return f"id_{secrets.token_hex(12)}"


def _calls_a_tool(blocks: list[Block]) -> bool:
    return any(isinstance(block, ToolCall) for block in blocks)


class Converse:
    content_type = EVENT_STREAM

    def whole(self, blocks: list[Block], usage: Usage) -> Json:
        content = [
            {"text": block}
            if isinstance(block, str)
            else {"toolUse": self._use(block) | {"input": block.input}}
            for block in blocks
        ]
        message = {"role": "assistant", "content": content}
        return {"output": {"message": message}} | self._stop(blocks) | self._metadata(usage)

    def opening(self) -> Iterator[bytes]:
        yield aws_event("messageStart", {"role": "assistant"})

    def block(self, index: int, block: Block) -> Iterator[bytes]:
        place = {"contentBlockIndex": index}
        if isinstance(block, str):
            yield aws_event("contentBlockDelta", place | {"delta": {"text": block}})
        else:
            yield aws_event("contentBlockStart", place | {"start": {"toolUse": self._use(block)}})
            yield aws_event(
                "contentBlockDelta", place | {"delta": {"toolUse": {"input": json.dumps(block.input)}}}
            )
        yield aws_event("contentBlockStop", place)

    def closing(self, blocks: list[Block], usage: Usage) -> Iterator[bytes]:
        yield aws_event("messageStop", self._stop(blocks))
        yield aws_event("metadata", self._metadata(usage))

    def _use(self, call: ToolCall) -> Json:
        return {"toolUseId": _new_id(), "name": call.name.removeprefix(HANDS)}

    def _stop(self, blocks: list[Block]) -> Json:
        return {"stopReason": "tool_use" if _calls_a_tool(blocks) else "end_turn"}

    def _metadata(self, usage: Usage) -> Json:
        counts = {
            "inputTokens": usage.input,
            "outputTokens": usage.output,
            "totalTokens": usage.input + usage.output,
        }
        return {"usage": counts, "metrics": {"latencyMs": 1}}


class Responses:
    content_type = SERVER_SENT_EVENTS

    def __init__(self, body: Json) -> None:
        self._response = {"id": _new_id(), "object": "response", "created_at": 0, "model": body["model"]}

    def whole(self, blocks: list[Block], usage: Usage) -> Json:
        counts = {
            "input_tokens": usage.input,
            "output_tokens": usage.output,
            "total_tokens": usage.input + usage.output,
        }
        return self._response | {
            "status": "completed",
            "output": list(map(self._item, blocks)),
            "usage": counts,
        }

    def opening(self) -> Iterator[bytes]:
        yield server_sent_event({"type": "response.created", "response": self._response | {"usage": None}})

    def block(self, index: int, block: Block) -> Iterator[bytes]:
        yield server_sent_event(
            {"type": "response.output_item.done", "output_index": index, "item": self._item(block)}
        )

    def closing(self, blocks: list[Block], usage: Usage) -> Iterator[bytes]:
        yield server_sent_event({"type": "response.completed", "response": self.whole(blocks, usage)})

    def _item(self, block: Block) -> Json:
        if isinstance(block, str):
            content = [{"type": "output_text", "text": block, "annotations": []}]
            return {"type": "message", "id": _new_id(), "role": "assistant", "content": content}
        call = {"type": "function_call", "call_id": _new_id(), "arguments": json.dumps(block.input)}
        if block.name.startswith(HANDS):
            return call | {"namespace": HANDS.removesuffix("__"), "name": block.name.removeprefix(HANDS)}
        return call | {"name": block.name}


class ChatCompletions:
    content_type = SERVER_SENT_EVENTS

    def __init__(self, body: Json) -> None:
        self._head = {"id": _new_id(), "created": 0, "model": body["model"]}
        self._counts_stream = body.get("stream_options", {}).get("include_usage", False)

    def whole(self, blocks: list[Block], usage: Usage) -> Json:
        message = {
            "role": "assistant",
            "content": "".join(block for block in blocks if isinstance(block, str)),
            "tool_calls": [self._call(block) for block in blocks if isinstance(block, ToolCall)] or None,
        }
        choice = {"index": 0, "message": message, "finish_reason": self._reason(blocks)}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": self._counts(usage)}

    def opening(self) -> Iterator[bytes]:
        yield self._delta({"role": "assistant"})

    def block(self, index: int, block: Block) -> Iterator[bytes]:
        if isinstance(block, str):
            yield self._delta({"content": block})
        else:
            yield self._delta({"tool_calls": [self._call(block) | {"index": index}]})

    def closing(self, blocks: list[Block], usage: Usage) -> Iterator[bytes]:
        yield self._delta({}, self._reason(blocks))
        if self._counts_stream:
            yield self._chunk({"choices": [], "usage": self._counts(usage)})
        yield b"data: [DONE]\n\n"

    def _chunk(self, fields: Json) -> bytes:
        return f"data: {json.dumps(self._head | {'object': 'chat.completion.chunk'} | fields)}\n\n".encode()

    def _delta(self, delta: Json, reason: str | None = None) -> bytes:
        return self._chunk({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})

    def _call(self, call: ToolCall) -> Json:
        function = {"name": call.name.removeprefix(HANDS), "arguments": json.dumps(call.input)}
        return {"id": _new_id(), "type": "function", "function": function}

    def _reason(self, blocks: list[Block]) -> str:
        return "tool_calls" if _calls_a_tool(blocks) else "stop"

    def _counts(self, usage: Usage) -> Json:
        total = usage.input + usage.output
        return {"prompt_tokens": usage.input, "completion_tokens": usage.output, "total_tokens": total}


async def send(
    request: web.Request, speaker: Speaker, body: Json, parts: list[Part], *, streams: bool
) -> web.StreamResponse:
    """Raises the reply's error, if it has one, before any byte is sent."""
    blocks = [part for part in parts if isinstance(part, str | ToolCall)]
    usage = Usage(count_tokens(body), count_tokens(list(map(str, blocks))))
    if not streams or isinstance(parts[-1], AwsError):
        await asyncio.sleep(sum(part.seconds for part in parts if isinstance(part, Pause)))
        if isinstance(parts[-1], AwsError):
            raise parts[-1]
        return web.json_response(speaker.whole(blocks, usage))

    response = web.StreamResponse()
    response.content_type = speaker.content_type
    # Tests stop the agent in the middle of a reply.
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        await response.write(b"".join(speaker.opening()))
        sent = 0
        for part in parts:
            if isinstance(part, Pause):
                await asyncio.sleep(part.seconds)
            else:
                await response.write(b"".join(speaker.block(sent, blocks[sent])))
                sent += 1
        await response.write(b"".join(speaker.closing(blocks, usage)))
    return response
