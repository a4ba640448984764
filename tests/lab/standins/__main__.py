"""Starts every stand-in, and serves until it is told to stop or ministack dies."""

import asyncio
import logging
import os
import signal
import sys

import aiohttp
from aiohttp import web

from . import (
    aws_front,
    control_front,
    docker_front,
    identity,
    kube_front,
    lab,
    metadata,
    ministack,
    model_front,
)
from .world import World


async def listen(world: World) -> None:
    docker_host = os.environ.get("DOCKER_HOST", "")
    if docker_host.startswith("unix://"):
        await docker_front.start(world, docker_host.removeprefix("unix://"))
    else:
        logging.warning("no Docker front: DOCKER_HOST names no Unix socket")

    tls = lab.server_tls()
    for front, port, context in (
        (aws_front, lab.AWS_PORT, None),
        (model_front, lab.MODEL_PORT, tls),
        (identity, lab.IDENTITY_PORT, tls),
        (kube_front, lab.KUBE_PORT, tls),
        (metadata, lab.METADATA_PORT, None),
        # Last, so that /ready speaks for all of them.
        (control_front, lab.CONTROL_PORT, None),
    ):
        # An exec carries its whole command in the request line.
        runner = web.AppRunner(front.application(world), access_log=None, max_line_size=1 << 20)
        await runner.setup()
        await web.TCPSite(runner, lab.HOST, port, ssl_context=context).start()


async def serve() -> int:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    # Watches and execs hold connections for long, so the pool has no cap.
    connector = aiohttp.TCPConnector(limit=0)
    async with ministack.running() as child, aiohttp.ClientSession(connector=connector) as http:
        world = World(http)
        await world.store.wait_until_up()
        await listen(world)
        logging.info("the stand-ins are ready on %s", lab.HOST)
        ends = [asyncio.create_task(stop.wait()), asyncio.create_task(child.wait())]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if stop.is_set():
            return 0
        logging.error("ministack ended with status %s", child.returncode)
        return 1


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    sys.exit(asyncio.run(serve()))
