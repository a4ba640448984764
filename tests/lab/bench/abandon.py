"""How long the brain goes on after its `bh drive` is killed."""

from harness.brain import Turn, await_event, brain_programs
from harness.install import call
from harness.shell import eventually

from .rig import Rig
from .sampling import timed
from .table import Row, under


def measure(rig: Rig) -> list[Row]:
    install = rig.install
    work = [call("execute_command", command="sleep 1")] * 200
    drive = Turn(install, call("create_sandbox"), *work).start()
    await_event(drive, "tool_result", "execute_command")
    assert install.claims() and "claude" in brain_programs(install)

    def is_over() -> bool:
        return not install.claims() and "claude" not in brain_programs(install)

    drive.kill()
    seconds = timed(lambda: eventually("the agent and its claim to go", is_over))
    drive.communicate()
    return [under("A killed `drive` to no agent and no claim", seconds, 15)]
