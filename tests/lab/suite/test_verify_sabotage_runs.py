"""Sabotage of what keeps a run from approving its own calls, and the brain from the store."""

import pytest

from harness.admin import add
from harness.sabotage import Table

pytestmark = pytest.mark.ordinary_hands
table = Table()


@pytest.fixture(scope="module")
def victim_settings():
    keys = {"RUNS_ACCESS_KEY_ID": "AKIAUNUSED", "RUNS_SECRET_ACCESS_KEY": "dummy"}
    return {"DETACHED_RUNS": "on", "STORE": "s3://lab/unused", **keys}


@table.row("runs.rights", saying="patch pods in", spares="rbac.rules")
def run_may_approve(admin):
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["patch"]}
    admin.patch("role/runner", add("/rules/-", rule))


@table.row("runs.rights", saying="runs have the ServiceAccount brain")
def run_has_the_brains_identity(admin):
    admin.patch("cronjob/runner", add("/spec/jobTemplate/spec/template/spec/serviceAccountName", "brain"))


TURNED_RED = table.turned_red()


@pytest.mark.parametrize("sabotage", table, ids=str)
def test_verify_fails_until_it_is_repaired(victim, sabotage):
    victim.suffer(sabotage)
