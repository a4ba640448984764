"""Runs `bh verify` and reads its JSON report."""

from dataclasses import dataclass
from typing import Any

from .install import Install, Result

# An install with only the default role skips these.
BETWEEN_ROLES = "roles.sandboxes roles.destinations"
MCP_SERVERS = "mcp.tools mcp.direct"
AGENTS = "agents.model agents.placeholder"
# An install with no bh.toml skips these.
OF_BH_TOML = f"{BETWEEN_ROLES} {MCP_SERVERS} {AGENTS} runs.rights"


@dataclass
class Report:
    result: Result

    @property
    def checks(self) -> dict[str, Any]:
        return {check["id"]: check for check in self.result.json["checks"]}

    def evidence(self, result: str) -> str:
        """Every observation with that result, one to a line."""
        seen = (each for check in self.checks.values() for each in check["evidence"])
        return "\n".join(each["text"] for each in seen if each["result"] == result)

    def expect(self, code: int, results: dict[str, str]) -> "Report":
        """Asserts that exactly these checks ran, with these results."""
        actual = {name: check["result"] for name, check in self.checks.items()}
        assert actual == results, f"{actual}, not {results}\n{self}"
        assert self.result.expect(code).json["exit_code"] == code
        return self

    def expect_success(self) -> "Report":
        assert self.result.code == 0, str(self)
        return self

    def __str__(self) -> str:
        """What did not pass comes first, since pytest cuts a long message short."""
        seen = [(name, each) for name, check in self.checks.items() for each in check["evidence"]]
        seen.sort(key=lambda pair: pair[1]["result"] in ("pass", "skipped"))
        lines = (f"{name}: {each['result']}: {each['text']}" for name, each in seen)
        return "\n".join([*lines, self.result.err])


def verify(install: Install, *arguments: str, **settings: str) -> Report:
    return Report(install.bh("verify", "--output", "json", *arguments, code=None, **settings))


def verify_only(install: Install, code: int, results: dict[str, str], **settings: str) -> Report:
    """Runs just these checks, and asserts their results and the exit code."""
    return verify(install, "--only", ",".join(results), "--with-model", **settings).expect(code, results)


def listed(install: Install) -> list[str]:
    return [check["id"] for check in install.bh("verify", "--list", "--output", "json").json]


def each(result: str, checks: str) -> dict[str, str]:
    """The same result for ids that are separated by spaces."""
    return dict.fromkeys(checks.split(), result)
