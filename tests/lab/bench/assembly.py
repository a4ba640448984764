"""A cold `bh setup` with no Docker daemon beside one with a daemon, and what a new bh then uploads."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.images import NO_DOCKER, auths, docker_config, new_repository, private_registry
from harness.install import Install
from harness.oci import Image, Repository, archive, uploads
from harness.shell import run

from .rig import Rig
from .sampling import take_turns, timed
from .table import Row, compared, factor, none

NODE = ["ctr", "--address", "/run/bh-lab/containerd.sock", "--namespace", "k8s.io", "images"]


def new_base() -> str:
    """Its lowest layer is random, so that no build cache or unpacked layer applies to anything above it."""
    repository = Repository(new_repository())
    debian = Path(os.environ["LAB_CACHE"], "rootfs/base.tar").read_bytes()
    repository.put_image("amd64", archive({"random": secrets.token_bytes()}), debian)
    return f"{repository.name}:amd64"


@contextlib.contextmanager
def node_forgets_new_images() -> Iterator[None]:
    """A node that kept Claude Code's layer would not download it for the next sample."""
    before = set(run(*NODE, "list", "--quiet").split())
    yield
    if new := set(run(*NODE, "list", "--quiet").split()) - before:
        run(*NODE, "remove", "--sync", *new)


@contextlib.contextmanager
def cold_install(rig: Rig, **settings: str) -> Iterator[Install]:
    """It has an empty registry, an empty cache and a base of its own. The registry's log is in its folder."""
    install = rig.new_install(BRAIN_BASE_IMAGE=new_base(), WAIT_TIMEOUT="600", **settings)
    with (
        private_registry(install.folder) as host,
        tempfile.TemporaryDirectory(dir=install.folder) as cache,
        node_forgets_new_images(),
    ):
        install.settings |= {
            "IMAGE_REPOSITORY": f"{host}/brain",
            "DOCKER_CONFIG": docker_config(install.folder, auths=auths(host)),
            "XDG_CACHE_HOME": cache,
        }
        rig.settle()
        yield install
        install.bh("cleanup", "--yes")


def cold_setup(rig: Rig, expected: str, **settings: str) -> float:
    with cold_install(rig, **settings) as install:

        def set_up() -> None:
            progress = install.bh("setup").err
            assert "downloading Claude Code" in progress and expected in progress, progress

        return timed(set_up)


def uploads_of_a_new_bh(rig: Rig) -> list[Row]:
    with cold_install(rig, DOCKER_HOST=NO_DOCKER) as install:
        log, repository = install.folder / "registry.log", install.settings["IMAGE_REPOSITORY"]
        install.bh("image", "push")
        earlier = len(uploads(log, repository))

        new_bh = install.folder / "new-bh"
        new_bh.write_bytes(rig.binary.read_bytes() + b"new")
        settings = {"BRAIN_BINARY": str(new_bh), "XDG_CACHE_HOME": str(install.folder / "empty")}
        result = install.bh("image", "push", "--output", "json", code=0, stdin="", **settings)
        image = Image(result.json["image"])
        uploaded = uploads(log, repository)[earlier:]

    sizes = {blob["digest"]: blob["size"] for blob in [*image.layers, image.manifest["config"]]}
    sent, whole = sum(sizes[blob] for blob in uploaded), sum(sizes.values())
    return [
        Row(
            "Uploaded by a new `bh`, where the agent's layer is there",
            f"{sent / 1e6:.1f} MB",
            f"{whole / 1e6:.1f} MB, the whole image",
            factor(sent / whole),
            "only its own layer",
            uploaded == [image.layers[-1]["digest"], image.manifest["config"]["digest"]],
        ),
        none("Its downloads of Claude Code", result.err.count("downloading Claude Code")),
    ]


def measure(rig: Rig) -> list[Row]:
    without, with_daemon = take_turns(
        rig.count(2),
        lambda: cold_setup(rig, "assembled the brain image", DOCKER_HOST=NO_DOCKER),
        lambda: cold_setup(rig, "built the brain image"),
    )
    return [
        compared("`setup`, cold, with no Docker daemon", without, "with a daemon", with_daemon, 0.6),
        *uploads_of_a_new_bh(rig),
    ]
