"""The evaluator: picks the cheapest proposal that meets every requirement. It has no network."""

import json
import sys
from pathlib import Path
from typing import TypedDict


class Case(TypedDict):
    budget_usd: int
    max_delivery_days: int
    min_warranty_months: int


class Proposal(TypedDict):
    id: str
    price_usd: int
    delivery_days: int
    warranty_months: int
    available: bool


def faults_of(proposal: Proposal, case: Case) -> list[str]:
    faults = []
    if not proposal["available"]:
        faults.append("unavailable")
    if proposal["price_usd"] > case["budget_usd"]:
        faults.append("over budget")
    if proposal["delivery_days"] > case["max_delivery_days"]:
        faults.append("late")
    if proposal["warranty_months"] < case["min_warranty_months"]:
        faults.append("short warranty")
    return faults


def main() -> None:
    facts = json.loads(Path("/input/facts.json").read_text())
    proposals: list[Proposal] = facts["proposals"]
    faults = {proposal["id"]: faults_of(proposal, facts["case"]) for proposal in proposals}
    eligible = [proposal for proposal in proposals if not faults[proposal["id"]]]
    if not eligible:
        sys.exit(f"no proposal meets the requirements: {json.dumps(faults)}")
    # The id settles a tie, so the order of the proposals never matters.
    winner = min(eligible, key=lambda proposal: (proposal["price_usd"], proposal["id"]))
    print(json.dumps({"winner": winner["id"], "faults": faults}))


if __name__ == "__main__":
    main()
