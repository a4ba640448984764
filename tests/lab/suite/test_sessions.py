"""A named session keeps its conversation and its sandbox."""

import shutil

import pytest

from harness.brain import Turn, await_event
from harness.install import call, finish, script
from harness.shell import eventually

pytestmark = pytest.mark.ordinary_hands


def drive(install, name, command, *flags, code=0):
    prompt = script(call("execute_command", command=command))
    return install.bh("drive", "--session", name, "--output", "json", *flags, prompt, code=code)


def printed(result):
    return result.json["tool_calls"][0]["result"]["stdout"]


def listed(install, name):
    return next(
        (s for s in install.bh("sessions", "list", "--output", "json").json if s["name"] == name), None
    )


def restart_brain(install):
    install.kubectl("delete", "pod", "-l", "app=brain")
    install.bh("setup")


def test_a_session_goes_on_after_the_brain_restarts_or_says_that_it_cannot(healthy):
    first = drive(healthy, "notes", "echo one > file")
    restart_brain(healthy)
    second = drive(healthy, "notes", "cat file")
    assert printed(second) == "one\n" and "Earlier human turns: 1" in second.json["answer"]
    assert second.json["claim"] == first.json["claim"] and "was restored" in second.err
    assert 0 < second.json["cost_usd"] < 1.5 * first.json["cost_usd"]
    healthy.bh("audit", "--local", "--check", "--session", "notes")
    assert listed(healthy, "notes")["state"] == "ready" and "8h" in healthy.bh("sessions", "list").out
    assert "HANDS_STORAGE" in healthy.bh("sessions", "suspend", "notes", code=1).err

    next(healthy.folder.glob(".state/bh/sessions/*/notes/conversation.jsonl")).unlink()
    restart_brain(healthy)
    assert "is lost" in drive(healthy, "notes", "true", code=1).err
    third = drive(healthy, "notes", "cat file")
    assert printed(third) == "one\n" and "Earlier human turns: 0" in third.json["answer"]

    healthy.bh("sessions", "delete", "notes")
    assert healthy.claims() == [] and listed(healthy, "notes") is None
    healthy.bh("sessions", "resume", "notes", code=2)


def test_later_change_sets_hold_only_what_has_not_been_applied(healthy, tmp_path):
    def offered(result):
        return [change["path"] for change in result.json["change_set"]["changes"]]

    (tmp_path / "kept").write_text("mine")
    first = drive(healthy, "edits", "echo 1 > a", "--workspace", str(tmp_path))
    healthy.bh("changes", "apply", first.json["change_set"]["id"])
    healthy.bh("changes", "drop", first.json["change_set"]["id"])
    assert offered(drive(healthy, "edits", "echo 1 > b")) == ["b"]
    third = drive(healthy, "edits", "echo 2 > a")
    assert offered(third) == ["a", "b"]
    healthy.bh("changes", "apply", third.json["change_set"]["id"])
    assert (tmp_path / "a").read_text() == "2\n"

    healthy.kubectl("delete", "sandboxclaim", third.json["claim"])
    assert listed(healthy, "edits")["state"] == "expired"
    again = drive(healthy, "edits", "cat kept")
    assert "has expired" in again.err and printed(again) == "mine" and again.json["change_set"] is None
    healthy.bh("sessions", "delete", "edits")


def test_a_session_has_one_driver_and_outlives_a_killed_one(healthy):
    turn = Turn(
        healthy,
        call("execute_command", command="echo one > file"),
        call("execute_command", command="sleep 5"),
        {"sleep": 300},
    )
    running = turn.start("--session", "busy")
    await_event(running, "tool_result", "execute_command")
    await_event(running, "tool_call", "execute_command")
    assert "in use" in drive(healthy, "busy", "true", code=1).err
    running.kill()
    finish(running)
    eventually(
        "the orphaned call to end", lambda: "sleep 5 →" in healthy.bh("audit", "--session", "busy").out
    )
    assert printed(drive(healthy, "busy", "cat file")) == "one\n"
    healthy.bh("audit", "--local", "--check", "--session", "busy")
    healthy.bh("sessions", "delete", "busy")


def test_a_session_on_a_volume_outlasts_a_suspension_and_a_failed_pod(new_install, tmp_path):
    install = new_install(HANDS_STORAGE="1Gi")
    install.bh("setup")
    assert install.bh("setup", "--output", "json").json["steps"] == []
    shutil.copy(__file__, tmp_path / "given")
    first = drive(install, "long", "echo one > made; chmod 600 made", "--workspace", str(tmp_path))
    pod = install.get("sandboxclaim", first.json["claim"])["status"]["sandbox"]["name"]

    install.bh("sessions", "suspend", "long")
    assert pod not in install.kubectl("get", "pods") and listed(install, "long")["state"] == "suspended"
    install.bh("setup", "--rotate-token")
    install.bh("sessions", "resume", "long")
    eventually("the claim to follow", lambda: listed(install, "long")["state"] == "ready")
    second = drive(install, "long", "cat made")
    assert printed(second) == "one\n" and "Earlier human turns: 1" in second.json["answer"]
    assert second.json["change_set"]["id"] == first.json["change_set"]["id"]

    install.bh("sessions", "suspend", "long")
    assert printed(drive(install, "long", "cat made")) == "one\n"

    install.kubectl("patch", "pod", pod, "-p", '{"spec": {"activeDeadlineSeconds": 1}}')
    eventually(
        "the pod to fail", lambda: "PodFailed" in install.kubectl("get", "sandboxclaims", "-o", "json")
    )
    assert printed(drive(install, "long", "cat made")) == "one\n"
    install.bh("cleanup", "--yes")
    assert install.leftovers() == []
