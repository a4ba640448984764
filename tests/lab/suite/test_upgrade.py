"""What the released bh has made works with this one. tests/lab/lib/slow.sh builds the released one."""

import os
from pathlib import Path

import pytest

from harness.condition import assert_cleans_up, assert_healthy, brain_pod, states, token
from harness.install import call, script
from harness.mcp import Mcp
from harness.verdicts import verify

RELEASED = Path(os.environ["LAB_CACHE"], "slow/released/bin/bh")
SESSION = "notes"


class Session:
    """One named session on a folder, which either bh can continue. Each turn adds a line to a file."""

    def __init__(self, folder):
        self.folder = folder
        self.lines = []
        self.claim = None
        folder.mkdir()
        (folder / "notes").write_text("given\n")

    def take_turn(self, install, line):
        """Asserts that the turn finds the sandbox, the files and the conversation of all earlier ones."""
        prompt = script(call("execute_command", command=f"echo {line} >>notes; cat notes"))
        flags = [] if self.lines else ["--workspace", str(self.folder)]
        report = install.bh("drive", "--session", SESSION, "--output", "json", *flags, prompt).json
        assert f"Earlier human turns: {len(self.lines)}" in report["answer"]
        self.lines.append(line)
        self.claim = self.claim or report["claim"]
        assert report["claim"] == self.claim
        assert report["tool_calls"][0]["result"]["stdout"].split() == ["given", *self.lines]
        assert [change["path"] for change in report["change_set"]["changes"]] == ["notes"]
        return report["change_set"]["id"]

    def assert_audited(self, install):
        """The local log is one whole chain with every turn in it, and the brain's log has the latest."""
        install.bh("audit", "--local", "--check", "--session", SESSION)
        log = install.bh("audit", "--local", "--session", SESSION).out
        assert [line for line in self.lines if f"echo {line} " in log] == self.lines
        assert f"echo {self.lines[-1]} " in install.bh("audit", "--session", SESSION).out


class Edit:
    """A change set that `bh run` has made, and that nobody has applied."""

    def __init__(self, install, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "changed").write_text("before\n")
        (folder / "deleted").write_text("gone\n")
        command = "echo after >changed; rm deleted; echo new >added; chmod 755 added"
        done = install.bh("run", "--workspace", str(folder), "--", "sh", "-c", command)
        self.id = done.err.split("change set ")[1].split()[0]
        self.patch = install.bh("changes", "show", self.id, "--patch").out

    def assert_shows_and_applies(self, install):
        assert self.id in install.bh("changes", "list").out
        assert "-before\n+after\n" in install.bh("changes", "show", self.id).out
        assert install.bh("changes", "show", self.id, "--patch").out == self.patch
        install.bh("changes", "apply", self.id)
        files = {path.name: path.read_text() for path in self.folder.iterdir()}
        assert files == {"changed": "after\n", "added": "new\n"}
        assert (self.folder / "added").stat().st_mode & 0o777 == 0o755


def assert_operates(install, session, line, failing=()):
    """Every command that reaches the brain works, with whichever brain is running."""
    status = install.bh("status", "--output", "json")
    # Only these may differ between the two versions.
    outdated = {resource for resource, state in states(status).items() if state != "present"}
    assert outdated <= {"image", "brain", "template", "pool", "namespace"}, status.out
    assert status.json["brain"]["ready"]
    assert [claim["name"] for claim in status.json["claims"]] == [session.claim]
    [listed] = install.bh("sessions", "list", "--output", "json").json
    assert (listed["name"], listed["state"]) == (SESSION, "ready")

    changes = session.take_turn(install, line)
    assert install.bh("run", "--", "sh", "-c", "cat; exit 7", stdin="in\n", code=7).out == "in\n"
    with Mcp(install.start("mcp", "--connect")) as mcp:
        claim = mcp.create()
        assert mcp.execute(claim, "echo $((6 * 7))")["stdout"] == "42\n"
        mcp.call("delete_sandbox", sandbox_claim_name=claim)
    session.assert_audited(install)
    report = verify(install)
    failed = [name for name, check in report.checks.items() if check["result"] == "fail"]
    assert failed == [*failing], str(report)
    report.result.expect(1 if failing else 0)
    return changes


@pytest.fixture
def new(new_install):
    """Each bh builds a brain image of its own, as it does for a user."""
    assert RELEASED.exists(), "tests/lab/run test --slow prepares this"
    return new_install(BRAIN_IMAGE="")


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_released_bhs_work_goes_on_before_and_after_setup(new, tmp_path):
    old = new.operated_by(RELEASED)
    old.bh("setup")
    old_token = token(old)
    old_brain = brain_pod(old)["spec"]["containers"][0]["image"]
    session = Session(tmp_path / "session")
    session.take_turn(old, "old-bh-old-brain")
    applied_before = Edit(old, tmp_path / "before")
    applied_after = Edit(old, tmp_path / "after")

    session.assert_audited(new)
    applied_before.assert_shows_and_applies(new)
    assert_operates(new, session, "new-bh-old-brain")
    # The brain's own log is whole only until setup replaces the brain.
    new.bh("audit", "--check")

    new.bh("setup")
    assert brain_pod(new)["spec"]["containers"][0]["image"] != old_brain
    assert token(new) == old_token
    assert new.bh("setup", "--output", "json").json["steps"] == []
    assert_healthy(new)

    applied_after.assert_shows_and_applies(new)
    assert_operates(new, session, "new-bh-new-brain")
    # A colleague who has not upgraded shares the new brain, whose new tool their verify does not know.
    changes = assert_operates(old, session, "old-bh-new-brain", failing=["brain.tools", "brain.schema"])

    new.bh("changes", "apply", changes)
    assert (session.folder / "notes").read_text().split() == ["given", *session.lines]
    assert_cleans_up(new)


@pytest.mark.slow
def test_the_released_bhs_install_is_removed_without_a_setup(new, tmp_path):
    old = new.operated_by(RELEASED)
    old.bh("setup")
    Session(tmp_path / "session").take_turn(old, "left")
    assert_cleans_up(new)
