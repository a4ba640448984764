"""A stdout that fails costs the exit code, and never a sandbox's work."""

import os
import signal
import subprocess

import pytest

from harness.install import call, script

pytestmark = pytest.mark.ordinary_hands

EDIT = "echo edited >file; echo done"
COMMANDS = {"drive": [script(call("execute_command", command=EDIT))], "run": ["--", "sh", "-c", EDIT]}


def full_disk():
    return open("/dev/full", "wb")


def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    return open(writer, "wb")


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(("open_stdout", "code"), [(full_disk, 1), (closed_pipe, 128 + signal.SIGPIPE)])
def test_the_workspace_is_collected_all_the_same(healthy, tmp_path, command, open_stdout, code):
    folder = tmp_path / "project"
    folder.mkdir()
    with open_stdout() as stdout:
        done = subprocess.run(
            [healthy.binary, command, "--workspace", folder, *COMMANDS[command]],
            env=healthy.environment(),
            cwd=healthy.folder,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            timeout=600,
        )
    assert done.returncode == code, done.stderr
    assert ("write to stdout" in done.stderr) == (open_stdout is full_disk)
    change_set = done.stderr.split("change set ")[1].split()[0]
    assert "+edited" in healthy.bh("changes", "show", change_set, "--patch").out
