"""Taking samples so that drift in the machine's load falls on every side alike."""

import statistics
import time
from collections.abc import Callable


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def medians(rounds: int, *sides: Callable[[], float]) -> list[float]:
    """Each round takes one sample of each side, and starts one side further on than the last."""
    samples: list[list[float]] = [[] for _ in sides]
    for round_number in range(rounds):
        for offset in range(len(sides)):
            index = (round_number + offset) % len(sides)
            samples[index].append(sides[index]())
    return [statistics.median(side) for side in samples]
