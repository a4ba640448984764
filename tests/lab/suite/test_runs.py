"""Runs that a Job carries out, with a real S3 server as their store."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import origins, store
from harness.brain import WAIT, WAIT_COMMAND
from harness.install import script
from harness.runs import audit_of, await_job, await_output, detach, ended, execute, patch, workspace
from harness.shell import eventually, run
from standins.conversation import Conversation

pytestmark = pytest.mark.ordinary_hands

MAX_SANDBOXES = 3


@pytest.fixture(scope="module")
def git_server(tmp_path_factory):
    with origins.running(tmp_path_factory.mktemp("origins")) as servers:
        yield servers


@pytest.fixture(scope="module")
def repository(git_server):
    return git_server.create_repository("team/app.git", {"a": b"old\n"})


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    return tmp_path_factory.mktemp("team")


@pytest.fixture(scope="module")
def home(new_shared_install, team, git_server, repository):
    """The brain gets more than the lab's usual share, since it greets twenty operators at once."""
    install = new_shared_install(MAX_SANDBOXES=str(MAX_SANDBOXES), HANDS_INPUT_SIZE="1Mi", BRAIN_CPU="100m")
    home = store.with_runs(store.machine(install, team / "home"))
    (home.folder / "bh.toml").write_text(f"""
        [schedules.fix]
        prompt = '{script(execute("sleep 2; echo new > a; env | grep -ci -e aws_ -e authorization"))}'
        repository = "{git_server.git}/team/app.git"
        credential = "GIT"

        [schedules.frugal]
        prompt = '{script(execute("true"), execute("true"))}'
        budget_per_run = 0.000002
        budget_per_day = 0.00001
    """)
    home.bh("setup", HTTP_CREDENTIAL_GIT=origins.GIT_HEADER)
    return home


@pytest.fixture(scope="module")
def other(home, team):
    return store.machine(home, team / "other")


@pytest.fixture
def project(tmp_path):
    return workspace(tmp_path)


def listed(operator, *flags):
    return operator.bh("runs", "list", "--output", "json", *flags).json


def test_a_detached_run_works_on_the_stored_folders_and_is_reviewed_elsewhere(
    home, other, project, tmp_path_factory
):
    given = tmp_path_factory.mktemp("input")
    (given / "note").write_text("new\n")
    steps = [execute("cp /input/note a; mkdir build; touch build/junk"), {"say": "Done."}]
    id = detach(home, *steps, flags=(*project, "--input", str(given)))

    log = other.bh("runs", "logs", "--follow", id).out
    assert "→ execute_command cp /input/note a" in log and "\nDone." in log
    record = ended(other, id)
    assert (record["outcome"], record["prompt"]) == ("succeeded", script(*steps))
    assert record["answer"].startswith("Done.")
    assert record["tokens"]["output"] > 0 and record["cost_usd"] > 0
    assert "+new" in patch(other, record) and "junk" not in patch(other, record)
    lines = audit_of(other, id)
    assert {line["caller"] for line in lines} == {f"system:serviceaccount:{home.namespace}:runner"}
    assert home.claims() == []
    await_job(home, id)
    assert not [key for key in store.keys(home) if key.startswith(("parcels/", "runs/"))]

    home.bh("drive", script({"say": "Hello."}))
    attended, detached = listed(other)["runs"][:2]
    assert (attended["job"], attended["outcome"], detached["id"]) == (None, "succeeded", id)
    assert attended["caller"] == detached["caller"] != "unknown"
    total = listed(other, "--limit", "2")["totals"]["by_caller"][attended["caller"]]
    assert total["cost_usd"] == pytest.approx(attended["cost_usd"] + detached["cost_usd"])


def test_what_a_job_would_refuse_is_refused_before_there_is_one(home):
    jobs = len(home.get("jobs")["items"])
    assert "no role reader" in home.bh("drive", "--detach", "--role", "reader", "Hello", code=2).err
    assert "no schedule other" in home.bh("runs", "start", "other", code=2).err
    elsewhere = home.bh("drive", "--detach", "Hello", STORE=home.settings["STORE"] + "-2", code=2)
    assert f"set STORE={home.settings['STORE']}" in elsewhere.err
    assert len(home.get("jobs")["items"]) <= jobs


def test_alerts_start_a_schedule_one_after_the_other_and_their_input_is_only_data(
    home, other, repository, tmp_path
):
    alert = '{"summary": "$(AWS_SECRET_ACCESS_KEY) `id` \\u00e9"}'
    job = home.bh("render", "job", "--schedule", "fix", "--output", "json").json
    job["metadata"]["annotations"]["brain-and-hands/input"] = "From a webhook."
    first = home.bh("runs", "start", "fix", "--input", "-", stdin=alert).out.strip()
    home.kubectl("create", "-f", "-", stdin=json.dumps(job))
    [second] = [each["id"] for each in listed(home)["runs"] if each["caller"] == "a Job of schedule fix"]

    records = sorted([ended(other, first), ended(other, second)], key=lambda record: record["started"])
    assert [record["outcome"] for record in records] == ["succeeded", "succeeded"]
    assert records[0]["ended"] < records[1]["started"]
    asked = home.control.model_requests(namespace=home.namespace, containing="summary")
    assert alert in Conversation.read({"messages": asked[0].messages}).prompt
    assert "  ← 0\n" in home.bh("runs", "logs", first).out

    run("git", "clone", str(repository), str(other.folder / "clone"))
    reviewer = store.machine(other, other.folder.parent / "reviewer")
    reviewer.folder = other.folder / "clone"
    reviewer.bh("changes", "apply", records[0]["change_set"], "--branch", "fix")
    assert run("git", "-C", str(reviewer.folder), "show", "fix:a") == "new\n"
    assert run("git", "-C", str(reviewer.folder), "rev-parse", "fix^").strip() == records[0]["commit"]


def test_a_schedule_stops_at_its_budget_for_a_run_and_for_a_day(home):
    first, second = (ended(home, home.bh("runs", "start", "frugal").out.strip()) for _ in range(2))
    assert (first["outcome"], first["reason"]) == ("limit", "the agent used up its budget")
    assert (second["outcome"], second["started"]) == ("limit", None)
    assert "has used up its $0.00001 for today" in second["reason"]


def test_a_run_that_is_cancelled_or_evicted_keeps_its_work_and_says_which(home, project):
    ids = [detach(home, execute(f"echo {word} > a"), WAIT, flags=project) for word in "xy"]
    for id in ids:
        await_output(home, id, WAIT_COMMAND)
    home.bh("runs", "cancel", ids[0])
    home.kubectl("delete", "pod", "-l", f"job-name=run-{ids[1]}")

    cancelled, evicted = (ended(home, id) for id in ids)
    assert (cancelled["outcome"], evicted["outcome"]) == ("cancelled", "crashed")
    assert "+x" in patch(home, cancelled) and "+y" in patch(home, evicted)
    assert home.claims() == []


def test_a_run_whose_pod_never_starts_is_on_record_and_can_be_cancelled(home):
    job = home.bh("render", "job", "--schedule", "frugal", "--output", "json").json
    job["spec"]["template"]["spec"]["nodeSelector"] = {"no": "node"}
    ids = []
    for _ in range(2):
        name = home.kubectl("create", "-f", "-", "-o", "name", stdin=json.dumps(job)).strip()
        ids += [each["id"] for each in listed(home)["runs"] if name.endswith(f"/{each['job']}")]
    eventually("the reason", lambda: "waiting for a node" in home.bh("runs", "show", ids[0]).err)
    assert home.bh("runs", "cancel", ids[0], "--output", "json").json["outcome"] == "cancelled"

    home.kubectl("patch", name, "-p", '{"spec": {"activeDeadlineSeconds": 1}}')
    record = ended(home, ids[1])
    assert record["outcome"] == "crashed" and "deadline" in record["reason"]


def test_twenty_runs_at_once_queue_within_the_ceiling_and_none_is_lost(home, tmp_path_factory):
    # This session holds one of the sandboxes, so a run that has a place must still wait for room.
    home.bh("drive", "--session", "bystander", script({"say": "Hello."}))
    with ThreadPoolExecutor(20) as pool:
        ids = list(pool.map(lambda number: detach(home, {"say": f"Run {number}."}), range(20)))
    for id in ids:
        await_job(home, id)

    by_id = {record["id"]: record for record in listed(home, "--since", "1h")["runs"]}
    records = [by_id[id] for id in ids]
    assert [record["answer"].splitlines()[0] for record in records] == [
        f"Run {number}." for number in range(20)
    ]
    at_once = [sum(each["started"] <= one["started"] < each["ended"] for each in records) for one in records]
    assert 1 < max(at_once) <= MAX_SANDBOXES
    home.bh("sessions", "delete", "bystander")
    assert home.claims() == []


def test_setup_keeps_the_identity_of_a_run_that_is_under_way(home, project):
    id = detach(home, execute("echo kept > a"), WAIT, flags=project)
    await_output(home, id, WAIT_COMMAND)
    (home.folder / "bh.toml").unlink()
    assert "identity stays" in home.bh("setup", DETACHED_RUNS="off").err
    assert home.get("cronjobs")["items"] == []
    assert "+kept" in patch(home, home.bh("runs", "cancel", id, "--output", "json").json)
    await_job(home, id)
    home.bh("setup", DETACHED_RUNS="off")
    assert "runner" not in home.kubectl("get", "serviceaccounts,roles,rolebindings,secrets")
    home.bh("setup")


def test_cleanup_lets_a_run_store_its_work_and_only_prune_removes_records(home, project):
    id = detach(home, execute("echo last > a"), WAIT, flags=project)
    await_output(home, id, WAIT_COMMAND)
    assert id not in home.bh("runs", "prune", "--older-than", "1s", "--dry-run").out
    home.kubectl("create", "quota", "no-more-pods", "--hard=pods=0")
    eventually("the quota to hold", lambda: home.get("quota", "no-more-pods")["status"].get("hard"))
    stuck = detach(home, execute("true"))
    home.bh("cleanup", "--yes")
    assert home.leftovers() == []

    # With the install gone, nothing shows that this is still the cluster of that run.
    assert "`bh runs cancel` ends its record" in home.bh("runs", "wait", stuck, code=3).err
    home.bh("runs", "cancel", stuck)
    record = ended(home, id)
    assert (record["outcome"], record["reason"]) == ("cancelled", "its Job was deleted")
    assert home.bh("runs", "prune", "--older-than", "1h", "--yes", "--output", "json").json["runs"] == []
    home.bh("runs", "prune", "--older-than", "1s", "--yes")
    assert not [key for key in store.keys(home) if key.startswith(("records/", "output/"))]
    assert "+last" in patch(home, record)
