"""A full `bh verify`, which must pass."""

from .rig import Rig
from .sampling import timed
from .table import Row, under


def measure(rig: Rig) -> list[Row]:
    return [under("`verify`, every check", timed(lambda: rig.install.bh("verify")), 25)]
