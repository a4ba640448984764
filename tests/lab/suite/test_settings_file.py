"""A .env file as people type and save it, read by the real binary."""

import json

import pytest

from harness.install import Install

# The blueprint's layout. An even run of spaces before a comment with an apostrophe trips dotenvy.
BLANK = """\
CLUSTER_NAME=          # where the install goes
AWS_REGION=us-west-2
AWS_PROFILE=           # only when the team's account is another one
KUBE_CONTEXT=          # a name from the laptop's kubeconfig
NAMESPACE=brain-and-hands
BEDROCK_MODEL_ID=us.anthropic.claude-sonnet-5-5
ECR_REPOSITORY=brain-and-hands
POD_IDENTITY_ROLE_NAME=brain-and-hands-brain
"""
# No value is a default, so a lost key shows.
FILLED = (
    BLANK.replace("CLUSTER_NAME=", "CLUSTER_NAME=lab")
    .replace("us-west-2", "eu-west-1")
    .replace("KUBE_CONTEXT=", "KUBE_CONTEXT=lab")
    .replace("=us.", "=global.")
    .replace("NAMESPACE=brain-and-hands", "NAMESPACE=typed")
    .replace("brain-and-hands-brain", "typed-role")
    .replace("brain-and-hands", "typed-images")
)
CRLF = FILLED.replace("\n", "\r\n")
PAIRS = [line.split()[0].split("=") for line in FILLED.splitlines()]


@pytest.fixture
def operator(binary, tmp_path):
    return Install(binary, tmp_path, CLUSTER_NAME="", AWS_REGION="", NAMESPACE="")


def write(operator, text):
    (operator.folder / ".env").write_bytes(text if isinstance(text, bytes) else text.encode())


def events(result, kind):
    return [event for event in map(json.loads, result.err.splitlines()) if event["event"] == kind]


def target(operator, *arguments, **settings):
    result = operator.bh("render", "manifests", "--output", "json", *arguments, **settings)
    [found] = events(result, "target")
    return found, [event["message"] for event in events(result, "warning")]


def test_the_block_as_printed_lacks_only_a_cluster(operator):
    write(operator, BLANK)
    assert "CLUSTER_NAME is not set" in operator.bh("status", code=2).err
    found, warnings = target(operator, "--cluster-name", "lab")
    assert (found["namespace"], found["region"], found["context"]) == ("brain-and-hands", "us-west-2", None)
    assert warnings == []


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(FILLED, id="plain"),
        pytest.param(FILLED.replace("=           #", "=          #"), id="two-even-runs"),
        pytest.param(FILLED.encode("utf-8-sig"), id="bom"),
        pytest.param(CRLF, id="crlf"),
        pytest.param(f"\ufeff{CRLF}".encode("utf-16-le"), id="utf-16-le"),
        pytest.param(f"\ufeff{CRLF}".encode("utf-16-be"), id="utf-16-be"),
        pytest.param(CRLF.encode("utf-16-le"), id="utf-16-without-bom"),
        pytest.param("\n".join(f'export {key}="{value}"' for key, value in PAIRS), id="export"),
        pytest.param("\n".join(f"  {key} = '{value}' " for key, value in PAIRS), id="spaces"),
        pytest.param(BLANK + FILLED, id="repeated"),
    ],
)
def test_every_key_arrives_however_the_file_was_saved(operator, content):
    write(operator, content)
    result = operator.bh("setup", "--dry-run", "--output", "json")
    [found] = events(result, "target")
    assert [found[name] for name in ["cluster", "region", "context", "namespace"]] == [
        "lab",
        "eu-west-1",
        "lab",
        "typed",
    ]
    assert {"typed-images", "typed-role"} <= {step["name"] for step in result.json["steps"]}
    asked = [call.path for call in operator.control.calls() if call.operation == "GetInferenceProfile"]
    assert asked == ["/inference-profiles/global.anthropic.claude-sonnet-5-5"]


def test_flags_beat_the_environment_whose_override_of_the_file_is_announced(operator):
    write(operator, FILLED)
    found, warnings = target(operator, NAMESPACE="stray")
    assert (found["namespace"], warnings) == ("stray", ["NAMESPACE in the environment overrides .env:5"])
    assert target(operator, "--namespace", "flag", NAMESPACE="stray")[0]["namespace"] == "flag"


def test_env_file_replaces_the_default_file_and_must_exist(operator):
    write(operator, FILLED)
    (operator.folder / "other").write_text("CLUSTER_NAME=lab\nNAMESPACE=other\n")
    found, _ = target(operator, "--env-file", "other")
    assert (found["namespace"], found["region"]) == ("other", "us-west-2")
    assert "cannot read absent" in operator.bh("status", "--env-file", "absent", code=2).err


def test_a_folder_named_env_is_not_a_settings_file(operator):
    (operator.folder / ".env").mkdir()
    assert target(operator, CLUSTER_NAME="lab")[0]["cluster"] == "lab"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("NAMESPCE=hunter2", "did you mean NAMESPACE?"),
        ("NAMESPACE: hunter2", "expected KEY=value"),
        ("NAMESPACE=$hunter2", "not run by a shell"),
        ("NAMESPACE=hunter2 b", "has a space"),
        ("NAMESPACE=hunter2# b", "a # touches the value"),
        ("ANTHROPIC_API_KEY='hunter2", "a quote is not closed"),
        ("NAMESPACE=“hunter2”", "typographic quotes"),
        ("NAMESPACE=hunter2_", "NAMESPACE must be"),
        ("ECR_REPOSITORY=hunter2/", "ECR_REPOSITORY must be"),
        ("POD_IDENTITY_ROLE_NAME=hunter2/a", "POD_IDENTITY_ROLE_NAME must be"),
    ],
)
def test_a_doubtful_line_stops_a_cleanup_before_any_call_and_shows_no_value(operator, line, cause):
    write(operator, f"CLUSTER_NAME=lab\n\n{line}\n")
    result = operator.bh("cleanup", "--dry-run", code=2)
    assert ".env:3: " in result.err
    assert cause in result.err
    assert "hunter2" not in result.out + result.err
    assert operator.control.calls() == []
