"""Real servers on the lab's cloud host: pypiserver, Verdaccio and git http-backend, each behind nginx."""

import base64
import contextlib
import json
import os
import secrets
import subprocess
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from .packages import npm_publication
from .shell import eventually, run

TOOLS_IMAGE = "127.0.0.1:5000/lab/tools:1"
GIT_USER = "deployer"
GIT_TOKEN = "glpat-Zq81xT0pLm44vB7w"
GIT_HEADER = f"Authorization: Basic {base64.b64encode(f'{GIT_USER}:{GIT_TOKEN}'.encode()).decode()}"
IN_CLOUD = ["ip", "netns", "exec", "cloud"]
PORTS = ["PYPI_PORT", "NPM_PORT", "GIT_PORT", "PYPI_BACKEND", "NPM_BACKEND", "GIT_BACKEND"]


@dataclass
class Origins:
    """pypiserver serves `wheels` in the folder. nginx serves `files` there itself, on pypiserver's port."""

    folder: Path
    pypi: str
    npm: str
    git: str

    def publish_to_npm(self, name: str, code: str, requires: list[str]) -> None:
        document = json.dumps(npm_publication(name, code, requires)).encode()
        headers = {"Content-Type": "application/json"}
        url = f"{self.npm}/{quote(name, safe='@')}"
        urllib.request.urlopen(urllib.request.Request(url, document, headers, method="PUT")).close()

    def create_repository(self, path: str, files: dict[str, bytes]) -> Path:
        """Returns the bare repository, whose branch main has these files."""
        source, bare = self.folder / "sources" / path, self.folder / "repositories" / path
        source.mkdir(parents=True)
        for name, content in files.items():
            (source / name).write_bytes(content)
        git = ["git", "-C", str(source), "-c", "user.name=Test", "-c", "user.email=test@example.com"]
        for arguments in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Start"], ["repack", "-ad"]):
            run(*git, *arguments)
        run(*git, "clone", "--bare", ".", str(bare))
        return bare

    def take_requests(self) -> list[str]:
        """The method, the target and the status of each request since the last call."""
        log = self.folder / "requests.log"
        lines = log.read_text().splitlines()
        log.write_text("")
        return lines


def configure(folder: Path, ports: dict[str, int]) -> None:
    for name in ("wheels", "files", "repositories"):
        (folder / name).mkdir()
    (folder / "users").write_text(f"{GIT_USER}:{{PLAIN}}{GIT_TOKEN}\n")
    anyone = {"access": "$all", "publish": "$all"}
    verdaccio = {"storage": "npm", "packages": {"**": anyone}, "web": {"enable": False}}
    (folder / "verdaccio.yaml").write_text(json.dumps(verdaccio))
    nginx = Path(__file__).with_suffix(".conf").read_text()
    for name, value in {"FOLDER": folder, "PKI": Path(os.environ["LAB_STATE"], "pki"), **ports}.items():
        nginx = nginx.replace(f"@{name}", str(value))
    (folder / "nginx.conf").write_text(nginx)


def commands(ports: dict[str, int], folder: Path) -> list[list[str]]:
    verdaccio = f"{os.environ['LAB_CACHE']}/verdaccio/node_modules/.bin/verdaccio"
    pypi = ["-i", "127.0.0.1", "-p", str(ports["PYPI_BACKEND"]), "--disable-fallback", "wheels"]
    return [
        ["pypi-server", "run", *pypi],
        [verdaccio, "-c", f"{folder}/verdaccio.yaml", "-l", f"127.0.0.1:{ports['NPM_BACKEND']}"],
        ["fcgiwrap", "-s", f"tcp:127.0.0.1:{ports['GIT_BACKEND']}"],
        ["nginx", "-c", f"{folder}/nginx.conf"],
    ]


@contextlib.contextmanager
def running(folder: Path, host: str = "registry.lab.test") -> Iterator[Origins]:
    # These lie below the ports that the kernel gives out by itself.
    first_port = 10_000 + len(PORTS) * secrets.randbelow(3_000)
    ports = {name: first_port + index for index, name in enumerate(PORTS)}
    configure(folder, ports)
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(open(folder / "servers.log", "w"))
        for command in commands(ports, folder):
            server = subprocess.Popen([*IN_CLOUD, *command], cwd=folder, stdout=log, stderr=log)
            stack.enter_context(server)
            stack.callback(server.kill)

        def all_listen() -> bool:
            listening = run(*IN_CLOUD, "ss", "-Hltn")
            return all(f":{port} " in listening for port in ports.values())

        eventually(f"the servers that log to {log.name}", all_listen)
        yield Origins(folder, *(f"https://{host}:{ports[name]}" for name in PORTS[:3]))
