"""The agents that tests declare, and the task that they are given."""

import json
from pathlib import Path
from typing import Any

from standins import lab

from .install import call

STRANDS_IMAGE = f"{lab.REGISTRY_NAME}/lab/strands:1"
OPENAI_URL = "https://aws.lab.test/v1"
ON_OPENAI = {"model": "gpt-lab", "model_url": OPENAI_URL, "credential": "OPENAI", "private": True}
OPENAI_CREDENTIAL = {"HTTP_CREDENTIAL_OPENAI": f"Authorization: Bearer {lab.OPENAI_API_KEY}"}

BROKEN = "def total(prices):\n    return sum(prices[1:])\n"
MENDED = "def total(prices):\n    return sum(prices)\n"
RUN_THE_TEST = call("execute_command", command="python3 -B test_billing.py")
FIX_THE_TEST = [
    RUN_THE_TEST,
    {"say": "The first price is skipped."},
    call("edit_file", path="billing.py", old="prices[1:]", new="prices"),
    RUN_THE_TEST,
]


def table(name: str, **keys: Any) -> str:
    """An agent's table in bh.toml. JSON spells texts, numbers, flags and lists as TOML does."""
    return "\n".join(
        [f"[agents.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items()), ""]
    )


def strands(name: str, **keys: Any) -> str:
    return table(name, image=STRANDS_IMAGE, command=["python3", "/opt/agent/agent.py"], **keys)


def python_on_stdin(name: str, **keys: Any) -> str:
    """An agent whose prompt is its program."""
    return table(name, command=["python3", "-"], **keys)


def project_with_a_failing_test(folder: Path) -> Path:
    project = folder / "project"
    project.mkdir()
    (project / "billing.py").write_text(BROKEN)
    (project / "test_billing.py").write_text("from billing import total\n\nassert total([2, 3]) == 5\n")
    return project
