"""A crash of one command, followed by the other. The slow tests take the writes from a healthy run."""

import pytest

from harness.condition import FRONT, assert_cleans_up, assert_healthy, in_threads
from harness.crashes import MANNERS, crash, one_of

pytestmark = pytest.mark.ordinary_hands

COMMANDS = {"setup": ["setup"], "cleanup": ["cleanup", "--yes"]}
REPOSITORY_WRITES = ["CreateRepository", "DeleteRepository"]


@pytest.fixture(scope="module")
def writes(new_shared_install):
    """Each command's writes in order, with the image in ECR and {} for the namespace."""
    install, found = new_shared_install(CLUSTER_NAME=FRONT, BRAIN_IMAGE=""), {}
    for name, command in COMMANDS.items():
        install.control.reset_calls()
        install.bh(*command)
        found[name] = [call.signature.replace(install.namespace, "{}") for call in install.control.writes()]
    assert install.leftovers() == []
    return found


def install_for(new_install, write):
    """Only ECR's own writes are worth a build."""
    return new_install(CLUSTER_NAME=FRONT, **({"BRAIN_IMAGE": ""} if "Repository" in write else {}))


def crash_at(install, command, manner, write):
    _, sent = crash(install, COMMANDS[command], manner, one_of([write.format(install.namespace)]))
    assert any(call.fault for call in sent), f"{command} never sent {write}"


@pytest.mark.slow
def test_cleanup_leaves_nothing_of_a_setup_killed_at_any_write(new_install, writes):
    installs = {write: install_for(new_install, write) for write in writes["setup"]}

    def cycle(write):
        crash_at(installs[write], "setup", "killed", write)
        assert installs[write].leftovers()
        assert_cleans_up(installs[write])

    in_threads(cycle, installs)


@pytest.mark.slow
def test_setup_mends_a_cleanup_killed_at_any_write(new_install, writes):
    def cycles(share):
        install, own_writes = share
        install.bh("setup")
        for write in own_writes:
            crash_at(install, "cleanup", "killed", write)
            install.bh("setup")
            assert_healthy(install)

    others = [write for write in writes["cleanup"] if "Repository" not in write]
    in_threads(cycles, [(new_install(CLUSTER_NAME=FRONT), others[start::3]) for start in range(3)])


def test_the_repositorys_writes_can_go_wrong_in_every_manner(new_install):
    install = new_install(CLUSTER_NAME=FRONT, BRAIN_IMAGE="")
    create, delete = REPOSITORY_WRITES
    crash_at(install, "setup", "fails", create)
    crash_at(install, "setup", "killed", create)
    crash_at(install, "cleanup", "fails", delete)
    crash_at(install, "cleanup", "killed", delete)
    crash_at(install, "setup", "reply-lost", create)
    install.bh("setup")
    assert_healthy(install)
    crash_at(install, "cleanup", "reply-lost", delete)
    assert_cleans_up(install)


@pytest.mark.slow
def test_the_repository_has_no_write_but_those_two(writes):
    to_repository = [write for name in COMMANDS for write in writes[name] if "Repository" in write]
    assert to_repository == REPOSITORY_WRITES


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("manner", MANNERS)
@pytest.mark.parametrize("then", COMMANDS)
@pytest.mark.parametrize("command", COMMANDS)
def test_every_crash_alone_is_followed_by_either_command(new_install, writes, command, manner, then):
    installs = {write: install_for(new_install, write) for write in writes[command]}

    def cycle(write):
        install = installs[write]
        if command == "cleanup":
            install.bh("setup")
        crash_at(install, command, manner, write)
        if then == "setup":
            install.bh("setup")
            assert_healthy(install)
        assert_cleans_up(install)

    in_threads(cycle, installs, threads=3)
