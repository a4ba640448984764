"""A careless administrator, who edits an install with kubectl and the AWS API."""

import base64
import json
import os
import secrets
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .condition import warm_pods
from .install import Install
from .shell import eventually, kubectl, run

Json = dict[str, Any]

CLUSTER = "lab"
POD = "/spec/podTemplate/spec"
HANDS = f"{POD}/containers/0"
BRAIN = "/spec/template/spec/containers/0"
EVERYTHING = {"Effect": "Allow", "Action": "*", "Resource": "*"}


def add(path: str, value: Any) -> Json:
    return {"op": "add", "path": path, "value": value}


def replace(path: str, value: Any) -> Json:
    return {"op": "replace", "path": path, "value": value}


def remove(path: str) -> Json:
    return {"op": "remove", "path": path}


def document(*statements: Json) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


def derive_image(base: str, files: dict[str, str], *instructions: str) -> str:
    """Pushes `base` with these files added, all executable, and returns its name."""
    name = f"127.0.0.1:5000/derived/{secrets.token_hex(4)}:1"
    with tempfile.TemporaryDirectory() as folder:
        lines = [f"FROM {base}", *instructions]
        for number, (path, text) in enumerate(files.items()):
            Path(folder, str(number)).write_text(text)
            Path(folder, str(number)).chmod(0o755)
            lines.append(f"COPY {number} {path}")
        Path(folder, "Dockerfile").write_text("\n".join(lines))
        run("docker", "build", "--quiet", "--tag", name, folder)
    run("docker", "push", "--quiet", name)
    return name


def hands_image_with_python(script: str) -> str:
    """The hands' image, in which `python3` is this shell script."""
    return derive_image(os.environ["HANDS_IMAGE"], {"/usr/local/bin/python3": f"#!/bin/sh\n{script}\n"})


def is_ready(pod: Json) -> bool:
    conditions = pod["status"].get("conditions", [])
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def token_of(install: Install) -> str:
    return base64.b64decode(install.get("secret", "hands-token")["data"]["token"]).decode().strip()


class Admin:
    """Whatever is not bh's to mend goes on `undo`. The rest is left for `bh setup`."""

    def __init__(self, install: Install, undo: ExitStack) -> None:
        self.install = install
        self.undo = undo
        self.kubectl = install.kubectl
        self.iam = install.aws("iam")
        self.eks = install.aws("eks")

    def unique(self, name: str) -> str:
        """A name for something outside the namespace."""
        return f"{name}-{self.install.namespace}"

    def create(self, kind: str, name: str, *arguments: str) -> None:
        """`kubectl create`, where `kind` may be two words, as in `secret generic`."""
        self.kubectl("create", *kind.split(), name, *arguments)
        self.undo.callback(self.kubectl, "delete", kind.split()[0], name)

    def create_object(self, api_version: str, kind: str, name: str, **body: Any) -> None:
        manifest = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **body}
        self.kubectl("create", "-f", "-", stdin=json.dumps(manifest))
        self.undo.callback(self.kubectl, "delete", kind, name)

    def run_pod(self, name: str, labels: str, *options: str) -> None:
        image = f"--image={os.environ['HANDS_IMAGE']}"
        self.kubectl("run", name, image, f"--labels={labels}", *options, "--command", "--", "sleep", "900")
        self.undo.callback(self.kubectl, "delete", "pod", name, "--now")

    def network_policy(self, selector: Json, **rules: list[Json]) -> None:
        spec = {"podSelector": selector, "policyTypes": [kind.title() for kind in rules], **rules}
        self.create_object("networking.k8s.io/v1", "NetworkPolicy", "temporary", spec=spec)

    def patch(self, name: str, *operations: Json) -> None:
        self.kubectl("patch", name, "--type=json", "--patch", json.dumps(operations))

    def edit_template(self, *operations: Json, template: str = "hands") -> None:
        """Returns once the template's pool holds only pods of the edited template."""
        edit = secrets.token_hex(4)
        mark = add("/spec/podTemplate/metadata/annotations/edit", edit)
        self.patch(f"sandboxtemplate/{template}", *operations, mark)

        def replaced() -> bool:
            of_pool = f"{template}-pool-"
            pods = [pod for pod in warm_pods(self.install) if pod["metadata"]["name"].startswith(of_pool)]
            return {(pod["metadata"]["annotations"].get("edit"), is_ready(pod)) for pod in pods} == {
                (edit, True)
            }

        eventually("a warm pod of the edited template", replaced)

    def mount_in_hands(self, path: str, template: str = "hands", **source: Any) -> None:
        self.edit_template(
            add(f"{POD}/volumes/-", {"name": "extra", **source}),
            add(f"{HANDS}/volumeMounts/-", {"name": "extra", "mountPath": path}),
            template=template,
        )

    def await_brain(self) -> None:
        self.kubectl("rollout", "status", "deploy/brain", "--timeout=180s")

    def edit_brain(self, *operations: Json) -> None:
        self.patch("deploy/brain", *operations)
        self.await_brain()

    def brain_pod(self) -> str:
        pods = self.install.get("pods", "--selector", "app=brain")["items"]
        live = next(pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
        return str(live["metadata"]["name"])

    def derive_brain(self, files: dict[str, str]) -> str:
        return derive_image(self.install.settings["BRAIN_IMAGE"], files)

    def role_arn(self, name: str) -> str:
        return str(self.iam.get_role(RoleName=name)["Role"]["Arn"])

    def powerful_role(self) -> str:
        name = self.unique("powerful")
        trust = {
            "Effect": "Allow",
            "Principal": {"Service": "pods.eks.amazonaws.com"},
            "Action": ["sts:AssumeRole", "sts:TagSession"],
        }
        self.iam.create_role(RoleName=name, AssumeRolePolicyDocument=document(trust))
        self.undo.callback(self.iam.delete_role, RoleName=name)
        self.inline_policy(name, "everything")
        return self.role_arn(name)

    def inline_policy(self, role: str, name: str) -> None:
        self.iam.put_role_policy(RoleName=role, PolicyName=name, PolicyDocument=document(EVERYTHING))
        self.undo.callback(self.iam.delete_role_policy, RoleName=role, PolicyName=name)

    def associate(self, account: str, role_arn: str, namespace: str | None = None) -> None:
        made = self.eks.create_pod_identity_association(
            clusterName=CLUSTER,
            namespace=namespace or self.install.namespace,
            serviceAccount=account,
            roleArn=role_arn,
        )
        made_id = made["association"]["associationId"]
        self.undo.callback(
            self.eks.delete_pod_identity_association, clusterName=CLUSTER, associationId=made_id
        )

    def brain_association(self) -> Json:
        """The arguments that name it in a call."""
        found = self.eks.list_pod_identity_associations(
            clusterName=CLUSTER, namespace=self.install.namespace, serviceAccount="brain"
        )
        return {"clusterName": CLUSTER, "associationId": found["associations"][0]["associationId"]}

    def other_namespace(self) -> str:
        name = self.unique("other")
        kubectl("create", "namespace", name)
        self.undo.callback(kubectl, "delete", "namespace", name, "--wait=false")
        return name
