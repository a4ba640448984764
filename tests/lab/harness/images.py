"""Images of a test's own, and a registry that wants a login."""

import base64
import contextlib
import hashlib
import json
import os
import secrets
import socket
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from standins import lab

from .shell import eventually, run

BASE = f"{lab.REGISTRY_NAME}/lab/base:1"
DOCKER_FRONT = f"tcp://{lab.HOST}:{lab.DOCKER_PORT}"
NO_DOCKER = "unix:///run/bh-lab/absent.sock"

USER, PASSWORD = "operator", "lab-password"
_PASSWORD_BCRYPT = "$2b$04$j1q0vM2lepjAsJHQFOy2oeYU53GabPlXdL8ooz1hdDwFcX5yahXW2"


def new_repository(host: str = lab.REGISTRY_NAME) -> str:
    return f"{host}/tests/{secrets.token_hex(4)}"


def tags(repository: str) -> list[str]:
    """What the lab's registry holds under that name."""
    name = repository.removeprefix(f"{lab.REGISTRY_NAME}/")
    try:
        with urllib.request.urlopen(f"http://{lab.REGISTRY_NAME}/v2/{name}/tags/list") as answer:
            return list(json.load(answer)["tags"] or [])
    except urllib.error.HTTPError as error:
        if error.code != 404:
            raise
        return []


def derive(folder: Path, parent: str, *instructions: str, **programs: str) -> str:
    """Builds an image in the daemon, with each of `programs` as a shell script in /usr/local/bin."""
    image = f"{new_repository()}:1"
    context = folder / secrets.token_hex(4)
    context.mkdir()
    lines = [f"FROM {parent}", *instructions]
    for name, text in programs.items():
        (context / name).write_text(f"#!/bin/sh\nset -e\n{text}\n")
        (context / name).chmod(0o755)
        lines.append(f"COPY {name} /usr/local/bin/")
    (context / "Dockerfile").write_text("\n".join(lines))
    run("docker", "build", "--quiet", "--tag", image, str(context))
    return image


def base_without_libgcc(folder: Path) -> str:
    """A base image in which the host's bh cannot start."""
    return derive(folder, BASE, "RUN rm /usr/lib/*/libgcc_s.so.1")


def relabelled(folder: Path, architecture: str) -> str:
    """Pushes the base image's files as an image that claims another architecture."""
    image, files = f"{new_repository()}:1", Path(os.environ["LAB_CACHE"], "rootfs/base.tar")
    layer = f"sha256:{hashlib.sha256(files.read_bytes()).hexdigest()}"
    config = {
        "architecture": architecture,
        "os": "linux",
        "config": {},
        "rootfs": {"type": "layers", "diff_ids": [layer]},
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "manifest.json").write_text(
        json.dumps([{"Config": "config.json", "RepoTags": [image], "Layers": [files.name]}])
    )
    archive = folder / "image.tar"
    run(
        "tar",
        "-cf",
        str(archive),
        "-C",
        str(folder),
        "config.json",
        "manifest.json",
        "-C",
        str(files.parent),
        files.name,
    )
    run("docker", "load", "--input", str(archive))
    archive.unlink()
    run("docker", "push", image)
    return image


def inside(image: str, *command: str) -> str:
    return run("docker", "run", "--rm", "--network=none", image, *command)


def docker_config(folder: Path, **config: object) -> str:
    """A value for DOCKER_CONFIG."""
    path = folder / f"docker-{secrets.token_hex(4)}"
    path.mkdir()
    (path / "config.json").write_text(json.dumps(config))
    return str(path)


def auths(host: str, password: str = PASSWORD) -> dict[str, dict[str, str]]:
    return {host: {"auth": base64.b64encode(f"{USER}:{password}".encode()).decode()}}


@contextlib.contextmanager
def private_registry(folder: Path) -> Iterator[str]:
    """Yields its host and port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    host = f"127.0.0.1:{address[1]}"
    (folder / "htpasswd").write_text(f"{USER}:{_PASSWORD_BCRYPT}\n")
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "store")}},
        "http": {"addr": host, "secret": "lab"},
        "auth": {"htpasswd": {"realm": "lab", "path": str(folder / "htpasswd")}},
    }
    (folder / "registry.yaml").write_text(json.dumps(config))

    def listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    with open(folder / "registry.log", "w") as log:
        process = subprocess.Popen(
            ["docker-registry", "serve", folder / "registry.yaml"], stdout=log, stderr=log
        )
    try:
        eventually("the private registry", listening)
        yield host
    finally:
        process.kill()
        process.wait()
        run("rm", "-rf", str(folder / "store"))
