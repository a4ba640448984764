"""Runs whose pod or store fails. Their work is kept, and their turn is never repeated."""

import os
import signal
import time

import pytest

from harness import store
from harness.brain import WAIT, WAIT_COMMAND, Turn, go_on
from harness.install import finish, script
from harness.runs import audit_of, await_job, await_output, detach, ended, execute, patch, workspace
from harness.shell import eventually, run

pytestmark = pytest.mark.ordinary_hands

EDIT = execute("echo new > a")


@pytest.fixture(scope="module")
def relay():
    relay = store.Relay(store.NODE)
    yield relay
    relay.close()


@pytest.fixture(scope="module")
def home(new_shared_install, tmp_path_factory, relay):
    """Only the runs reach the store through the relay."""
    install = new_shared_install(MAX_SANDBOXES="1")
    home = store.with_runs(store.machine(install, tmp_path_factory.mktemp("team") / "home"))
    home.bh("setup", STORE_ENDPOINT=relay.url)
    return home


@pytest.fixture
def project(tmp_path):
    return workspace(tmp_path)


def process_of(id):
    return int(run("pgrep", "-f", f"runs work --job run-{id}"))


def kill_for_good(home, id):
    """Kills a run's pod, and has Kubernetes start no other."""
    home.kubectl("patch", f"job/run-{id}", "-p", '{"spec": {"backoffLimit": 0}}')
    os.kill(process_of(id), signal.SIGKILL)
    await_job(home, id, "Failed")


def remove_brain(home):
    home.kubectl("scale", "deploy/brain", "--replicas=0")
    eventually("the brain to go", lambda: not home.get("pods", "-l", "app=brain")["items"])


def await_pod_log(home, id, words):
    eventually(words, lambda: words in home.kubectl("logs", f"job/run-{id}"))


def checkpoints(home):
    return [each for each in home.bh("changes", "list", "--output", "json").json if each["checkpoint"]]


def status(home, id):
    return home.bh("runs", "show", id, "--output", "json").json["status"]


def test_the_next_pod_of_a_killed_run_saves_its_checkpoint_and_repeats_nothing(home, project):
    turn = Turn(home, EDIT, WAIT)
    id = home.bh("drive", "--detach", *project, turn.prompt, WORKSPACE_CHECKPOINT="2s").out.strip()
    eventually("a checkpoint in the store", lambda: checkpoints(home))
    eventually("the second call", lambda: len(audit_of(home, id)) == 3)
    os.kill(process_of(id), signal.SIGKILL)
    # The node has taken the sandbox with it.
    home.kubectl("delete", "sandboxclaims", "--all")

    await_job(home, id)
    record = ended(home, id)
    assert (record["outcome"], record["cost_usd"], record["recovery"]) == ("crashed", None, "lost")
    assert "exit code 137" in record["reason"] and "has the work as it was" in record["reason"]
    assert "+new" in patch(home, record) and checkpoints(home) == []
    assert [line["event"] for line in audit_of(home, id)].count("decision") == 2
    assert len(turn.requests()) == 2


def test_two_machines_that_find_a_run_dead_agree_on_its_record(home, project):
    id = detach(home, EDIT, WAIT, flags=project)
    await_output(home, id, WAIT_COMMAND)
    kill_for_good(home, id)

    machines = [store.machine(home, home.folder.parent / name) for name in ("first", "second")]
    waits = [each.start("runs", "wait", id, "--output", "json") for each in machines]
    records = [finish(wait).expect(1).json for wait in waits] + [ended(home, id)]
    [(reason, _)] = {(record["reason"], record["change_set"]) for record in records}
    assert reason.startswith("its Job has failed") and "collected" not in reason
    assert "+new" in patch(home, records[0]) and checkpoints(home) == []
    assert home.claims() == []
    assert not [key for key in store.keys(home) if key.startswith("runs/")]


def test_a_dead_run_whose_session_is_damaged_keeps_its_sandbox_and_its_checkpoint(home, project):
    steps = script(execute("echo damaged > a"), WAIT)
    id = home.bh("drive", "--detach", *project, steps, WORKSPACE_CHECKPOINT="2s").out.strip()
    [checkpoint] = eventually("a checkpoint in the store", lambda: checkpoints(home))
    kill_for_good(home, id)
    [head] = [key for key in store.keys(home) if key.startswith("runs/") and key.endswith(f"{id}.json")]
    store.overwrite(home, head, "{")

    record = ended(home, id)
    assert (record["outcome"], record["change_set"]) == ("crashed", checkpoint["id"])
    assert "its sandbox was not released" in record["reason"] and len(home.claims()) == 1

    store.delete(home, head)
    record = home.bh("runs", "cancel", id, "--output", "json").json
    assert "+damaged" in patch(home, record) and home.claims() == []
    assert record["recovery"] == "lost" and record["reason"].endswith("released later, without collecting")
    home.bh("changes", "drop", checkpoint["id"])


def test_the_record_says_how_to_recover_work_that_no_brain_was_there_to_collect(home, relay, project):
    id = detach(home, EDIT, WAIT, flags=project)
    await_output(home, id, WAIT_COMMAND)
    [claim] = [each["metadata"]["name"] for each in home.claims()]
    kill_for_good(home, id)
    remove_brain(home)
    record = ended(home, id)
    shown = home.bh("runs", "show", id)

    home.bh("setup", STORE_ENDPOINT=relay.url)
    [recovered] = home.bh("changes", "recover", claim, "--output", "json").json
    assert (record["outcome"], record["uncollected_claim"]) == ("crashed", claim)
    assert f"next: bh changes recover {claim}" in shown.err
    assert [change["path"] for change in recovered["change_set"]["changes"]] == ["a"]
    record = ended(home, id)
    assert (record["change_set"], record["uncollected_claim"]) == (recovered["change_set"]["id"], None)
    assert record["reason"].endswith("its work was collected later") and record["recovery"] == "collected"


@pytest.mark.slow
def test_a_checkpoint_that_stands_in_for_the_work_is_kept_once_the_sandbox_has_gone(home, relay, project):
    id = home.bh("drive", "--detach", *project, script(EDIT, WAIT), WORKSPACE_CHECKPOINT="2s").out.strip()
    [checkpoint] = eventually("a checkpoint in the store", lambda: checkpoints(home))
    kill_for_good(home, id)
    remove_brain(home)
    before = ended(home, id)

    home.kubectl("delete", "sandboxclaims", "--all")
    home.bh("setup", STORE_ENDPOINT=relay.url)
    home.bh("changes", "recover", before["uncollected_claim"], code=1)
    record = ended(home, id)
    assert before["change_set"] == record["change_set"] == checkpoint["id"]
    assert "has the work as it was" in record["reason"] and record["uncollected_claim"] is None
    assert "+new" in patch(home, record) and checkpoints(home) == []


def test_a_turn_does_not_begin_until_another_pod_could_collect_its_work(home, relay, project):
    home.bh("drive", "--session", "bystander", script({"say": "Hello."}))
    turn = Turn(home, EDIT)
    id = home.bh("drive", "--detach", *project, turn.prompt).out.strip()
    eventually("the run to wait for the one sandbox", lambda: status(home, id) == "running")
    relay.is_down = True
    try:
        home.bh("sessions", "delete", "bystander")
        await_pod_log(home, id, f"waiting for the store: write {home.settings['STORE']}/runs/")
        assert turn.requests() == []
    finally:
        relay.is_down = False
    assert "+new" in patch(home, ended(home, id))


@pytest.mark.parametrize("fault", ["down", "slow"])
def test_a_run_outlasts_a_store_that_fails_in_its_middle(home, relay, project, fault):
    id = detach(home, WAIT, execute(f"echo {fault} > a"), execute("true"), flags=project)
    await_output(home, id, WAIT_COMMAND)
    relay.is_down = fault == "down"
    if fault == "slow":
        relay.is_flowing.clear()
    try:
        go_on(home)
        await_pod_log(home, id, "fetching the changes")
        time.sleep(2)
        # The pod's own disk is not enough to hold the work.
        assert len(home.claims()) == 1 and status(home, id) == "running"
    finally:
        relay.is_down = False
        relay.is_flowing.set()

    record = ended(home, id)
    assert record["outcome"] == "succeeded" and f"+{fault}" in patch(home, record)
    assert [line["event"] for line in audit_of(home, id)] == ["decision", "outcome"] * 3
    assert home.claims() == []


@pytest.mark.slow
def test_a_run_keeps_its_answer_and_cost_if_its_work_is_recovered_while_it_is_cut_off(home, relay, project):
    id = detach(home, execute("echo cut off > a"), WAIT, {"say": "All done."}, flags=project)
    await_output(home, id, WAIT_COMMAND)
    [claim] = [each["metadata"]["name"] for each in home.claims()]
    relay.is_down = True
    try:
        go_on(home)
        await_pod_log(home, id, "fetching the changes")
        eventually("the hold to lapse", lambda: home.bh("changes", "recover", claim, code=None).code == 0)
    finally:
        relay.is_down = False

    await_job(home, id)
    record = ended(home, id)
    assert record["answer"].startswith("All done.") and record["cost_usd"] > 0
    assert record["recovery"] == "collected"
    assert "+cut off" in patch(home, record) and home.claims() == []


def test_cleanup_spares_the_sandbox_of_a_dead_run_until_its_work_is_saved(home, relay, project):
    id = detach(home, EDIT, WAIT, flags=project)
    await_output(home, id, WAIT_COMMAND)
    process = process_of(id)
    os.kill(process, signal.SIGSTOP)
    # With the store, a cleanup that is slow to start would find the hold lapsed, and recover the work itself.
    cleanup = home.start("cleanup", "--yes", STORE="")
    eventually("the Job to go", lambda: id not in home.kubectl("get", "jobs"))
    os.kill(process, signal.SIGKILL)
    assert f"their sandboxes may hold work: {id}" in finish(cleanup).expect(1).err

    remove_brain(home)
    record = home.bh("runs", "cancel", id, "--output", "json").json
    assert record["outcome"] == "cancelled" and record["uncollected_claim"]
    # The run has neither a Job nor a pod by now.
    assert f"their sandboxes may hold work: {id}" in home.bh("cleanup", "--yes", code=1).err

    home.bh("setup", STORE_ENDPOINT=relay.url)
    record = home.bh("runs", "cancel", id, "--output", "json").json
    assert record["uncollected_claim"] is None and "+new" in patch(home, record)
    home.bh("cleanup", "--yes")
    assert home.leftovers() == []
