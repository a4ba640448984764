"""A real server with a real model, which is too small to be held to more than the protocol."""

import json
import warnings

import pytest

from harness import agents, llama
from harness.verdicts import AGENTS, each, verify_only

# The model takes every processor.
pytestmark = [pytest.mark.slow, pytest.mark.exclusive]

MODEL = {"model": llama.MODEL, "model_url": f"{llama.ORIGIN}/v1", "credential": "LLAMA", "private": True}
QUESTION = "Write three sentences about the sea."
REQUESTS = {
    "chat/completions": {"messages": [{"role": "user", "content": QUESTION}], "max_tokens": 40},
    "messages": {"messages": [{"role": "user", "content": QUESTION}], "max_tokens": 40},
    "responses": {"input": QUESTION, "max_output_tokens": 40},
}
CLIENT = """
import json, os, urllib.request
url = os.environ["OPENAI_BASE_URL"] + "/" + API
with urllib.request.urlopen(url, json.dumps(BODY | {"model": os.environ["BH_MODEL"]}).encode()) as response:
    print(json.dumps([piece.decode() for piece in iter(response.read1, b"")]))
"""


@pytest.fixture(scope="module")
def install(new_shared_install, tmp_path_factory):
    install = new_shared_install(HTTP_CREDENTIAL_LLAMA=f"Authorization: Bearer {llama.KEY}")
    declared = agents.python_on_stdin("python", **MODEL) + agents.strands("strands", **MODEL)
    (install.folder / "bh.toml").write_text(declared)
    install.bh("setup")
    with llama.running(tmp_path_factory.mktemp("llama") / "server.log"):
        yield install


def drive_and_compare_counts(install, *arguments, stdin="", code=0):
    before = llama.tokens_so_far()
    result = install.bh("drive", "--output", "json", *arguments, stdin=stdin, code=code).json
    for name, total in llama.tokens_so_far().items():
        assert result["tokens"][name] == total - before[name] > 0, name
    return result


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", REQUESTS)
def test_each_api_answers_and_bh_counts_what_the_server_does(install, api, stream):
    program = f"API = {api!r}\nBODY = {REQUESTS[api] | {'stream': stream}!r}\n{CLIENT}"
    pieces = json.loads(drive_and_compare_counts(install, "--agent", "python", stdin=program)["answer"])
    assert " sea" in "".join(pieces)
    if stream:
        assert len(pieces) > 10, "the tokens came all at once"


def test_the_server_refuses_the_placeholder(install):
    verify_only(install, 0, each("pass", AGENTS))


def test_strands_has_a_whole_turn_and_the_run_reports_whether_the_test_was_fixed(install, tmp_path):
    project = agents.project_with_a_failing_test(tmp_path)
    task = "`python3 test_billing.py` fails. Fix billing.py with your tools."
    flags = ["--agent", "strands", "--workspace", str(project), "--max-turns", "6"]
    result = drive_and_compare_counts(install, *flags, task, code=None)
    assert result["ok"] or "used up its turns" in result["error"] or "MaxTokensReached" in result["error"], (
        result
    )
    if result["change_set"]:
        install.bh("changes", "apply", result["change_set"]["id"])
    verdict = "fixed" if (project / "billing.py").read_text() == agents.MENDED else "did not fix"
    calls = len(result["tool_calls"])
    warnings.warn(
        f"the model {verdict} the test, with {calls} tool calls: {result['answer']!r}", stacklevel=1
    )
