"""Each write goes wrong in each manner, one after the other in one install."""

import json

import pytest

from harness.blueprint import WIDE_POLICY, claim
from harness.condition import (
    FRONT,
    assert_cleans_up,
    assert_healthy,
    association,
    namespace_exists,
    patch,
    role_policy,
    token,
)
from harness.crashes import MANNERS, crash, crash_at_each_write
from harness.shell import apply

pytestmark = pytest.mark.ordinary_hands


def leave_a_claim(install):
    ours = claim(install, "left")
    ours["metadata"]["labels"] = install.get("sandboxtemplate", "hands")["metadata"]["labels"]
    apply(ours)


# Refused writes can wait for the slow tier, because `cargo test` refuses each write against mocks.
@pytest.mark.parametrize(
    "manner", [pytest.param(each, marks=pytest.mark.slow if each == "fails" else []) for each in MANNERS]
)
def test_setup_and_cleanup_get_past_a_crash_at_each_write(new_install, manner):
    install = new_install(CLUSTER_NAME=FRONT)
    struck = crash_at_each_write(install, ["setup"], manner)
    assert struck >= {"CreateRole", "CreatePodIdentityAssociation", "POST secrets", "PATCH deployments/brain"}
    assert_healthy(install)

    leave_a_claim(install)
    struck = crash_at_each_write(install, ["cleanup", "--yes"], manner)
    assert struck >= {"DeleteRole", "DELETE sandboxclaims/left", f"DELETE namespaces/{install.namespace}"}
    assert install.leftovers() == []
    assert not namespace_exists(install)


@pytest.mark.parametrize(
    "manner", [pytest.param(each, marks=[] if each == "killed" else pytest.mark.slow) for each in MANNERS]
)
def test_a_repair_with_a_new_token_gets_past_a_crash_at_each_write(new_install, manner):
    install = new_install(CLUSTER_NAME=FRONT)
    install.bh("setup")
    old_token, policy = token(install), role_policy(install)
    spoil(install)

    crash(install, ["setup", "--rotate-token"], manner, "PATCH secrets/.*")
    struck = crash_at_each_write(install, ["setup"], manner)

    assert "PATCH deployments/brain" in struck
    assert (token(install) == old_token) == (manner == "fails")
    assert role_policy(install) == policy
    assert "hostAliases" not in install.get("deployment", "brain")["spec"]["template"]["spec"]
    assert install.get("rolebinding", "brain")["roleRef"]["name"] == "brain"
    assert_healthy(install)


def spoil(install):
    install.aws("iam").put_role_policy(
        RoleName=install.role, PolicyName="bedrock-invoke", PolicyDocument=json.dumps(WIDE_POLICY)
    )
    aliases = {"hostAliases": [{"ip": "10.100.0.2", "hostnames": ["elsewhere.lab.test"]}]}
    patch(install, "deployment/brain", {"spec": {"template": {"spec": aliases}}})
    binding = install.get("rolebinding", "brain")
    install.kubectl("delete", "rolebinding", "brain")
    binding["metadata"] = {key: binding["metadata"][key] for key in ("name", "namespace", "labels")}
    binding["roleRef"]["name"] = "another"
    apply(binding)


@pytest.mark.slow
def test_a_role_made_again_gets_a_new_association_despite_a_crash(new_install):
    install = new_install(CLUSTER_NAME=FRONT)
    crash(install, ["setup"], "killed", "CreatePodIdentityAssociation")
    old = association(install)["associationId"]
    install.aws("iam").delete_role_policy(RoleName=install.role, PolicyName="bedrock-invoke")
    install.aws("iam").delete_role(RoleName=install.role)

    crash(install, ["setup"], "killed", "CreateRole")
    install.bh("setup")

    assert association(install)["associationId"] != old
    assert_cleans_up(install)
