"""Setup under a quota, a LimitRange, Pod Security and a mutating webhook."""

from contextlib import ExitStack

import pytest

from harness import webhook
from harness.admin import Admin
from harness.condition import FRONT, assert_healthy, brain_pod, patch, states, warm_pods, without_writes
from harness.shell import eventually, kubectl

pytestmark = pytest.mark.ordinary_hands


@pytest.fixture(scope="module")
def install(new_shared_install):
    install = new_shared_install(CLUSTER_NAME=FRONT)
    install.bh("setup")
    kubectl("label", "namespace", install.namespace, "pod-security.kubernetes.io/enforce=restricted")
    return install


@pytest.fixture
def admin(install):
    with ExitStack() as undo:
        yield Admin(install, undo)


def test_a_quota_with_no_room_to_spare_allows_new_pods_but_no_larger_ones(install, admin):
    admin.create("quota", "team", "--hard=limits.cpu=4,limits.memory=99Gi")
    eventually("the quota to be counted", lambda: install.get("quota", "team").get("status", {}).get("used"))
    refused = without_writes(install, "setup", code=1, BRAIN_CPU_LIMIT="3").err
    assert "the quota team allows 4" in refused and "BRAIN_CPU_LIMIT" in refused

    old_brain = brain_pod(install)["metadata"]["name"]
    assert "the old one stops first" in install.bh("setup", "--rotate-token").err
    assert brain_pod(install)["metadata"]["name"] != old_brain

    # The controller cannot replace this pod, and says so only in its log.
    patch(install, "quota/team", {"spec": {"hard": {"limits.cpu": "3"}}})
    eventually("the lower quota", lambda: install.get("quota", "team")["status"]["hard"]["limits.cpu"] == "3")
    install.kubectl("delete", "pod", warm_pods(install)[0]["metadata"]["name"])
    assert "would refuse the hands' pods" in install.bh("setup", code=1).err
    patch(install, "quota/team", {"spec": {"hard": {"limits.cpu": "9"}}})
    install.bh("setup")


def test_a_limit_range_is_met_by_settings_and_by_the_probe_pods_themselves(install, admin):
    bounds = {"type": "Container", "min": {"cpu": "10m", "memory": "32Mi"}, "max": {"cpu": "1"}}
    admin.create_object("v1", "LimitRange", "team", spec={"limits": [bounds]})
    refused = without_writes(install, "setup", "--rotate-token", code=1, BRAIN_CPU_LIMIT="1").err
    assert "maximum cpu usage per Container is 1" in refused and "HANDS_CPU_LIMIT" in refused
    # With this enforcer, setup starts probe pods.
    install.bh("setup", HANDS_CPU_LIMIT="1", BRAIN_CPU_LIMIT="1", NETWORK_POLICY_ENFORCER="other")


def test_a_webhooks_changes_are_not_drift_and_an_edit_still_is(install):
    with webhook.rewriting(install.namespace):
        install.bh("setup", "--rotate-token")
        assert brain_pod(install)["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "15m"
        [warm] = warm_pods(install)
        assert warm["spec"]["hostAliases"]
        assert warm["spec"]["containers"][0]["resources"]["requests"]["memory"] == "48Mi"
        without_writes(install, "setup")
        assert "has the same digest" in install.bh("verify", "--only", "brain.image", "--output", "json").out

        patch(install, "sandboxtemplate/hands", {"spec": {"networkPolicyManagement": "Unmanaged"}})
        assert states(install.bh("status", "--output", "json"))["template"] == "drifted"
        install.bh("setup")
        assert_healthy(install)


def test_a_sandbox_that_no_node_can_take_is_said_to_wait_for_one(install):
    nowhere = {"HANDS_NODE_SELECTOR": "pool=none"}
    # Setup reports the first wait that runs out, and on a busy machine that may be the wait for the brain.
    eventually(
        "setup to name the missing node",
        lambda: "waiting for a node" in install.bh("setup", code=1, WAIT_TIMEOUT="5s", **nowhere).err,
    )
    install.kubectl("rollout", "status", "deployment/brain")

    def run_says_why_it_waited():
        failed = install.bh("run", "--", "true", code=None, WAIT_TIMEOUT="12s").err
        return "a sandbox is waiting for a node" in failed and "it was waiting for a node" in failed

    eventually("bh run to name the missing node", run_says_why_it_waited)
