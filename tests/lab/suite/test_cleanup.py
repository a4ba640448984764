"""cleanup asks, goes in a safe order, and says so when something stays."""

import os
import pty
import subprocess

import pytest

from harness.blueprint import manifest
from harness.condition import (
    FRONT,
    assert_cleans_up,
    assert_healthy,
    patch,
    warm_pods,
    without_writes,
)
from harness.crashes import crash
from harness.install import finish
from harness.mcp import Mcp
from harness.shell import apply, eventually, kubectl
from standins.control import Rule
from standins.leftovers import aws_leftovers

pytestmark = pytest.mark.ordinary_hands

HOLD = {"metadata": {"finalizers": ["lab.test/hold"]}}
RELEASE = {"metadata": {"finalizers": None}}


def without_pods(install):
    """The namespace and the role."""
    install.control.add_rule(Rule("hang", operation="POST secrets"))
    stop = install.control.add_rule(Rule("hang", operation="CreatePodIdentityAssociation"))
    process = install.start("setup")
    try:
        install.control.wait_fired(stop)
    finally:
        process.kill()
    finish(process)
    install.control.clear_rules()
    install.control.reset_calls()
    return install


def answer_on_a_terminal(install, answer):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment = install.environment(NO_COLOR="1")
    process = subprocess.Popen([install.binary, "cleanup"], env=environment, cwd=install.folder, **streams)
    os.close(theirs)
    try:
        shown = b""
        while b"[y/N]" not in shown:
            shown += os.read(ours, 4096)
        assert install.control.writes() == []
        os.write(ours, answer)
        return process.wait(300), shown.decode()
    finally:
        process.kill()
        os.close(ours)


def test_cleanup_needs_yes_without_a_terminal_and_asks_on_one(new_install):
    install = without_pods(new_install(CLUSTER_NAME=FRONT))
    assert "bh cleanup --yes" in install.bh("cleanup", code=2, stdin="y\n").err
    for refusal in (b"n\n", b"\n", b"\x04"):
        assert answer_on_a_terminal(install, refusal)[0] == 1
    code, shown = answer_on_a_terminal(install, b"y\n")
    assert code == 0
    assert f"IAM role {install.role}" in shown and f"Namespace {install.namespace}" in shown
    assert install.leftovers() == []


def test_the_network_policy_outlives_the_last_hands_pod(new_install):
    install = new_install(CLUSTER_NAME=FRONT)
    install.bh("setup")
    [pod] = [f"pod/{pod['metadata']['name']}" for pod in warm_pods(install)]
    with Mcp.in_brain(install) as mcp:
        mcp.create()
        patch(install, pod, HOLD)
    try:
        # On a busy machine, the short deadline can pass at an earlier wait.
        eventually(
            "cleanup to name the pod",
            lambda: pod.removeprefix("pod/") in install.bh("cleanup", "--yes", code=1, WAIT_TIMEOUT="5").err,
        )
        [policy] = install.get("networkpolicies")["items"]
        assert "deletionTimestamp" not in policy["metadata"]
        assert "DELETE sandboxtemplates/hands" not in [call.operation for call in install.control.writes()]
        assert aws_leftovers(install.namespace) == []
    finally:
        patch(install, pod, RELEASE)
    assert_cleans_up(install)


def test_a_namespace_stuck_terminating_is_reported_and_its_finalizers_are_left(new_install):
    install = without_pods(new_install(CLUSTER_NAME=FRONT))
    ours = manifest(install, "v1", "ConfigMap", "stuck")
    ours["metadata"] |= HOLD["metadata"] | {
        "labels": install.get("namespace", install.namespace)["metadata"]["labels"]
    }
    apply(ours)
    try:
        eventually(
            "cleanup to name what holds the namespace",
            lambda: "lab.test/hold" in install.bh("cleanup", "--yes", code=1, WAIT_TIMEOUT="2").err,
        )
        result = without_writes(install, "setup", code=1, WAIT_TIMEOUT="2")
        assert "NamespaceFinalizersRemaining" in result.err
        assert f"waiting for Namespace {install.namespace}" in result.err
        assert install.get("configmap", "stuck")["metadata"]["finalizers"] == ["lab.test/hold"]
    finally:
        patch(install, "configmap/stuck", RELEASE)
    assert_cleans_up(install)


def test_setup_starts_afresh_once_a_namespace_deleted_by_hand_is_gone(new_install):
    install = new_install(CLUSTER_NAME=FRONT, WAIT_TIMEOUT="90")
    crash(install, ["setup"], "killed", "PATCH deployments/brain.*")
    kubectl("delete", "namespace", install.namespace, "--wait=false")
    install.bh("setup")
    assert_healthy(install)
