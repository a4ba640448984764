"""`bh verify` on clusters that are set up in other ways than the lab, and must raise no false alarm."""

from contextlib import ExitStack

from harness.admin import Admin
from harness.mcp import Mcp
from harness.verdicts import verify, verify_only

RESTRICTED = {
    "BRAIN_EGRESS": "restricted",
    "BRAIN_EGRESS_RANGES": "10.100.0.3/32, 10.100.0.3/32:8443, 10.100.0.2/32:53",
}


def test_a_namespace_that_denies_by_default_passes(new_install):
    install = new_install(**RESTRICTED, NETWORK_POLICY_ENFORCER="other")
    install.bh("setup")
    with ExitStack() as undo:
        Admin(install, undo).network_policy({}, ingress=[], egress=[])
        # A new brain makes setup probe enforcement again.
        install.bh("setup", "--rotate-token")
        report = verify(install, "--only", "network,egress").expect_success()
        assert "no ordinary pod reaches the brain" in report.evidence("pass")


def test_a_new_sandbox_is_not_used_in_its_first_seconds(new_install):
    install = new_install(NETWORK_SETTLE_TIME="20s")
    install.bh("setup")
    with Mcp.in_brain(install) as mcp:
        # The pool holds one pod, so the second is new. Under gVisor, the uptime is the sandbox's own.
        _, new = mcp.create(), mcp.create()
        assert float(mcp.execute(new, "cat /proc/uptime")["stdout"].split()[0]) >= 20
    limits = verify_only(install, 0, {"rbac.pools": "pass"}).result.json["not_limited"]
    assert any("waits for 20 s" in limit for limit in limits)


def test_an_accepted_failure_passes_until_something_gets_worse(new_install):
    install = new_install(RUNTIME_CLASS="ordinary")
    install.bh("setup")
    only = "--only", "isolation,credentials.mounts,hands.template"
    (install.folder / "accepted.json").write_text(verify(install, *only).result.expect(1).out)
    assert "Nothing is worse" in install.bh("verify", *only, "--compare", "accepted.json").out

    Admin(install, ExitStack()).mount_in_hands("/cache", emptyDir={})
    changes = (
        verify(install, *only, "--compare", "accepted.json").result.expect(1).json["comparison"]["changes"]
    )
    worse = {change["subject"] for change in changes if change["kind"] == "worse"}
    assert worse == {"credentials.mounts", "hands.template"}
