"""The cost of a decision as history grows, by replaying a made-up session."""

import hashlib
import json
import os
import statistics
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from .rig import Rig
from .table import Row, duration

SAMPLES = 21
# An example, its host, and the path that its temporal rule guards.
POLICIES = [
    ("check-before-dispatch", "orders.example.com", "/orders/0/dispatch"),
    ("deployment-cooldown", "deploy.example.com", "/deployments"),
]


def session(events: int, host: str, guarded: str) -> Iterator[dict[str, object]]:
    """Reads that all fall inside the rules' windows, then guarded calls that must search all of them."""
    for number in range(events // 2 + SAMPLES):
        is_history = number < events // 2
        method, path = ("GET", f"/orders/{number + 1}/dispatch") if is_history else ("POST", guarded)
        request: dict[str, object] = {
            "time": datetime.fromtimestamp(min(1, 2 * number / events) * 240, UTC).isoformat(),
            "call": str(number),
            "tool": "http_request",
            "input": {"host": host, "port": 443, "method": method, "path": path, "query": "", "bytes": 0},
            "decision": "allow",
            "rule": "",
        }
        yield {**request, "event": "decision"}
        if is_history:
            yield {**request, "event": "outcome", "output": {"status": 200}}


def chained(records: Iterator[dict[str, object]]) -> Iterator[str]:
    previous = ""
    for seq, record in enumerate(records):
        line = {"bh_audit": 1, "session": "bench", "seq": seq, **record, "prev": previous}
        body = json.dumps(line, separators=(",", ":"))[:-1]
        previous = hashlib.sha256(body.encode()).hexdigest()
        yield f'{body},"hash":"{previous}"}}\n'


def measure(rig: Rig) -> list[Row]:
    rows, log = [], rig.install.folder / "session.jsonl"
    for name, host, guarded in POLICIES:
        policy = Path(os.environ["LAB_REPO"], "policies/examples", f"{name}.dw")
        for events in (100, 1_000, 10_000)[: rig.count(3)]:
            log.write_text("".join(chained(session(events, host, guarded))))
            calls = rig.install.bh("policy", "replay", str(policy), str(log), "--output", "json").json[
                "calls"
            ]
            seconds = statistics.median(each["micros"] for each in calls[-SAMPLES:]) / 1e6
            rows.append(Row(f"A decision, `{name}`, {events:,} events", duration(seconds)))
            if events == 100:
                rows[-1].target, rows[-1].met = "at most 1 ms", seconds <= 0.001
    return rows
