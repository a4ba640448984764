"""Taking samples so that drift in the machine's load falls on every side alike."""

import statistics
import time
from collections.abc import Callable, Iterable


class Samples:
    """Several times of the same work, in seconds."""

    def __init__(self, seconds: Iterable[float]) -> None:
        self.seconds = list(seconds)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float | None:
        """Half the distance between the quartiles, as a share of the median. One sample has none."""
        if len(self.seconds) < 2:
            return None
        lower, _, upper = statistics.quantiles(self.seconds, method="inclusive")
        return (upper - lower) / 2 / self.median


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def take_turns(rounds: int, *sides: Callable[[], float]) -> list[Samples]:
    """Each round takes one sample of each side, and starts one side further on than the last."""
    samples: list[list[float]] = [[] for _ in sides]
    for round_number in range(rounds):
        for offset in range(len(sides)):
            index = (round_number + offset) % len(sides)
            samples[index].append(sides[index]())
    return [Samples(side) for side in samples]
