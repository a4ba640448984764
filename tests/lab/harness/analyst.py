"""The example in docs/examples/analyst, with its supplier on the lab's cloud host."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .install import Install, Result, script
from .shell import eventually

EXAMPLE = Path(__file__).parents[3] / "docs/examples/analyst"
ORIGIN_IN_EXAMPLE = "http://supplier.analyst-supplier.svc:8080"


@dataclass
class Supplier:
    port: int
    log: Path

    def origin(self, host: str = "orders.lab.test") -> str:
        return f"https://{host}:{self.port}"

    def take_requests(self) -> list[dict[str, Any]]:
        lines = self.log.read_text().splitlines()
        self.log.write_text("")
        return [json.loads(line) for line in lines]


@contextlib.contextmanager
def running_supplier(folder: Path, key: str) -> Iterator[Supplier]:
    log, errors = folder / "requests.jsonl", folder / "errors.log"
    pki = Path(os.environ["LAB_STATE"], "pki")
    command = ["ip", "netns", "exec", "cloud", sys.executable, str(EXAMPLE / "supplier/server.py")]
    command += ["--port", "0", "--tls", str(pki / "cloud.crt"), str(pki / "cloud.key")]
    environment = {**os.environ, "SUPPLIER_API_KEY": key}
    with (
        log.open("a") as stdout,
        errors.open("w") as stderr,
        subprocess.Popen(command, env=environment, stdout=stdout, stderr=stderr) as process,
    ):
        try:
            port = eventually("the supplier", lambda: re.search(r"port (\d+)\n", errors.read_text()))
            yield Supplier(int(port[1]), log)
        finally:
            process.kill()


def status_from_outside(method: str, url: str, key: str) -> int:
    """Makes a request with neither a sandbox nor the gateway."""
    request = urllib.request.Request(url, headers={"X-Api-Key": key}, method=method)
    try:
        with urllib.request.urlopen(request, timeout=30) as response:
            return int(response.status)
    except urllib.error.HTTPError as error:
        return error.code


def copy_example(folder: Path, supplier: Supplier) -> None:
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    roles = folder / "bh.toml"
    roles.write_text(roles.read_text().replace(ORIGIN_IN_EXAMPLE, supplier.origin()))


def run_controller(install: Install, supplier: Supplier, answer: dict[str, str]) -> Result:
    """Runs the install's copy of the controller, with a model that gives this answer."""
    (install.folder / "scripted.md").write_text(script({"say": json.dumps(answer)}))
    done = subprocess.run(
        [sys.executable, "controller.py", supplier.origin(), "--prompt", "scripted.md"],
        env=install.environment(PATH=f"{install.binary.parent}:{os.environ['PATH']}"),
        cwd=install.folder,
        capture_output=True,
        text=True,
    )
    return Result(done.returncode, done.stdout, done.stderr)
