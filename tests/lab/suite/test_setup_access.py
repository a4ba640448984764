"""The credentials that bh makes or fetches, as a real API server judges them."""

import json
import os
import sys
from pathlib import Path

import pytest

from harness.condition import FRONT, namespace_exists, states, without_writes
from standins.lab import API_SERVER

pytestmark = pytest.mark.ordinary_hands


def with_profiles(install, **keys):
    text = "".join(
        f"[{name}]\naws_access_key_id = {key}\naws_secret_access_key = dummy\n" for name, key in keys.items()
    )
    (install.folder / "credentials").write_text(text)
    install.settings["AWS_SHARED_CREDENTIALS_FILE"] = str(install.folder / "credentials")
    return install


@pytest.mark.parametrize("kubeconfig", ["missing", "broken"])
def test_without_a_context_bh_signs_its_own_token_and_reads_no_kubeconfig(new_install, kubeconfig):
    install = new_install(CLUSTER_NAME=FRONT)
    (install.folder / "broken").write_text("{not yaml")
    report = install.bh("status", "--output", "json", KUBECONFIG=str(install.folder / kubeconfig), PATH="")
    assert states(report)["namespace"] == "absent"
    assert f"GET namespaces/{install.namespace}" in [call.operation for call in install.control.calls()]


def test_a_token_that_the_cluster_refuses_does_not_fall_back_on_the_current_context(new_install):
    install = new_install(CLUSTER_NAME=FRONT)
    result = without_writes(install, "setup", code=3, AWS_SECRET_ACCESS_KEY="wrong")
    assert "401" in result.err
    assert "access entry" in result.err, "the usual cause on EKS is named"
    assert not namespace_exists(install)


@pytest.mark.parametrize(("profile", "seen"), [("work", "work"), ("", "unset")])
def test_a_contexts_exec_plugin_gets_the_profile(new_install, profile, seen):
    install = with_profiles(new_install(KUBE_CONTEXT="plugin"), work="AKIAWORK")
    pki, version = Path(os.environ["LAB_STATE"], "pki"), "client.authentication.k8s.io/v1beta1"
    status = {
        "clientCertificateData": (pki / "admin.crt").read_text(),
        "clientKeyData": (pki / "admin.key").read_text(),
    }
    credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    program = f"import os; open('seen', 'w').write(os.getenv('AWS_PROFILE', 'unset')); print({credential!r})"
    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", program]}
    cluster = {"server": API_SERVER, "certificate-authority": str(pki / "ca.crt")}
    config = {
        "contexts": [{"name": "plugin", "context": {"cluster": "lab", "user": "plugin"}}],
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "plugin", "user": {"exec": plugin}}],
    }
    (install.folder / "kubeconfig").write_text(json.dumps(config))
    install.bh(
        "status", "--aws-profile", profile, AWS_PROFILE="", KUBECONFIG=str(install.folder / "kubeconfig")
    )
    assert (install.folder / "seen").read_text() == seen
