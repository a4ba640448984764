"""The rows of the result."""

from dataclasses import dataclass

from .sampling import Samples


@dataclass
class Row:
    what: str
    figure: str
    floor: str = ""
    ratio: str = ""
    target: str = ""
    # None for a row that only gives context.
    met: bool | None = None


Time = float | Samples


def median(time: Time) -> float:
    return time.median if isinstance(time, Samples) else time


def duration(time: Time) -> str:
    seconds = median(time)
    figure = f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.2f} s"
    if isinstance(time, Samples) and time.spread is not None:
        return f"{figure} ± {time.spread:.0%}"
    return figure


def compared(what: str, time: Time, floor_name: str, floor: Time, most: float | None = None) -> Row:
    """A time beside another, which it may exceed by the factor `most`."""
    ratio = median(time) / median(floor)
    row = Row(what, duration(time), f"{duration(floor)}, {floor_name}", factor(ratio))
    if most is not None:
        row.target, row.met = f"at most {factor(most)}", ratio <= most
    return row


def factor(ratio: float) -> str:
    return f"1/{1 / ratio:.0f}" if ratio < 0.1 else f"{ratio:.2f}x"


def under(what: str, time: Time, limit: float) -> Row:
    return Row(what, duration(time), target=f"under {limit:g} s", met=median(time) < limit)


def none(what: str, count: int) -> Row:
    return Row(what, str(count), target="0", met=count == 0)


def render(rows: list[Row]) -> str:
    verdicts = {True: "met", False: "**missed**", None: ""}
    lines = ["| What | Figure | Floor or rival | Ratio | Target | Result |", "|---|---|---|---|---|---|"]
    for row in rows:
        cells = [row.what, row.figure, row.floor, row.ratio, row.target, verdicts[row.met]]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
