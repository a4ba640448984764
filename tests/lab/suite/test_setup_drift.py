"""setup repairs what it owns, and leaves no warm pod from an older template or with an older token."""

import json

import pytest

from harness.blueprint import TRUST, WIDE_POLICY
from harness.condition import (
    FRONT,
    assert_healthy,
    association,
    attempt,
    brain_pod,
    patch,
    role_policy,
    states,
    token,
    token_flag,
    unclaimed_pods,
    warm_pods,
    without_writes,
)
from harness.mcp import Mcp
from harness.shell import eventually

pytestmark = pytest.mark.ordinary_hands

ALIASES = {"hostAliases": [{"ip": "10.100.0.2", "hostnames": ["elsewhere.lab.test"]}]}
ANYONE = {"kind": "Group", "name": "somebody", "apiGroup": "rbac.authorization.k8s.io"}
EXEC = {"apiGroups": [""], "resources": ["pods/exec"], "verbs": ["create"]}
EDITS = {
    "egress added": ("template", "sandboxtemplate/hands", {"spec": {"networkPolicy": {"egress": [{}]}}}),
    "unmanaged": ("template", "sandboxtemplate/hands", {"spec": {"networkPolicyManagement": "Unmanaged"}}),
    "strategy removed": ("pool", "sandboxwarmpool/hands-pool", {"spec": {"updateStrategy": None}}),
    "rule replaced": ("role", "role/brain", {"rules": [EXEC]}),
    "subject replaced": ("role-binding", "rolebinding/brain", {"subjects": [ANYONE]}),
    "paused": ("brain", "deployment/brain", {"spec": {"paused": True}}),
    "no API token": ("service-account", "serviceaccount/brain", {"automountServiceAccountToken": False}),
}


@pytest.fixture(scope="module")
def install(new_shared_install):
    install = new_shared_install(CLUSTER_NAME=FRONT)
    install.bh("setup")
    return install


def body(install, target):
    return {key: value for key, value in install.get(target).items() if key not in ("metadata", "status")}


def unwell(install):
    seen = states(install.bh("status", "--output", "json"))
    return {resource: state for resource, state in seen.items() if state != "present"}


def repair(install):
    """Returns the writes of the repair, after which a further setup has nothing to do."""
    _, writes = attempt(install, "setup")
    without_writes(install, "setup")
    return writes


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_shows_as_drift_and_is_undone(install, edit):
    resource, target, change = EDITS[edit]
    before = body(install, target)
    patch(install, target, change)
    try:
        assert unwell(install) == {resource: "drifted"}
        writes = repair(install)
        assert body(install, target) == before
    except AssertionError:
        # The later tests share this install.
        install.kubectl("delete", target)
        install.bh("setup")
        raise
    assert {write.split("/")[0] for write in writes} == {f"PATCH {target.split('/')[0]}s"}


def test_what_others_add_to_metadata_or_restart_is_not_drift(install):
    install.kubectl("label", "deployment/brain", "team=blue")
    install.kubectl("annotate", "sandboxtemplate/hands", "note=kept")
    install.aws("iam").tag_role(RoleName=install.role, Tags=[{"Key": "CostCentre", "Value": "7"}])
    install.kubectl("rollout", "restart", "deployment/brain")
    without_writes(install, "setup")


def test_widened_iam_documents_are_narrowed_again(install):
    iam = install.aws("iam")

    def documents():
        return role_policy(install), iam.get_role(RoleName=install.role)["Role"]["AssumeRolePolicyDocument"]

    before = documents()
    iam.put_role_policy(
        RoleName=install.role, PolicyName="bedrock-invoke", PolicyDocument=json.dumps(WIDE_POLICY)
    )
    iam.update_assume_role_policy(RoleName=install.role, PolicyDocument=json.dumps(TRUST))
    assert unwell(install) == {"iam-role": "drifted"}
    assert repair(install) == ["UpdateAssumeRolePolicy", "PutRolePolicy"]
    assert documents() == before


@pytest.mark.parametrize(
    "extra",
    [{"disableSessionTags": True}, {"targetRoleArn": "arn:aws:iam::111122223333:role/another"}],
    ids=lambda extra: next(iter(extra)),
)
def test_an_association_that_gained_a_setting_is_replaced(install, extra):
    place = {"clusterName": FRONT, "associationId": association(install)["associationId"]}
    install.aws("eks").update_pod_identity_association(**place, **extra)
    assert unwell(install) == {"association": "drifted"}
    assert repair(install) == ["DeletePodIdentityAssociation", "CreatePodIdentityAssociation"]
    assert not association(install).get(*extra)


def test_a_deleted_token_is_replaced_everywhere(install):
    old = token(install)
    install.kubectl("delete", "secret/hands-token", "role/brain")
    assert unwell(install).items() >= {"token": "absent", "role": "absent"}.items()
    repair(install)
    assert token(install) != old
    assert_healthy(install)


def test_a_changed_setting_replaces_the_warm_pods(install):
    install.settings["HANDS_CPU"] = "0.02"
    repair(install)
    assert [pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] for pod in warm_pods(install)] == [
        "20m"
    ]


def test_no_warm_pod_keeps_a_field_that_was_added_to_the_template(install):
    patch(install, "sandboxtemplate/hands", {"spec": {"podTemplate": {"spec": ALIASES}}})

    def ready_with_the_field():
        pods = [pod for pod in warm_pods(install) if "hostAliases" in pod["spec"]]
        return (
            pods
            and len(unclaimed_pods(install)) == 1
            and install.get("sandboxwarmpool/hands-pool")["status"].get("readyReplicas")
        )

    eventually("a warm pod from the edited template", ready_with_the_field)
    install.bh("setup")
    live = warm_pods(install)
    assert [("hostAliases" in pod["spec"], pod["status"]["phase"]) for pod in live] == [(False, "Running")]


def test_rotation_leaves_the_old_token_only_with_live_claims_and_names_them(install):
    old, old_flag, old_brain = token(install), token_flag(install), brain_pod(install)["metadata"]["uid"]
    with Mcp.in_brain(install) as mcp:
        held = mcp.create()
        without_writes(install, "setup", "--rotate-token", "--dry-run")
        result = install.bh("setup", "--rotate-token")
    assert token(install) != old
    assert old_flag not in json.dumps([pod["spec"] for pod in unclaimed_pods(install)])
    assert brain_pod(install)["metadata"]["uid"] != old_brain
    assert f"the old token still opens 1 live claim, which the brain can no longer use: {held}" in result.err
    assert old.decode() not in result.err and token(install).decode() not in result.err
    assert_healthy(install)
