"""`bh cleanup` beside Kubernetes removing a twin of the install, with no AWS and no checks."""

import time
from concurrent.futures import ThreadPoolExecutor

from harness.install import Install

from . import api
from .rig import Rig
from .sampling import take_turns, timed
from .table import Row, compared, none


def watch_pods(install: Install) -> api.Watch:
    return api.Watch(f"/api/v1/namespaces/{install.namespace}/pods")


def by_kubernetes(install: Install, pods_first: bool) -> float:
    """Deleting the namespace removes its pods too, but it can be slow to notice that they are gone."""
    scope, connection = f"/namespaces/{install.namespace}", api.connect()
    names = [pod["metadata"]["name"] for pod in install.get("pods")["items"]]

    def await_gone(watch: api.Watch, name: str) -> None:
        watch.first(lambda event: event.kind == "DELETED" and event.item["metadata"]["name"] == name)

    with watch_pods(install) as pods, api.Watch("/api/v1/namespaces") as namespaces:
        started = time.perf_counter()
        if pods_first:
            api.send(connection, "DELETE", f"/apis/apps/v1{scope}/deployments")
            api.send(
                connection, "DELETE", f"/apis/extensions.agents.x-k8s.io/v1beta1{scope}/sandboxwarmpools"
            )
            for name in names:
                await_gone(pods, name)
        api.send(connection, "DELETE", f"/api/v1{scope}")
        await_gone(namespaces, install.namespace)
        seconds = time.perf_counter() - started
    install.bh("cleanup", "--yes")
    return seconds


def was_killed(pod: api.Event) -> bool:
    """The kubelet sends SIGKILL only when the grace period is over."""
    states = [container["state"] for container in pod.item["status"]["containerStatuses"]]
    return any(state.get("terminated", {}).get("exitCode", 137) == 137 for state in states)


def measure(rig: Rig) -> list[Row]:
    rounds, image = rig.count(2), rig.brain_image()
    twins = [rig.new_install(BRAIN_IMAGE=image) for _ in range(3 * rounds)]
    with ThreadPoolExecutor(len(twins)) as pool:
        list(pool.map(lambda twin: twin.bh("setup"), twins))
    ended: list[api.Event] = []

    def ours() -> float:
        install = twins.pop()
        with watch_pods(install) as pods:
            seconds = timed(lambda: install.bh("cleanup", "--yes"))
        ended.extend(event for event in pods.events if event.kind == "DELETED")
        assert install.leftovers() == []
        return seconds

    bh, *floors = take_turns(
        rounds, ours, lambda: by_kubernetes(twins.pop(), True), lambda: by_kubernetes(twins.pop(), False)
    )
    assert len(ended) == 2 * rounds
    floor = min(floors, key=lambda samples: samples.median)
    return [
        compared("`cleanup`", bh, "Kubernetes removing the pods and the namespace", floor, 1.3),
        none("Pods that waited out their grace period", sum(map(was_killed, ended))),
    ]
