"""A brain runs as many turns as fit its memory, and lists them."""

import json
import signal

import pytest

from harness.brain import Turn, await_event, await_message, in_brain
from harness.install import call, finish

pytestmark = pytest.mark.ordinary_hands


def jobs(install):
    listed = json.loads(in_brain(install, "bh", "pod", "jobs"))["jobs"]
    return [f"{job['kind']} {job['state']}" for job in listed]


def test_turns_past_the_ceiling_queue_and_can_leave_the_queue(new_install):
    install = new_install(BRAIN_MEMORY_LIMIT="512Mi")
    install.bh("setup")
    assert jobs(install) == []
    cheap = call("get_sandbox_status", sandbox_claim_name="none")
    running = Turn(install, cheap, {"sleep": 500}).start()
    await_event(running, "tool_result", cheap["tool"])
    impatient_turn = Turn(install, {"say": "Never."})
    impatient = impatient_turn.start()
    await_message(impatient, "number 1 in the queue")
    patient = Turn(install, {"say": "At last."}).start()
    await_message(patient, "number 2 in the queue")
    assert jobs(install) == ["turn running", "turn queued", "turn queued"]

    impatient.send_signal(signal.SIGINT)
    finish(impatient).expect(130)
    await_message(patient, "number 1 in the queue")
    running.send_signal(signal.SIGINT)
    finish(running).expect(130)
    assert finish(patient).expect(0).json["answer"].startswith("At last.")
    assert impatient_turn.requests() == []
    assert jobs(install) == []
