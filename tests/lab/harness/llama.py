"""llama.cpp's server with a small real model, on the lab's cloud host."""

import contextlib
import os
import subprocess
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from standins import lab

from .shell import eventually

FOLDER = Path(os.environ["LAB_CACHE"], "slow/llama")
MODEL = "smollm2"
KEY = "lab-llama-key-0123456789"
ORIGIN = f"http://{lab.HOST}:8180"


def _read(path: str) -> str:
    request = urllib.request.Request(ORIGIN + path, headers={"Authorization": f"Bearer {KEY}"})
    with urllib.request.urlopen(request, timeout=10) as response:
        return str(response.read().decode())


def _is_up() -> bool:
    with contextlib.suppress(OSError):
        return bool(_read("/health"))
    return False


def tokens_so_far() -> dict[str, int]:
    """The server's own count, in the terms of bh's. It leaves out the input that came from its cache."""
    metrics = dict(line.split() for line in _read("/metrics").splitlines() if not line.startswith("#"))
    counters = {"input": "llamacpp:prompt_tokens_total", "output": "llamacpp:tokens_predicted_total"}
    return {name: int(float(metrics[counter])) for name, counter in counters.items()}


@contextlib.contextmanager
def running(log: Path) -> Iterator[None]:
    command = ["ip", "netns", "exec", "cloud", str(FOLDER / "server/bin/llama-server")]
    command += ["--model", str(FOLDER / "model.gguf"), "--alias", MODEL, "--api-key", KEY, "--metrics"]
    command += ["--host", lab.HOST, "--port", ORIGIN.rpartition(":")[2], "--offline"]
    command += ["--ctx-size", "8192", "--parallel", "1", "--temp", "0", "--predict", "200"]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            eventually("llama.cpp's server", _is_up, seconds=120)
            yield
        finally:
            server.kill()
