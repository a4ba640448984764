"""`bh mcp` from its start to the tool list, beside what upstream's server must import first."""

import subprocess
import sys
import time

from harness.brain import TOOLS

from .brain import Brain, peak_mib
from .rig import Rig
from .sampling import take_turns
from .table import Row, compared

IMPORTS = "from fastmcp import FastMCP; from k8s_agent_sandbox import AsyncSandboxClient; print(flush=True)"


def measure(rig: Rig) -> list[Row]:
    brain, peaks = Brain(rig.install), []

    def ours() -> float:
        started = time.perf_counter()
        with brain.mcp() as mcp:
            tools = mcp.request("tools/list")["tools"]
            seconds = time.perf_counter() - started
            peaks.append(peak_mib(mcp))
        assert {tool["name"] for tool in tools} == TOOLS
        return seconds

    def python() -> float:
        command = ["nsenter", f"--target={brain.pid}", "--net", sys.executable, "-c", IMPORTS]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout and process.stdout.readline() == b"\n"
            return time.perf_counter() - started

    bh, imports = take_turns(rig.count(5), ours, python)
    return [
        compared(
            "`bh mcp` start to `tools/list`", bh, "Python importing the SDK and FastMCP", imports, 1 / 30
        ),
        Row("`bh mcp` resident, peak", f"{max(peaks):.1f} MiB", target="under 30 MiB", met=max(peaks) < 30),
    ]
