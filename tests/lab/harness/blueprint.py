"""An install as the blueprint's scripts leave it: made with kubectl, and marked only by its one tag."""

import json
import os
from typing import Any

from .install import Install
from .shell import apply, kubectl

TAG = {"ManagedBy": "brain-and-hands"}
TOKEN = "the-blueprints-own-token"
EXTENSIONS = "extensions.agents.x-k8s.io/v1beta1"
RBAC = "rbac.authorization.k8s.io"
TRUST = {
    "Version": "2012-10-17",
    "Statement": [
        {
            "Effect": "Allow",
            "Principal": {"Service": "pods.eks.amazonaws.com"},
            "Action": ["sts:AssumeRole", "sts:TagSession"],
        }
    ],
}
WIDE_POLICY = {
    "Version": "2012-10-17",
    "Statement": [{"Effect": "Allow", "Action": "bedrock:InvokeModel", "Resource": "*"}],
}


def tag_list(tags: dict[str, str]) -> list[dict[str, str]]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def make_role(install: Install, name: str, tags: dict[str, str]) -> str:
    iam = install.aws("iam")
    role = iam.create_role(RoleName=name, AssumeRolePolicyDocument=json.dumps(TRUST), Tags=tag_list(tags))
    iam.put_role_policy(RoleName=name, PolicyName="bedrock-invoke", PolicyDocument=json.dumps(WIDE_POLICY))
    return str(role["Role"]["Arn"])


def make_association(install: Install, role_arn: str, tags: dict[str, str]) -> None:
    install.aws("eks").create_pod_identity_association(
        clusterName=install.environment()["CLUSTER_NAME"],
        namespace=install.namespace,
        serviceAccount="brain",
        roleArn=role_arn,
        tags=tags,
    )


def manifest(install: Install, api_version: str, kind: str, name: str, **body: Any) -> dict[str, Any]:
    metadata = {"name": name, "namespace": install.namespace}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def claim(install: Install, name: str) -> dict[str, Any]:
    return manifest(install, EXTENSIONS, "SandboxClaim", name, spec={"warmPoolRef": {"name": "hands-pool"}})


def objects(install: Install, replicas: int) -> list[dict[str, Any]]:
    """One unlabelled object under each of the blueprint's names."""

    def pod(app: str, container: str, **spec: Any) -> dict[str, Any]:
        idle = {"name": container, "image": os.environ["HANDS_IMAGE"], "command": ["sleep", "infinity"]}
        spec = {"containers": [idle], "terminationGracePeriodSeconds": 1, **spec}
        return {"metadata": {"labels": {"app": app}}, "spec": spec}

    rule = {"apiGroups": ["agents.x-k8s.io"], "resources": ["sandboxes"], "verbs": ["get"]}
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "brain"},
        "subjects": [{"kind": "ServiceAccount", "name": "brain", "namespace": install.namespace}],
    }
    hands = {"podTemplate": pod("hands", "sandboxd", runtimeClassName="gvisor")}
    pool = {"replicas": replicas, "sandboxTemplateRef": {"name": "hands"}}
    brain = {
        "replicas": replicas,
        "selector": {"matchLabels": {"app": "brain"}},
        "template": pod("brain", "claude", serviceAccountName="brain"),
    }
    return [
        manifest(install, "v1", "ServiceAccount", "brain"),
        manifest(install, f"{RBAC}/v1", "Role", "brain", rules=[rule]),
        manifest(install, f"{RBAC}/v1", "RoleBinding", "brain", **binding),
        manifest(install, "v1", "Secret", "hands-token", stringData={"token": TOKEN}),
        manifest(install, EXTENSIONS, "SandboxTemplate", "hands", spec=hands),
        manifest(install, EXTENSIONS, "SandboxWarmPool", "hands-pool", spec=pool),
        manifest(install, "apps/v1", "Deployment", "brain", spec=brain),
    ]


def make_namespace(install: Install, *labels: str) -> None:
    kubectl("create", "namespace", install.namespace)
    if labels:
        kubectl("label", "namespace", install.namespace, *labels)


def install_by_hand(install: Install) -> None:
    make_namespace(install, "app.kubernetes.io/managed-by=brain-and-hands")
    if not install.settings["BRAIN_IMAGE"]:
        install.aws("ecr").create_repository(repositoryName=install.namespace, tags=tag_list(TAG))
    make_association(install, make_role(install, install.role, TAG), {})
    apply(*objects(install, replicas=1))
