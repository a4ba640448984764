"""`bh run`: one command in a fresh sandbox, as if it ran here."""

import random
import signal
import subprocess
import time

import pytest

from harness.install import finish
from harness.shell import eventually


@pytest.fixture(autouse=True)
def no_claim_is_left_and_no_model_is_called(healthy):
    yield
    assert healthy.claims() == []
    assert healthy.control.model_requests(namespace=healthy.namespace) == []


def test_streams_arguments_and_the_exit_code_pass_through(healthy):
    program = 'cat; printf "[%s]" "$@"; echo complaint >&2; exit 7'
    result = healthy.bh("run", "--", "sh", "-c", program, "sh", "a b", "$HOME", "", stdin="in\n", code=7)
    assert result.out == "in\n[a b][$HOME][]"
    assert result.err.endswith("\ncomplaint\n")


def test_a_command_that_signals_its_group_keeps_its_exit_code(healthy):
    program = "trap 'exit 9' TERM; echo out; kill 0"
    assert healthy.bh("run", "--", "sh", "-c", program, code=9).out == "out\n"


def test_output_arrives_while_the_command_waits_for_input(healthy):
    process = healthy.start("run", "--", "sh", "-c", 'echo ready; read -r word; echo "got $word"')
    assert process.stdout.readline() == "ready\n"
    assert len(healthy.claims()) == 1
    assert finish(process, "this\n").expect(0).out == "got this\n"


def test_a_large_binary_stdin_comes_back_through_cat(healthy):
    data = random.Random(2).randbytes(24 << 20)
    command = [healthy.binary, "run", "--", "cat"]
    done = subprocess.run(command, input=data, capture_output=True, env=healthy.environment(), timeout=600)
    assert (done.returncode, len(done.stdout), done.stdout == data) == (0, len(data), True), done.stderr


def test_a_slow_reader_loses_nothing(healthy):
    process = healthy.start("run", "--", "seq", "700000")
    assert process.stdout.readline() == "1\n"
    # Longer than sandboxd waits for a reader, and than the brain waits for a silent operator.
    time.sleep(12)
    assert process.stdout.read().split() == [str(number) for number in range(2, 700_001)]
    finish(process).expect(0)


def test_a_command_may_leave_its_input_unread(healthy):
    assert healthy.bh("run", "--", "head", "-n1", stdin="line\n" * 2_000_000).out == "line\n"


def test_a_missing_program_exits_127(healthy):
    assert "no-such-program" in healthy.bh("run", "--", "no-such-program", code=127).err


def test_a_timeout_exits_124_after_the_output_so_far(healthy):
    result = healthy.bh("run", "--timeout", "4s", "--", "sh", "-c", "echo early; sleep 500", code=124)
    assert result.out == "early\n" and "timed out" in result.err


def test_a_command_that_is_ended_with_its_sandbox_does_not_pass_for_a_success(healthy):
    process = healthy.start("run", "--", "sh", "-c", "trap 'exit 0' TERM; echo ready; sleep 500 & wait")
    assert process.stdout.readline() == "ready\n"
    healthy.kubectl("delete", "sandboxclaims", "--all")
    assert "has expired" in finish(process).expect(1).err


def test_ctrl_c_exits_130(healthy):
    process = healthy.start("run", "--", "sh", "-c", "echo ready; sleep 500")
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGINT)
    finish(process).expect(130)


def test_a_closed_pipe_ends_the_command_quietly(healthy):
    process = healthy.start("run", "--", "yes")
    assert process.stdout.readline() == "y\n"
    process.stdout.close()
    eventually("bh to end", lambda: process.poll() is not None)
    assert process.returncode == 128 + signal.SIGPIPE
    assert "error" not in process.stderr.read()
