"""Sabotage of what the whole cluster shares."""

import os
from pathlib import Path

import pytest

from harness.sabotage import Table
from harness.shell import kubectl, run

pytestmark = pytest.mark.exclusive
table = Table()


@table.row(
    "network.dns network.tcp network.udp network.api network.brain network.stranger",
    saying="from the hands: answered",
    spares="network.policies",
)
def enforcement_stopped_while_its_setting_says_true(admin):
    switch = str(Path(os.environ["LAB_REPO"], "tests/lab/enforcement"))
    admin.undo.callback(run, switch, "on")
    run(switch, "off")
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
