"""The policy on every call, with an example policy against a real service."""

import os
from pathlib import Path

import pytest

from harness import service as api
from harness.install import call, script

pytestmark = pytest.mark.ordinary_hands

EXAMPLES = Path(os.environ["LAB_REPO"], "policies/examples")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with api.running(tmp_path_factory.mktemp("service")) as running:
        yield running


@pytest.fixture(scope="module")
def install(new_shared_install, service):
    return new_shared_install(HTTP_DESTINATIONS=f"{service.origin()} private", POLICY_FILE="policy.dw")


def use_example(install, name, host):
    (install.folder / "policy.dw").write_text((EXAMPLES / name).read_text().replace(host, "orders.lab.test"))
    install.bh("setup")


def outcomes(result):
    """Each call's status, or the rule that denied it."""
    calls = result.json["tool_calls"]
    return [
        c["result"].split("rule: ")[1].split(")")[0] if c["is_error"] else c["result"]["status"]
        for c in calls
    ]


def test_no_dispatch_without_a_check_of_the_same_order_even_across_turns(install, service):
    def order(method, path):
        return call("http_request", method=method, url=f"{service.origin()}/orders/{path}")

    def turn(*steps, session="orders"):
        return install.bh("drive", "--session", session, "--output", "json", script(*steps))

    use_example(install, "check-before-dispatch.dw", "orders.example.com")
    denied = "check_before_dispatch"
    first = turn(order("POST", "1/dispatch"), order("GET", "1/dispatch"), order("GET", "2/dispatch"))
    assert outcomes(first) == [denied, 200, 409]
    assert denied in first.json["answer"] and denied in first.err

    # The history is the session's, and outlasts the brain's pod.
    install.kubectl("delete", "pod", "-l", "app=brain")
    install.bh("setup")
    later = [order("POST", path) for path in ("2/dispatch", "1/../3/dispatch", "%31//dispatch")]
    assert outcomes(turn(*later)) == [denied, denied, 201]
    assert outcomes(turn(order("POST", "1/dispatch"), session="other")) == [denied]
    posted = [r["path"] for r in service.take_requests() if r["method"] == "POST"]
    assert posted == ["/orders/%31//dispatch"]

    log = install.folder / "log.jsonl"
    log.write_text(install.bh("audit", "--local", "--session", "orders", "--output", "json").out)
    same = install.bh("policy", "replay", "policy.dw", str(log), "--output", "json").json
    assert (len(same["calls"]), same["changed"]) == (6, 0)
    (install.folder / "default.dw").write_text(install.bh("policy", "default").out)
    assert "3 of 6 calls" in install.bh("policy", "replay", "default.dw", str(log)).err
    for name in ("orders", "other"):
        install.bh("sessions", "delete", name)
