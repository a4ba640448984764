"""Sends a reply as a Messages API answer: whole, as server-sent events, or as an AWS event stream."""

import asyncio
import base64
import contextlib
import json
import secrets
import struct
import zlib
from collections.abc import AsyncIterator
from typing import Literal

from aiohttp import web

from .conversation import ToolCall
from .model import Part, Pause
from .records import Json
from .wire import AwsError

Framing = Literal["whole", "sse", "event-stream"]
SERVER_SENT_EVENTS = "text/event-stream"
EVENT_STREAM = "application/vnd.amazon.eventstream"


def count_tokens(value: object) -> int:
    return max(1, len(json.dumps(value)) // 4)


def _block(part: str | ToolCall) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {
        "type": "tool_use",
        "id": f"toolu_{secrets.token_hex(12)}",
        "name": part.name,
        "input": part.input,
    }


def _message(model: str, body: Json, parts: list[Part]) -> Json:
    content = [_block(part) for part in parts if isinstance(part, str | ToolCall)]
    return {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": "tool_use" if any(isinstance(part, ToolCall) for part in parts) else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": count_tokens(body),
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": 0,
            "output_tokens": count_tokens(content),
        },
    }


async def _events(message: Json, parts: list[Part]) -> AsyncIterator[Json]:
    usage = message["usage"]
    opening = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": message | opening}
    blocks = enumerate(message["content"])
    for part in parts:
        if isinstance(part, Pause):
            await asyncio.sleep(part.seconds)
            continue
        index, block = next(blocks)
        if block["type"] == "text":
            empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": message["stop_reason"], "stop_sequence": None},
        "usage": {"output_tokens": usage["output_tokens"]},
    }
    yield {"type": "message_stop"}


def server_sent_event(event: Json) -> bytes:
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def _chunk(event: Json) -> bytes:
    return aws_event("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()})


def aws_event(kind: str, event: Json) -> bytes:
    """Two lengths and their CRC, the headers, the payload, and a CRC of all that."""
    string_type = 7
    fields = {
        b":event-type": kind.encode(),
        b":content-type": b"application/json",
        b":message-type": b"event",
    }
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", string_type, len(value)) + value
        for name, value in fields.items()
    )
    payload = json.dumps(event).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    framed = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return framed + struct.pack(">I", zlib.crc32(framed))


async def send(
    request: web.Request, framing: Framing, model: str, body: Json, parts: list[Part]
) -> web.StreamResponse:
    """Raises the reply's error, if it has one, before any byte is sent."""
    message = _message(model, body, parts)
    if framing == "whole" or isinstance(parts[-1], AwsError):
        await asyncio.sleep(sum(part.seconds for part in parts if isinstance(part, Pause)))
        if isinstance(parts[-1], AwsError):
            raise parts[-1]
        return web.json_response(message)

    response = web.StreamResponse()
    encode = server_sent_event if framing == "sse" else _chunk
    response.content_type = SERVER_SENT_EVENTS if framing == "sse" else EVENT_STREAM
    # Tests stop the agent in the middle of a reply.
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        async for event in _events(message, parts):
            await response.write(encode(event))
    return response
