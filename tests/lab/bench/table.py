"""The rows of the result."""

from dataclasses import dataclass


@dataclass
class Row:
    what: str
    figure: str
    floor: str = ""
    ratio: str = ""
    target: str = ""
    # None for a row that only gives context.
    met: bool | None = None


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.2f} s"


def compared(what: str, seconds: float, floor_name: str, floor: float, most: float | None = None) -> Row:
    """A time beside another, which it may exceed by the factor `most`."""
    ratio = seconds / floor
    row = Row(what, duration(seconds), f"{duration(floor)}, {floor_name}", factor(ratio))
    if most is not None:
        row.target, row.met = f"at most {factor(most)}", ratio <= most
    return row


def factor(ratio: float) -> str:
    return f"1/{1 / ratio:.0f}" if ratio < 0.1 else f"{ratio:.2f}x"


def under(what: str, seconds: float, limit: float) -> Row:
    return Row(what, duration(seconds), target=f"under {limit:g} s", met=seconds < limit)


def none(what: str, count: int) -> Row:
    return Row(what, str(count), target="0", met=count == 0)


def render(rows: list[Row]) -> str:
    verdicts = {True: "met", False: "**missed**", None: ""}
    lines = ["| What | Figure | Floor or rival | Ratio | Target | Result |", "|---|---|---|---|---|---|"]
    for row in rows:
        cells = [row.what, row.figure, row.floor, row.ratio, row.target, verdicts[row.met]]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
