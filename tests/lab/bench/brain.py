"""The brain pod as its node sees it, so that no timed path holds a `kubectl exec`."""

import contextlib
import subprocess
from pathlib import Path

from harness.install import Install
from harness.mcp import Mcp


class Brain:
    def __init__(self, install: Install) -> None:
        [pod] = install.get("pods", "-l", "app=brain")["items"]
        self.namespace = install.namespace
        self.pid, self._environment = _main_process(pod["metadata"]["name"])

    def read(self, path: str) -> str:
        """The path may not lead through an absolute link, such as /var/run."""
        return Path(f"/proc/{self.pid}/root{path}").read_text().strip()

    @property
    def token(self) -> str:
        return self.read("/run/hands/token")

    def mcp(self) -> Mcp:
        """`bh mcp` from the brain's image, with its files, network, user and environment."""
        enter = [
            "/usr/bin/nsenter",
            f"--target={self.pid}",
            "--mount",
            "--net",
            "--setuid=1000",
            "--setgid=1000",
        ]
        pipe = subprocess.PIPE
        return Mcp(
            subprocess.Popen([*enter, "bh", "mcp"], env=self._environment, stdin=pipe, stdout=pipe, text=True)
        )


def _main_process(pod: str) -> tuple[int, dict[str, str]]:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cmdline").read_bytes() == b"bh\0pod\0serve\0":
                entries = (process / "environ").read_text().rstrip("\0").split("\0")
                environment = dict(entry.split("=", 1) for entry in entries)
                if environment["HOSTNAME"] == pod:
                    return int(process.name), environment
    raise AssertionError(f"no process of {pod} is running")


def peak_mib(mcp: Mcp) -> float:
    """The server's highest resident size so far."""
    status = Path(f"/proc/{mcp.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
