"""Runs bh, and reads its JSON output."""

import json
import subprocess
from pathlib import Path
from typing import Any

STEP_TIMEOUT = "5m"


class StepFailed(Exception):
    pass


def run(role: str, folder: Path, environment: dict[str, str], command: list[str]) -> Any:
    """Runs a command in a fresh sandbox of the role, and returns the JSON that it printed."""
    arguments = ["run", "--role", role, "--input", str(folder), *env_flags(environment)]
    result = call_bh(f"the {role}", arguments, command)
    return printed_json(result)


def drive(role: str, session: str, folder: Path, schema: Path, prompt: str) -> Any:
    """Gives the model a turn in the named session, and returns its answer, which fits the schema."""
    arguments = ["drive", "--role", role, "--session", session, "--input", str(folder)]
    result = call_bh("the model's turn", [*arguments, "--json-schema", str(schema)], [prompt])
    return result["structured_answer"]


def execute(session: str, environment: dict[str, str], command: list[str], stdin: str) -> Any:
    """Runs a command in the named session's sandbox, and returns the JSON that it printed."""
    arguments = ["sessions", "exec", session, *env_flags(environment)]
    result = call_bh(f"the command in the session {session}", arguments, command, stdin)
    return printed_json(result)


def printed_json(result: Any) -> Any:
    try:
        return json.loads(result["stdout"])
    except json.JSONDecodeError as error:
        raise StepFailed(f"the {result['role']} printed no JSON: {error}") from error


def env_flags(environment: dict[str, str]) -> list[str]:
    return [f"--env={name}={value}" for name, value in environment.items()]


def call_bh(step: str, arguments: list[str], operands: list[str], stdin: str = "") -> Any:
    command = ["bh", *arguments, "--output", "json", "--timeout", STEP_TIMEOUT, "--", *operands]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if done.returncode != 0:
        raise StepFailed("\n".join([f"{step} failed", *reasons_for_failure(done)]))
    return json.loads(done.stdout)


def reasons_for_failure(done: subprocess.CompletedProcess[str]) -> list[str]:
    # There is no result if bh failed before the step began.
    result = json.loads(done.stdout) if done.stdout else {}
    reasons: list[str] = result.get("stderr", "").splitlines()
    reasons += [denial["reason"] for denial in result.get("denials", [])]
    for line in done.stderr.splitlines():
        reasons += errors_in(line)
    return reasons


def errors_in(line: str) -> list[str]:
    """A line of bh's stderr is an event in JSON, unless bh could not understand its arguments."""
    try:
        event = json.loads(line)
    except json.JSONDecodeError:
        return [line]
    if event["event"] != "error":
        return []
    return [event["message"], f"next: {event['next']}"] if event["next"] else [event["message"]]
