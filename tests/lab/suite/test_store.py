"""Machines that share a store on a real S3 server."""

import random

import pytest

from harness import store
from harness.brain import WAIT, Turn, await_event, await_message, go_on
from harness.install import call, finish, script
from harness.runs import execute
from harness.shell import eventually

pytestmark = pytest.mark.ordinary_hands


@pytest.fixture
def relay():
    relay = store.Relay()
    yield relay
    relay.close()


@pytest.fixture
def home(healthy, tmp_path, relay):
    return store.machine(healthy, tmp_path / "home", STORE_ENDPOINT=relay.url)


@pytest.fixture
def other(healthy, tmp_path):
    return store.machine(healthy, tmp_path / "other")


def project(operator):
    folder = operator.folder / "project"
    folder.mkdir()
    (folder / ".gitignore").write_text("build/\n")
    (folder / "a").write_text("old\n")
    return folder


def drive(operator, command, *flags, **settings):
    return operator.bh("drive", "--output", "json", *flags, script(execute(command)), **settings).json


def listed(operator, *command):
    return operator.bh(*command, "--output", "json").json


def paths(change_set):
    return [change["path"] for change in change_set["changes"]]


def test_a_session_goes_on_from_another_machine_on_a_new_brain_and_is_reviewed_there(home, other):
    mine, theirs = project(home), project(other)
    # This is sent in several parts.
    (mine / "large").write_bytes(random.randbytes(6 << 20))
    drive(home, "echo new > a", "--session", "fix", "--workspace", str(mine))
    home.kubectl("delete", "pod", "-l", "app=brain")
    home.bh("setup")

    assert [session["name"] for session in listed(other, "sessions", "list")] == ["fix"]
    assert len(listed(other, "sessions", "show", "fix")["turns"]) == 1
    (mine / "private").write_text("The other machine must not read this folder.")
    second = drive(other, "mkdir build; touch b build/c; ls", "--session", "fix")
    assert "Earlier human turns: 1" in second["answer"] and "private" not in second["answer"]
    assert paths(second["change_set"]) == ["a", "b"]

    id = second["change_set"]["id"]
    assert "--into" in other.bh("changes", "apply", id, code=2).err
    other.bh("changes", "apply", id, "--into", str(theirs))
    assert (theirs / "a").read_text() == "new\n" and (mine / "a").read_text() == "old\n"
    assert "applied elsewhere" in home.bh("changes", "list").out
    assert "+new" in home.bh("changes", "show", id).out

    assert "private" in drive(home, "ls", "--session", "fix")["answer"]
    for operator in (home, other):
        assert "is whole in 1 session" in operator.bh("audit", "--stored", "--check").err
    assert len(other.bh("audit", "--stored", "--output", "json").out.splitlines()) == 6
    other.bh("sessions", "delete", "fix")
    assert listed(home, "sessions", "list") == [] and home.claims() == []
    assert not [key for key in store.keys(home) if "/fix/" in key]


def test_a_killed_runs_work_is_recovered_by_another_machine_once_its_hold_has_lapsed(home, other):
    running = Turn(home, execute("echo new > a"), WAIT).start(
        "--workspace", str(project(home)), WORKSPACE_CHECKPOINT="1s"
    )
    eventually("a checkpoint in the store", lambda: listed(other, "changes", "list"))
    (seen,) = eventually("the run in the store", lambda: listed(other, "changes", "list", "--uncollected"))
    assert seen["running"]
    running.kill()
    finish(running)
    assert "is in use by another bh" in other.bh("changes", "recover", seen["claim"], code=1).err

    (recovered,) = eventually("the hold to lapse", lambda: listed(other, "changes", "recover"))
    assert recovered["recovered"] and paths(recovered["change_set"]) == ["a"]
    assert listed(home, "changes", "list", "--uncollected") == []
    assert [each["checkpoint"] for each in listed(home, "changes", "list")] == [False]
    assert not [key for key in store.keys(home) if key.startswith("runs/")]


def test_a_store_that_stalls_in_mid_run_holds_up_no_call_and_gets_everything(home, other, relay):
    turn = Turn(home, WAIT, execute("echo new > a"), call("file_exists", path="a"))
    running = turn.start("--workspace", str(project(home)))
    await_event(running, "tool_call", "execute_command")
    relay.is_flowing.clear()
    go_on(home)
    await_message(running, "change set")
    assert running.poll() is None and listed(other, "changes", "list") == []
    relay.is_flowing.set()
    result = finish(running).expect(0).json
    assert [each["id"] for each in listed(other, "changes", "list")] == [result["change_set"]["id"]]
    assert len(other.bh("audit", "--stored", "--output", "json").out.splitlines()) == 6


def test_what_a_store_misses_while_it_is_down_stays_usable_and_is_sent_later(home, other, relay):
    folder = project(home)
    running = Turn(home, WAIT, execute("echo new > a")).start("--session", "down", "--workspace", str(folder))
    await_event(running, "tool_call", "execute_command")
    relay.is_down = True
    go_on(home)
    result = finish(running).expect(3)
    assert result.json["ok"] and "bh store sync" in result.err
    home.bh("changes", "list", code=3)
    home.bh("changes", "apply", result.json["change_set"]["id"])
    assert (folder / "a").read_text() == "new\n"

    relay.is_down = False
    home.bh("store", "sync")
    assert listed(other, "changes", "list")[0]["applied"]
    assert len(listed(other, "sessions", "show", "down")["turns"]) == 1
    assert len(other.bh("audit", "--stored", "--output", "json").out.splitlines()) == 4
    other.bh("sessions", "delete", "down")


def test_a_bucket_that_is_missing_or_refuses_the_key_is_not_taken_for_an_empty_one(other):
    other.bh("changes", "list", code=3, STORE="s3://missing/team")
    assert "STORE_PROFILE" in other.bh("changes", "list", code=3, STORE_PROFILE="").err


def test_a_machines_own_work_is_copied_in_and_cleanup_leaves_the_store_alone(home, other):
    drive(home, "echo new > a", "--session", "own", "--workspace", str(project(home)), STORE="")
    copied = listed(home, "store", "copy")
    assert copied == {"sessions": 1, "change_sets": 1, "audit_logs": 1, "runs": 1, "refused": []}
    assert "new" in other.bh("sessions", "exec", "own", "--", "cat", "a").out
    before = store.keys(other)
    other.bh("cleanup", "--yes")
    assert store.keys(other) == before
    assert len(listed(other, "sessions", "show", "own")["turns"]) == 1
