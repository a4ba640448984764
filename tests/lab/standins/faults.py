"""Records a call and plays the fault that is due, alike on the AWS and Kubernetes fronts."""

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import web

from .callers import Caller
from .records import Call, Rule

# Its argument says whether the answer will reach the client, and so may be streamed.
CarryOut = Callable[[bool], Awaitable[web.StreamResponse]]


def client_gone(request: web.Request) -> bool:
    return request.transport is None or request.transport.is_closing()


def hang_up(request: web.Request) -> web.Response:
    if request.transport is not None:
        request.transport.abort()
    return web.Response()


async def serve(
    request: web.Request,
    caller: Caller,
    call: Call,
    carry_out: CarryOut,
    render_error: Callable[[Rule], web.Response],
) -> web.StreamResponse:
    async def answer(deliver: bool) -> web.StreamResponse:
        response = await carry_out(deliver)
        call.status = response.status
        return response

    armed = caller.record(call)
    if armed is None:
        return await answer(True)

    rule = armed.rule
    if rule.action in ("drop", "hold"):
        await answer(False)
    # Only now, so that a test which waits for the rule finds the write done.
    armed.fired.append(call)

    if rule.action == "error":
        call.status = rule.status
        return render_error(rule)
    if rule.action == "reply":
        call.status = 200
        return web.json_response(rule.body)
    if rule.action == "delay":
        await asyncio.sleep(rule.seconds)
        return await answer(True)
    if rule.action in ("hang", "hold"):
        while not (armed.cleared or client_gone(request)):
            await asyncio.sleep(0.1)
    return hang_up(request)
