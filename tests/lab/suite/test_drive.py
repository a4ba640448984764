"""`bh drive`: what it shows, and how it reports each way in which a turn can end."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess

import pytest

from harness.brain import Turn, await_message
from harness.install import call, finish

pytestmark = pytest.mark.ordinary_hands

CREATE = call("create_sandbox")
# Needs no sandbox, and fails at once.
CHEAP = call("get_sandbox_status", sandbox_claim_name="none")


def test_a_turn_shows_its_calls_then_the_answer_then_the_cost(healthy):
    turn = Turn(healthy, CREATE, {"say": "Now a sum."}, call("execute_command", command="expr 40 + 2"))
    result = healthy.bh("drive", turn.prompt)
    shown = (
        rf"{healthy.namespace}.*\n→ create_sandbox\n  ← sandbox-claim-\w+\n  Now a sum.\n"
        r"→ execute_command expr 40 \+ 2\n  ← 42\n"
        r"[\d.]+s · 2 tool calls · [1-9]\d* tokens in, [1-9]\d* out · \$0\.\d+\nreleased 1 claim\n$"
    )
    assert re.search(shown, result.err, re.DOTALL), result.err
    assert result.out.startswith("1. create_sandbox returned") and '"stdout":"42\\n"' in result.out
    assert healthy.claims() == []


def test_json_is_one_document_on_stdout_and_events_on_stderr(healthy):
    result = healthy.bh("drive", "--output", "json", Turn(healthy, CHEAP, {"say": "The end."}).prompt)
    report = result.json
    assert (report["ok"], report["error"]) == (True, None)
    assert report["answer"].startswith("The end.\n")
    assert (
        min(report["cost_usd"], report["seconds"], report["tokens"]["input"], report["tokens"]["output"]) > 0
    )
    [made] = report["tool_calls"]
    assert (made["tool"], made["input"], made["is_error"]) == (CHEAP["tool"], CHEAP["input"], True)
    events = [json.loads(line)["event"] for line in result.err.splitlines()]
    assert [event for event in events if event.startswith("tool_")] == ["tool_call", "tool_result"]


@pytest.mark.parametrize("arguments", [[], ["-"]])
def test_a_prompt_on_stdin_arrives_whole(healthy, arguments):
    # Too long for an argument, and shaped like a flag.
    turn = Turn(healthy, {"say": "Read."}, lead="--help 'é' $HOME\n" + "word " * 30_000)
    assert healthy.bh("drive", *arguments, stdin=turn.prompt).out.startswith("Read.")
    assert json.dumps(turn.prompt)[1:-1] in json.dumps(turn.requests()[0].messages)


def test_max_turns_stops_the_agent(healthy):
    turn = Turn(healthy, *[CHEAP] * 9)
    result = healthy.bh("drive", "--max-turns", "2", turn.prompt, code=1)
    assert "raise --max-turns" in result.err and result.out == ""
    assert len(turn.requests()) == 2


def test_max_budget_stops_the_agent(healthy):
    turn = Turn(healthy, *[CHEAP] * 9)
    result = healthy.bh("drive", "--output=json", "--max-budget-usd=0.0001", turn.prompt, code=1)
    assert (result.json["ok"], result.json["answer"]) == (False, None)
    assert result.json["cost_usd"] > 0.0001 and "raise --max-budget-usd" in result.err
    assert len(turn.requests()) == 1


def test_keep_leaves_the_sandbox(healthy):
    result = healthy.bh("drive", "--keep", Turn(healthy, CREATE).prompt)
    [claim] = healthy.claims()
    healthy.kubectl("delete", "sandboxclaim", claim["metadata"]["name"])
    assert claim["metadata"]["name"] in result.out and "kept" in result.err


def on_a_terminal(install, *arguments):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [install.binary, *arguments],
        env=install.environment(TERM="xterm"),
        stdin=subprocess.DEVNULL,
        stdout=theirs,
        stderr=theirs,
    )
    os.close(theirs)
    shown = b""
    # Linux reports a terminal's end as an error.
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(65536):
            shown += chunk
    assert process.wait() == 0, shown
    return shown.decode()


@pytest.mark.parametrize("command", [["drive"], ["drive", "--output=json"], ["run"]], ids=" ".join)
def test_control_characters_never_reach_the_terminal(healthy, command):
    sequences = ["\x1b]0;title", "\x07", "\x1b[9;9H", "\x9b", "\u202e", "\x08", "\rover"]
    text = f"begin{''.join(sequences)}end"
    turn = Turn(
        healthy, CREATE, {"say": text}, call("execute_command", command=f"echo '{text}'"), {"say": text}
    )
    shown = on_a_terminal(healthy, *command, *(["--", "echo", text] if command == ["run"] else [turn.prompt]))
    assert re.search("begin.*title.*overend", shown)
    assert [sequence for sequence in sequences if sequence in shown] == []


# The hints for all of Bedrock's refusals are tested on recordings, in src/operator/turn/tests.rs.
# These two depend on the real Claude Code: it rewords the one and retries the other.
REFUSALS = {
    "use-case form": (
        404,
        "ResourceNotFoundException",
        "Model use case details have not been submitted for this account.",
        "use-case form",
    ),
    "expired token": (403, "ExpiredTokenException", "The security token is expired.", "bh doctor"),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_by_bedrock_ends_the_turn_soon_with_a_hint(healthy, cause):
    status, kind, message, hint = REFUSALS[cause]
    turn = Turn(healthy, {"error": {"status": status, "type": kind, "message": message}})
    result = healthy.bh("drive", turn.prompt, code=1)
    assert result.out == ""
    assert hint in result.err.partition("\nnext: ")[2], result.err
    # Left to itself, Claude Code tries ten more times, for three minutes.
    assert result.err.count("trying again") < 10


@pytest.mark.parametrize("status", [429, 529])
def test_a_model_without_capacity_is_tried_more_often_than_one_that_refuses(healthy, status):
    error = {"status": status, "type": "ThrottlingException", "message": "Not now."}
    drive = Turn(healthy, {"error": error}).start()
    # Any other failure gets three more attempts.
    for _ in range(4):
        await_message(drive, f"the model call failed ({status}")
    drive.send_signal(signal.SIGINT)
    finish(drive).expect(130)
