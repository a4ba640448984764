"""`bh setup` and `bh verify` of an install with five roles."""

from .rig import Rig
from .sampling import Samples, take_turns, timed
from .table import Row, compared, under

# With the default role, these make five.
NAMES = ["reader", "evaluator", "writer", "reviewer"]


def measure(rig: Rig) -> list[Row]:
    install = rig.install
    roles_file = install.folder / "bh.toml"

    def verify_with(names: list[str]) -> float:
        """The checks wait for a new pod as long as the install does, so it gets the default for this."""
        roles_file.write_text("".join(f"[roles.{name}]\n" for name in names))
        install.bh("setup", NETWORK_SETTLE_TIME="5s")
        rig.settle(warm=1 + len(names))
        return timed(lambda: install.bh("verify"))

    try:
        five, one = take_turns(rig.count(3), lambda: verify_with(NAMES), lambda: verify_with([]))
        roles_file.write_text("".join(f"[roles.{name}]\n" for name in NAMES))
        install.bh("setup")
        rig.settle(warm=1 + len(NAMES))
        again = Samples(timed(lambda: install.bh("setup")) for _ in range(rig.count(5)))
    finally:
        roles_file.unlink()
        install.bh("setup")
    return [
        under("`setup` with five roles, nothing to do", again, 1),
        compared("`verify` with five roles", five, "with one", one, 2),
    ]
