"""PLATFORM=kubernetes: the same four commands with no AWS account."""

import base64
import json
import os

import pytest

from harness.any_cluster import AnyCluster
from harness.images import NO_DOCKER, auths, docker_config
from harness.install import call, script
from harness.shell import run
from harness.verdicts import OF_BH_TOML
from standins import lab

CONSENT = "the-hands-may-share-the-nodes-kernel"
AWS_CHECKS = {
    "brain.pod-identity",
    "network.pod-identity",
    "credentials.association",
    "credentials.metadata",
    "iam.policy",
    "iam.other-policies",
    "iam.trust",
    "iam.associations",
    "iam.access-entries",
    "iam.credentials",
}


@pytest.fixture
def install(binary, brain_image, tmp_path):
    with AnyCluster(binary, tmp_path, BRAIN_IMAGE=brain_image, DOCKER_HOST=NO_DOCKER) as install:
        yield install


def drive(install):
    """Runs a turn, and returns the callers and models that the endpoint saw."""
    steps = [
        {"say": install.namespace},
        call("create_sandbox"),
        call("execute_command", command="expr 6000 + 42"),
    ]
    assert "6042" in install.bh("drive", script(*steps)).out
    requests = install.control.model_requests(containing=install.namespace)
    return {(request.role, request.model, request.status) for request in requests}


def assert_only_the_brain_has(install, key):
    [stored] = install.get("secret/model-key")["data"].values()
    assert base64.b64decode(stored).decode() == key
    objects = install.get("pods,deployments,sandboxtemplates,configmaps")["items"]
    assert key not in json.dumps(objects)
    users = [each["metadata"]["name"] for each in objects if "model-key" in json.dumps(each)]
    assert {name.split("-")[0] for name in users} == {"brain"}


def test_the_whole_blueprint_runs_with_an_anthropic_key_and_no_aws(install):
    # A login that the registry does not ask for must stay on the laptop.
    setup = install.bh("setup", DOCKER_CONFIG=docker_config(install.folder, auths=auths(lab.REGISTRY_NAME)))
    assert "network policies are enforced" in setup.err
    assert lab.ANTHROPIC_API_KEY not in setup.out + setup.err
    assert install.secrets() == {"hands-token", "model-key"}
    assert_only_the_brain_has(install, lab.ANTHROPIC_API_KEY)
    assert install.bh("setup", "--output", "json", ANTHROPIC_API_KEY="").json["steps"] == []

    assert drive(install) == {("anthropic-api-key", "claude-sonnet-5-5", 200)}

    checks = install.bh("verify", "--output", "json").json["checks"]
    others = {check["id"]: check for check in checks if check["result"] != "pass"}
    gateway = {"gateway.origins", "gateway.refusals", "gateway.credentials"}
    unused = {"model.turn", "egress.brain", "http.credentials", *OF_BH_TOML.split()}
    assert set(others) == AWS_CHECKS | gateway | unused
    for name in AWS_CHECKS:
        assert others[name]["evidence"] == [
            {"result": "skipped", "text": "it concerns AWS, and PLATFORM is kubernetes"}
        ]

    install.bh("cleanup", "--yes")
    assert install.leftovers() == []


def test_a_bedrock_key_works_and_aws_credentials_at_hand_are_not_used(install):
    install.with_aws_variables = True
    install.settings |= {"ANTHROPIC_API_KEY": "", "BEDROCK_API_KEY": lab.BEDROCK_API_KEY}
    install.bh("setup")
    assert_only_the_brain_has(install, lab.BEDROCK_API_KEY)
    assert drive(install) == {("bedrock-api-key", "us.anthropic.claude-sonnet-5-5", 200)}
    install.bh("verify", "--only", "iam,credentials")
    install.bh("cleanup", "--yes")
    assert install.leftovers() == []
    assert install.control.calls() == []


@pytest.mark.parametrize(
    ("settings", "code", "message"),
    [
        ({"KUBE_CONTEXT": ""}, 2, "needs KUBE_CONTEXT"),
        ({"ANTHROPIC_API_KEY": ""}, 2, "set ANTHROPIC_API_KEY or BEDROCK_API_KEY"),
        ({"BEDROCK_API_KEY": lab.BEDROCK_API_KEY}, 2, "unset one of them"),
        ({"BRAIN_IMAGE": ""}, 2, "set IMAGE_REPOSITORY, or BRAIN_IMAGE"),
        ({"RUNTIME_CLASS": "absent"}, 1, f"SHARED_KERNEL={CONSENT}"),
        ({"RUNTIME_CLASS": "absent", "SHARED_KERNEL": "true"}, 2, CONSENT),
    ],
    ids=["no-context", "no-key", "two-keys", "no-image", "no-sandbox-runtime", "consent-in-one-word"],
)
def test_setup_refuses_before_it_creates_anything(install, settings, code, message):
    assert message in install.bh("setup", code=code, **settings).err
    assert install.leftovers() == []


def test_a_shared_kernel_is_allowed_on_request_and_verify_keeps_reporting_it(install):
    install.settings |= {"RUNTIME_CLASS": "absent", "SHARED_KERNEL": CONSENT}
    assert "the hands share the node's kernel" in install.bh("setup").err
    assert install.bh("run", "--", "uname", "-r").out == run("uname", "-r")
    checks = install.bh("verify", "--only", "isolation", "--output", "json", code=1).json["checks"]
    assert {check["id"]: check["result"] for check in checks} == {
        "isolation.kernel": "fail",
        "isolation.boot": "fail",
        "isolation.unprivileged": "pass",
    }


@pytest.mark.exclusive
def test_a_cluster_that_does_not_enforce_policies_gets_no_brain(install):
    switch = f"{os.environ['LAB_REPO']}/tests/lab/enforcement"
    run(switch, "off")
    try:
        result = install.bh("setup", code=1)
    finally:
        run(switch, "on")
    assert "this cluster does not enforce network policies" in result.err
    assert install.get("deployments")["items"] == []
    assert install.get("pods", "-l", "brain-and-hands/probe")["items"] == []
