"""doctor against a real API server and its RBAC."""

import json
import os
from pathlib import Path

from harness.condition import FRONT
from harness.shell import kubectl
from standins.lab import API_SERVER


def doctor(install, code):
    report = install.bh("doctor", "--output", "json", code=code).json
    return {each["id"]: each for each in report["requirements"]}


def test_doctor_passes_an_operator_who_may_do_everything(new_install):
    install = new_install(CLUSTER_NAME=FRONT)
    found = doctor(install, 0)
    assert {each["result"] for each in found.values()} == {"met"}
    assert found.keys() >= {"aws-permissions", "kubernetes-permissions", "controller", "network-policy"}
    assert install.control.writes() == []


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
