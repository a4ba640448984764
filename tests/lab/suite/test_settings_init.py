"""`bh init` on a terminal."""

import os
import pty
import select
import subprocess

import pytest

from harness.install import Install

US, GLOBAL = "us.anthropic.claude-sonnet-5-5", "global.anthropic.claude-sonnet-5-5"


@pytest.fixture
def operator(binary, tmp_path):
    return Install(binary, tmp_path, CLUSTER_NAME="", NAMESPACE="")


def written(operator):
    lines = (operator.folder / ".env").read_text().splitlines()
    return dict(line.split("=", 1) for line in lines if line and not line.startswith("#"))


class Terminal:
    def __init__(self, operator):
        self.fd, child = pty.openpty()
        self.process = subprocess.Popen(
            [operator.binary, "init"],
            env=operator.environment(NO_COLOR="1"),
            cwd=operator.folder,
            stdin=child,
            stdout=child,
            stderr=child,
        )
        os.close(child)

    def until(self, prompt):
        shown = ""
        while prompt not in shown:
            assert select.select([self.fd], [], [], 120)[0], f"no {prompt!r} in {shown!r}"
            shown += os.read(self.fd, 65536).decode(errors="replace")
        return shown

    def type(self, text):
        os.write(self.fd, text.encode())


@pytest.fixture
def terminal(operator):
    terminal = Terminal(operator)
    yield terminal
    terminal.process.kill()
    os.close(terminal.fd)


def test_on_a_terminal_it_asks_until_it_has_a_cluster_and_a_model(operator, terminal):
    listing = terminal.until("CLUSTER_NAME:")
    assert "account 111122223333" in listing
    [number] = [line.split(".")[0].strip() for line in listing.splitlines() if line.endswith(". lab-front")]
    terminal.type("0\n")
    assert "type a number or a name" in terminal.until("CLUSTER_NAME:")
    terminal.type(f"{number}\n")
    assert GLOBAL in terminal.until(f"BEDROCK_MODEL_ID [{US}]:")
    terminal.type("\n")
    assert terminal.process.wait(120) == 0
    assert written(operator) == {
        "CLUSTER_NAME": "lab-front",
        "AWS_REGION": "us-west-2",
        "NAMESPACE": "brain-and-hands",
        "BEDROCK_MODEL_ID": US,
    }
    assert operator.control.writes() == []


def test_the_end_of_input_writes_nothing(operator, terminal):
    terminal.until("CLUSTER_NAME:")
    terminal.type("\x04")
    assert terminal.process.wait(120) == 130
    assert not (operator.folder / ".env").exists()
