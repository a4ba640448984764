"""A registry that wants a login: Docker's config, credential helpers and the pull secret."""

import base64
import json
import os

import pytest

from harness.any_cluster import AnyCluster
from harness.images import NO_DOCKER, PASSWORD, USER, auths, docker_config, new_repository, private_registry


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with private_registry(tmp_path_factory.mktemp("registry")) as host:
        yield host


@pytest.fixture(scope="module")
def private(binary, host, tmp_path_factory):
    """A running install whose setup pushed the image to the private registry."""
    folder = tmp_path_factory.mktemp("work")
    config = docker_config(folder, auths=auths(host) | auths("registry.lab.test", "unrelated"))
    with AnyCluster(binary, folder, IMAGE_REPOSITORY=f"{host}/team/brain", DOCKER_CONFIG=config) as install:
        result = install.bh("setup")
        assert PASSWORD not in result.out + result.err
        yield install


def image_of(install):
    return install.get("deploy/brain")["spec"]["template"]["spec"]["containers"][0]["image"]


def steps(install, **settings):
    return install.bh("setup", "--dry-run", "--output", "json", DOCKER_HOST=NO_DOCKER, **settings).json[
        "steps"
    ]


def test_the_pull_secret_holds_that_registrys_login_and_no_other(private, host):
    assert image_of(private).startswith(f"{host}/team/brain:")
    stored = private.get("secret/registry-pull")["data"][".dockerconfigjson"]
    assert json.loads(base64.b64decode(stored)) == {"auths": auths(host)}
    private.bh("verify", "--only", "credentials,brain.image")


@pytest.mark.parametrize("key", ["credsStore", "credHelpers"])
def test_a_credential_helper_gives_the_login_and_beats_a_stale_one(private, host, tmp_path, key):
    helper = tmp_path / "docker-credential-lab"
    login = json.dumps({"ServerURL": host, "Username": USER, "Secret": PASSWORD})
    helper.write_text(f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {host}' ] && echo '{login}'\n")
    helper.chmod(0o755)
    named = {"credsStore": "lab"} if key == "credsStore" else {"credsStore": "other", key: {host: "lab"}}
    config = docker_config(tmp_path, auths=auths(host, "stale"), **named)
    assert steps(private, DOCKER_CONFIG=config, PATH=f"{tmp_path}:{os.environ['PATH']}") == []


def test_pull_secret_never_keeps_the_login_out_of_the_cluster(private):
    planned = [(step["action"], step["name"]) for step in steps(private, PULL_SECRET="never")]
    assert ("delete", "registry-pull") in planned


def test_an_operator_without_the_login_keeps_the_pull_secret(private, tmp_path):
    assert steps(private, DOCKER_CONFIG=docker_config(tmp_path), BRAIN_IMAGE=image_of(private)) == []


def test_without_a_login_setup_asks_for_one_and_creates_nothing(binary, host, tmp_path):
    with AnyCluster(binary, tmp_path, IMAGE_REPOSITORY=new_repository(host)) as install:
        assert "docker login" in install.bh("setup", code=3, DOCKER_CONFIG=docker_config(tmp_path)).err
        assert install.leftovers() == []


def test_a_wrong_password_is_answered_with_docker_login(binary, host, tmp_path):
    install = AnyCluster(binary, tmp_path, IMAGE_REPOSITORY=new_repository(host))
    result = install.bh(
        "image", "push", code=1, DOCKER_CONFIG=docker_config(tmp_path, auths=auths(host, "hunter2"))
    )
    assert "docker login" in result.err
    assert "hunter2" not in result.err


def test_a_helper_that_is_gone_does_not_stop_a_public_image(binary, brain_image, tmp_path):
    install = AnyCluster(binary, tmp_path, BRAIN_IMAGE=brain_image)
    names = [
        step["name"] for step in steps(install, DOCKER_CONFIG=docker_config(tmp_path, credsStore="gone"))
    ]
    assert "brain" in names
    assert "registry-pull" not in names
