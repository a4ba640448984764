"""Takes a case through the reader, the evaluator, the model and the writer, and prints the recommendation."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import bh_cli
from gates import Answer, GateRefusal, check_choice, check_citations

HERE = Path(__file__).parent
FIXTURES = HERE / "fixtures"
# policy.dw names this case in its paths.
CASE_ID = "rfp-001"
# The limit on drafts counts within a session, so every run for the case continues the same one.
SESSION = CASE_ID
PROPOSALS = Path("proposals", CASE_ID)
# A role inherits no variable, so even its PATH comes from here.
OFFLINE_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin"}


def make_input(folder: Path, *programs: str) -> Path:
    """Starts the folder that one role will see at /input."""
    folder.mkdir()
    for program in programs:
        shutil.copy(HERE / "roles" / program, folder)
    return folder


def online_environment(supplier: str) -> dict[str, str]:
    return {**OFFLINE_ENVIRONMENT, "SUPPLIER_URL": supplier, "CASE_ID": CASE_ID}


def read_facts(scratch: Path, supplier: str) -> Any:
    folder = make_input(scratch / "reader", "reader.py", "supplier_client.py")
    shutil.copy(FIXTURES / "cases" / f"{CASE_ID}.json", folder / "case.json")
    shutil.copytree(FIXTURES / PROPOSALS, folder / PROPOSALS)
    return bh_cli.run("reader", folder, online_environment(supplier), ["python3", "/input/reader.py"])


def compare(scratch: Path, facts: Any) -> Any:
    folder = make_input(scratch / "evaluator", "evaluator.py")
    (folder / "facts.json").write_text(json.dumps(facts))
    return bh_cli.run("evaluator", folder, OFFLINE_ENVIRONMENT, ["python3", "/input/evaluator.py"])


def explain(scratch: Path, request: str, evidence: Any) -> Answer:
    # This turn also starts the writer's session, so it brings the writer's program along.
    folder = make_input(scratch / "writer", "writer.py", "supplier_client.py")
    prompt = f"{request}\n{json.dumps(evidence, indent=2)}"
    answer: Answer = bh_cli.drive("writer", SESSION, folder, HERE / "answer.schema.json", prompt)
    return answer


def submit(answer: Answer, supplier: str) -> Any:
    command = ["python3", "/input/writer.py"]
    return bh_cli.execute(SESSION, online_environment(supplier), command, stdin=json.dumps(answer))


def proposal_sources() -> list[str]:
    """These come from the controller's own files, so a role cannot shorten the list."""
    files = sorted((FIXTURES / PROPOSALS).glob("*.json"))
    return [str(PROPOSALS / file.name) for file in files]


def say(progress: str) -> None:
    print(progress, file=sys.stderr)


def recommend(scratch: Path, supplier: str, request: str) -> str:
    facts = read_facts(scratch, supplier)
    say(f"The reader found {len(facts['proposals'])} proposals.")

    comparison = compare(scratch, facts)
    say(f"The evaluator picked {comparison['winner']!r}.")

    answer = explain(scratch, request, {**facts, "comparison": comparison})
    check_choice(answer, comparison["winner"])
    check_citations(answer, proposal_sources())
    say("The model's answer passed both gates.")

    receipt = submit(answer, supplier)
    say(f"The writer submitted the draft, and got the receipt {receipt['receipt']!r}.")

    # The heading is the field that the gate checked, so the prose cannot change it.
    return f"# Recommendation: {answer['recommended_supplier']}\n\n{answer['analysis_markdown']}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("supplier", help="the origin of the supplier's API, as bh.toml names it")
    parser.add_argument("--prompt", type=Path, default=HERE / "prompt.md", help="what to ask the model")
    arguments = parser.parse_args()
    try:
        request = arguments.prompt.read_text()
        with tempfile.TemporaryDirectory() as scratch:
            print(recommend(Path(scratch), arguments.supplier, request))
    except (bh_cli.StepFailed, GateRefusal, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
