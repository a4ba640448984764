"""Somebody else's sandbox stays running and confined through a cleanup."""

from harness.blueprint import (
    claim,
)
from harness.condition import (
    FRONT,
)
from harness.shell import apply
from standins.leftovers import aws_leftovers


def test_somebody_elses_claim_keeps_its_pod_and_its_network_policy(new_install):
    install = new_install(CLUSTER_NAME=FRONT)
    install.bh("setup")
    apply(claim(install, "theirs"))
    install.kubectl("wait", "sandboxclaim/theirs", "--for=condition=Ready", "--timeout=120s")
    assert "theirs" in install.bh("cleanup", "--yes", code=1).err
    install.kubectl("wait", "sandboxclaim/theirs", "--for=condition=Ready", "--timeout=5s")
    assert len(install.get("networkpolicies")["items"]) == 1
    assert aws_leftovers(install.namespace) == []
