"""`bh setup` from nothing, and with nothing to do."""

from .rig import Rig
from .sampling import Samples, timed
from .table import Row, compared, duration, none, under


def measure(rig: Rig) -> list[Row]:
    cold, install = rig.cold, rig.install
    parts = f"build and push ({duration(cold.image)}), then brain start ({duration(cold.brain_start)})"
    again = Samples(timed(lambda: install.bh("setup")) for _ in range(rig.count(5)))

    # The proxy that records Kubernetes calls adds time, so writes are counted in a run of their own.
    cluster = install.settings["CLUSTER_NAME"]
    direct, proxy = (
        install.aws("eks").describe_cluster(name=name)["cluster"] for name in (cluster, "lab-front")
    )
    install.control.reset_calls()
    install.control.alter_cluster(cluster, endpoint=proxy["endpoint"])
    try:
        install.bh("setup")
    finally:
        install.control.alter_cluster(cluster, endpoint=direct["endpoint"])
    assert any(call.operation.startswith("GET deployments") for call in install.control.calls())
    return [
        compared("`setup`, cold", cold.seconds, parts, cold.image + cold.brain_start, 1.2),
        under("`setup`, nothing to do", again, 1),
        none("Its writes to AWS and Kubernetes", len(install.control.writes())),
    ]
