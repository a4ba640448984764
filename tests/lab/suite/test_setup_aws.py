"""setup against AWS as it can be: late, throttled, fenced in by a company, or in another partition."""

import json

import pytest

from harness.blueprint import WIDE_POLICY
from harness.condition import (
    FRONT,
    assert_cleans_up,
    assert_healthy,
    association,
    attempt,
    brain_pod,
    fresh_key,
    role_policy,
    without_writes,
)
from harness.install import finish, script
from harness.shell import eventually
from standins.control import Rule

pytestmark = pytest.mark.xdist_group("converge-1")

ASSOCIATE = "CreatePodIdentityAssociation"
MODEL = "anthropic.claude-sonnet-5-5"
NO_PODS = Rule("hang", operation="POST secrets")


def invalid(message, **more):
    code = "InvalidParameterException"
    return Rule("error", operation=ASSOCIATE, status=400, code=code, message=message, **more)


def set_up_identity(install, *rules):
    """The role and the association, without the cost of pods. Returns the calls."""
    control = fresh_key(NO_PODS, *rules)
    process = install.start("setup", AWS_ACCESS_KEY_ID=control.key, REQUEST_TIMEOUT="120")
    said = ""
    for line in process.stderr:
        said += line
        if "created Pod Identity association" in line:
            process.kill()
    finish(process)
    assert "created Pod Identity association" in said, said
    return control.calls()


@pytest.mark.parametrize(
    "message",
    ["Role provided in the request does not exist.", "Trust policy of the role provided is invalid."],
)
def test_the_association_is_retried_with_one_token_until_iam_catches_up(new_install, message):
    calls = set_up_identity(new_install(CLUSTER_NAME=FRONT), invalid(message, times=2))
    tries = [call for call in calls if call.operation == ASSOCIATE]
    assert [call.status for call in tries] == [400, 400, 200]
    assert len({call.params["clientRequestToken"] for call in tries}) == 1


def test_any_other_refusal_of_the_association_is_not_retried(new_install):
    install = new_install(CLUSTER_NAME=FRONT)
    result, writes = attempt(
        install, "setup", rules=[NO_PODS, invalid("The namespace is not valid.")], code=1
    )
    assert writes.count(ASSOCIATE) == 1
    assert "The namespace is not valid." in result.err


def test_a_new_role_that_iam_does_not_show_at_once_is_waited_for(new_install):
    late = Rule("error", operation="GetRole", after_write=True, times=3, status=404, code="NoSuchEntity")
    calls = set_up_identity(new_install(CLUSTER_NAME=FRONT), late)
    assert [call.operation for call in calls].count("CreateRole") == 1


def test_a_concurrent_modification_in_iam_is_retried(new_install):
    busy = Rule("error", service="iam", write=True, once_each=True, status=409, code="ConcurrentModification")
    install = new_install(CLUSTER_NAME=FRONT)
    set_up_identity(install, busy)
    conflict = Rule("error", operation="DeleteRole", times=1, status=409, code="DeleteConflict")
    attempt(install, "cleanup", "--yes", rules=[conflict, busy])
    assert install.leftovers() == []


def test_every_call_may_be_throttled(new_install):
    install = new_install(CLUSTER_NAME=FRONT)
    codes = {"iam": "Throttling", "sts": "Throttling", "eks": "TooManyRequestsException"}
    rules = [Rule("error", service=each, once_each=True, status=400, code=codes[each]) for each in codes]
    rules += [Rule("error", service=each, once_each=True, status=429) for each in ("bedrock", "kube")]
    attempt(install, "setup", rules=rules)
    assert_healthy(install)
    attempt(install, "cleanup", "--yes", rules=rules)
    assert install.leftovers() == []


def test_a_brain_admitted_before_its_credentials_is_replaced(new_install):
    install = new_install()
    install.control.admission_lag(install.namespace, 3600)
    process = install.start("setup")
    try:
        [first] = eventually("a brain pod", lambda: install.get("pods", "-l", "app=brain")["items"][:1])
    finally:
        install.control.admission_lag(install.namespace, 0)
    result = finish(process).expect(0)
    assert f"pod {first['metadata']['name']} was admitted before its credentials" in result.err
    assert brain_pod(install)["metadata"]["uid"] != first["metadata"]["uid"]
    assert_healthy(install)


def test_a_brain_that_never_gets_credentials_fails_and_shows_as_drift(new_install):
    install = new_install()
    install.control.admission_lag(install.namespace, 3600)
    result = install.bh("setup", code=1, WAIT_TIMEOUT="8")
    assert "pool are ready" not in result.err
    eventually("the drift", lambda: "admitted before its credentials" in install.bh("status").out)
    install.control.admission_lag(install.namespace, 0)
    install.bh("setup")
    assert_healthy(install)


def test_a_boundary_and_a_path_are_set_at_creation_and_the_returned_arn_is_used(new_install):
    install = new_install(CLUSTER_NAME=FRONT, ROLE_PATH="/teams/ml/")
    iam = install.aws("iam")
    made = iam.create_policy(PolicyName=install.namespace, PolicyDocument=json.dumps(WIDE_POLICY))
    install.settings["PERMISSIONS_BOUNDARY"] = boundary = made["Policy"]["Arn"]
    [create] = [call for call in set_up_identity(install) if call.operation == "CreateRole"]
    assert (create.params["Path"], create.params["PermissionsBoundary"]) == ("/teams/ml/", boundary)
    assert association(install)["roleArn"] == f"arn:aws:iam::111122223333:role/teams/ml/{install.role}"

    iam.delete_role_permissions_boundary(RoleName=install.role)
    assert "the permissions boundary differs" in without_writes(install, "setup", "--dry-run").out
    attempt(install, "setup", rules=[NO_PODS, Rule("error", operation="PutRolePolicy", status=403)], code=1)
    assert (
        iam.get_role(RoleName=install.role)["Role"]["PermissionsBoundary"]["PermissionsBoundaryArn"]
        == boundary
    )
    assert_cleans_up(install)


def test_a_refused_role_points_to_the_boundary_and_the_path(new_install):
    refusal = Rule("error", operation="CreateRole", status=403, message="not authorized: iam:CreateRole")
    result, _ = attempt(new_install(CLUSTER_NAME=FRONT), "setup", rules=[NO_PODS, refusal], code=1)
    assert "not authorized: iam:CreateRole" in result.err
    assert "PERMISSIONS_BOUNDARY and ROLE_PATH" in result.err


def test_a_global_profile_keeps_the_model_arn_that_has_no_region(new_install):
    install = new_install(CLUSTER_NAME=FRONT, BEDROCK_MODEL_ID=f"global.{MODEL}")
    set_up_identity(install)
    assert role_policy(install)["Statement"][1]["Resource"] == [
        f"arn:aws:bedrock:::foundation-model/{MODEL}",
        f"arn:aws:bedrock:us-west-2::foundation-model/{MODEL}",
    ]


def test_an_application_profile_is_granted_and_invoked_by_its_arn(new_install):
    install = new_install(BEDROCK_MODEL_ID="labapp012345")
    install.bh("setup")
    arn = "arn:aws:bedrock:us-west-2:111122223333:application-inference-profile/labapp012345"
    assert role_policy(install)["Statement"][0]["Resource"] == arn
    assert "hello" in install.bh("drive", script({"say": "hello"})).out
    requests = install.control.model_requests(role=install.role)
    assert {(request.model, request.status) for request in requests} == {(arn, 200)}


@pytest.mark.parametrize(
    ("region", "partition"),
    [("cn-north-1", "aws-cn"), ("us-gov-west-1", "aws-us-gov"), ("eusc-de-east-1", "aws-eusc")],
)
def test_another_partition_has_its_own_arns_and_sts_host(new_install, region, partition):
    install = new_install(CLUSTER_NAME=FRONT, AWS_REGION=region)
    calls = set_up_identity(install)
    written = json.dumps([call.params for call in calls if call.write])
    for text in (written, install.bh("render", "operator-policy").out):
        assert f"arn:{partition}:bedrock:{region}:" in text and f"arn:{partition}:eks:{region}:" in text
        assert "arn:aws:" not in text
    assert_cleans_up(install)


def test_the_operators_policy_allows_every_call_of_setup_and_cleanup(new_install):
    install = new_install(CLUSTER_NAME=FRONT, BRAIN_IMAGE="")
    statements = install.bh("render", "operator-policy").json["Statement"]
    for command in (["setup"], ["setup"], ["cleanup", "--yes"]):
        install.bh(*command)
    made = {f"{call.service}:{call.operation}" for call in install.control.calls() if call.service != "kube"}
    allowed = {action for statement in statements for action in statement["Action"]}
    assert made - allowed == {"sts:GetCallerIdentity"}
    assert "iam:PassRole" in allowed
    assert [each["Action"] for each in statements if each["Resource"] == "*"] == [
        ["ecr:GetAuthorizationToken"]
    ]
