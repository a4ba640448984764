"""From asking for a warm sandbox to the output of its first command."""

import os
import secrets
import subprocess
import time

from . import api
from .brain import Brain
from .rig import Rig
from .rivals import BareChannel, upstream_sdk
from .sampling import take_turns
from .table import Row, compared

COMMAND = "echo first"
GROUP = "extensions.agents.x-k8s.io/v1beta1"


def measure(rig: Rig) -> list[Row]:
    brain = Brain(rig.install)
    claims, token = f"/apis/{GROUP}/namespaces/{brain.namespace}/sandboxclaims", brain.token
    with upstream_sdk(brain) as (client, wait), api.Watch(claims) as watch:
        connection = api.connect()

        def ready(name: str) -> api.Event:
            return watch.first(
                lambda event: event.item["metadata"]["name"] == name and api.is_ready(event.item)
            )

        def release(name: str) -> None:
            assert ready(name).item["status"]["sandbox"]["name"].startswith("hands-pool-"), "a cold start"
            api.send(connection, "DELETE", f"{claims}/{name}")

        def ours() -> float:
            # Each turn of an agent has a new server, so the claim that counts is a server's first.
            with brain.mcp() as mcp:
                mcp.request("tools/list")
                rig.settle()
                started = time.perf_counter()
                name = mcp.create()
                output = mcp.execute(name, COMMAND)["stdout"]
                seconds = time.perf_counter() - started
                assert output == "first\n"
                release(name)
            return seconds

        def floor() -> float:
            name = f"floor-{secrets.token_hex(4)}"
            expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 300))
            lifecycle = {"shutdownTime": expiry, "shutdownPolicy": "Delete"}
            claim = {
                "apiVersion": GROUP,
                "kind": "SandboxClaim",
                "metadata": {"name": name},
                "spec": {"warmPoolRef": {"name": "hands-pool"}, "lifecycle": lifecycle},
            }
            rig.settle()
            # Each event that arrives has the earlier ones searched again.
            watch.events.clear()
            started = time.perf_counter()
            api.send(connection, "POST", claims, claim)
            channel = BareChannel(ready(name).item["status"]["sandbox"]["podIPs"][0], token, COMMAND)
            output = channel.call()
            seconds = time.perf_counter() - started
            assert output == b"first\n"
            channel.close()
            release(name)
            return seconds

        def theirs() -> float:
            rig.settle()
            started = time.perf_counter()
            sandbox = wait(client.create_sandbox("hands-pool", brain.namespace, shutdown_after_seconds=300))
            output = wait(sandbox.commands.run(COMMAND)).stdout
            seconds = time.perf_counter() - started
            assert output == "first\n"
            release(sandbox.claim_name)
            return seconds

        def whole_run() -> float:
            # An operator's bh runs outside the brain's network, where this benchmark's parent is.
            command = ["nsenter", f"--target={os.getppid()}", "--net", str(rig.binary), "run", "--", "true"]
            environment = rig.install.environment()
            rig.settle()
            started = time.perf_counter()
            subprocess.run(command, env=environment, input=b"", capture_output=True, check=True)
            return time.perf_counter() - started

        bh, bare, sdk, run = take_turns(rig.count(24), ours, floor, theirs, whole_run)
    ahead = compared("The same", bh, "the SDK, with no MCP server in front", sdk)
    ahead.target, ahead.met = "ahead", bh.median < sdk.median
    return [
        compared("Warm claim to first output", bh, "claim to Ready, then a bare call", bare, 1.15),
        ahead,
        compared("`bh run -- true`, the whole process", run, "the same floor", bare, 2.5),
    ]
