"""`true` in one sandbox: through `bh mcp`, as a bare gRPC call, and through the SDK."""

import contextlib
from collections.abc import Callable, Iterator

from harness.brain import await_warm_pod
from harness.shell import run

from .brain import Brain
from .rig import Rig
from .rivals import BareChannel, upstream_sdk
from .sampling import take_turns, timed
from .table import Row, compared, none


@contextlib.contextmanager
def packets_to_the_api() -> Iterator[Callable[[], int]]:
    """Counts the packets with data sent to the API's Service, which only bh uses. The rule only counts."""
    rule = ["OUTPUT", "-p", "tcp", "--dport", "443", "--tcp-flags", "PSH", "PSH"]
    run("iptables", "-I", *rule)
    try:
        yield lambda: int(run("iptables", "-nvxL", "OUTPUT", "1").split()[0])
    finally:
        run("iptables", "-D", *rule)


def measure(rig: Rig) -> list[Row]:
    brain, rounds = Brain(rig.install), rig.count(300, 5)
    with packets_to_the_api() as packets, brain.mcp() as mcp, upstream_sdk(brain) as (client, wait):
        claim = mcp.create()
        address = rig.install.get("sandboxclaim", claim)["status"]["sandbox"]["podIPs"][0]
        channel = BareChannel(address, brain.token, "true")
        sandbox = wait(client.get_sandbox(claim, brain.namespace))

        def ours() -> None:
            assert mcp.execute(claim, "true")["exit_code"] == 0

        def theirs() -> None:
            assert wait(sandbox.commands.run("true")).exit_code == 0

        sides = (lambda: timed(ours), lambda: timed(channel.call), lambda: timed(theirs))
        take_turns(rig.count(20), *sides)
        await_warm_pod(rig.install)
        before = packets()
        assert before > 0, "the counter missed the claim's creation, so it would miss any request"
        bh, bare, sdk = take_turns(rounds, *sides)
        sent = packets() - before
        channel.close()
    return [
        compared("`execute_command` of `true`", bh, "bare gRPC call", bare, 1.25),
        compared("The same", bh, "the SDK, with no MCP server in front", sdk),
        none(f"Packets to the Kubernetes API in {rounds} commands", sent),
    ]
