"""Brokered HTTP, the audit log and the brain's own egress, on one install that has these and a gateway."""

import json

import pytest

from harness import service as api
from harness.brain import in_brain
from harness.install import call, script
from harness.mcp import Mcp, ToolError
from harness.shell import apply, eventually, kubectl
from harness.verdicts import OF_BH_TOML, each, verify

SECRET = "sk-lab/0123456789+abcdef"
POLICY = """permit (principal, action, resource);
@id("no_admin") forbid (principal, action == Bh::Action::"http_request", resource)
when { context.input.path like "/admin*" };"""
# The model and the destinations, then the lab's Pod Identity endpoint and its DNS.
RANGES = "10.100.0.3/32, 10.100.0.3/32:8443, 10.100.0.2/32:53"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with api.running(tmp_path_factory.mktemp("service")) as running:
        yield running


@pytest.fixture(scope="module")
def install(new_shared_install, service):
    destinations = [
        f"{service.origin()} private credential=ORDERS",
        f"{service.origin('aws.lab.test')} private",
        service.origin("registry.lab.test"),
        "http://localhost:9",
    ]
    install = new_shared_install(
        HTTP_DESTINATIONS=",".join(destinations),
        HANDS_EGRESS=destinations[0],
        POLICY_FILE="policy.dw",
        BRAIN_EGRESS="restricted",
        BRAIN_EGRESS_RANGES=RANGES,
    )
    (install.folder / "policy.dw").write_text(POLICY)
    assert "HTTP_CREDENTIAL_ORDERS" in install.bh("setup", code=2).err
    (install.folder / ".env").write_text(f"HTTP_CREDENTIAL_ORDERS='Authorization: Bearer {SECRET}'\n")
    install.bh("setup")
    return install


@pytest.fixture
def mcp(install, service):
    service.take_requests()
    with Mcp.in_brain(install) as client:
        yield client


def test_the_credential_goes_out_and_never_comes_back(install, service):
    url = f"{service.origin()}/echo"
    steps = [
        call("http_request", url=url, method="POST", body="hello", headers={"Authorization": "mine"}),
        call("create_sandbox"),
        call("http_request", url=url, save_to="echo", sandbox_claim_name="$claim"),
        call("execute_command", command="cat echo"),
    ]
    service.take_requests()
    done = install.bh("drive", "--output", "json", script(*steps))
    sent = service.take_requests()
    assert [(r["sent"], r["body"]) for r in sent] == [(f"Bearer {SECRET}", "hello"), (f"Bearer {SECRET}", "")]
    inline, _, _, saved = (each["result"] for each in done.json["tool_calls"])
    assert inline["headers"]["x-echo"] == "[credential removed]"
    assert inline["body"].count("[credential removed]") == 3 and saved["stdout"] == inline["body"]
    seen = [done.out, done.err, install.bh("render").out, install.kubectl("logs", "deploy/brain")]
    seen += [
        repr(install.control.model_requests(namespace=install.namespace)),
        str(install.get("pods,deploy")),
    ]
    assert not any("0123456789" in text for text in seen)


def test_inner_addresses_are_refused_after_resolution_unless_named(mcp, service):
    with pytest.raises(ToolError, match="a private or cluster address"):
        mcp.call("http_request", url=service.origin("registry.lab.test"))
    with pytest.raises(ToolError, match="loopback or link-local"):
        mcp.call("http_request", url="http://localhost:9/")
    assert service.take_requests() == []


def lines(result):
    return [json.loads(line) for line in result.out.splitlines()]


def test_drive_and_the_container_log_hold_the_same_chain(install, service):
    steps = [call("create_sandbox"), call("execute_command", command="echo hi; exit 4")]
    steps += [call("http_request", url=f"{service.origin()}/admin"), call("list_files", path="/etc")]
    session = install.bh("drive", "--output", "json", script(*steps)).json["session"]
    query = ["audit", "--session", session, "--output", "json"]
    mine = install.bh(*query, "--local")
    eventually("the log to catch up", lambda: install.bh(*query).out == mine.out)
    _, created, _, ran, denied, refused = lines(mine)
    assert (ran["bh_audit"], ran["claim"], ran["output"]) == (1, created["claim"], {"exit_code": 4})
    assert (ran["input"]["command"], ran["sizes"]["stdout_total_chars"]) == ("echo hi; exit 4", 3)
    assert (denied["decision"], denied["rule"], refused["decision"]) == ("deny", "no_admin", "refuse")
    assert lines(install.bh(*query, "--denied", "--tool", "http_request")) == [denied]

    saved = install.folder / "saved.jsonl"
    for text, code in [
        (mine.out, 0),
        (mine.out.replace("exit 4", "exit 0"), 1),
        (mine.out.split("\n", 1)[1], 3),
    ]:
        saved.write_text(text)
        install.bh("audit", "--check", "--file", str(saved), code=code)


def test_a_bare_claude_is_recorded_and_can_be_followed(install):
    following = install.start("audit", "--follow", "--tool", "get_sandbox_status")
    try:
        in_brain(install, "claude", "-p", script(call("get_sandbox_status", sandbox_claim_name="bare-run")))
        assert "allow  get_sandbox_status bare-run" in next(
            line for line in following.stdout if "bare-run" in line
        )
    finally:
        following.kill()


def test_a_restricted_brain_passes_every_check_and_needs_ranges_here(install):
    report = verify(install, "--with-model")
    report.expect(0, dict.fromkeys(report.checks, "pass") | each("skipped", OF_BH_TOML))
    assert install.bh("setup", "--output", "json").json["steps"] == []
    assert "BRAIN_EGRESS_RANGES" in install.bh("setup", code=2, BRAIN_EGRESS_RANGES="").err


@pytest.mark.exclusive
def test_egress_goes_by_domain_where_the_cluster_has_the_kind(new_install):
    """The lab cannot enforce this kind. It shows only what is written, and that it is removed again."""
    name = "applicationnetworkpolicies.networking.k8s.aws"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "networking.k8s.aws",
        "scope": "Namespaced",
        "names": {"plural": name.split(".")[0], "kind": "ApplicationNetworkPolicy"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    apply({**kind, "metadata": {"name": name}, "spec": spec})
    try:
        kubectl("wait", "--for=condition=Established", f"crd/{name}")
        install = new_install(HTTP_DESTINATIONS="https://orders.lab.test:8443")
        # Unlike the VPC CNI, the lab's enforcer sees the addresses behind the Services of DNS and the API.
        ranges = "10.100.0.2/32:53, 10.244.0.1/32:6443"
        install.bh("setup", BRAIN_EGRESS="restricted", BRAIN_EGRESS_RANGES=ranges)
        *rules, dns = install.get(name, "brain-egress-domains")["spec"]["egress"]
        assert dns["to"] == [{"ipBlock": {"cidr": "10.96.0.10/32"}}]
        allowed = [(rule["to"][0]["domainNames"], rule["ports"][0]["port"]) for rule in rules]
        assert allowed == [(["aws.lab.test"], 443), (["orders.lab.test"], 8443)]
        install.bh("setup")
        assert "brain-egress" not in install.kubectl("get", f"{name},networkpolicies")
    finally:
        kubectl("delete", "crd", name)
