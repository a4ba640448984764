"""Real agents in sandboxes: the Codex CLI, Claude Code, and the example on Strands."""

import json
import signal

import pytest

from harness import agents
from harness.brain import Turn, await_event
from harness.install import call, finish
from harness.shell import eventually
from harness.verdicts import AGENTS, each, verify, verify_only
from standins import profiles

pytestmark = pytest.mark.ordinary_hands

PRESETS = ["codex", "claude-sandboxed"]
DECLARED = "".join(
    [
        agents.table("codex", model=profiles.OPENAI, input_price=2, output_price=10),
        agents.table("claude-sandboxed"),
        agents.strands("strands"),
    ]
)


@pytest.fixture(scope="module")
def install(new_shared_install):
    # The image is assembled here, since only this one has Codex.
    install = new_shared_install(BRAIN_IMAGE="", DOCKER_HOST="unix:///run/bh-lab/absent.sock")
    (install.folder / "bh.toml").write_text(DECLARED)
    install.bh("setup")
    return install


def drive(install, agent, turn, *flags, code=0):
    return install.bh("drive", "--agent", agent, "--output", "json", *flags, turn.prompt, code=code).json


def model_calls(install, session):
    lines = install.bh("audit", "--local", "--session", session, "--output", "json").out.splitlines()
    return [line for line in map(json.loads, lines) if line["tool"] == "model_call"]


@pytest.mark.parametrize("agent", [*PRESETS, "strands"])
def test_each_agent_fixes_a_failing_test_as_a_change_set(install, agent, tmp_path):
    project = agents.project_with_a_failing_test(tmp_path)
    (project / "AGENTS.md").write_text("Prices are in cents.\n")
    turn = Turn(install, *agents.FIX_THE_TEST)
    result = drive(install, agent, turn, "--workspace", str(project))

    before, _edit, after = result["tool_calls"]
    assert (before["result"]["exit_code"], after["result"]["exit_code"]) == (1, 0)
    assert "3. execute_command returned" in result["answer"] and result["agent"] == agent
    assert (project / "billing.py").read_text() == agents.BROKEN
    install.bh("changes", "apply", result["change_set"]["id"])
    assert (project / "billing.py").read_text() == agents.MENDED

    requests = turn.requests()
    assert {(request.role, request.status) for request in requests} == {(install.role, 200)}
    assert "Prices are in cents." in requests[0].system
    lines = model_calls(install, result["session"])
    assert [line["decision"] for line in lines] == ["allow"] * 2 * len(requests)
    counted = [line["output"] for line in lines if line["event"] == "outcome"]
    assert result["tokens"]["input"] == sum(each["input_tokens"] for each in counted) > 0
    assert result["tokens"]["output"] == sum(each["output_tokens"] for each in counted) > 0
    assert (result["cost_usd"] is None) == (agent == "strands")
    assert install.claims() == []


@pytest.mark.parametrize("agent", PRESETS)
def test_a_preset_continues_its_session_after_ctrl_c_and_on_a_brain_that_has_lost_it(install, agent):
    first = Turn(
        install,
        call("execute_command", command="echo kept >note"),
        call("execute_command", command="sleep 60"),
    )
    running = first.start("--agent", agent, "--session", agent)
    await_event(running, "tool_result", "execute_command")
    await_event(running, "tool_call", "execute_command")
    running.send_signal(signal.SIGINT)
    assert finish(running).expect(130).json["tokens"]["output"] > 0
    eventually("the agent's own claim to go", lambda: len(install.claims()) == 1)

    install.kubectl("exec", "deploy/brain", "--", "rm", "-r", "/home/brain/.claude/projects")
    second = Turn(install, call("execute_command", command="cat note"))
    answer = install.bh("drive", "--session", agent, second.prompt).out
    assert "kept" in answer and "Earlier human turns: 1" in answer
    assert install.claims()[0]["metadata"]["name"] in second.requests()[0].system

    shown = install.bh("sessions", "show", agent, "--output", "json").json["turns"]
    assert [turn["prompt"] for turn in shown] == [first.prompt, second.prompt]
    assert shown[1]["tool_calls"][0]["result"]["stdout"] == "kept\n"
    refused = install.bh("drive", "--agent", "strands", "--session", agent, "Hello", code=2)
    assert f"conversation is with the agent {agent}" in refused.err
    install.bh("sessions", "delete", agent)


@pytest.mark.parametrize(
    ("agent", "limit", "error"),
    [
        ("codex", ["--max-budget-usd", "0.000001"], "used up its budget"),
        ("claude-sandboxed", ["--max-turns", "1"], "used up its turns"),
        ("claude-sandboxed", ["--max-budget-usd", "0.000001"], "used up its budget"),
        ("strands", ["--max-tokens", "1"], "used up its tokens"),
    ],
)
def test_a_limit_stops_any_agent_before_its_next_model_call(install, agent, limit, error):
    turn = Turn(install, *[call("get_sandbox_status")] * 3)
    assert error in drive(install, agent, turn, *limit, code=1)["error"]
    assert len(turn.requests()) == 1


def test_the_role_may_invoke_the_agents_model_and_nothing_more(install):
    policy = install.aws("iam").get_role_policy(RoleName=install.role, PolicyName="bedrock-invoke")
    statements = policy["PolicyDocument"]["Statement"]
    assert [each["Resource"].split("/")[-1] for each in statements[::2]] == [
        profiles.REGIONAL,
        profiles.OPENAI,
    ]
    for profile, models in zip(statements[::2], statements[1::2], strict=True):
        assert models["Condition"] == {"StringEquals": {"bedrock:InferenceProfileArn": profile["Resource"]}}
    assert "nothing to change" in install.bh("setup").err


def test_verify_checks_the_agents_pods_and_their_models(install):
    verify_only(install, 0, each("pass", f"{AGENTS} iam.policy"))
    report = verify(install, "--only", "isolation.unprivileged,network.tcp,credentials").expect_success()
    for check in ("isolation.unprivileged", "network.tcp", "credentials.mounts"):
        assert report.checks[check]["roles"]["agent-codex"] == "pass"
    assert install.claims() == []
