"""A check that nothing can turn red proves nothing."""

from importlib import import_module
from pathlib import Path

from harness.verdicts import listed

MODULES = [path.stem for path in Path(__file__).parent.glob("test_verify*.py")]


def gathered(name):
    return [item for module in MODULES for item in getattr(import_module(module), name, ())]


def test_every_check_is_turned_red_by_a_sabotage(new_install):
    assert set(gathered("TURNED_RED")) == set(listed(new_install()))


def test_there_are_at_least_thirty_sabotages():
    assert len({str(sabotage) for sabotage in gathered("table")}) >= 30
