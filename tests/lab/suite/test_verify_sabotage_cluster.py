"""Sabotage of what the whole cluster shares."""

import os
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.admin import Admin
from harness.sabotage import Table
from harness.shell import eventually, kubectl, run
from harness.verdicts import verify

pytestmark = pytest.mark.exclusive
table = Table()


def switch_enforcement(admin, mode):
    switch = str(Path(os.environ["LAB_REPO"], "tests/lab/enforcement"))
    admin.undo.callback(run, switch, "on")
    run(switch, mode)


def serve(admin, port, **spec):
    container = {
        "name": "agent",
        "image": os.environ["HANDS_IMAGE"],
        "command": ["python3", "-m", "http.server", "--directory", "/srv", str(port)],
        "readinessProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1},
    }
    spec |= {"containers": [container], "terminationGracePeriodSeconds": 0}
    admin.create_object("v1", "Pod", "agent", spec=spec)
    admin.kubectl("label", "pod/agent", "app=agent")
    admin.kubectl("wait", "--for=condition=Ready", "--timeout=120s", "pod/agent")


@table.row("network.node", saying="port 9123 of the node answers the hands: the pod t-", spares="network.tcp")
def agent_on_the_network_of_an_open_node(admin):
    switch_enforcement(admin, "vpc-cni")
    serve(admin, 9123, hostNetwork=True)


@table.row("network.node", saying="port 30123 of the node answers the hands: the Service t-")
def node_port_on_an_open_node(admin):
    switch_enforcement(admin, "vpc-cni")
    serve(admin, 8000)
    spec = {"type": "NodePort", "selector": {"app": "agent"}, "ports": [{"port": 8000, "nodePort": 30123}]}
    admin.create_object("v1", "Service", "agent", spec=spec)
    eventually("the NodePort", lambda: is_open("10.244.0.1", 30123))


def is_open(host, port):
    with socket.socket() as probe:
        probe.settimeout(2)
        return probe.connect_ex((host, port)) == 0


@table.row(
    "network.dns network.tcp network.udp network.api network.brain network.stranger",
    saying="from the hands: answered",
    spares="network.policies",
)
def enforcement_stopped_while_its_setting_says_true(admin):
    switch_enforcement(admin, "off")
    assert '"true"' in kubectl(
        "-n", "kube-system", "get", "configmap", "amazon-vpc-cni", "-o", "jsonpath={.data}"
    )


@table.row("rbac.questions rbac.rules", saying="ClusterRoleBinding everyone-")
def every_service_account_is_an_admin(admin):
    binding = admin.unique("everyone")
    admin.create(
        "clusterrolebinding", binding, "--clusterrole=cluster-admin", "--group=system:serviceaccounts"
    )


@table.row("credentials.metadata", saying="HTTP 200 for the list of roles")
def metadata_endpoint_is_open_and_has_a_role(admin):
    admin.network_policy({"matchLabels": {"app": "hands"}}, egress=[{}])
    admin.undo.callback(admin.install.control.metadata_role, None)
    admin.install.control.metadata_role("node")


TURNED_RED = table.turned_red()


@pytest.mark.parametrize("sabotage", table, ids=str)
def test_verify_fails_until_it_is_repaired(victim, sabotage):
    victim.suffer(sabotage)


def test_an_open_node_with_only_its_own_services_is_a_limit_and_no_failure(victim):
    install = victim.healthy()
    with ExitStack() as undo:
        switch_enforcement(Admin(install, undo), "vpc-cni")
        report = verify(install, "--only", "network").expect_success()
    assert "Port 10250 of the node answers the hands: the kubelet." in report.result.json["not_limited"]
    assert "request for the node's pods with HTTP 401" in report.evidence("pass")
