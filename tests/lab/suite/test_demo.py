"""The README's demo: setup with a real image build, a drive, verify and cleanup."""

import os
import re
import subprocess
from pathlib import Path

from harness.shell import run


def test_the_demo_runs_the_blueprint_and_leaves_nothing(new_install):
    install = new_install(BRAIN_IMAGE="")
    done = subprocess.run(
        [Path(os.environ["LAB_REPO"], "tests/lab/demo.sh")],
        env=install.environment(PATH=f"{install.binary.parent}:{os.environ['PATH']}"),
        cwd=install.folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr

    kernel = re.search(r"^- Kernel: (.+)$", done.stdout, re.MULTILINE)[1]
    assert "gvisor" in kernel and kernel != run("uname", "-rv").strip()
    assert "- answer.py printed: 42\n" in done.stdout
    assert "- Fetching http://outside.lab.test/ failed: urllib.error.URLError" in done.stdout
    # The same fetch works from outside the sandbox.
    run("curl", "-fsS", "http://outside.lab.test/")
    assert {request.role for request in install.control.model_requests(namespace=install.namespace)} == {
        install.role
    }
    assert done.stdout.endswith("Nothing is left behind.\n")
    assert install.leftovers() == []
