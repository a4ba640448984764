"""The preflight and doctor. The front shows each test a cluster of its own, so the lab's stays as it is."""

import json
import os
import re
from pathlib import Path

import pytest

from harness.blueprint import make_role
from harness.condition import FRONT, listing, own_cluster, without_writes
from harness.shell import kubectl
from standins.control import Rule
from standins.lab import API_SERVER

pytestmark = pytest.mark.xdist_group("converge-4")

CNI_SETTINGS = "GET configmaps/amazon-vpc-cni"
IDENTITY_AGENT = {"metadata": {"name": "eks-pod-identity-agent"}}


def controller(image="registry.lab.test/controller:v1.0.10", args=("--extensions",), available=1):
    name = "agent-sandbox-controller"
    conditions = [{"type": "Available", "status": str(bool(available))}]
    deployment = {
        "metadata": {"name": name, "namespace": "sandboxes"},
        "spec": {"template": {"spec": {"containers": [{"name": name, "image": image, "args": args}]}}},
        "status": {"availableReplicas": available, "conditions": conditions},
    }
    return listing("deployments", deployment)


def aws_node(enforces, mode="standard"):
    containers = [
        {"name": "aws-node", "env": [{"name": "NETWORK_POLICY_ENFORCING_MODE", "value": mode}]},
        {"name": "aws-eks-nodeagent", "args": [f"--enable-network-policy={enforces}"]},
    ]
    return {"metadata": {"name": "aws-node"}, "spec": {"template": {"spec": {"containers": containers}}}}


def troubles(install, *rules, code, **settings):
    """The requirements that setup reports, by id."""
    arguments = ["setup", "--output", "json", *(["--dry-run"] if code == 0 else [])]
    result = without_writes(install, *arguments, rules=rules, code=code, **settings)
    events = [json.loads(line) for line in result.err.splitlines()]
    return {event["id"]: event for event in events if event["event"] == "requirement"}


def doctor(install, code):
    report = install.bh("doctor", "--output", "json", code=code).json
    return {each["id"]: each for each in report["requirements"]}


@pytest.fixture
def install(new_install):
    return new_install(CLUSTER_NAME=FRONT)


def test_every_failure_is_reported_at_once_with_its_fix(new_install):
    install = new_install(CLUSTER_NAME=own_cluster(auto_mode=None, version="1.33"), BRAIN_IMAGE="")
    found = troubles(
        install,
        Rule("error", operation="GetCallerIdentity", status=403),
        Rule("reply", operation=CNI_SETTINGS, body={"data": {"enable-network-policy-controller": "false"}}),
        listing("customresourcedefinitions"),
        listing("deployments"),
        code=1,
        RUNTIME_CLASS="isolated-sandbox",
        BEDROCK_MODEL_ID="us.anthropic.claude-nothing",
        DOCKER_HOST=f"unix://{install.folder}/no-docker.sock",
    )
    expected = {
        "aws-identity": ("cannot read the AWS identity", "AWS_PROFILE"),
        "inference-profile": ("claude-nothing", "us.anthropic.claude-sonnet-5-5"),
        "runtime-class": ("only gvisor", "runs 1.33"),
        "crds": ("sandboxwarmpools.extensions.agents.x-k8s.io", "sandbox-with-extensions.yaml"),
        "controller": ("no Deployment agent-sandbox-controller", "sandbox-with-extensions.yaml"),
        "pod-identity-agent": ("no Pod Identity agent", "--addon-name eks-pod-identity-agent"),
        "network-policy": ("controller is off; the PolicyEndpoint CRD is missing", "patch configmap"),
        "docker": ("no-docker.sock", "DOCKER_HOST"),
    }
    assert found.keys() == expected.keys()
    for name, (detail, fix) in expected.items():
        assert detail in found[name]["detail"] and fix in found[name]["fix"], found[name]


def test_docker_is_not_needed_with_a_published_image(install):
    assert troubles(install, code=0, DOCKER_HOST=f"unix://{install.folder}/no-docker.sock") == {}


def test_a_cluster_that_does_not_exist_is_named(install):
    found = troubles(install, code=1, CLUSTER_NAME="mistyped")
    assert found["cluster"]["detail"] == "there is no EKS cluster mistyped"


@pytest.mark.parametrize(
    ("deployment", "code", "detail"),
    [
        (controller(image="registry.lab.test/controller:v1.0.9"), 1, "older than v1.0.10"),
        (controller(args=["--extensions=false"]), 1, "extensions are off"),
        (controller(available=0), 1, "not Available"),
        (controller(image=f"registry.lab.test/controller@sha256:{'0' * 64}"), 3, "does not tell its version"),
    ],
    ids=["old", "no-extensions", "unavailable", "digest-only"],
)
def test_an_unfit_controller_stops_setup(install, deployment, code, detail):
    assert detail in troubles(install, deployment, code=code)["controller"]["detail"]


def test_a_controller_named_by_tag_and_digest_is_accepted(install):
    pinned = controller(image=f"registry.lab.test:5000/controller:v1.0.10@sha256:{'0' * 64}")
    assert troubles(install, pinned, code=0) == {}


def test_a_runtime_class_that_shares_the_nodes_kernel_is_refused(install):
    plain = listing("runtimeclasses", {"metadata": {"name": "gvisor"}, "handler": "runc"})
    assert "shares the node's kernel" in troubles(install, plain, code=1)["runtime-class"]["detail"]


def test_a_missing_cni_config_map_is_off_and_a_forbidden_one_unknown(install):
    missing = troubles(install, Rule("error", operation=CNI_SETTINGS, status=404), code=1)
    assert "create configmap amazon-vpc-cni" in missing["network-policy"]["fix"]
    forbidden = troubles(install, Rule("error", operation=CNI_SETTINGS, status=403), code=3)
    assert forbidden["network-policy"]["result"] == "undetermined"


@pytest.mark.parametrize(
    ("auto_mode", "daemons", "unmet"),
    [
        (True, [], []),
        (True, [aws_node("false")], ["network-policy"]),
        (None, [aws_node("true"), IDENTITY_AGENT], []),
        (None, [aws_node("false"), IDENTITY_AGENT], ["network-policy"]),
        (False, [IDENTITY_AGENT], ["network-policy"]),
        (False, [aws_node("true")], ["pod-identity-agent"]),
    ],
    ids=["auto", "auto-with-nodes", "standard", "node-agent-off", "no-aws-node", "no-identity-agent"],
)
def test_the_node_agents_are_demanded_where_they_do_the_work(new_install, auto_mode, daemons, unmet):
    install = new_install(CLUSTER_NAME=own_cluster(auto_mode=auto_mode))
    assert list(troubles(install, listing("daemonsets", *daemons), code=1 if unmet else 0)) == unmet


def test_another_enforcer_needs_none_of_the_cnis_settings(new_install):
    install = new_install(CLUSTER_NAME=own_cluster(auto_mode=None), NETWORK_POLICY_ENFORCER="other")
    rules = listing("daemonsets", IDENTITY_AGENT), Rule("error", operation=CNI_SETTINGS, status=404)
    assert troubles(install, *rules, code=0) == {}


@pytest.mark.parametrize(
    "closed",
    [
        listing("daemonsets", aws_node("true", "strict")),
        listing("nodeclasses", {"spec": {"networkPolicy": "DefaultDeny"}}),
    ],
    ids=["strict", "default-deny"],
)
def test_a_cluster_whose_pods_start_closed_gets_a_warning_with_a_fix_that_exists(install, closed):
    warning = troubles(install, closed, code=0)["default-deny"]
    assert warning["result"] == "warning"
    for setting in re.findall(r"\b([A-Z_]{4,})=", warning["fix"]):
        assert f"--{setting.lower().replace('_', '-')}" in install.bh("--help").out


@pytest.mark.parametrize(
    ("model", "fix"),
    [
        ("anthropic.claude-sonnet-5-5", "us.anthropic.claude-sonnet-5-5, global.anthropic.claude-sonnet-5-5"),
        ("us.anthropic.claude-no-models", "bh init"),
    ],
)
def test_a_model_that_is_no_usable_profile_is_refused_with_choices(install, model, fix):
    install.control.page_size(1)
    install.settings["BEDROCK_MODEL_ID"] = model
    assert fix in doctor(install, 1)["inference-profile"]["fix"]


def test_doctor_passes_an_operator_who_may_do_everything(install):
    found = doctor(install, 0)
    assert {each["result"] for each in found.values()} == {"met"}
    assert found.keys() >= {"aws-permissions", "kubernetes-permissions", "controller", "network-policy"}
    assert install.control.writes() == []


@pytest.mark.parametrize("session", [False, True], ids=["user", "assumed-role"])
def test_doctor_names_each_missing_aws_permission(install, session):
    if session:
        make_role(install, f"{install.namespace}-operator", {})
        install.control.assume_role(f"{install.namespace}-operator")
    install.control.page_size(2)
    install.control.deny_actions("iam:PassRole", "iam:ListInstanceProfilesForRole", "eks:Delete*", "s3:*")
    lacking = "eks:DeletePodIdentityAssociation, iam:ListInstanceProfilesForRole, iam:PassRole"
    assert doctor(install, 1)["aws-permissions"]["detail"] == f"you lack {lacking}"


def test_doctor_cannot_tell_without_the_simulator(install):
    install.control.add_rule(Rule("error", operation="SimulatePrincipalPolicy", status=403))
    assert "iam:SimulatePrincipalPolicy" in doctor(install, 3)["aws-permissions"]["fix"]


def test_doctor_names_missing_kubernetes_permissions(new_install):
    install = new_install(KUBE_CONTEXT="nobody")
    kubectl("create", "namespace", install.namespace)
    install.kubectl("create", "serviceaccount", "nobody")
    install.kubectl("create", "role", "nobody", "--verb=*", "--resource=secrets")
    install.kubectl(
        "create", "rolebinding", "nobody", "--role=nobody", f"--serviceaccount={install.namespace}:nobody"
    )
    cluster = {
        "server": API_SERVER,
        "certificate-authority": str(Path(os.environ["LAB_STATE"], "pki/ca.crt")),
    }
    config = {
        "contexts": [{"name": "nobody", "context": {"cluster": "lab", "user": "nobody"}}],
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [
            {"name": "nobody", "user": {"token": install.kubectl("create", "token", "nobody").strip()}}
        ],
    }
    (install.folder / "kubeconfig").write_text(json.dumps(config))
    install.settings["KUBECONFIG"] = str(install.folder / "kubeconfig")
    detail = doctor(install, 1)["kubernetes-permissions"]["detail"]
    assert "create pods/exec" in detail and "delete sandboxtemplates" in detail
    assert "secrets" not in detail
