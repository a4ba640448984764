"""A read that is refused, fails or hangs is undetermined: exit code 3, and no write follows from it."""

from dataclasses import replace

import pytest

from harness.condition import (
    FRONT,
    assert_healthy,
    attempt,
    fresh_key,
    in_threads,
    namespace_exists,
    without_writes,
)
from harness.crashes import none_of, one_of
from harness.shell import kubectl
from standins.control import Rule

pytestmark = pytest.mark.xdist_group("converge-3")

FAULTS = {"403": Rule("error", status=403), "500": Rule("error", status=500), "hang": Rule("hang")}
# A larger pool gives setup something to write.
COMMANDS = {"setup": ["setup", "--pool-size=2"], "cleanup": ["cleanup", "--yes"]}
REFUSE_WRITES = Rule("error", write=True, status=403)


@pytest.fixture(scope="module")
def install(new_shared_install):
    install = new_shared_install(CLUSTER_NAME=FRONT, BRAIN_IMAGE="")
    install.bh("setup")
    return install


def reads_of_the_plan(install, command):
    control = fresh_key(REFUSE_WRITES)
    plan = install.bh(*command, "--dry-run", "--output", "json", AWS_ACCESS_KEY_ID=control.key).json
    assert plan["steps"], "there must be a write to hold back"
    return sorted({call.signature for call in control.calls()})


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("command", COMMANDS)
def test_no_write_follows_from_any_failed_read(install, command, fault):
    reads = reads_of_the_plan(install, COMMANDS[command])
    assert {"DescribeCluster", "GetRole", "ListTagsForResource", "GET secrets/hands-token"} <= set(reads)

    def spoil(read):
        # On a busy machine a short deadline can end the run at another read.
        for seconds in ["30"] if fault == "403" else ["2", "6", "20"]:
            control = fresh_key(replace(FAULTS[fault], signature=one_of([read])), REFUSE_WRITES)
            settings = {"AWS_ACCESS_KEY_ID": control.key, "REQUEST_TIMEOUT": seconds}
            result = install.bh(*COMMANDS[command], code=None, **settings)
            assert control.writes() == [], result.err
            result.expect(3)
            if any(call.fault for call in control.calls()):
                assert fault != "403" or FAULTS[fault].message in result.err
                return
        raise AssertionError("the read was never made")

    in_threads(spoil, reads, threads=2 if fault == "403" else 6)


@pytest.mark.parametrize("read", ["GET deployments/brain", "GET sandboxtemplates/hands", "GetRole"])
def test_a_404_that_is_not_the_services_own_is_no_absence(install, read):
    proxy = Rule("error", operation=read, status=404, code="NoRoute")
    without_writes(install, *COMMANDS["cleanup"], rules=[proxy], code=3)


def spoil_each_later_read(install, command, fault, prepare):
    """Repeats the command, failing the reads after its first write that have not failed yet."""
    struck = set()
    for _ in range(60):
        prepare()
        # A failed watch is made up for by the next list.
        unseen = "(?!.*watch=)" + none_of(struck)
        control = fresh_key(replace(FAULTS[fault], write=False, after_write=True, signature=unseen))
        seconds = "30" if fault == "403" else "3"
        result = install.bh(*command, code=None, AWS_ACCESS_KEY_ID=control.key, REQUEST_TIMEOUT=seconds)
        hit = {call.signature for call in control.calls() if call.fault}
        if not hit and result.code == 0:
            return struck
        assert "pool are ready" not in result.err and "the install is gone" not in result.err
        # On a busy machine, a write can miss the short deadline too.
        if not (result.code == 1 and fault != "403" and "cannot " not in result.err.splitlines()[-1]):
            result.expect(3)
        struck |= hit
    raise AssertionError(f"{command} never succeeded:\n{result.err}")


@pytest.mark.slow
def test_a_read_that_fails_after_a_write_is_undetermined_too(new_install):
    installs = {fault: new_install(CLUSTER_NAME=FRONT) for fault in FAULTS}

    def cycle(fault):
        install = installs[fault]

        def make_the_namespace_drift():
            # Then each run starts with a write, however far the last one got.
            if namespace_exists(install):
                kubectl("annotate", "namespace", install.namespace, "brain-and-hands/applied-")

        struck = spoil_each_later_read(install, ["setup"], fault, make_the_namespace_drift)
        assert {"GET sandboxtemplates/hands", "GET deployments/brain"} <= struck
        assert_healthy(install)
        struck = spoil_each_later_read(install, COMMANDS["cleanup"], fault, lambda: None)
        assert {"GetRole", "DescribePodIdentityAssociation"} <= struck
        assert install.leftovers() == []

    in_threads(cycle, FAULTS)


@pytest.mark.parametrize("read", ["GetRole", "ListPodIdentityAssociations", "DescribePodIdentityAssociation"])
def test_what_aws_cannot_show_after_its_creation_is_not_called_created(new_install, read):
    # Above, a failure in the cluster can end the run before these reads.
    rules = [Rule("hang", operation="POST secrets"), replace(FAULTS["403"], operation=read, after_write=True)]
    result, writes = attempt(new_install(CLUSTER_NAME=FRONT), "setup", rules=rules, code=3)
    assert "created Pod Identity association" not in result.err
    assert ("PutRolePolicy" in writes) == (read != "GetRole")
