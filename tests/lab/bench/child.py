"""Runs a benchmark in the brain pod's network namespace. The work and its rows travel as pickles."""

import pickle
import subprocess
import sys
from collections.abc import Callable

from .brain import Brain
from .rig import Rig
from .table import Row


def beside_brain(measure: Callable[[Rig], list[Row]], rig: Rig) -> list[Row]:
    command = ["nsenter", f"--target={Brain(rig.install).pid}", "--net", sys.executable, "-m", "bench.child"]
    done = subprocess.run(command, input=pickle.dumps((measure, rig)), stdout=subprocess.PIPE, check=True)
    rows: list[Row] = pickle.loads(done.stdout)
    return rows


def main() -> None:
    measure, rig = pickle.load(sys.stdin.buffer)
    answer, sys.stdout = sys.stdout.buffer, sys.stderr
    pickle.dump(measure(rig), answer)


if __name__ == "__main__":
    main()
