"""Installs and runs that overlap."""

import pytest

from harness.condition import (
    FRONT,
    assert_cleans_up,
    assert_healthy,
    association,
    fresh_key,
    in_threads,
    token,
    without_writes,
)
from harness.install import finish
from harness.shell import eventually
from standins.control import Rule

pytestmark = pytest.mark.ordinary_hands

STOCK_NAMES = "ECR_REPOSITORY=brain-and-hands\nPOD_IDENTITY_ROLE_NAME=brain-and-hands-brain\n"


def test_two_installs_differ_only_in_namespace_and_one_outlives_the_other(new_install):
    first, second = installs = new_install(BRAIN_IMAGE=""), new_install(BRAIN_IMAGE="")
    for install in installs:
        (install.folder / ".env").write_text(STOCK_NAMES)
    in_threads(lambda install: install.bh("setup"), installs)
    assert token(first) != token(second)
    assert association(first)["roleArn"] != association(second)["roleArn"]
    before = second.leftovers()

    assert_cleans_up(first)

    assert second.leftovers() == before
    without_writes(second, "setup")
    assert "42" in second.bh("drive", "Create a sandbox and run answer.py").out
    assert_cleans_up(second)


def test_two_setups_at_once_end_with_one_token_that_works(new_install):
    install = new_install(CLUSTER_NAME=FRONT, REQUEST_TIMEOUT="120")
    # Both have planned to create everything before either may write.
    runs = [fresh_key(Rule("error", write=True, status=429)) for _ in range(2)]
    processes = [install.start("setup", AWS_ACCESS_KEY_ID=run.key) for run in runs]
    eventually("both plans", lambda: all(run.writes() for run in runs))
    for run in runs:
        run.clear_rules()
    for process in processes:
        finish(process).expect(0)

    minted = [call.status for run in runs for call in run.writes() if call.operation == "POST secrets"]
    assert sorted(minted) == [201, 409]
    assert_healthy(install)
    without_writes(install, "setup")


def test_two_cleanups_at_once_leave_nothing(new_install):
    install = new_install()
    install.bh("setup")
    results = [finish(each) for each in [install.start("cleanup", "--yes") for _ in range(2)]]
    assert sorted(result.code for result in results) in ([0, 0], [0, 3]), results
    assert install.leftovers() == []
