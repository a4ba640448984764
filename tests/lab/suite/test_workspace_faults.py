"""Whatever interrupts `drive --workspace`, and whenever, the work ends up in a change set.

Each test's seed chooses the moment of its fault. With --slow, every fault meets more seeds.
"""

import json
import random
import signal
import time

import pytest

from harness.brain import Turn, await_event, await_message, pod_of
from harness.install import call, finish, script
from harness.shell import eventually
from standins.control import Rule

STEPS = 6
SEEDS = [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 5))]
CHURN = "mkdir cache; (i=0; while :; do i=$((i+1)); : >cache/$i >$i.tmp; rm $i.tmp; done) >/dev/null 2>&1 &"
FILL = "head -c 200M /dev/zero >/tmp/full; head -c 200M /dev/zero >full.bin; true"


@pytest.fixture(scope="module")
def install(new_shared_install):
    install = new_shared_install(
        CLUSTER_NAME="lab-front",
        SANDBOX_LEASE="20s",
        HANDS_WORKSPACE_SIZE="160Mi",
        HANDS_MEMORY_LIMIT="320Mi",
    )
    install.bh("setup")
    return install


class Work:
    """A drive that writes one file in each step, and then waits to be interrupted."""

    def __init__(self, install, folder, seed, fault, **settings):
        self.install = install
        self.folder = folder
        self.random = random.Random(f"{fault} {seed}")
        (folder / ".gitignore").write_text("cache/\n*.bin\n")
        steps = [call("execute_command", command=f"echo {n} >step-{n}; sleep 0.3") for n in range(STEPS)]
        self.drive = Turn(install, *steps, {"sleep": 300}).start("--workspace", str(folder), **settings)
        self.done = set()

    def reach_a_random_point(self):
        for n in range(self.random.randint(1, STEPS)):
            await_event(self.drive, "tool_result", "execute_command")
            self.done.add(f"step-{n}")
        time.sleep(self.random.uniform(0, 0.4))
        [run] = self.install.bh("changes", "list", "--uncollected", "--output", "json").json
        self.claim = run["claim"]

    def in_sandbox(self, command):
        self.install.kubectl(
            "exec", pod_of(self.install, self.claim), "-c", "hands", "--", "sh", "-c", command
        )

    def assert_found(self):
        sets = self.install.bh("changes", "list", "--output", "json").json
        ours = [each for each in sets if each["folder"] == str(self.folder)]
        assert any(self.done <= {change["path"] for change in each["changes"]} for each in ours), ours
        assert not any(each["checkpoint"] for each in ours)
        assert self.install.bh("changes", "list", "--uncollected", "--output", "json").json == []
        assert self.install.claims() == []


@pytest.mark.parametrize("seed", SEEDS)
def test_a_killed_drive_is_recovered(install, tmp_path, seed):
    work = Work(install, tmp_path, seed, "killed")
    work.reach_a_random_point()
    work.drive.kill()
    finish(work.drive)
    assert f"bh changes recover {work.claim}" in install.bh("changes", "list").err
    assert "next: bh changes show" in install.bh("changes", "recover").err
    work.assert_found()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_new_brain_collects(install, tmp_path, seed):
    work = Work(install, tmp_path, seed, "brain")
    work.reach_a_random_point()
    install.kubectl("delete", "pod", "-l", "app=brain", "--wait=false")
    assert "lost the connection to the brain" in finish(work.drive).expect(1).err
    work.assert_found()


@pytest.mark.parametrize("seed", SEEDS)
def test_expired_credentials_are_warned_of_and_the_open_link_collects(install, tmp_path, seed):
    work = Work(install, tmp_path, seed, "credentials", SESSION_TTL="1s")
    work.reach_a_random_point()
    install.control.add_rule(Rule("error", service="kube", status=401, message="Unauthorized"))
    try:
        await_message(work.drive, "your credentials have probably expired")
        await_message(work.drive, "is about to end")
        finish(work.drive).expect(1)
    finally:
        install.control.clear_rules()
    work.assert_found()


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_the_end_of_the_lifetime_comes_after_the_collection(new_install, tmp_path, seed):
    install = new_install(MAX_SANDBOX_LIFETIME="60s", RUNTIME_CLASS="ordinary")
    install.bh("setup")
    work = Work(install, tmp_path, seed, "lifetime")
    work.reach_a_random_point()
    assert "near the end of its lifetime" in finish(work.drive).expect(1).err
    work.assert_found()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("ending", ["evicted", pytest.param("claim deleted", marks=pytest.mark.slow)])
def test_a_pod_that_is_being_ended_gives_up_its_work_first(install, tmp_path, ending, seed):
    work = Work(install, tmp_path, seed, ending)
    work.reach_a_random_point()
    if ending == "evicted":
        pod = pod_of(install, work.claim)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/{install.namespace}/pods/{pod}/eviction"
        install.kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))
    else:
        install.kubectl("delete", "sandboxclaim", work.claim, "--wait=false")
    said = finish(work.drive).expect(1).err
    assert "is being evicted or deleted" in said and "is kept" not in said
    work.assert_found()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_pod_that_dies_costs_only_the_work_since_the_last_checkpoint(install, tmp_path, seed):
    work = Work(install, tmp_path, seed, "dead", WORKSPACE_CHECKPOINT="1s")
    work.reach_a_random_point()

    def is_checkpointed():
        sets = install.bh("changes", "list", "--output", "json").json
        return any(each["checkpoint"] and len(each["changes"]) >= len(work.done) for each in sets)

    eventually("a checkpoint", is_checkpointed)
    # While bh is stopped it does not take hold again, so the pod ends with no warning, as on a dead node.
    work.drive.send_signal(signal.SIGSTOP)
    work.in_sandbox("rm /tmp/.bh-hold")
    install.kubectl("delete", "pod", pod_of(install, work.claim))
    work.drive.terminate()
    work.drive.send_signal(signal.SIGCONT)
    assert "the sandbox's pod was replaced" in finish(work.drive).err
    work.assert_found()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("trouble", [CHURN, FILL], ids=["churn", "full"])
def test_trouble_in_the_sandbox_does_not_stop_the_collection(install, tmp_path, trouble, seed):
    work = Work(install, tmp_path, seed, trouble, WORKSPACE_CHECKPOINT="1s")
    work.reach_a_random_point()
    work.in_sandbox(trouble)
    work.drive.terminate()
    finish(work.drive).expect(130)
    work.assert_found()


def test_deleting_a_session_collects_its_work_first_and_leaves_no_conversation(install, tmp_path):
    prompt = script(call("execute_command", command="touch made"), {"sleep": 300}) + " confidential-4711"
    drive = install.start("drive", "--session", "s", "--workspace", str(tmp_path), "--output", "json", prompt)
    await_event(drive, "tool_result", "execute_command")
    drive.kill()
    finish(drive)
    search = ["exec", "deploy/brain", "--", "sh", "-c", "grep -rl confidential-471[1] /home/brain /tmp; true"]
    assert install.kubectl(*search) != ""

    assert "1 added" in install.bh("sessions", "delete", "s").err
    assert install.kubectl(*search) == "" and install.claims() == []


def test_cleanup_collects_a_killed_runs_work_first(install, tmp_path):
    """This removes the file's install, so it comes last."""
    work = Work(install, tmp_path, 1, "cleanup")
    work.reach_a_random_point()
    work.drive.kill()
    finish(work.drive)
    assert "next: bh changes show" in install.bh("cleanup", "--yes").err
    work.assert_found()
