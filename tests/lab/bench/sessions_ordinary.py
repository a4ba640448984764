"""Many sessions with ordinary containers, where no kernel per pod hides what bh itself costs."""

import copy
from dataclasses import dataclass

from .child import beside_brain
from .crowd import FLAT, Stage, Worker, beside_bare_calls, few_then_many
from .rig import Rig
from .sampling import Samples
from .table import Row, compared


@dataclass
class Figures:
    sandboxes: int
    command: Samples
    bare: Samples


def measure(shared: Rig) -> list[Row]:
    rig = copy.copy(shared)
    rig.install = shared.new_install(
        BRAIN_IMAGE=shared.brain_image(),
        RUNTIME_CLASS="absent",
        SHARED_KERNEL="the-hands-may-share-the-nodes-kernel",
    )
    try:
        rig.install.bh("setup")
        return beside_brain(measure_crowd, rig)
    finally:
        rig.install.bh("cleanup", "--yes")


def measure_crowd(rig: Rig) -> list[Row]:
    def figures(workers: list[Worker], stage: Stage) -> Figures:
        command, bare = beside_bare_calls(rig, workers, rounds=rig.count(400 // len(workers)))
        return Figures(stage.sandboxes, command, bare)

    small, large, faults = few_then_many(rig, "ordinary containers", figures)
    many, base = large.sandboxes, f"with {small.sandboxes} sandboxes"
    return [
        *faults,
        compared(f"Time per command, with {many}, all busy", large.command, base, small.command, FLAT),
        compared(f"Time per bare call, with {many}, all busy", large.bare, base, small.bare),
    ]
