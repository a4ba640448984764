"""Roles: one install with several kinds of hands. Also `--input` and `--env`."""

import json

import pytest

from harness import service as api
from harness.brain import Turn, await_warm_pod, pod_of
from harness.condition import brain_pod, warm_pods
from harness.install import call
from harness.mcp import Mcp, ToolError
from harness.shell import eventually
from harness.verdicts import verify

SECRET = "sk-lab/0123456789+abcdef"
ROLES = """
[roles.reader]
egress = ["{origin} private credential=ORDERS"]
instructions = "You only ever read."

[roles.cold]
pool_size = 0
workspace_size = "64Mi"
"""
FETCH = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1], timeout=3).status)"
NO_COMMANDS = """
@id("all") permit (principal, action, resource);
@id("cold_runs_nothing")
forbid (principal == Bh::Agent::"cold", action == Bh::Action::"execute_command", resource);
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with api.running(tmp_path_factory.mktemp("service")) as service:
        yield service


@pytest.fixture(scope="module")
def install(new_shared_install, service):
    install = new_shared_install(HTTP_CREDENTIAL_ORDERS=f"Authorization: Bearer {SECRET}")
    declare(install, ROLES.format(origin=service.origin()))
    return install


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "cases").mkdir()
    (tmp_path / "cases/one.json").write_text("{}\n")
    return tmp_path


def declare(install, roles):
    (install.folder / "bh.toml").write_text(roles)
    return install.bh("setup")


def too_large(folder):
    with open(folder / "large", "wb") as large:
        large.truncate(2 << 30)
    return folder


def fetch(install, role, url, code):
    return install.bh("run", "--role", role, "--", "python3", "-c", FETCH, url, code=code)


def test_verify_checks_every_role_and_tries_each_cell_of_the_matrix(install):
    # The probes of three roles share a node with the rest of the suite, so one can take long to start.
    report = verify(install, PROBE_TIMEOUT="2", REQUEST_TIMEOUT="90").expect_success()
    assert report.checks["isolation.kernel"]["roles"] == dict.fromkeys(["cold", "default", "reader"], "pass")
    cells = {cell["role"]: cell for cell in report.result.json["matrix"]}
    assert {role: cell["reached"] for role, cell in cells.items()} == {
        "default": [],
        "cold": [],
        "reader": ["gateway"],
    }
    assert {cell["control"] for cell in cells.values()} == {"it answers role reader"}
    assert install.claims() == []


def test_only_the_role_that_names_an_origin_reaches_it_with_the_credential(install, service):
    service.take_requests()
    url = f"{service.origin()}/orders"
    assert fetch(install, "reader", url, code=0).out == "200\n"
    fetch(install, "default", url, code=1)
    unnamed = fetch(install, "reader", service.origin("outside.lab.test"), code=1)
    assert "to the egress of [roles.reader]" in unnamed.err
    assert [seen["sent"] for seen in service.take_requests()] == [f"Bearer {SECRET}"]

    lines = [json.loads(line) for line in install.bh("audit", "--output", "json").out.splitlines()]
    assert {line["role"] for line in lines if line["tool"] == "sandbox_request"} == {"reader"}
    assert {line["role"] for line in lines if line["tool"] == "run"} == {"reader", "default"}


def test_a_role_without_a_pool_starts_a_pod_of_its_own_size(install):
    size = install.bh("run", "--role", "cold", "--", "df", "--output=size", "-BM", "/workspace").out
    assert size.split()[-1] == "64M"


def test_the_model_gets_the_roles_instructions_and_tools(install):
    turn = Turn(install, call("create_sandbox"), call("execute_command", command="echo $HTTPS_PROXY"))
    report = install.bh("drive", "--role", "reader", "--output", "json", turn.prompt).json
    assert report["tool_calls"][1]["result"]["stdout"].startswith("http://127.0.0.1:")
    assert "You only ever read." in turn.requests()[0].system

    plain = Turn(install, {"say": "Done."})
    install.bh("drive", plain.prompt)
    assert "You only ever read." not in plain.requests()[0].system


def test_a_new_policy_names_the_role_and_needs_no_restart(install, service):
    started = brain_pod(install)["status"]["containerStatuses"][0]["containerID"]
    roles = ROLES.format(origin=service.origin())
    (install.folder / "cold.dw").write_text(NO_COMMANDS)
    with Mcp(install.start("mcp", "--connect", "--role", "cold")) as mcp:
        claim = mcp.create()
        assert mcp.execute(claim, "echo before")["stdout"] == "before\n"
        assert "cold_runs_nothing" in declare(install, roles + 'policy = "cold.dw"\n').err
        with pytest.raises(ToolError, match="cold_runs_nothing"):
            mcp.execute(claim, "echo after")
        with Mcp(install.start("mcp", "--connect")) as other:
            assert other.execute(other.create(), "echo other")["stdout"] == "other\n"
    declare(install, roles)
    assert brain_pod(install)["status"]["containerStatuses"][0]["containerID"] == started


def test_input_reaches_a_warm_pod_and_no_command_can_change_it(install, folder):
    await_warm_pod(install)
    warm = [pod["metadata"]["name"] for pod in warm_pods(install)]
    attempts = """
        hostname
        echo x >/input/cases/one.json; chmod 777 /input/cases; rm -r /input/cases; touch /input/new
        unshare -rm sh -c 'mount -o remount,rw,bind /input; echo x >/input/cases/one.json'
        find /input -type f -exec cat {} +
    """
    result = install.bh("run", "--input", str(folder), "--", "sh", "-c", attempts)
    pod, content = result.out.splitlines()
    assert (pod in warm, content) == (True, "{}")
    assert "Read-only file system" in result.err
    assert install.bh("run", "--", "ls", "-A", "/input").out == ""


def test_input_past_its_size_is_refused_before_a_sandbox_is_claimed(install, folder):
    refused = install.bh("run", "--input", str(too_large(folder)), "--", "true", code=2)
    assert "more than the 1024 MiB" in refused.err
    assert install.claims() == []


def test_a_session_keeps_its_role_and_gives_its_input_to_a_new_pod(install, folder):
    read = ["sessions", "exec", "kept", "--", "cat", "/input/cases/one.json"]
    first = Turn(install, call("execute_command", command="true"))
    flags = ["--session", "kept", "--role", "reader", "--input", str(folder), "--output", "json"]
    claim = install.bh("drive", *flags, first.prompt).json["claim"]
    assert install.bh(*read).out == "{}\n"
    assert "reader" in install.bh("drive", "--session", "kept", "--role", "cold", "hello", code=2).err

    pod = pod_of(install, claim)
    uid = install.get("pod", pod)["metadata"]["uid"]
    install.kubectl("delete", "pod", pod)

    def is_replaced():
        pods = install.get("pods", "--field-selector", f"metadata.name={pod}")["items"]
        return pods and pods[0]["metadata"]["uid"] != uid

    eventually("a new pod", is_replaced)
    again = Turn(install, call("execute_command", command="cat /input/cases/one.json"))
    report = install.bh("drive", "--session", "kept", "--output", "json", again.prompt).json
    assert (report["role"], report["tool_calls"][0]["result"]["stdout"]) == ("reader", "{}\n")

    refused = install.bh("drive", "--session", "kept", "--input", str(too_large(folder)), "hello", code=2)
    assert "the session has no input from now on" in refused.err
    install.bh("sessions", "exec", "kept", "--", "true")
    install.bh("sessions", "delete", "kept")


def test_env_is_all_that_a_command_gets_and_the_audit_has_only_its_names(install):
    result = install.bh("run", "--env", "KEY=a b=$HOME", "--env", "EMPTY=", "--", "env")
    assert sorted(result.out.splitlines()) == ["EMPTY=", "KEY=a b=$HOME"]
    last = install.bh("audit", "--output", "json").out.splitlines()[-1]
    assert "KEY" in last and "a b=" not in last


def test_a_role_that_has_gone_is_removed_once_its_sandboxes_have(install, service):
    turn = Turn(install, call("execute_command", command="echo work >left"))
    install.bh("drive", "--session", "late", "--role", "cold", turn.prompt)
    without_cold = ROLES.format(origin=service.origin()).split("[roles.cold]")[0]

    assert "cold" in declare(install, without_cold).err
    assert "hands-cold-pool" not in install.kubectl("get", "sandboxwarmpools")
    assert len(install.claims()) == 1
    assert "bh.toml" in install.bh("run", "--role", "cold", "--", "true", code=2).err

    install.bh("sessions", "delete", "late")
    install.bh("setup")
    assert "hands-cold" not in install.kubectl("get", "sandboxtemplates")
    assert install.bh("setup", "--output", "json").json["steps"] == []
    install.bh("cleanup", "--yes")
    assert install.leftovers() == []
