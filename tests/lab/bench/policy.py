"""The cost of a decision as history grows, by replaying a made-up session."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from .rig import Rig
from .sampling import Samples
from .table import Row, compared, duration

SAMPLES = 21
FEW = 100


@dataclass
class Case:
    """An example policy, the requests of a history, and the one that is then decided."""

    policy: str
    tool: str
    host: str
    earlier_method: str
    # The request's number takes the place of {}.
    earlier_path: str
    decided_path: str
    earlier_status: int = 200


UNNAMED = Case(
    "no-requests-after-secrets", "sandbox_request", "packages.example.com", "GET", "/simple/{}", "/a"
)
# The rule names each earlier answer, and looks for the one about its own order.
LINKED = Case(
    "check-before-dispatch", "http_request", "orders.example.com", "GET", "/orders/{}/dispatch", "/orders/a"
)
# The rule has to look at each earlier answer.
SEARCHED = Case(
    "deployment-cooldown", "http_request", "deploy.example.com", "POST", "/deployments", "/deployments"
)
# The rule has to count each of them.
COUNTED = replace(SEARCHED, earlier_status=500)


def session(case: Case, requests: int) -> Iterator[dict[str, object]]:
    """Requests that all fall inside the rules' windows, and then those whose decisions are timed."""
    for number in range(requests + SAMPLES):
        is_history = number < requests
        method = case.earlier_method if is_history else "POST"
        path = case.earlier_path.format(number) if is_history else case.decided_path
        request: dict[str, object] = {
            "time": datetime.fromtimestamp(min(1, number / requests) * 240, UTC).isoformat(),
            "call": str(number),
            "tool": case.tool,
            "input": {
                "host": case.host,
                "port": 443,
                "method": method,
                "path": path,
                "query": "",
                "bytes": 0,
            },
            "decision": "allow",
            "rule": "",
        }
        # To decide each earlier request would take minutes where each reads all the answers before it.
        stands_in = {"tool": "create_sandbox"} if is_history and case in (SEARCHED, COUNTED) else {}
        yield {**request, **stands_in, "event": "decision"}
        if is_history:
            yield {**request, "event": "outcome", "output": {"status": case.earlier_status}}


def chained(records: Iterator[dict[str, object]]) -> Iterator[str]:
    previous = ""
    for seq, record in enumerate(records):
        line = {"bh_audit": 1, "session": "bench", "seq": seq, **record, "prev": previous}
        body = json.dumps(line, separators=(",", ":"))[:-1]
        previous = hashlib.sha256(body.encode()).hexdigest()
        yield f'{body},"hash":"{previous}"}}\n'


def seconds_to_decide(rig: Rig, case: Case, requests: int) -> Samples:
    log = rig.install.folder / "session.jsonl"
    log.write_text("".join(chained(session(case, requests))))
    policy = Path(os.environ["LAB_REPO"], "policies/examples", f"{case.policy}.dw")
    calls = rig.install.bh("policy", "replay", str(policy), str(log), "--output", "json").json["calls"]
    assert not any(each["rule"] == "evaluation-error" for each in calls)
    return Samples(each["micros"] / 1e6 for each in calls[-SAMPLES:])


def measure(rig: Rig) -> list[Row]:
    many = rig.count(10_000, 200)
    after_few, after_many = (seconds_to_decide(rig, UNNAMED, requests) for requests in (FEW, many))
    what = f"A decision, after {many:,} requests that no rule's history names"
    rows = [compared(what, after_many, f"after {FEW}", after_few, 2)]
    uses = {"about other orders": LINKED, "that all can match": SEARCHED, "that it counts": COUNTED}
    for use, case in uses.items():
        for events, most_millis in {FEW: 1, many: 5}.items():
            seconds = seconds_to_decide(rig, case, events)
            what = f"A decision of `{case.policy}`, with {events:,} named events {use}"
            target = f"at most {most_millis} ms"
            rows.append(Row(what, duration(seconds), target=target, met=seconds.median * 1000 <= most_millis))
    return rows
