"""One install under test, with a namespace, an AWS key, a home and a working folder of its own."""

import copy
import functools
import json
import os
import secrets
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3

from standins.control import Control
from standins.leftovers import leftovers

from .shell import kubectl

Settings = dict[str, str]


# boto3 makes clients slowly, and not safely from several threads.
_MAKING_CLIENT = threading.Lock()


@functools.cache
def _client(service: Any) -> Any:
    return boto3.Session(region_name=os.environ["AWS_REGION"]).client(service)


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self) -> Any:
        return json.loads(self.out)

    def expect(self, code: int) -> "Result":
        assert self.code == code, f"exit {self.code}, not {code}\n{self.out}\n{self.err}"
        return self


def script(*steps: Any) -> str:
    """A prompt that makes the scripted model play these steps."""
    return f"SCRIPT {json.dumps(steps)}"


def call(tool: str, **arguments: Any) -> dict[str, Any]:
    return {"tool": tool, "input": arguments}


class Install:
    def __init__(self, binary: Path, folder: Path, **settings: str) -> None:
        name = secrets.token_hex(4)
        self.binary = binary
        self.folder = folder
        self.key = f"AKIATEST{name.upper()}0000"
        self.control = Control(self.key)
        self.settings: Settings = {
            "NAMESPACE": f"t-{name}",
            "AWS_ACCESS_KEY_ID": self.key,
            "XDG_STATE_HOME": str(folder / ".state"),
            "WAIT_TIMEOUT": "180",
            **settings,
        }

    @property
    def namespace(self) -> str:
        return self.settings["NAMESPACE"]

    @property
    def role(self) -> str:
        return f"{self.namespace}-brain"

    def operated_by(self, binary: Path) -> "Install":
        """The same install and state folder, with another bh."""
        other = copy.copy(self)
        other.binary = binary
        return other

    def environment(self, **settings: str) -> Settings:
        return {**os.environ, **self.settings, **settings}

    def start(self, *arguments: str, **settings: str) -> subprocess.Popen[str]:
        pipe = subprocess.PIPE
        return subprocess.Popen(
            [self.binary, *arguments],
            env=self.environment(**settings),
            cwd=self.folder,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            text=True,
        )

    def bh(self, *arguments: str, code: int | None = 0, stdin: str = "", **settings: str) -> Result:
        """Runs bh and asserts its exit code, unless `code` is None."""
        result = finish(self.start(*arguments, **settings), stdin)
        return result if code is None else result.expect(code)

    def kubectl(self, *arguments: str, stdin: str | None = None) -> str:
        return kubectl("-n", self.namespace, *arguments, stdin=stdin)

    def get(self, *arguments: str) -> Any:
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def claims(self) -> list[Any]:
        return list(self.get("sandboxclaims")["items"])

    def aws(self, service: str) -> Any:
        """An administrator's client, whose calls are not recorded as this install's."""
        with _MAKING_CLIENT:
            return _client(service)

    def leftovers(self) -> list[str]:
        return leftovers(self.namespace)

    def discard(self) -> None:
        """Frees the node. Whether cleanup works is for tests to assert."""
        kubectl("delete", "namespace", self.namespace, "--wait=false", "--ignore-not-found")


def finish(process: subprocess.Popen[str], stdin: str = "") -> Result:
    try:
        out, err = process.communicate(stdin, timeout=600)
    finally:
        process.kill()
    return Result(process.returncode, out, err)
