"""Calls that wait for a person, and a history that attended runs share."""

import json
import subprocess

import pytest

from harness import service as api
from harness import store
from harness.brain import WAIT_COMMAND, await_message, go_on
from harness.install import call, finish, script
from harness.runs import as_account, audit_of, detach, ended
from harness.shell import eventually
from harness.terminal import Terminal

pytestmark = pytest.mark.ordinary_hands

POLICY = """
@id("all") permit (principal, action, resource);
@id("ask") @approval forbid (principal, action == Bh::Action::"http_request", resource);
@id("ask_too") @approval forbid (principal, action == Bh::Action::"sandbox_request", resource);
@id("hurry") @approval("2s") forbid (principal, action == Bh::Action::"file_exists", resource);
@id("once") forbid (principal, action == Bh::Action::"list_files", resource)
when temporal { formerly within 1h Bh::Action::"list_files"::response{} };
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with api.running(tmp_path_factory.mktemp("service")) as service:
        yield service


@pytest.fixture(scope="module")
def home(new_shared_install, tmp_path_factory, service):
    origin = f"{service.origin()} private"
    install = new_shared_install(
        POLICY_FILE="policy.dw", HTTP_DESTINATIONS=origin, HANDS_EGRESS=f"{origin} write"
    )
    home = store.with_runs(store.machine(install, tmp_path_factory.mktemp("team") / "home"))
    (home.folder / "policy.dw").write_text(POLICY)
    home.bh("setup", APPROVAL_WEBHOOK=f"{service.origin()}/hook")
    return home


def post(service, body):
    return call("http_request", url=f"{service.origin()}/rollbacks", method="POST", body=body)


def waiting(operator, but=None):
    def look():
        calls = operator.bh("approvals", "list", "--output", "json").json
        return next((each for each in calls if each != but), None)

    return eventually("a call that waits", look)


def test_a_run_cannot_approve_and_a_persons_approval_serves_once(home, service):
    id = detach(home, post(service, "v1"), post(service, "v1"))
    first = waiting(home)
    assert (first["session"], first["body"]) == (id, "v1")

    runner = as_account(home, "runner")
    assert "you may not approve" in runner.bh("approvals", "allow", first["id"], code=1).err
    answer = json.dumps([{**first, "is_allowed": True, "approver": "the run"}])
    forgery = ["exec", "-i", "deploy/brain", "--", "tee", "/etc/bh/answers.json"]
    kubectl = ["kubectl", "-n", home.namespace]
    forged = subprocess.run([*kubectl, *forgery], input=answer, capture_output=True, text=True)
    assert "Read-only file system" in forged.stderr
    [announcement] = eventually("the webhook", service.take_requests)
    assert (announcement["path"], json.loads(announcement["body"])["id"]) == ("/hook", first["id"])

    approver = home.bh("approvals", "allow", first["id"], "--output", "json").json["approver"]
    second = waiting(home, but=first)
    home.bh("approvals", "allow", first["id"], code=1)
    home.bh("approvals", "deny", second["id"])

    record = ended(home, id)
    assert (record["outcome"], record["denied_by"], record["caller"]) == ("refused", ["ask"], approver)
    assert [each["body"] for each in service.take_requests() if each["path"] == "/rollbacks"] == ["v1"]
    decisions = [line for line in audit_of(home, id) if line["event"] == "decision"]
    assert [(line["decision"], line["approval"].get("approver")) for line in decisions] == [
        ("wait", None),
        ("allow", approver),
        ("wait", None),
        ("deny", approver),
    ]
    assert decisions[1]["approval"]["digest"] == first["digest"] != second["digest"]


def test_drive_asks_on_a_terminal_and_takes_back_a_question_that_ran_out_of_time(home, service):
    steps = [call("create_sandbox"), call("file_exists", path="a"), post(service, "v2"), post(service, "v3")]
    with Terminal(home, "drive", script(*steps)) as terminal:
        terminal.type("y\n")
        terminal.until("Nobody has approved this call within 2s")
        terminal.until("| v2")
        terminal.until("[y/N]")
        terminal.type("y\n")
        terminal.until("| v3")
        terminal.until("[y/N]")
        terminal.type("\n")
        terminal.until("A person has denied this call")
        assert terminal.process.wait(60) == 0
    assert [each["body"] for each in service.take_requests()] == ["v2"]


def test_the_body_of_a_programs_request_is_shown_and_then_sent(home, service):
    send = f"import urllib.request as r; r.urlopen('{service.origin()}/rollbacks', b'v4')"
    running = home.start("run", "--", "python3", "-c", send)
    request = waiting(home)
    assert (request["tool"], request["body"]) == ("sandbox_request", "v4")
    assert home.bh("approvals", "body", request["id"]).out == "v4"
    home.bh("approvals", "allow", request["id"])
    assert f"bh approvals allow {request['id']}" in finish(running).expect(0).err
    assert [each["body"] for each in service.take_requests()] == ["v4"]


def test_a_request_stops_waiting_when_its_program_gives_up(home, service):
    send = f"import urllib.request as r; r.urlopen('{service.origin()}/rollbacks', b'v5')"
    command = f'python3 -c "{send}" & read -r _; kill $!; cat'
    running = home.start("run", "--output", "json", "--", "sh", "-c", command)
    waiting(home)
    print(file=running.stdin, flush=True)
    await_message(running, "has had no answer, and does not run")
    finish(running).expect(0)
    assert service.take_requests() == []


def test_a_run_is_refused_if_its_command_ends_before_the_approval_comes(home, service):
    send = f"import urllib.request as r; r.urlopen('{service.origin()}/rollbacks', b'v6')"
    id = detach(
        home, call("execute_command", command=f'python3 -c "{send}" & {WAIT_COMMAND}; kill $!', timeout=600)
    )
    waiting(home)
    go_on(home)
    record = ended(home, id)
    assert (record["outcome"], record["denied_by"]) == ("refused", ["ask_too"])
    assert "/rollbacks" not in [each["path"] for each in service.take_requests()]


def test_a_history_on_one_machine_outlasts_the_brain(home):
    def is_denied(*flags):
        prompt = script(call("create_sandbox"), call("list_files", path="."))
        return home.bh("drive", "--output", "json", *flags, prompt, STORE="").json["tool_calls"][1][
            "is_error"
        ]

    assert not is_denied("--history", "shared")
    home.bh("drive", "--session", "joined", "--history", "shared", script({"say": "Hello."}), STORE="")
    home.kubectl("delete", "pod", "-l", "app=brain")
    home.bh("setup")
    assert is_denied("--session", "joined")
    assert not is_denied("--history", "another")
    runs = home.bh("runs", "list", "--output", "json", STORE="").json["runs"]
    assert [run["outcome"] for run in runs] == ["succeeded", "refused", "succeeded", "succeeded"]
