"""A proxy to the API server that records calls and plays faults."""

import asyncio
import contextlib
import json
import re
import time
from collections.abc import Coroutine, Mapping
from http import HTTPStatus
from typing import Any

import aiohttp
from aiohttp import web
from yarl import URL

from . import eks_token, faults, lab
from .records import Call, Rule
from .world import World

_PER_HOP = {"host", "connection", "upgrade", "content-length", "transfer-encoding", "keep-alive", "expect"}
_RESOURCE = r"/(?:api/[^/]+|apis/[^/]+/[^/]+)/(?:namespaces/[^/]+/(?!status$|finalize$))?(.+)"
_CHANGES_NOTHING = r"[a-z]+reviews|pods/[^/]+/(exec|attach|portforward)"
_REASONS = {422: "Invalid", 500: "InternalError", 504: "Timeout"}

Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


def _is_dry_run(request: web.Request, body: bytes) -> bool:
    if request.method == "DELETE":
        # DeleteOptions may travel in the body.
        with contextlib.suppress(ValueError):
            if json.loads(body).get("dryRun"):
                return True
    return bool(request.query.get("dryRun"))


def _name_call(request: web.Request, body: bytes) -> Call:
    found = re.fullmatch(_RESOURCE, request.path)
    target = found[1] if found else request.path
    write = not (
        request.method in ("GET", "HEAD", "OPTIONS")
        or re.fullmatch(_CHANGES_NOTHING, target)
        or _is_dry_run(request, body)
    )
    values = {key: request.query.getall(key) for key in request.query}
    params = {key: each[0] if len(each) == 1 else each for key, each in values.items()}
    return Call("kube", f"{request.method} {target}", write, request.path, params, time.time())


def _failure(status: int, message: str, reason: str | None = None) -> web.Response:
    reason = reason or _REASONS.get(status) or HTTPStatus(status).phrase.replace(" ", "")
    body = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
    return web.json_response(body | {"message": message, "reason": reason, "code": status}, status=status)


def _end_to_end(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [
        (name, value)
        for name, value in headers.items()
        if name.lower() not in _PER_HOP and not name.lower().startswith("sec-websocket-")
    ]


async def _until_one_ends(*jobs: Coroutine[Any, Any, None]) -> None:
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _relay(source: Socket, sink: Socket) -> None:
    async for message in source:
        if message.type is aiohttp.WSMsgType.BINARY:
            await sink.send_bytes(message.data)
        elif message.type is aiohttp.WSMsgType.TEXT:
            await sink.send_str(message.data)


class KubeFront:
    def __init__(self, world: World) -> None:
        self._world = world
        # No client certificate: the caller's own token must do.
        self._tls = lab.anonymous_tls()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        body = await request.read()
        call = _name_call(request, body)
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        url = URL(lab.API_SERVER + request.raw_path, encoded=True)

        async def carry_out(deliver: bool) -> web.StreamResponse:
            try:
                if request.headers.get("Upgrade", "").lower() == "websocket":
                    return await self._tunnel(request, url, call, deliver)
                return await self._forward(request, url, body, call, deliver)
            except aiohttp.WSServerHandshakeError as error:
                return _failure(error.status, "the API server refused the upgrade")
            except aiohttp.ClientError as error:
                return _failure(502, f"the lab's front cannot reach the API server: {error}")

        def render_error(rule: Rule) -> web.Response:
            return _failure(rule.status, rule.message, rule.code)

        caller = self._world.callers[eks_token.claimed_key(token)]
        return await faults.serve(request, caller, call, carry_out, render_error)

    async def _forward(
        self, request: web.Request, url: URL, body: bytes, call: Call, deliver: bool
    ) -> web.StreamResponse:
        async with self._world.http.request(
            request.method,
            url,
            headers=_end_to_end(request.headers),
            data=body or None,
            ssl=self._tls,
            allow_redirects=False,
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            timeout=aiohttp.ClientTimeout(),
        ) as upstream:
            call.status = upstream.status
            response = web.StreamResponse(status=upstream.status, headers=_end_to_end(upstream.headers))
            if not deliver:
                return response

            async def copy() -> None:
                try:
                    await response.prepare(request)
                    async for chunk in upstream.content.iter_any():
                        await response.write(chunk)
                except (aiohttp.ClientError, ConnectionError):
                    # A cut stream must not reach the client as a complete one.
                    faults.hang_up(request)

            async def abandoned() -> None:
                # A quiet watch never writes, so nothing else would notice.
                while not faults.client_gone(request):
                    await asyncio.sleep(1)

            await _until_one_ends(copy(), abandoned())
            return response

    async def _tunnel(self, request: web.Request, url: URL, call: Call, deliver: bool) -> web.StreamResponse:
        offered = ",".join(request.headers.getall("Sec-WebSocket-Protocol", []))
        async with self._world.http.ws_connect(
            url,
            method=request.method,
            protocols=offered.replace(",", " ").split(),
            headers=_end_to_end(request.headers),
            ssl=self._tls,
            max_msg_size=0,
        ) as upstream:
            call.status = 101
            chosen = [upstream.protocol] if upstream.protocol else []
            client = web.WebSocketResponse(protocols=chosen, max_msg_size=0, compress=False)
            if deliver:
                await client.prepare(request)
                await _until_one_ends(_relay(upstream, client), _relay(client, upstream))
                await client.close()
            return client


def application(world: World) -> web.Application:
    app = web.Application(client_max_size=8 << 20)
    app.router.add_route("*", "/{path:.*}", KubeFront(world).handle)
    return app
