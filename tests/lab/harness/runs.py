"""Runs in the cluster, as an operator starts and follows them."""

import copy
import json
from pathlib import Path
from typing import Any

from .install import Install, call, script
from .shell import eventually, kubectl


def detach(operator: Install, *steps: Any, flags: tuple[str, ...] = ()) -> str:
    return operator.bh("drive", "--detach", *flags, script(*steps)).out.strip()


def ended(operator: Install, run: str) -> Any:
    """The run's record, once it has ended."""
    waited = operator.bh("runs", "wait", run, "--timeout", "5m", "--output", "json", code=None)
    assert waited.out, waited.err
    assert waited.code == (0 if waited.json["outcome"] == "succeeded" else 1), waited.err
    return waited.json


def await_output(operator: Install, run: str, words: str) -> None:
    eventually(f"{words!r} from run {run}", lambda: words in operator.bh("runs", "logs", run).out)


def await_job(operator: Install, run: str, condition: str = "Complete") -> None:
    operator.kubectl("wait", f"job/run-{run}", f"--for=condition={condition}", "--timeout=500s")


def patch(operator: Install, record: Any) -> str:
    return operator.bh("changes", "show", record["change_set"], "--patch").out


def execute(command: str) -> Any:
    return call("execute_command", command=command)


def workspace(folder: Path) -> tuple[str, ...]:
    """Makes a small project, and returns the flags that give it to a run."""
    (folder / "a").write_text("old\n")
    (folder / ".gitignore").write_text("build/\n")
    return ("--workspace", str(folder))


def audit_of(operator: Install, session: str) -> list[Any]:
    printed = operator.bh("audit", "--stored", "--session", session, "--output", "json").out
    return [json.loads(line) for line in printed.splitlines()]


def as_account(install: Install, account: str) -> Install:
    """An operator who signs in to the cluster as one of the install's ServiceAccounts."""
    config = json.loads(kubectl("config", "view", "--minify", "--flatten", "-o", "json"))
    config["users"][0]["user"] = {"token": install.kubectl("create", "token", account).strip()}
    file = install.folder / f"{account}.kubeconfig"
    file.write_text(json.dumps(config))
    other = copy.copy(install)
    other.settings = install.settings | {
        "PLATFORM": "kubernetes",
        "KUBECONFIG": str(file),
        "KUBE_CONTEXT": config["current-context"],
    }
    return other
