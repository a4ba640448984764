"""What a first setup makes, and what status, render and the dry runs say about it."""

import base64
import json
import re

import pytest

from harness.blueprint import claim
from harness.condition import (
    FRONT,
    OUR_KINDS,
    association,
    brain_pod,
    namespace_exists,
    role_policy,
    states,
    token,
    token_flag,
    warm_pods,
    without_writes,
)
from harness.mcp import Mcp
from harness.shell import apply, kubectl
from standins.control import Rule

pytestmark = pytest.mark.ordinary_hands

ACTIONS = ["bedrock:InvokeModel", "bedrock:InvokeModelWithResponseStream"]
PROFILE = "arn:aws:bedrock:us-west-2:111122223333:inference-profile/us.anthropic.claude-sonnet-5-5"
RESOURCES = [
    *("namespace", "iam-role", "association", "service-account", "role", "role-binding"),
    *("token", "template", "pool", "brain"),
]


@pytest.fixture(scope="module")
def install(new_shared_install):
    install = new_shared_install(CLUSTER_NAME=FRONT)
    install.bh("setup")
    return install


def statements(document):
    return [{key: value for key, value in each.items() if key != "Sid"} for each in document["Statement"]]


def test_the_role_may_invoke_the_profile_and_its_models_only_through_it(install):
    models = [
        f"arn:aws:bedrock:{region}::foundation-model/anthropic.claude-sonnet-5-5"
        for region in ("us-east-1", "us-east-2", "us-west-2")
    ]
    through = {"StringEquals": {"bedrock:InferenceProfileArn": PROFILE}}
    assert statements(role_policy(install)) == [
        {"Effect": "Allow", "Action": ACTIONS, "Resource": PROFILE},
        {"Effect": "Allow", "Action": ACTIONS, "Resource": models, "Condition": through},
    ]
    iam = install.aws("iam")
    assert iam.list_role_policies(RoleName=install.role)["PolicyNames"] == ["bedrock-invoke"]
    assert iam.list_attached_role_policies(RoleName=install.role)["AttachedPolicies"] == []


def test_the_role_trusts_only_this_cluster_namespace_and_service_account(install):
    role = install.aws("iam").get_role(RoleName=install.role)["Role"]
    only = {
        "aws:RequestTag/eks-cluster-arn": f"arn:aws:eks:us-west-2:111122223333:cluster/{FRONT}",
        "aws:RequestTag/kubernetes-namespace": install.namespace,
        "aws:RequestTag/kubernetes-service-account": "brain",
    }
    assert statements(role["AssumeRolePolicyDocument"]) == [
        {
            "Effect": "Allow",
            "Principal": {"Service": "pods.eks.amazonaws.com"},
            "Action": ["sts:AssumeRole", "sts:TagSession"],
            "Condition": {"StringEquals": only},
        }
    ]


def test_everything_is_marked_by_the_call_that_creates_it(install):
    tags = {
        "ManagedBy": "brain-and-hands",
        "brain-and-hands/install": f"us-west-2/{FRONT}/{install.namespace}",
    }
    role = install.aws("iam").get_role(RoleName=install.role)["Role"]
    assert {tag["Key"]: tag["Value"] for tag in role["Tags"]} == association(install)["tags"] == tags
    assert not [call for call in install.control.writes() if "Tag" in call.operation]
    labels = f"app.kubernetes.io/managed-by=brain-and-hands,brain-and-hands/install={install.namespace}"
    assert len(install.get(OUR_KINDS, "-l", labels)["items"]) == 7
    assert kubectl("get", "namespaces", "-l", labels, "-o", "name") == f"namespace/{install.namespace}\n"


def test_only_the_brain_mounts_the_token_and_the_hands_get_its_digest(install):
    assert len(base64.b64decode(token(install), validate=True)) == 32
    brain, [hands] = brain_pod(install), warm_pods(install)
    assert "hands-token" in [each.get("secret", {}).get("secretName") for each in brain["spec"]["volumes"]]
    assert "hands-token" not in json.dumps(hands["spec"])
    assert token_flag(install) in hands["spec"]["containers"][0]["command"]
    assert token(install).decode() not in json.dumps([brain, hands])


def test_both_pods_run_without_root_or_capabilities_on_a_read_only_root(install):
    for pod in (brain_pod(install), *warm_pods(install)):
        assert pod["spec"]["securityContext"]["runAsNonRoot"] is True
        for container in pod["spec"]["containers"] + pod["spec"].get("initContainers", []):
            assert container["securityContext"] == {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": True,
            }


def test_a_second_setup_writes_nothing(install):
    result = without_writes(install, "setup", "--output", "json")
    assert result.json["steps"] == []


def test_a_policy_that_iam_respells_is_not_drift(install):
    original = role_policy(install)
    split = [
        {**statement, "Action": action, "Sid": f"S{index}{len(action)}"}
        for index, statement in enumerate(reversed(original["Statement"]))
        for action in reversed(ACTIONS)
    ]
    place = {"RoleName": install.role, "PolicyName": "bedrock-invoke"}
    install.aws("iam").put_role_policy(**place, PolicyDocument=json.dumps({**original, "Statement": split}))
    try:
        without_writes(install, "setup")
    finally:
        install.aws("iam").put_role_policy(**place, PolicyDocument=json.dumps(original))


@pytest.mark.parametrize("command", ["setup --dry-run", "cleanup --dry-run", "status", "doctor", "render"])
def test_a_command_that_only_looks_first_names_its_target_and_writes_nothing(install, command):
    result = without_writes(install, *command.split())
    assert result.err.splitlines()[0].split("▸ ")[1].split(" · ") == [
        *("account 111122223333", f"cluster {FRONT}", "context none"),
        *(f"namespace {install.namespace}", "region us-west-2"),
    ]
    assert token(install).decode() not in result.out + result.err
    assert base64.b64encode(token(install)).decode() not in result.out + result.err


def test_a_dry_run_of_setup_lists_what_it_would_create(new_install):
    install = new_install(CLUSTER_NAME=FRONT, BRAIN_IMAGE="")
    steps = without_writes(install, "setup", "--dry-run", "--output", "json").json["steps"]
    assert [step["resource"] for step in steps] == ["namespace", "repository", "image", *RESOURCES[1:]]
    assert {step["action"] for step in steps} == {"create"}
    assert re.search(f"create +IAM role {install.role}", without_writes(install, "setup", "--dry-run").out)
    assert not namespace_exists(install)


def test_a_dry_run_of_cleanup_lists_the_same_backwards(install):
    steps = without_writes(install, "cleanup", "--dry-run", "--output", "json").json["steps"]
    assert [(step["action"], step["resource"]) for step in steps] == [("delete", r) for r in RESOURCES[::-1]]


def test_render_prints_the_documents_and_manifests_that_setup_applies(install):
    rendered = install.bh("render", "--output", "json").json
    trust = install.aws("iam").get_role(RoleName=install.role)["Role"]["AssumeRolePolicyDocument"]
    assert (rendered["role_policy"], rendered["trust_policy"]) == (role_policy(install), trust)
    manifests = {each["kind"]: each for each in rendered["manifests"]}
    assert manifests["Secret"]["data"] == {"token": "<set by bh setup>"}
    assert manifests["Role"]["rules"] == install.get("role", "brain")["rules"]
    parsed = install.kubectl(
        "create", "--dry-run=client", "-o", "name", "-f", "-", stdin=install.bh("render", "manifests").out
    )
    assert len(parsed.split()) == len(manifests) == 8


def test_render_hides_a_models_key(new_install):
    install = new_install(PLATFORM="kubernetes", KUBE_CONTEXT="lab", ANTHROPIC_API_KEY="lab-anthropic-key")
    out = install.bh("render").out
    assert "model-key" in out
    assert "lab-anthropic-key" not in out and base64.b64encode(b"lab-anthropic-key").decode() not in out


def test_status_shows_a_healthy_install_and_an_absent_one(install, new_install):
    report = install.bh("status", "--output", "json")
    assert states(report) == dict.fromkeys(RESOURCES, "present")
    assert (report.json["pool"], report.json["claims"]) == ({"ready": 1, "size": 1}, [])
    assert report.json["brain"] == {"pod": brain_pod(install)["metadata"]["name"], "ready": True}
    assert states(new_install().bh("status", "--output", "json")) == dict.fromkeys(RESOURCES, "absent")


def test_status_tells_drifted_foreign_and_undetermined_apart(install):
    install.kubectl("label", "role", "brain", "brain-and-hands/install=other", "--overwrite")
    try:
        unread = Rule("error", operation="GET secrets/hands-token", status=403)
        arguments = ["status", "--output", "json", "--bedrock-model-id=global.anthropic.claude-sonnet-5-5"]
        report = without_writes(install, *arguments, rules=[unread], code=3)
    finally:
        install.kubectl(
            "label", "role", "brain", f"brain-and-hands/install={install.namespace}", "--overwrite"
        )
    seen = states(report)
    assert [seen[each] for each in ("iam-role", "role", "token", "role-binding")] == [
        *("drifted", "foreign", "undetermined", "present")
    ]
    assert "drifted" not in (seen["template"], seen["brain"]), "they cannot be judged without the token"


def test_status_says_when_the_cluster_does_not_exist(new_install):
    result = new_install(CLUSTER_NAME="mistyped").bh("status", code=None)
    assert "no EKS cluster mistyped" in result.err
    assert "next: bh setup" not in result.err


def test_status_shows_live_claims_with_age_and_expiry(install):
    apply(claim(install, "endless"))
    try:
        with Mcp.in_brain(install) as mcp:
            name = mcp.create(shutdown_after_seconds=280)
            claims = {each["name"]: each for each in install.bh("status", "--output", "json").json["claims"]}
            text = install.bh("status").out
    finally:
        install.kubectl("delete", "sandboxclaims", "--all")
    assert claims[name]["state"] == "ready"
    assert 0 < claims[name]["expires_in_seconds"] <= 280
    assert 0 <= claims[name]["age_seconds"] < 280
    assert claims["endless"]["expires_in_seconds"] is None
    assert re.search(r"^endless .* never$", text, re.MULTILINE) and name in text


@pytest.mark.parametrize("setting", ["BRAIN_IMAGE", "SANDBOXD_IMAGE"])
def test_a_pod_that_does_not_start_has_its_events_shown(new_install, setting):
    install = new_install(**{setting: "127.0.0.1:5000/lab/missing:1"})
    # The other pod may be the first to be late on a busy machine.
    for _ in range(10):
        result = install.bh("setup", code=1, WAIT_TIMEOUT="6")
        if "Failed to pull image" in result.err:
            break
    assert re.search(r'Failed: Failed to pull image "127.0.0.1:5000/lab/missing:1"', result.err)
    assert "waited 6 s for" in result.err
