"""Whose credentials bh uses, and which cluster it reaches with them."""

import json
import os
import sys
from pathlib import Path

import pytest

from harness.condition import FRONT, fresh_key, namespace_exists, own_cluster, states, without_writes
from standins.lab import API_SERVER

pytestmark = pytest.mark.xdist_group("converge-4")

CHANGING = [["setup"], ["cleanup", "--yes"]]


def with_profiles(install, **keys):
    text = "".join(
        f"[{name}]\naws_access_key_id = {key}\naws_secret_access_key = dummy\n" for name, key in keys.items()
    )
    (install.folder / "credentials").write_text(text)
    install.settings["AWS_SHARED_CREDENTIALS_FILE"] = str(install.folder / "credentials")
    return install


def caller(install, **settings):
    return install.bh("status", "--output", "json", **settings).json["target"]["caller"].rpartition("/")[2]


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


def test_the_clusters_own_context_is_accepted(new_install):
    assert "context lab" in new_install(KUBE_CONTEXT="lab").bh("doctor").err


@pytest.mark.parametrize("command", CHANGING, ids=" ".join)
def test_another_clusters_context_is_refused(new_install, command):
    install = new_install(CLUSTER_NAME=FRONT, KUBE_CONTEXT="lab")
    result = without_writes(install, *command, code=2)
    assert f"the context lab points at {API_SERVER}" in result.err
    assert not namespace_exists(install)


def test_an_unknown_context_is_refused_with_the_known_ones(new_install):
    result = without_writes(new_install(KUBE_CONTEXT="lba"), "setup", code=2)
    assert "context lba: the kubeconfig has only: lab" in result.err


def test_a_cluster_that_is_still_being_created_is_undetermined(new_install):
    result = without_writes(new_install(CLUSTER_NAME=own_cluster(status="CREATING")), "setup", code=3)
    assert "is CREATING" in result.err


def test_an_empty_profile_means_the_default_one(new_install):
    install = with_profiles(new_install(), default="AKIADEFAULT")
    assert caller(install, AWS_PROFILE="") == install.key
    assert caller(install, AWS_PROFILE="", AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="") == "AKIADEFAULT"


def test_a_named_profile_outranks_keys_in_the_environment(new_install):
    install = with_profiles(new_install(), default="AKIADEFAULT", work="AKIAWORK")
    assert caller(install, AWS_PROFILE="work") == "AKIAWORK"


@pytest.mark.parametrize("command", CHANGING, ids=" ".join)
def test_a_mistyped_profile_reaches_no_account(new_install, command):
    default = fresh_key()
    install = with_profiles(new_install(), default=default.key)
    result = install.bh(*command, code=None, AWS_PROFILE="wrok")
    assert result.code in (2, 3) and "wrok" in result.err
    assert install.control.calls() == default.calls() == []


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
