"""A pytest plugin that starts the longest files first, so that no worker is left alone at the end."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pytest

# What a test is taken to cost until it has run once.
GUESSED_SECONDS = 5.0
FILES_SHOWN = 12


def file_of(test: str) -> str:
    return test.partition("::")[0]


def seconds_by_file(tests: Iterable[str], seconds: dict[str, float]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for test in tests:
        totals[file_of(test)] += seconds.get(test, GUESSED_SECONDS)
    return totals


class LongestFirst:
    """Keeps each test's latest duration in `record`, and orders the next run by it."""

    def __init__(self, config: pytest.Config, record: Path) -> None:
        self.record = record
        self.measured: dict[str, float] = defaultdict(float)
        from_controller = getattr(config, "workerinput", None)
        self.is_worker = from_controller is not None
        # Workers must agree on the order, and another lab may rewrite the record while they start.
        self.earlier = from_controller["seconds"] if from_controller else self.read_record()

    def read_record(self) -> dict[str, float]:
        return dict(json.loads(self.record.read_text())) if self.record.exists() else {}

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["seconds"] = self.earlier

    # Last, so that only the selected tests count.
    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        expected = seconds_by_file((item.nodeid for item in items), self.earlier)
        # The sorts are stable, so the other tests of one file keep their order.
        items.sort(key=lambda item: (-expected[file_of(item.nodeid)], item.path))
        # A test that waits for `cargo test` to end would hold up all that follow it.
        items.sort(key=lambda item: "idle_machine" in getattr(item, "fixturenames", ()))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.measured[report.nodeid] += report.duration

    def pytest_sessionfinish(self) -> None:
        if self.is_worker or not self.measured:
            return
        draft = self.record.with_name(f".{self.record.name}.{Path(os.environ['LAB_STATE']).name}")
        draft.write_text(json.dumps(self.read_record() | self.measured))
        draft.replace(self.record)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        totals = seconds_by_file(self.measured, self.measured)
        if len(totals) < 2:
            return
        terminalreporter.section("slowest files")
        for file in sorted(totals, key=totals.__getitem__, reverse=True)[:FILES_SHOWN]:
            terminalreporter.line(f"{totals[file]:.2f}s {file}")
