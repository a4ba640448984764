"""An install that the blueprint's scripts made is adopted or removed.

Such installs see each other, so these tests stay in one group and wait for their namespaces to go.
"""

import pytest

from harness.blueprint import TOKEN, claim, install_by_hand
from harness.condition import (
    FRONT,
    assert_cleans_up,
    assert_healthy,
    association,
    brain_pod,
    namespace_exists,
    role_policy,
    states,
    token,
    without_writes,
)
from harness.crashes import crash_at_each_write
from harness.shell import apply, kubectl


@pytest.fixture
def by_hand(new_install):
    made = []

    def make(**settings):
        made.append(new_install(CLUSTER_NAME=FRONT, **settings))
        install_by_hand(made[-1])
        return made[-1]

    yield make
    kubectl("delete", "namespace", "--ignore-not-found", *(install.namespace for install in made))


def assert_adopted(install):
    assert token(install) == TOKEN.encode()
    assert "*" not in [statement["Resource"] for statement in role_policy(install)["Statement"]]
    assert [container["name"] for container in brain_pod(install)["spec"]["containers"]] == ["brain"]
    assert_healthy(install)
    without_writes(install, "setup")


def test_setup_adopts_it_with_its_token_and_its_live_claims(by_hand):
    install = by_hand(BRAIN_IMAGE="")
    apply(claim(install, "sandbox-claim-0a1b2c3d"))
    before = association(install)["associationId"]
    assert set(states(install.bh("status", "--output", "json")).values()) == {"drifted", "absent"}
    install.bh("setup")
    assert association(install)["associationId"] == before
    assert_adopted(install)
    assert_cleans_up(install)


@pytest.mark.slow
def test_adoption_gets_past_a_crash_at_each_write(by_hand):
    install = by_hand()
    assert {"TagRole", "TagResource"} <= crash_at_each_write(install, ["setup"], "killed")
    assert_adopted(install)


@pytest.mark.slow
def test_cleanup_removes_it_despite_a_crash_at_each_write(by_hand):
    install = by_hand(BRAIN_IMAGE="")
    apply(claim(install, "sandbox-claim-0a1b2c3d"))
    struck = crash_at_each_write(install, ["cleanup", "--yes"], "killed")
    assert {"DeleteRole", "DeleteRepository", "DeletePodIdentityAssociation"} <= struck
    assert set(states(install.bh("status", "--output", "json")).values()) == {"absent"}
    assert not namespace_exists(install)
