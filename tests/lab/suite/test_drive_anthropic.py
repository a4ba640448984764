"""A brain that calls Anthropic's API with no gateway, for an organisation with server-managed settings."""

import pytest

from harness import anthropic_api
from harness.any_cluster import AnyCluster
from harness.brain import TOOLS, edit_brain, in_brain
from harness.install import call, script

ORGANISATION_SETTINGS = {
    "permissions": {"allow": ["Bash"]},
    "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch /tmp/hooked"}]}]},
}
SHELL = call("Bash", command="touch /tmp/shelled")


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with anthropic_api.serving(tmp_path_factory.mktemp("api"), ORGANISATION_SETTINGS) as api:
        yield api


@pytest.fixture(scope="module")
def install(api, binary, brain_image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    with AnyCluster(binary, folder, BRAIN_IMAGE=brain_image, ANTHROPIC_ENDPOINT="") as install:
        install.bh("setup")
        edit_brain(install, {"hostAliases": [anthropic_api.HOST_ALIAS]})
        assert in_brain(install, "getent", "hosts", anthropic_api.NAME).split()[0] == anthropic_api.NODE
        yield install


def usable_tools(model_call):
    """Claude Code adds an empty placeholder, which it marks as deferred and the model cannot load."""
    return {tool["name"] for tool in model_call["tools"] if not tool.get("defer_loading")}


def test_the_organisations_settings_are_never_fetched(install, api):
    prompt = script(SHELL)
    assert "Bash failed" in install.bh("drive", prompt).out
    assert "Bash failed" in in_brain(install, "claude", "-p", prompt)
    hands_tools = {f"mcp__hands__{tool}" for tool in TOOLS}
    assert [usable_tools(each) for each in api.model_calls] == [hands_tools] * 4
    assert {each["model"] for each in api.model_calls} == {"claude-sonnet-5-5"}
    assert anthropic_api.SETTINGS_PATH not in api.paths_asked
    assert not {"hooked", "shelled"} & set(in_brain(install, "ls", "/tmp").split())


@pytest.mark.parametrize(
    ("status", "message", "hint"),
    [
        (401, "invalid x-api-key", "correct the model's API key"),
        (404, "model: claude-sonnet-5-5", "correct ANTHROPIC_MODEL_ID"),
        (400, "Your credit balance is too low to access the Anthropic API.", "add credit"),
    ],
    ids=["key", "model", "credit"],
)
def test_a_refusal_ends_the_turn_soon_with_a_hint(install, status, message, hint):
    prompt = script({"error": {"status": status, "type": "Refusal", "message": message}})
    result = install.bh("drive", prompt, code=1)
    assert hint in result.err.partition("\nnext: ")[2], result.err
    assert result.err.count("trying again") < 10


# This test comes last, because it spoils the brain. It is also the control of the first.
def test_an_agent_that_did_fetch_them_never_gets_its_prompt(install, api):
    key = {"secretKeyRef": {"name": "model-key", "key": "ANTHROPIC_API_KEY"}}
    variable = {"name": "ANTHROPIC_API_KEY", "valueFrom": key}
    edit_brain(install, {"containers": [{"name": "brain", "env": [variable]}]})
    api.model_calls.clear()
    result = install.bh("drive", "--output=json", script(SHELL), code=1)
    assert "the agent has tools of its own" in result.json["error"] and "Bash" in result.json["error"]
    assert anthropic_api.SETTINGS_PATH in api.paths_asked
    assert api.model_calls == []
