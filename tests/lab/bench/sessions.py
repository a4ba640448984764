"""Many sessions with gVisor sandboxes, beside bare calls to the same sandboxes."""

import statistics
from dataclasses import dataclass

from .brain import peak_mib
from .crowd import FLAT, Stage, Worker, beside_bare_calls, few_then_many, per_command
from .rig import Rig
from .sampling import Samples
from .table import Row, compared, factor


@dataclass
class Figures:
    stage: Stage
    command: Samples
    bare: Samples
    # With no more sessions busy at once than the small stage has.
    in_turns: Samples
    memory: float


def measure(rig: Rig) -> list[Row]:
    few = rig.count(5, 2)

    def figures(workers: list[Worker], stage: Stage) -> Figures:
        rounds = rig.count(max(5, 50 // len(workers)))
        command, bare = beside_bare_calls(rig, workers, rounds)
        groups = [workers[start : start + few] for start in range(0, len(workers), few)]
        in_turns = Samples(per_command(group) for group in groups * max(1, rounds // len(groups)))
        return Figures(stage, command, bare, in_turns, statistics.median(peak_mib(w.mcp) for w in workers))

    small, large, faults = few_then_many(rig, "gVisor", figures)
    many, growth, base = large.stage.sandboxes, large.memory / small.memory, f"with {few} sandboxes"
    return [
        *faults,
        compared(f"Time per new sandbox, with {many}", large.stage.create, base, small.stage.create, FLAT),
        compared(f"Time per command, with {many}, {few} busy", large.in_turns, base, small.in_turns, FLAT),
        compared(f"Time per command, with {few}, all busy", small.command, "bare calls", small.bare, 1.25),
        compared(f"Time per command, with {many}, all busy", large.command, "bare calls", large.bare, 1.25),
        compared("The same", large.command, base, small.command),
        compared(f"Time per bare call, with {many}, all busy", large.bare, base, small.bare),
        Row(
            f"Memory per session, with {many}",
            f"{large.memory:.1f} MiB",
            f"{small.memory:.1f} MiB, {base}",
            factor(growth),
            f"at most {factor(FLAT)}",
            growth <= FLAT,
        ),
    ]
