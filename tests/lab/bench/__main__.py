"""Measures bh beside its floors and upstream's SDK, and prints a Markdown table."""

import argparse
import os
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

from .child import beside_brain
from .registry import BENCHMARKS, load
from .rig import Rig
from .table import Row, render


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
                    measure = load(name)
                    rows += beside_brain(measure, rig) if BENCHMARKS[name] else measure(rig)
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
