"""The reader: collects a case's proposals, and asks the supplier's API who can deliver."""

import json
import os
from pathlib import Path
from typing import Any

from supplier_client import call_supplier

INPUT = Path("/input")


def read_proposal(file: Path, availability: dict[str, object]) -> dict[str, Any]:
    proposal = json.loads(file.read_text())
    source = str(file.relative_to(INPUT))
    # Only a real `true` counts, since the text "false" is true to Python.
    available = availability.get(proposal["id"]) is True
    return {**proposal, "source": source, "available": available}


def main() -> None:
    case_id = os.environ["CASE_ID"]
    case = json.loads((INPUT / "case.json").read_text())
    availability = call_supplier("GET", f"/cases/{case_id}/suppliers")
    files = sorted((INPUT / "proposals" / case_id).glob("*.json"))
    proposals = [read_proposal(file, availability) for file in files]
    print(json.dumps({"case": case, "proposals": proposals}))


if __name__ == "__main__":
    main()
