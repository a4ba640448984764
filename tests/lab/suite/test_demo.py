"""The demos of tests/lab/run, each from setup to cleanup."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from harness.shell import run

LAB = Path(os.environ["LAB_REPO"], "tests/lab")


def play(script, install):
    done = subprocess.run(
        [LAB / script],
        env=install.environment(PATH=f"{install.binary.parent}:{os.environ['PATH']}"),
        cwd=install.folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_demo_runs_the_blueprint_and_leaves_nothing(new_install):
    install = new_install(BRAIN_IMAGE="")
    done = play("demo.sh", install)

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


@pytest.mark.slow
def test_the_analysts_demo_shows_each_refusal_and_leaves_nothing(new_install):
    done = play("demo-analyst.sh", new_install())

    assert done.stdout.count("# Recommendation: northstar\n") == 3
    for refusal in ("the choice gate refused", "the citation gate refused", "(rule: three_drafts)"):
        assert refusal in done.stderr
    assert done.stdout.endswith("Nothing is left behind.\n")


@pytest.mark.ordinary_hands
def test_the_incident_is_handled_with_no_operator_attached_and_leaves_nothing(new_install):
    done = play("demo-incident.sh", new_install())

    first, second = done.stdout.split("$ bh runs logs")[1:]
    assert first.count("HTTP 503") == 2 and "deployment_cooldown" not in first
    assert re.search(r"HTTP 503.*rule: deployment_cooldown.*/status.*HTTP 200", second, re.DOTALL)
    assert re.findall(r"^POST (\S+)", done.stdout, re.MULTILINE) == ["/deployments"] * 3 + ["/rollbacks"]
    assert re.search(r"allow +http_request POST \S+/rollbacks .* allowed by \S", done.stdout)
    assert re.search(r"the chain is whole in [34] sessions", done.stderr)
    audited = re.findall(r"^\S+Z (\S+) (?:allow|deny) ", done.stdout, re.MULTILINE)
    assert len(set(audited)) >= 3 and audited == sorted(audited)
    assert done.stdout.endswith("Nothing is left behind.\n")


def test_an_unknown_demo_is_refused_with_the_names_that_exist():
    done = subprocess.run([LAB / "run", "demo", "annalist"], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("lab: there is no demo named annalist; the names are: analyst")
