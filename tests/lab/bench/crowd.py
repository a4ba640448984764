"""Fifty MCP sessions in one brain, of which first five and then all hold a sandbox."""

import contextlib
import secrets
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from harness.brain import await_warm_pod
from harness.mcp import Mcp, ToolError

from .brain import Brain
from .rig import Rig
from .rivals import BareChannel
from .sampling import Samples, take_turns
from .table import Row, none

T = TypeVar("T")
COMMANDS = 10
FLAT = 1.25


@dataclass
class Worker:
    """One session's sandbox, which holds a secret of its own."""

    mcp: Mcp
    claim: str = ""
    secret: str = ""
    errors: int = 0
    misplaced: int = 0

    def create(self) -> None:
        self.claim = self.mcp.create(sandbox_ready_timeout=600, shutdown_after_seconds=1800)
        self.secret = secrets.token_hex(8)
        self.mcp.call("upload_file", sandbox_claim_name=self.claim, path="secret", content=self.secret)

    def work(self) -> None:
        for number in range(COMMANDS):
            result = self.mcp.execute(self.claim, f"cat secret; echo {number}")
            self.errors += result["exit_code"] != 0
            self.misplaced += result["stdout"] != f"{self.secret}{number}\n"

    def attempt(self, step: Callable[["Worker"], None]) -> None:
        try:
            step(self)
        except ToolError as error:
            print(error, file=sys.stderr)
            self.errors += 1


def each_at_once(workers: list[Worker], step: Callable[[Worker], None]) -> float:
    """The time for all, divided among them: they share the processors, so each one's own time must grow."""
    started = time.perf_counter()
    with ThreadPoolExecutor(len(workers)) as pool:
        list(pool.map(lambda worker: worker.attempt(step), workers))
    return (time.perf_counter() - started) / len(workers)


def per_command(workers: list[Worker], step: Callable[[Worker], None] = Worker.work) -> float:
    return each_at_once(workers, step) / COMMANDS


def beside_bare_calls(rig: Rig, workers: list[Worker], rounds: int) -> list[Samples]:
    """The time per command through the sessions, and then that of bare calls to the same sandboxes."""
    token = Brain(rig.install).token
    channels = {
        claim["metadata"]["name"]: BareChannel(
            claim["status"]["sandbox"]["podIPs"][0], token, "cat secret; echo 0"
        )
        for claim in rig.install.claims()
    }

    def bare_work(worker: Worker) -> None:
        for _ in range(COMMANDS):
            assert channels[worker.claim].call() == f"{worker.secret}0\n".encode()

    samples = take_turns(rounds, lambda: per_command(workers), lambda: per_command(workers, bare_work))
    for channel in channels.values():
        channel.close()
    return samples


@dataclass
class Stage:
    sandboxes: int
    create: float


def few_then_many(
    rig: Rig, label: str, measure: Callable[[list[Worker], Stage], T]
) -> tuple[T, T, list[Row]]:
    """What `measure` finds at each size, and the rows that count faults."""
    brain, few, many = Brain(rig.install), rig.count(5, 2), rig.count(50, 4)

    def stage(workers: list[Worker]) -> T:
        create = each_at_once(workers, Worker.create)
        await_warm_pod(rig.install)
        return measure(workers, Stage(len(workers), create))

    with contextlib.ExitStack() as sessions:
        workers = [Worker(sessions.enter_context(brain.mcp())) for _ in range(many)]
        small = stage(workers[:few])
        for worker in workers[:few]:
            worker.attempt(lambda each: each.mcp.call("delete_sandbox", sandbox_claim_name=each.claim))
        rig.settle()
        # These claims are left for the end of their sessions to release.
        large = stage(workers)
    faults = [
        none(f"Errors in {many} concurrent sessions, {label}", sum(worker.errors for worker in workers)),
        none("Outputs in the wrong session", sum(worker.misplaced for worker in workers)),
        none("Claims left", len(rig.install.claims())),
    ]
    return small, large, faults
