"""The install that the benchmarks share."""

import json
import secrets
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness.install import Install
from harness.shell import eventually, kubectl
from standins.control import Cluster

from .api import Watch, is_ready


@dataclass
class ColdSetup:
    seconds: float
    image: float
    brain_start: float


class Rig:
    # The image is built once per lab, so the shared install's own setup is the one cold sample.
    cold: ColdSetup

    def __init__(self, binary: Path, quick: bool) -> None:
        self.binary = binary
        self.quick = quick
        # A name of its own for the lab's cluster, whose endpoint a benchmark may change.
        self.cluster = Cluster(f"bench-{secrets.token_hex(4)}")
        self.install = self.new_install(CLUSTER_NAME=self.cluster.name, WAIT_TIMEOUT="600")
        self.install.control.add_cluster(self.cluster)

    def count(self, full: int, quick: int = 1) -> int:
        return quick if self.quick else full

    def new_install(self, **settings: str) -> Install:
        return Install(self.binary, Path(tempfile.mkdtemp(dir=self.binary.parent)), **settings)

    def set_up(self) -> None:
        scope = f"/namespaces/{self.install.namespace}"
        with (
            Watch(f"/apis/apps/v1{scope}/deployments") as deployments,
            Watch(f"/api/v1{scope}/pods", "app=brain") as pods,
        ):
            started = time.perf_counter()
            setup = self.install.start("setup", "--output", "json")
            assert setup.stderr
            events = [(time.perf_counter(), json.loads(line)["message"]) for line in setup.stderr]
            assert setup.wait() == 0, events
            seconds = time.perf_counter() - started
            brain_start = pods.first(lambda event: is_ready(event.item)).at - deployments.first().at
        begun = next(
            at for at, text in events if text.startswith(("downloading Claude", "building the brain"))
        )
        pushed = next(at for at, text in events if text.startswith("pushed "))
        self.cold = ColdSetup(seconds, pushed - begun, brain_start)

    def brain_image(self) -> str:
        return str(self.install.get("deploy/brain")["spec"]["template"]["spec"]["containers"][0]["image"])

    def settle(self, warm: int = 1) -> None:
        """Waits until no pod boots or stops, which would take the processor from the next sample."""
        kinds = ["Pod"] * (1 + warm) + ["Sandbox"] * warm

        def quiet() -> bool:
            found = self.install.get("pods,sandboxes,sandboxclaims")["items"]
            steady = all(is_ready(each) and "deletionTimestamp" not in each["metadata"] for each in found)
            return steady and sorted(each["kind"] for each in found) == kinds

        eventually("the brain and the warm sandboxes, alone", quiet, seconds=600)
        eventually("namespaces to go", lambda: "Terminating" not in kubectl("get", "namespaces"), seconds=600)
