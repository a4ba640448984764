"""Every benchmark. Each is a module of this package with `measure(rig) -> list[Row]`."""

from collections.abc import Callable
from importlib import import_module

from .rig import Rig
from .table import Row

# In running order. True: it runs in the brain pod's network namespace, which alone can reach the hands.
BENCHMARKS = {
    "setup": False,
    "assembly": False,
    "start": True,
    "execute": True,
    "claim": True,
    "abandon": False,
    "verify": False,
    "roles": False,
    "cleanup": False,
    "transfer": False,
    "gateway": False,
    "agents": False,
    "policy": False,
    "runs": False,
    "sessions": True,
    "sessions_ordinary": False,
}


def load(name: str) -> Callable[[Rig], list[Row]]:
    measure: Callable[[Rig], list[Row]] = import_module(f"bench.{name}").measure
    return measure
