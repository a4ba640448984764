"""Where the image's bh comes from, and that it fits the nodes."""

import os
import shutil
from pathlib import Path

import pytest

from harness.images import BASE, base_without_libgcc, derive, inside, new_repository, relabelled, tags
from harness.shell import run

CACHE = Path(os.environ.get("LAB_CACHE", ""))


@pytest.fixture
def publisher(new_install):
    return new_install(BRAIN_IMAGE="", IMAGE_REPOSITORY=new_repository(), BUILDER_IMAGE=BASE)


def push(install, **settings):
    return install.bh("image", "push", "--output", "json", **settings)


def pretend_builder(folder, program):
    """Its cargo yields a script that runs `program`.

    It accepts only the source and the features that tests/pod-side/run gives to the real compiler.
    """
    fingerprint = "find . -type f | LC_ALL=C sort | xargs sha256sum | sha256sum"
    compiled = run("env", f"--chdir={CACHE / 'embedded-source'}", "sh", "-c", fingerprint).strip()
    cargo = f"""
        test "$*" = "build --release --locked --no-default-features"
        test "$({fingerprint})" = "{compiled}"
        mkdir -p target/release
        printf '#!/bin/sh\\n{program}\\n' >target/release/bh
        chmod +x target/release/bh"""
    return derive(folder, BASE, cargo=cargo)


def test_brain_binary_goes_into_the_image_under_a_tag_of_its_own(publisher, brain_image):
    image = push(publisher, BRAIN_BINARY="/bin/busybox").json["image"]
    assert inside(image, "sha256sum", "/usr/local/bin/bh")[:64] == run("sha256sum", "/bin/busybox")[:64]
    [tag] = tags(publisher.settings["IMAGE_REPOSITORY"])
    assert tag not in brain_image


def test_a_brain_binary_that_cannot_run_on_the_nodes_is_refused(publisher, tmp_path):
    arm64_header = b"\x7fELF\x02".ljust(18, b"\0") + b"\xb7\0"
    (tmp_path / "bh").write_bytes(arm64_header)
    result = publisher.bh("setup", code=2, BRAIN_BINARY=str(tmp_path / "bh"))
    assert "is not a Linux executable for amd64" in result.err
    assert publisher.control.writes() == []
    assert publisher.leftovers() == []


@pytest.fixture(scope="module")
def foreign_base(tmp_path_factory):
    """Only its label is foreign, so nothing fails to run in it."""
    base = relabelled(tmp_path_factory.mktemp("base"), "arm64")
    assert run("docker", "inspect", "--format", "{{.Architecture}}", base) == "arm64\n"
    return base


@pytest.mark.slow
@pytest.mark.parametrize("given", ["", "/bin/busybox"], ids=["own", "given"])
def test_an_image_on_a_base_of_another_architecture_is_not_pushed(publisher, foreign_base, given):
    result = publisher.bh("image", "push", code=1, BRAIN_BASE_IMAGE=foreign_base, BRAIN_BINARY=given)
    assert "arm64" in result.err
    assert "BRAIN_BASE_IMAGE" in result.err
    assert tags(publisher.settings["IMAGE_REPOSITORY"]) == []


def test_the_compiling_stage_gives_cargo_the_pods_source(tmp_path):
    builder = pretend_builder(tmp_path, "echo compiled")
    context, image = tmp_path / "context", f"{new_repository()}:1"
    shutil.copytree(CACHE / "embedded-source", context / "source")
    shutil.copy(
        Path(os.environ["LAB_REPO"], "templates/bh-stage/compiled.Dockerfile"), context / "Dockerfile"
    )
    bases = [f"--build-arg=BASE_IMAGE={BASE}", f"--build-arg=BUILDER_IMAGE={builder}"]
    run("docker", "build", "--quiet", "--tag", image, *bases, str(context))
    assert inside(image, "/bh") == "compiled\n"


@pytest.fixture(scope="module")
def bare_base(tmp_path_factory):
    return base_without_libgcc(tmp_path_factory.mktemp("base"))


@pytest.mark.slow
def test_the_builder_takes_over_when_our_executable_does_not_run(publisher, bare_base, tmp_path):
    builder = pretend_builder(tmp_path, "echo compiled")
    result = push(publisher, BRAIN_BASE_IMAGE=bare_base, BUILDER_IMAGE=builder)
    assert "bh is compiled for linux/amd64" in result.err
    assert inside(result.json["image"], "bh") == "compiled\n"


@pytest.mark.slow
def test_a_compiled_bh_that_does_not_run_either_is_not_pushed(publisher, bare_base, tmp_path):
    builder = pretend_builder(tmp_path, "exit 127")
    result = publisher.bh("image", "push", code=1, BRAIN_BASE_IMAGE=bare_base, BUILDER_IMAGE=builder)
    assert "BRAIN_BASE_IMAGE" in result.err
    assert tags(publisher.settings["IMAGE_REPOSITORY"]) == []


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_a_bh_compiled_from_the_embedded_source_serves_a_run(new_install, bare_base):
    files, builder = CACHE / "slow/builder.tar", f"{new_repository()}:1"
    assert files.exists(), "tests/lab/run test --slow prepares this"
    run("docker", "import", str(files), builder)
    install = new_install(
        BRAIN_IMAGE="", BRAIN_BASE_IMAGE=bare_base, BUILDER_IMAGE=builder, WAIT_TIMEOUT="20m"
    )
    # The harness's own deadline is too short for a compiler on a busy machine.
    setup = install.start("setup")
    try:
        _, progress = setup.communicate(timeout=3000)
    finally:
        setup.kill()
    assert setup.returncode == 0, progress
    assert "bh is compiled for linux/amd64" in progress
    usage = install.kubectl("exec", "deploy/brain", "--", "bh", "--help")
    assert "The brain pod's side of bh" in usage
    assert "cleanup" not in usage
    assert install.bh("run", "--", "python3", "-c", "print(6 * 7)").out == "42\n"
    install.bh("verify", "--only", "hands.command,hands.file,token")
