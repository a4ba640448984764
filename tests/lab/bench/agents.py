"""What the model proxy adds to a call, and what agents in sandboxes take of the brain's memory."""

import json
import os
import signal
from pathlib import Path

from harness import agents
from harness.brain import Turn, await_event, in_brain
from harness.install import Install, call, finish, script
from standins import lab

from .gateway import open_the_network
from .rig import Rig
from .sampling import Samples
from .table import Row, duration

PROMPT_BYTES = 50_000
PAUSE_SECONDS = 1
MAX_ADDED_SECONDS = 0.005
MAX_MIB_EACH = 10
# Shared pages count once in all, so the sum over the processes is the container's own.
SIZES = "cat /proc/[0-9]*/smaps_rollup 2>/dev/null | grep '^Pss:'"
# This runs as the agent. It has the real key only to call the model directly, for comparison.
CLIENT = """
import http.client, json, os, ssl, time, urllib.parse

proxied = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"]).netloc)
direct = http.client.HTTPSConnection(HOST, context=ssl.create_default_context(cadata=AUTHORITY))

def call(connection, prompt):
    messages = [{"role": "user", "content": prompt}]
    body = json.dumps({"model": "gpt-lab", "stream": True, "messages": messages}).encode()
    started = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", body, {"authorization": "Bearer " + KEY})
    response = connection.getresponse()
    assert response.status == 200 and response.read(1)
    first = time.perf_counter() - started
    assert response.read().endswith(b"[DONE]\\n\\n")
    return {"first": first, "last": time.perf_counter() - started}

times = {"proxied": [], "direct": []}
for number in range(ROUNDS + 5):
    for name in sorted(times, reverse=number % 2 == 1):
        times[name].append(call(globals()[name], LONG_PROMPT)["first"])
print(json.dumps({name: each[5:] for name, each in times.items()} | {"slow": call(proxied, SLOW_PROMPT)}))
"""


def first_byte(rig: Rig, install: Install, runtime: str) -> list[Row]:
    constants = {
        "HOST": lab.HOST,
        "AUTHORITY": Path(os.environ["SSL_CERT_FILE"]).read_text(),
        "KEY": lab.OPENAI_API_KEY,
        "ROUNDS": rig.count(200, 3),
        "LONG_PROMPT": "word " * (PROMPT_BYTES // 5),
        "SLOW_PROMPT": script({"sleep": PAUSE_SECONDS}),
    }
    program = "".join(f"{name} = {value!r}\n" for name, value in constants.items()) + CLIENT
    times = json.loads(install.bh("drive", "--agent", "python", stdin=program).out)
    proxied, direct = Samples(times["proxied"]), Samples(times["direct"])
    added = proxied.median - direct.median
    slow = times["slow"]
    return [
        Row(
            f"A model call's first byte through the brain, {runtime}",
            duration(proxied),
            f"{duration(direct)}, with an open network",
            f"{added * 1000:+.1f} ms",
            f"at most +{duration(MAX_ADDED_SECONDS)}",
            added <= MAX_ADDED_SECONDS,
        ),
        Row(
            f"The first event of a stream that pauses for {PAUSE_SECONDS} s",
            duration(slow["first"]),
            f"{duration(slow['last'])}, its last",
            target="before the pause ends",
            met=slow["first"] < PAUSE_SECONDS,
        ),
    ]


def brain_mib(install: Install) -> float:
    return sum(int(line.split()[1]) for line in in_brain(install, "sh", "-c", SIZES).splitlines()) / 1024


def memory(rig: Rig, install: Install) -> Row:
    """Each agent has made three model calls and two tool calls, and is within a third."""
    count = rig.count(20, 2)
    steps = [
        call("create_sandbox"),
        call("list_files", path="."),
        call("execute_command", command="sleep 590", timeout=600),
    ]
    before = brain_mib(install)
    drives = [Turn(install, *steps).start("--agent", "strands") for _ in range(count)]
    try:
        for drive in drives:
            await_event(drive, "tool_call", "execute_command")
        after = brain_mib(install)
    finally:
        for drive in drives:
            drive.send_signal(signal.SIGINT)
        for drive in drives:
            finish(drive)
    each = (after - before) / count
    return Row(
        f"The brain's memory with {count} agents at work",
        f"{after:.0f} MiB: {each:.1f} MiB for each",
        f"{before:.0f} MiB, with none",
        target=f"at most {MAX_MIB_EACH} MiB each",
        met=each <= MAX_MIB_EACH,
    )


def measure(rig: Rig) -> list[Row]:
    install = rig.new_install(BRAIN_IMAGE=rig.brain_image(), WAIT_TIMEOUT="600", **agents.OPENAI_CREDENTIAL)
    declared = agents.python_on_stdin("python", pool_size=0, **agents.ON_OPENAI) + agents.strands(
        "strands", pool_size=0
    )
    (install.folder / "bh.toml").write_text(declared)
    try:
        install.bh("setup")
        open_the_network(install)
        rows = first_byte(rig, install, "gVisor")
        install.settings["RUNTIME_CLASS"] = "ordinary"
        install.bh("setup")
        return [*rows, *first_byte(rig, install, "ordinary containers"), memory(rig, install)]
    finally:
        install.bh("cleanup", "--yes", code=None)
