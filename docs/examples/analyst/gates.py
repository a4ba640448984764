"""The two checks that the model's answer must pass before anything is submitted."""

from typing import TypedDict


class Answer(TypedDict):
    recommended_supplier: str
    analysis_markdown: str


class GateRefusal(Exception):
    pass


def check_choice(answer: Answer, winner: str) -> None:
    # The prose is not read here, because it names the losers as well as the winner.
    choice = answer["recommended_supplier"]
    if choice != winner:
        raise GateRefusal(f"the choice gate refused the answer: it recommends {choice!r}, but {winner!r} won")


def check_citations(answer: Answer, sources: list[str]) -> None:
    missing = [source for source in sources if source not in answer["analysis_markdown"]]
    if missing:
        raise GateRefusal(f"the citation gate refused the answer: it does not cite {', '.join(missing)}")
