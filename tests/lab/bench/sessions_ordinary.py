"""Many sessions with ordinary containers, where no kernel per pod hides what bh itself costs."""

import copy

from .crowd import FLAT, Stage, Worker, few_then_many, per_command
from .rig import Rig
from .sampling import Samples
from .table import Row, compared


def measure(shared: Rig) -> list[Row]:
    rig = copy.copy(shared)
    rig.install = shared.new_install(
        BRAIN_IMAGE=shared.brain_image(),
        RUNTIME_CLASS="absent",
        SHARED_KERNEL="the-hands-may-share-the-nodes-kernel",
    )

    def figures(workers: list[Worker], stage: Stage) -> tuple[int, Samples]:
        rounds = rig.count(400 // len(workers))
        return stage.sandboxes, Samples(per_command(workers) for _ in range(rounds))

    try:
        rig.install.bh("setup")
        (few, small), (many, large), faults = few_then_many(rig, "ordinary containers", figures)
    finally:
        rig.install.bh("cleanup", "--yes")
    return [
        *faults,
        compared(f"Time per command, with {many}, all busy", large, f"with {few} sandboxes", small, FLAT),
    ]
