"""A check that nothing can turn red proves nothing."""

from importlib import import_module
from pathlib import Path

from harness.verdicts import listed

MODULES = [path.stem for path in Path(__file__).parent.glob("test_verify*.py")]


def gathered(name):
    return [item for module in MODULES for item in getattr(import_module(module), name, ())]


def test_every_check_is_turned_red_by_a_sabotage(new_install):
    assert set(gathered("TURNED_RED")) == set(listed(new_install()))


def test_every_sabotage_names_real_checks_and_the_evidence_that_it_expects(new_install):
    """An empty `saying` is in any evidence, so such a row would accept a failure for the wrong reason."""
    checks = set(listed(new_install()))
    for sabotage in gathered("table"):
        fails, spares = set(sabotage.fails.split()), set(sabotage.spares.split())
        assert fails and fails | spares <= checks and not fails & spares, str(sabotage)
        assert sabotage.saying.strip(), str(sabotage)
