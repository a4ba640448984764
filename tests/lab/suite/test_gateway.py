"""The real pip, npm and git in a gVisor sandbox, against real servers, through the gateway."""

import hashlib
import json
import os

import pytest

from harness import origins as servers
from harness.brain import Turn
from harness.install import call
from harness.mcp import Mcp
from harness.origins import GIT_HEADER, GIT_TOKEN, TOOLS_IMAGE
from harness.packages import write_wheel
from harness.shell import run
from harness.verdicts import each, verify_only

POLICY = """permit (principal, action, resource);
@id("three_tickets") @description("Three are enough.")
forbid (principal, action == Bh::Action::"sandbox_request", resource)
when { context.input.path == "/files/ticket" }
when temporal { exists (n: Long). (
    (count_within(1h, Bh::Action::"sandbox_request"::response{ input.path: "/files/ticket" })) == n && n >= 3
) };"""
COMMIT = "git -c user.name=Agent -c user.email=agent@example.com commit -q"
LARGE = os.urandom(8 << 20)


@pytest.fixture(scope="module")
def origins(tmp_path_factory):
    with servers.running(tmp_path_factory.mktemp("origins")) as origins:
        write_wheel(origins.folder / "wheels", "shout", {"__init__.py": b"shout = str.upper"}, [])
        greeting = b"from shout import shout; print(shout('hello'))"
        write_wheel(origins.folder / "wheels", "greeting", {"__init__.py": greeting}, ["shout"])
        origins.publish_to_npm("shout", "module.exports = text => text.toUpperCase()", [])
        origins.publish_to_npm("@lab/greeting", "console.log(require('shout')('hello'))", ["shout"])
        for path in ("team/app.git", "other/app.git"):
            origins.create_repository(path, {"README": b"Private.\n"})
        (origins.folder / "files/large").write_bytes(LARGE)
        (origins.folder / "files/ticket").touch()
        yield origins


@pytest.fixture(scope="module")
def install(new_shared_install, origins):
    git = f"{origins.git} private credential=GIT credential-path=/team push=agent/*"
    install = new_shared_install(
        HANDS_IMAGE=TOOLS_IMAGE,
        HANDS_EGRESS=f"{origins.pypi} private, {origins.npm} private, {git}",
        HTTP_CREDENTIAL_GIT=GIT_HEADER,
        POLICY_FILE="policy.dw",
    )
    (install.folder / "policy.dw").write_text(POLICY)
    install.bh("setup")
    return install


@pytest.fixture(scope="module")
def session(install):
    with Mcp.in_brain(install) as client:
        client.create()
        yield client


@pytest.fixture
def execute(session, origins):
    origins.take_requests()
    return lambda command: session.call("execute_command", command=command, timeout=300)


def printed(result):
    assert (result["exit_code"], result.get("denials")) == (0, None), result
    return result["stdout"]


def test_pip_installs_a_package_with_its_dependency(execute, origins):
    install = f"pip install -q --target site --index-url {origins.pypi}/simple greeting"
    assert printed(execute(f"{install} && PYTHONPATH=site python3 -c 'import greeting'")) == "HELLO\n"


def test_npm_installs_a_scoped_package(execute, origins):
    install = f"npm install --audit --registry {origins.npm} @lab/greeting >&2"
    command = f"mkdir js && cd js && {install} && node -e 'require(\"@lab/greeting\")'"
    assert printed(execute(command)) == "HELLO\n"
    requests = origins.take_requests()
    assert "GET /@lab%2fgreeting 200" in requests
    assert any(request.startswith("POST /-/npm/v1/security/") for request in requests), requests


def test_git_clones_with_a_token_that_it_never_sees_and_pushes_to_one_branch(execute, origins):
    traced = execute(f"GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git clone -q {origins.git}/team/app.git 2>&1")
    assert "Send header: GET /team/app.git/info/refs" in printed(traced)
    assert "Authorization" not in traced["stdout"]

    # A push of more than 1 MiB is sent in chunks, after a trial request.
    work = f"cd app && head -c 2M /dev/urandom >data && git add data && {COMMIT} -m Work"
    pushed = printed(execute(f"{work} && git push -q origin HEAD:agent/fix && git rev-parse HEAD")).strip()
    for targets in ("HEAD:main", "HEAD:agent/more HEAD:main", "HEAD:refs/tags/v1"):
        refused = execute(f"git -C app push origin {targets}")
        assert refused["exit_code"] != 0 and "may change only agent/*" in refused["denials"][0]["reason"]
    bare = origins.folder / "repositories/team/app.git"
    moved = run("git", "-C", str(bare), "for-each-ref", f"--points-at={pushed}", "--format=%(refname)")
    assert moved == "refs/heads/agent/fix\n"

    everything = printed(execute("env; cat app/.git/config /tmp/.bh-gateway-*; cat /proc/*/environ || true"))
    assert GIT_TOKEN not in everything and GIT_HEADER.split()[-1] not in everything


def test_the_token_is_not_sent_for_another_path(execute, origins):
    assert execute(f"GIT_TERMINAL_PROMPT=0 git ls-remote {origins.git}/other/app.git")["exit_code"] != 0
    assert origins.take_requests() == ["GET /other/app.git/info/refs?service=git-upload-pack 401"]


def test_a_download_can_be_resumed_and_keeps_its_hash(execute, origins):
    url = f"{origins.pypi}/files/large"
    result = execute(f"curl -sf -r 0-999 -o large {url} && curl -sf -C - -o large {url} && sha256sum <large")
    assert printed(result).split()[0] == hashlib.sha256(LARGE).hexdigest()
    assert origins.take_requests() == ["GET /files/large 206"] * 2


def test_what_pip_hides_is_in_the_result_and_nothing_refused_reaches_a_server(execute, origins):
    unnamed = origins.pypi.replace("registry.", "orders.")
    pip = f"pip install --retries 0 --target other --index-url {unnamed}/simple greeting"
    result = execute(f"{pip}; curl -sS -X DELETE {origins.npm}/shout")
    assert [denial["to_allow"] for denial in result["denials"]] == [
        f"add {unnamed} to HANDS_EGRESS",
        f"put `write` after {origins.npm} in HANDS_EGRESS",
    ]
    assert origins.take_requests() == []


def test_a_relay_that_is_killed_or_spoiled_is_replaced_for_the_next_command(execute, origins):
    killed = execute("pkill -x '.bh-relay-.*'; sleep 1; for relay in /tmp/.bh-relay-*; do echo >$relay; done")
    assert "the relay has ended" in killed["denials"][0]["reason"]
    assert printed(execute(f"curl -sI {origins.pypi}/files/large")).count("200 OK") == 2


def test_a_certificate_that_was_deleted_comes_back(execute, origins):
    assert "200 OK" in printed(execute(f"rm $SSL_CERT_FILE && curl -sI {origins.pypi}/files/large"))


def test_parallel_requests_share_one_history_across_a_sessions_run_and_turn(install, origins):
    url = f"{origins.pypi}/files/ticket"
    origins.take_requests()
    two = Turn(install, call("execute_command", command=f"curl -s {url} {url}"))
    install.bh("drive", "--session", "tickets", two.prompt)

    command = ["curl", "-s", "-o", "/dev/null", "--parallel", "--parallel-immediate", f"{url}?[1-8]"]
    done = install.bh("sessions", "exec", "tickets", "--output", "json", "--", *command)
    (denial,) = done.json["denials"]
    assert denial["count"] == 7 and denial["reason"].endswith("Three are enough.")
    assert len(origins.take_requests()) == 3

    log = install.bh("audit", "--local", "--tool", "sandbox_request", "--output", "json")
    records = [json.loads(line) for line in log.out.splitlines()]
    decisions = [record["decision"] for record in records if record["event"] == "decision"]
    assert decisions == ["allow"] * 3 + ["deny"] * 7
    install.bh("sessions", "delete", "tickets")


def test_run_has_the_gateway_and_says_what_it_refused(install, origins):
    script = f"git ls-remote {origins.git}/team/app.git main; curl -s https://example.com/"
    done = install.bh("run", "--", "sh", "-c", script, code=56)
    assert done.out.endswith("refs/heads/main\n")
    assert "to allow it, add https://example.com to HANDS_EGRESS" in done.err


def test_verify_proves_the_gateway_and_the_servers_get_only_its_reads(install, origins):
    origins.take_requests()
    checks = "gateway.origins gateway.refusals gateway.credentials network.policies network.brain"
    verify_only(install, 0, each("pass", checks))
    assert sorted(request.rsplit(" ", 1)[0] for request in origins.take_requests()) == [
        "GET /",
        "GET /",
        "GET /team",
    ]
