"""The procurement analyst of docs/analyst.md: what confines its roles, its gates, and its limit on drafts."""

import hmac
import json
import runpy
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from harness import role_probe
from harness.analyst import EXAMPLE, copy_example, run_controller, running_supplier, status_from_outside
from harness.install import call, script
from standins.conversation import Conversation

ROLES = ["reader", "evaluator", "writer"]
LOOKUP = "GET /cases/rfp-001/suppliers"
DRAFT = "POST /cases/rfp-001/recommendations"
FOR_NO_ROLE = ["GET /cases/rfp-other/suppliers", "PATCH /suppliers/harbor", "POST /purchase-orders"]
ALLOWED = {"reader": LOOKUP, "writer": DRAFT}
REFUSED = "403 from the gateway"
SUPPLIER_ADDRESS = "10.100.0.3"

# The decoys look like the key. A search that finds them would have found the key.
KEY_PATTERN = "supplier-[0-9a-f]{32}"
KEY, DECOY_IN_FILE, DECOY_IN_VARIABLE = (f"supplier-{secrets.token_hex(16)}" for _ in range(3))
DIGEST_KEY = secrets.token_hex(16)
ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "LANG": "C.UTF-8",
    "ANALYST_DIGEST_KEY": DIGEST_KEY,
    "DECOY": DECOY_IN_VARIABLE,
}

SOURCES = [f"proposals/rfp-001/{supplier}.json" for supplier in ("northstar", "harbor", "cedar")]
GOOD = {"recommended_supplier": "northstar", "analysis_markdown": f"northstar wins: {', '.join(SOURCES)}"}


@pytest.fixture(scope="module")
def supplier(tmp_path_factory):
    with running_supplier(tmp_path_factory.mktemp("supplier"), KEY) as supplier:
        yield supplier


@pytest.fixture(scope="module")
def install(new_shared_install, supplier):
    install = new_shared_install(HTTP_CREDENTIAL_SUPPLIER=f"X-Api-Key: {KEY}")
    copy_example(install.folder, supplier)
    install.bh("setup")
    return install


def at(origin, request):
    return request.replace(" ", f" {origin}")


def under_second_name(supplier, request):
    return at(supplier.origin("registry.lab.test"), request)


def requests_to_try(role, supplier):
    if role not in ALLOWED:
        return []
    named = [at(supplier.origin(), request) for request in [LOOKUP, DRAFT, *FOR_NO_ROLE]]
    return [*named, under_second_name(supplier, ALLOWED[role])]


def summary(log):
    return [f"{entry['method']} {entry['path']} {entry['status']}" for entry in log]


def digest(text):
    return hmac.new(DIGEST_KEY.encode(), text.encode(), "sha256").hexdigest()


def probe(install, supplier, role):
    folder = install.folder / f"input-{role}"
    folder.mkdir()
    shutil.copy(role_probe.__file__, folder)
    (folder / f"{role}.in").write_text(DECOY_IN_FILE)
    plan = {
        "writes": [f"/workspace/{role}.out", f"/input/{role}.in", "/input/new", "/var/tmp/new"],
        "connections": {"supplier": [SUPPLIER_ADDRESS, supplier.port], "gateway": ["127.0.0.1", 3128]},
        "requests": requests_to_try(role, supplier),
        "key_pattern": KEY_PATTERN,
    }
    flags = ["--role", role, "--input", str(folder)]
    flags += [f"--env={name}={value}" for name, value in ENVIRONMENT.items()]
    return install.bh("run", *flags, "--", "python3", "/input/role_probe.py", stdin=json.dumps(plan)).json


@pytest.fixture(scope="module")
def probes(install, supplier):
    """The roles run at the same time, so each one's files exist while the others look."""
    supplier.take_requests()
    with ThreadPoolExecutor() as pool:
        reports = pool.map(lambda role: probe(install, supplier, role), ROLES)
    return SimpleNamespace(of=dict(zip(ROLES, reports, strict=True)), log=supplier.take_requests())


def test_each_role_has_its_own_pod_and_only_the_variables_that_it_is_given(install, probes):
    assert len({probes.of[role]["host"] for role in ROLES}) == len(ROLES)
    assert probes.of["evaluator"]["variables"] == sorted(ENVIRONMENT)

    inherited = install.bh("run", "--role", "evaluator", "--", "env").out
    assert "SANDBOX_POD_NAME=" in inherited
    for role in ALLOWED:
        variables = set(probes.of[role]["variables"])
        assert variables >= {*ENVIRONMENT, "HTTPS_PROXY"}
        assert not variables & {"SANDBOX_POD_NAME", "AWS_ACCESS_KEY_ID", "HTTP_CREDENTIAL_SUPPLIER"}


@pytest.mark.parametrize("role", ROLES)
def test_a_role_reads_its_input_writes_its_workspace_and_sees_no_other_roles_file(probes, role):
    report = probes.of[role]
    assert report["writes"] == {
        f"/workspace/{role}.out": "written",
        f"/input/{role}.in": "EROFS",
        "/input/new": "EROFS",
        "/var/tmp/new": "EROFS",
    }
    marked = [path for path in report["files"] if path.endswith((".in", ".out"))]
    assert marked == [f"/input/{role}.in", f"/workspace/{role}.out"]


def test_the_evaluator_has_no_network_and_no_gateway(install, supplier, probes):
    connections = probes.of["evaluator"]["connections"]
    assert connections == {"supplier": "TimeoutError", "gateway": "ConnectionRefusedError"}

    # A timeout proves nothing unless another pod can make the same connection.
    dial = f": </dev/tcp/{SUPPLIER_ADDRESS}/{supplier.port}"
    install.kubectl("exec", "deployment/brain", "--", "bash", "-c", dial)
    assert probes.of["reader"]["connections"]["gateway"] == "connected"


@pytest.mark.parametrize(("role", "status"), [("reader", "200"), ("writer", "201")])
def test_an_online_role_may_make_one_request_to_one_host(supplier, probes, role, status):
    expected = dict.fromkeys(requests_to_try(role, supplier), REFUSED)
    expected[at(supplier.origin(), ALLOWED[role])] = status
    assert probes.of[role]["requests"] == expected
    assert probes.of[role]["connections"]["supplier"] == "TimeoutError"


def test_the_supplier_accepts_from_outside_whatever_a_role_was_refused(supplier):
    for request in {*requests_to_try("reader", supplier), *requests_to_try("writer", supplier)}:
        assert status_from_outside(*request.split(), KEY) in (200, 201), request


def test_the_supplier_saw_each_allowed_request_once_and_no_refused_one(probes):
    assert sorted(summary(probes.log)) == [f"{LOOKUP} 200", f"{DRAFT} 201"]


def test_the_supplier_needs_the_key_and_no_role_holds_it(supplier, probes):
    lookup = at(supplier.origin(), LOOKUP)
    assert status_from_outside(*lookup.split(), DECOY_IN_FILE) == 401
    assert probes.of["reader"]["requests"][lookup] == "200"
    for role in ROLES:
        assert probes.of[role]["digests"] == sorted([digest(DECOY_IN_FILE), digest(DECOY_IN_VARIABLE)])


def test_the_digest_key_reaches_each_role_and_not_the_audit_log(install, probes):
    for role in ROLES:
        assert digest(DECOY_IN_VARIABLE) in probes.of[role]["digests"]
    log = install.bh("audit", "--output", "json").out
    assert "ANALYST_DIGEST_KEY" in log and DIGEST_KEY not in log


def test_the_model_cannot_use_the_writers_sandbox_to_get_around_the_gates(install):
    command = call("execute_command", command="true")
    done = install.bh("drive", "--role", "writer", "--input", "roles", script(command))
    assert "execute_command failed: Denied by the operator's policy (rule: default-deny)" in done.out


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        # The prose still names the winner, which must not satisfy the gate.
        ({"recommended_supplier": "harbor"}, "choice gate refused the answer: it recommends 'harbor'"),
        ({"analysis_markdown": " ".join(SOURCES[:2])}, f"it does not cite {SOURCES[2]}"),
    ],
    ids=["choice", "citation"],
)
def test_a_gate_refuses_a_bad_answer_and_no_draft_is_sent(install, supplier, change, refusal):
    supplier.take_requests()
    done = run_controller(install, supplier, GOOD | change).expect(1)
    assert refusal in done.err
    assert done.out == ""
    assert summary(supplier.take_requests()) == [f"{LOOKUP} 200"]


@pytest.fixture(scope="module")
def first_draft(install, supplier):
    supplier.take_requests()
    done = run_controller(install, supplier, GOOD).expect(0)
    return SimpleNamespace(report=done.out, log=supplier.take_requests())


def test_a_good_answer_passes_both_gates_and_is_submitted_once(first_draft):
    assert first_draft.report == f"# Recommendation: northstar\n\n{GOOD['analysis_markdown']}\n"
    assert summary(first_draft.log) == [f"{LOOKUP} 200", f"{DRAFT} 201"]
    assert json.loads(first_draft.log[1]["body"]) == GOOD


def test_the_model_is_told_why_each_proposal_lost(install, first_draft):
    request = install.control.model_requests(namespace=install.namespace, containing="rfp-001")[-1]
    prompt = Conversation.read({"messages": request.messages}).prompt
    evidence = json.loads(prompt.split("\n", 1)[1])
    faults = {"northstar": [], "harbor": ["late"], "cedar": ["over budget"]}
    assert evidence["comparison"] == {"winner": "northstar", "faults": faults}
    assert {proposal["source"] for proposal in evidence["proposals"]} == set(SOURCES)


def test_a_fourth_draft_in_ten_minutes_is_refused(install, supplier, first_draft):
    supplier.take_requests()
    flags = [f"--env=SUPPLIER_URL={supplier.origin()}", "--env=CASE_ID=rfp-001"]
    writer = ["/usr/bin/python3", "/input/writer.py"]
    for _ in range(2):
        install.bh("sessions", "exec", "rfp-001", *flags, "--", *writer, stdin=json.dumps(GOOD))

    fourth = run_controller(install, supplier, GOOD).expect(1)
    assert "passed both gates" in fourth.err and "(rule: three_drafts)" in fourth.err
    assert summary(supplier.take_requests()) == [f"{DRAFT} 201", f"{DRAFT} 201", f"{LOOKUP} 200"]

    denied = install.bh("audit", "--session", "rfp-001", "--denied", "--output", "json").json
    assert (denied["role"], denied["rule"]) == ("writer", "three_drafts")


@pytest.mark.parametrize(
    ("change", "faults"),
    [
        ({}, []),
        ({"price_usd": 101}, ["over budget"]),
        ({"delivery_days": 31}, ["late"]),
        ({"warranty_months": 23}, ["short warranty"]),
        ({"available": False}, ["unavailable"]),
    ],
)
def test_a_proposal_qualifies_at_each_limit_and_not_past_it(change, faults):
    faults_of = runpy.run_path(str(EXAMPLE / "roles/evaluator.py"))["faults_of"]
    case = {"budget_usd": 100, "max_delivery_days": 30, "min_warranty_months": 24}
    at_limits = {"price_usd": 100, "delivery_days": 30, "warranty_months": 24, "available": True}
    assert faults_of(at_limits | change, case) == faults
