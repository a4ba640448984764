"""Measures bh beside its floors and upstream's SDK, and prints a Markdown table."""

import argparse
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from .brain import Brain
from .registry import BENCHMARKS, load
from .rig import Rig
from .table import Row, render


def run_beside_brain(name: str, rig: Rig) -> list[Row]:
    command = [
        "nsenter",
        f"--target={Brain(rig.install).pid}",
        "--net",
        sys.executable,
        "-m",
        "bench.child",
        name,
    ]
    done = subprocess.run(command, input=pickle.dumps(rig), stdout=subprocess.PIPE, check=True)
    rows: list[Row] = pickle.loads(done.stdout)
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/lab/run bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--quick", action="store_true", help="few samples: only shows that each one runs")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}")
    if "LAB_STATE" not in os.environ:
        parser.error("the benchmarks dial addresses, so they run only in the lab")

    rows: list[Row] = []
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        # A copy, so that a rebuild cannot change bh in mid-run.
        rig = Rig(Path(shutil.copy(shutil.which("bh") or "bh", folder)), options.quick)
        try:
            rig.set_up()
            for name in (name for name in BENCHMARKS if name in (options.names or BENCHMARKS)):
                started = time.monotonic()
                try:
                    rig.settle()
                    rows += run_beside_brain(name, rig) if BENCHMARKS[name] else load(name)(rig)
                except Exception:
                    traceback.print_exc()
                    failed.append(name)
                print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
        finally:
            print(render(rows), flush=True)
            rig.install.bh("cleanup", "--yes", code=None)
    if failed:
        print(f"could not measure: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
