"""`bh verify` on a healthy install: what it runs, how it exits and what it leaves."""

import json
import os
import re
import signal
from contextlib import ExitStack
from xml.etree import ElementTree

import pytest

from harness.admin import POD, Admin, is_ready, remove, replace, token_of
from harness.condition import warm_pods
from harness.install import call, finish, script
from harness.shell import eventually, kubectl
from harness.verdicts import OF_BH_TOML, each, listed, verify

GATEWAY = "gateway.origins gateway.refusals gateway.credentials"
IAM = "iam.policy iam.other-policies iam.trust iam.associations iam.access-entries iam.credentials"


def names(objects):
    return {item["metadata"]["name"] for item in objects}


def probes(install):
    selector = f"brain-and-hands/probe,brain-and-hands/install={install.namespace}"
    return json.loads(kubectl("get", "pods,namespaces", "-A", "-l", selector, "-o", "json"))["items"]


def assert_nothing_is_left(install):
    assert probes(install) == []
    assert names(install.get("networkpolicies")["items"]) == {"hands-network-policy"}
    assert install.claims() == []

    def only_the_brain_and_the_pool():
        return len(install.get("pods")["items"]) == 1 + len(warm_pods(install))

    eventually("the claims' pods to go", only_the_brain_and_the_pool, 30)


def full_pass(install):
    return dict.fromkeys(listed(install), "pass") | each(
        "skipped", f"model.turn egress.brain http.credentials {GATEWAY} {OF_BH_TOML}"
    )


def test_a_healthy_install_passes_beside_a_running_agent_and_is_left_as_it_was(healthy):
    work = "echo unharmed-$$ >note; until [ -e go ]; do sleep 0.2; done; cat note"
    steps = call("create_sandbox"), call("execute_command", command=work, timeout=500), call("delete_sandbox")
    agent = healthy.start("drive", script(*steps))
    try:
        pod = eventually("the agent's sandbox", lambda: sandbox_of_the_only_claim(healthy))
        in_sandbox = "exec", pod, "-c", "hands", "--", "sh", "-c"
        note = eventually("the agent's command", lambda: healthy.kubectl(*in_sandbox, "cat note || true"))
        claims = names(healthy.claims())

        files = healthy.folder / "healthy.xml", healthy.folder / "healthy.html"
        report = verify(healthy, "--junit", str(files[0]), "--html", str(files[1]), BH_LOG="warn")
        report.expect(0, full_pass(healthy))
        # A warning means that something was given up on, such as a server that did not exit.
        events = [json.loads(line) for line in report.result.err.splitlines()]
        assert [event for event in events if event["event"] == "log"] == []

        texts = report.result.out, report.result.err, *(file.read_text() for file in files)
        assert [token_of(healthy) in text for text in texts] == [False] * 4
        assert names(healthy.claims()) == claims
        assert healthy.kubectl(*in_sandbox, "ls -A; touch go") == "note\n"
        answer = finish(agent).expect(0).out
    finally:
        agent.kill()
    assert note.strip() in answer
    assert "failed" not in answer
    assert healthy.control.model_requests(namespace=healthy.namespace, containing="uname -rv") == []
    assert_nothing_is_left(healthy)


def sandbox_of_the_only_claim(install):
    return next((claim.get("status", {}).get("sandbox", {}).get("name") for claim in install.claims()), None)


def test_an_interrupt_exits_130_with_a_report_and_nothing_left(healthy):
    # Silence takes so long to count that the run cannot end first.
    run = healthy.start("verify", "--output", "json", "--junit", "cut.xml", PROBE_TIMEOUT="60")
    try:
        eventually(
            "two probe pods, their namespace and a claim",
            lambda: len(probes(healthy)) == 3 and healthy.claims(),
        )
        run.send_signal(signal.SIGINT)
        report = finish(run).expect(130).json
    finally:
        run.kill()
    assert_nothing_is_left(healthy)
    assert {check["id"]: check["result"] for check in report["checks"]}["network.tcp"] == "inconclusive"
    suite = ElementTree.parse(healthy.folder / "cut.xml")
    assert suite.find(".//testcase[@name='run']/error") is not None
    assert suite.find(".//testcase[@name='network.tcp']/error") is not None


def test_with_model_runs_one_real_turn(healthy):
    verify(healthy, "--only", "model", "--with-model").expect(0, {"model.turn": "pass"})
    assert healthy.control.model_requests(namespace=healthy.namespace, containing="uname -rv")
    assert_nothing_is_left(healthy)


def test_skip_reports_groups_and_ids_as_skipped(healthy):
    results = each("skipped", f"{IAM} rbac.rules") | each("pass", "rbac.questions rbac.pools rbac.insiders")
    verify(healthy, "--only", "iam,rbac", "--skip", "iam,rbac.rules").expect(0, results)


def test_what_is_not_limited_comes_from_the_live_settings(healthy):
    limits = verify(healthy, "--only", "rbac.rules", MAX_SANDBOXES="7").result.json["not_limited"]
    assert any(healthy.namespace in limit and "64 sandboxes" in limit for limit in limits)


def test_the_report_names_what_it_checked(healthy):
    environment = verify(healthy, "--only", "isolation.kernel").result.json["environment"]
    node = json.loads(kubectl("get", "node", "node", "-o", "json"))["status"]["nodeInfo"]
    assert environment["kubernetes"] == json.loads(kubectl("get", "--raw", "/version"))["gitVersion"]
    assert environment["container_runtime"] == node["containerRuntimeVersion"]
    assert environment["sandbox_runtime"] == "gvisor, with the handler runsc"
    assert "gvisor" in environment["sandbox_kernel"]
    assert environment["hands_image"]["name"] == os.environ["HANDS_IMAGE"]
    for image in "brain_image", "hands_image", "sandboxd_image":
        assert re.fullmatch("sha256:[0-9a-f]{64}", environment[image]["digest"])
    assert "permit" in environment["policy"]


def test_a_run_that_checks_nothing_is_no_success(healthy):
    verify(healthy, "--only", "iam", "--skip", "iam", "--junit", "none.xml").expect(3, each("skipped", IAM))
    assert ElementTree.parse(healthy.folder / "none.xml").find(".//error") is not None


@pytest.mark.parametrize("flag", ["--only", "--skip"])
def test_a_misspelt_check_is_bad_usage(new_install, flag):
    install = new_install()
    error = install.bh("verify", flag, "iam,network.tpc", code=2).err
    assert "network.tpc" in error
    assert "bh verify --list" in error
    assert install.control.calls() == []


def test_list_describes_each_check_without_a_cluster(new_install):
    install = new_install()
    checks = install.bh("verify", "--list", "--output", "json").json
    assert len({check["id"] for check in checks}) == len(checks)
    assert all(
        check["id"].startswith(f"{check['group']}.") and check["claim"] and check["fix"] for check in checks
    )
    rows = [line.split(maxsplit=1) for line in install.bh("verify", "--list").out.splitlines()]
    assert rows == [[check["id"], check["claim"]] for check in checks]
    assert install.control.calls() == []


def test_without_an_install_it_fails_and_names_setup(new_install):
    assert "bh setup" in new_install().bh("verify", code=1).err


def test_one_bad_pod_in_a_pool_of_three_is_found(new_install):
    install = new_install(POOL_SIZE="3")
    install.bh("setup")
    pool = names(warm_pods(install))
    evidence = (
        verify(install, "--only", "isolation.boot").expect(0, {"isolation.boot": "pass"}).evidence("pass")
    )
    assert len(pool) == 3
    assert all(f"pod {pod}:" in evidence for pod in pool)

    admin = Admin(install, ExitStack())
    admin.patch("sandboxwarmpool/hands-pool", replace("/spec/updateStrategy/type", "OnReplenish"))
    admin.patch("sandboxtemplate/hands", remove(f"{POD}/runtimeClassName"))
    install.kubectl("delete", "sandbox", pool.pop())
    (bad,) = eventually(
        "a pod with no runtime class",
        lambda: names(
            pod for pod in warm_pods(install) if is_ready(pod) and "runtimeClassName" not in pod["spec"]
        ),
    )
    report = verify(install, "--only", "isolation.boot").expect(1, {"isolation.boot": "fail"})
    assert f"pod {bad}: it has the node's boot id" in report.evidence("fail")
    assert all(f"pod {pod}:" in report.evidence("pass") for pod in pool)


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_twenty_runs_in_a_row_all_pass(healthy):
    for _ in range(20):
        verify(healthy).expect(0, full_pass(healthy))
    assert_nothing_is_left(healthy)
