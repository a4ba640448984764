"""A read that is refused, fails or hangs after a write is undetermined: exit code 3."""

from dataclasses import replace

import pytest

from harness.condition import (
    FRONT,
    assert_healthy,
    fresh_key,
    in_threads,
    namespace_exists,
)
from harness.crashes import none_of
from harness.shell import kubectl
from standins.control import Rule

FAULTS = {"403": Rule("error", status=403), "500": Rule("error", status=500), "hang": Rule("hang")}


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
        struck = spoil_each_later_read(install, ["cleanup", "--yes"], fault, lambda: None)
        assert {"GetRole", "DescribePodIdentityAssociation"} <= struck
        assert install.leftovers() == []

    in_threads(cycle, FAULTS)
