"""The operator's own programs as agents, and the providers other than Bedrock."""

import json
import signal

import pytest

from harness import agents
from harness.any_cluster import AnyCluster
from harness.brain import Turn, in_brain
from harness.install import call, finish
from harness.shell import eventually
from harness.verdicts import AGENTS, each, verify_only
from standins import lab

# The other scenarios need tools of the suite's own naming, or features that the hands do not announce.
SCENARIOS = [
    "server-initialize",
    "ping",
    "tools-list",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
]
DECLARED = "".join(
    [
        "[roles.reader]\npool_size = 0\n",
        agents.python_on_stdin("python", roles=["reader"]),
        agents.table("claude-sandboxed", pool_size=0),
        agents.strands("strands", pool_size=0, **agents.ON_OPENAI),
        agents.table(
            "conformance", image=f"{lab.REGISTRY_NAME}/lab/conformance:1", command=["sh", "-e"], pool_size=0
        ),
    ]
)
POST = """
import json, os, urllib.error, urllib.request

def post(**body):
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    question = {"model": os.environ["BH_MODEL"], "messages": [{"role": "user", "content": "Hello"}]}
    try:
        return urllib.request.urlopen(url, json.dumps(question | body).encode()).status
    except urllib.error.HTTPError as error:
        return error.code
"""


@pytest.fixture(scope="module")
def install(binary, brain_image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    (folder / "bh.toml").write_text(DECLARED)
    with AnyCluster(binary, folder, BRAIN_IMAGE=brain_image, **agents.OPENAI_CREDENTIAL) as install:
        install.bh("setup")
        yield install


def run(install, program, *flags, code=0):
    return install.bh("drive", "--agent", "python", "--output", "json", *flags, stdin=program, code=code)


def has_a_host(install):
    return "pod\0agent" in in_brain(install, "sh", "-c", "cat /proc/[0-9]*/cmdline 2>/dev/null; true")


def test_an_agent_has_placeholders_and_no_network_and_its_stdout_is_the_answer(install):
    program = """
import json, os, socket
try:
    socket.create_connection(("10.100.0.3", 443), timeout=1)
    reached = True
except OSError:
    reached = False
print(json.dumps({"reached": reached, "environment": dict(os.environ)}))
"""
    result = run(install, program).json
    seen = json.loads(result["answer"])
    assert not seen["reached"] and result["role"] == "reader"
    assert seen["environment"]["ANTHROPIC_API_KEY"] == "bh-placeholder"
    assert seen["environment"]["SANDBOX_POD_NAME"].startswith("hands-agent-python-pool-")
    assert lab.ANTHROPIC_API_KEY not in result["answer"] and lab.OPENAI_API_KEY not in result["answer"]


def test_only_its_own_model_passes_and_each_refusal_is_shown_and_on_record(install):
    calls = 'print(post(), post(model="claude-opus"), post(tools=[{"type": "web_search_20250305"}]))'
    result = run(install, POST + calls)
    assert result.json["answer"] == "200 403 403" and result.json["tokens"]["output"] > 0
    assert "and not claude-opus" in result.err and "would run the tool web_search" in result.err
    lines = install.bh("audit", "--session", result.json["session"], "--output", "json").out.splitlines()
    assert [json.loads(line)["decision"] for line in lines] == ["allow", "allow", "refuse", "refuse"]


def test_an_agent_that_ignores_its_limit_is_stopped(install):
    result = run(install, POST + "while True: post()", "--max-turns", "2", code=1)
    assert result.json["error"] == "the agent used up its turns"


@pytest.mark.parametrize(
    ("program", "flags", "error"),
    [
        ("import sys; sys.exit('no luck')", [], "ended with exit code 1. Its stderr ends with:\nno luck"),
        ("print('a' * 2_000_000)", [], "its answer is longer than 1 MiB"),
        ("import time; time.sleep(600)", ["--timeout", "3s"], "timed out"),
    ],
)
def test_a_failed_agent_says_why_and_leaves_nothing(install, program, flags, error):
    assert error in run(install, program, *flags, code=1).json["error"]
    assert install.claims() == []


def test_the_agents_sandbox_goes_when_its_operator_is_killed_although_the_session_stays(install):
    drive = install.start("drive", "--agent", "python", "--session", "killed", "import time; time.sleep(600)")
    eventually("the agent's host", lambda: has_a_host(install))
    drive.send_signal(signal.SIGKILL)
    finish(drive)
    eventually("only the session's claim", lambda: len(install.claims()) == 1)
    assert not has_a_host(install)
    install.bh("sessions", "delete", "killed")


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (["--agent", "pyhton"], "the install has no agent pyhton; it has: [claude-sandboxed, conformance"),
        (["--agent", "python", "--role", "default"], "may not use the role default, only: reader"),
        (["--agent", "python", "--max-budget-usd", "1"], "needs the prices of the agent python"),
        (["--max-tokens", "100"], "does not count the tokens of its built-in agent"),
    ],
)
def test_a_turn_that_cannot_be_held_to_its_terms_does_not_start(install, flags, error):
    assert error in install.bh("drive", *flags, "Hello", code=2).err
    assert install.claims() == []


@pytest.mark.parametrize(("agent", "caller"), [("claude-sandboxed", "anthropic"), ("strands", "openai")])
def test_the_brain_adds_the_key_of_each_provider(install, agent, caller):
    turn = Turn(install, call("create_sandbox"), call("execute_command", command="echo $((6 * 7))"))
    result = install.bh("drive", "--agent", agent, "--output", "json", turn.prompt)
    assert result.json["tool_calls"][1]["result"]["stdout"] == "42\n"
    assert result.json["tokens"]["output"] > 0 and '"warning"' not in result.err
    assert [each.role for each in install.control.model_requests(containing=turn.mark)] == [
        f"{caller}-api-key"
    ] * 3


def test_the_hands_pass_the_conformance_suite_of_mcp(install):
    suite = '/opt/bin/node /opt/node_modules/.bin/conformance server --url "$BH_MCP_URL"'
    program = "\n".join(
        f"{suite} --scenario {name} >report </dev/null || {{ cat report >&2; exit 1; }}; grep ^Passed report"
        for name in SCENARIOS
    )
    summaries = install.bh("drive", "--agent", "conformance", stdin=program).out.splitlines()
    assert len(summaries) == len(SCENARIOS)
    assert all(", 0 failed" in summary and "Passed: 0/" not in summary for summary in summaries), summaries


def test_verify_shows_that_each_provider_refuses_the_placeholder(install):
    report = verify_only(install, 0, each("pass", AGENTS))
    assert "the provider refuses the placeholder of agent strands" in report.evidence("pass")
