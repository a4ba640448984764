"""A proxy to the lab's Docker daemon that can spoil the pushes of a repository.

It copies bytes, so that BuildKit's hijacked connections pass too. It asks the daemon to close
after each answer, which makes every request the first of its connection.
"""

import asyncio
import contextlib
import json
import re
from urllib.parse import unquote

from . import lab
from .records import Json, PushFault
from .world import World

_PUSH = rf"POST (?:/v[\d.]+)?/images/{re.escape(lab.REGISTRY_NAME)}/([^:?]+)(?::[^/?]+)?/push[? ]"
_MESSAGE = "denied: the lab refused this push"


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while chunk := await source.read(1 << 16):
            sink.write(chunk)
            await sink.drain()
        sink.write_eof()


def _closing(head: bytes) -> bytes:
    if re.search(rb"(?im)^upgrade:", head):
        return head
    return re.sub(rb"(?im)^connection:.*\n", b"", head)[:-2] + b"Connection: close\r\n\r\n"


async def _spoil(fault: PushFault, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    def send(event: Json) -> None:
        line = json.dumps(event).encode() + b"\r\n"
        writer.write(b"%x\r\n%s\r\n" % (len(line), line))

    writer.write(
        b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
        b"Transfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
    )
    send({"status": "Preparing", "progressDetail": {}, "id": "0123456789ab"})
    if fault == "error-detail":
        send({"errorDetail": {"message": _MESSAGE}, "error": _MESSAGE})
    elif fault == "bare-error":
        send({"error": _MESSAGE})
    if fault != "stall":
        writer.write(b"0\r\n\r\n")
        writer.write_eof()
    # Closing with the request's body unread would reset the connection.
    await reader.read()


async def start(world: World, socket_path: str) -> asyncio.Server:
    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            head = await reader.readuntil(b"\r\n\r\n")
            push = re.match(_PUSH, unquote(head.decode("latin-1")))
            if push and (fault := world.push_faults.get(push[1])):
                await _spoil(fault, reader, writer)
                return
            from_daemon, to_daemon = await asyncio.open_unix_connection(socket_path)
            with contextlib.closing(to_daemon):
                to_daemon.write(_closing(head))
                await asyncio.gather(_copy(reader, to_daemon), _copy(from_daemon, writer))

    return await asyncio.start_server(serve, lab.HOST, lab.DOCKER_PORT)
