"""A folder into a sandbox and back, at two sizes."""

import os
import re
import tempfile
import time
from pathlib import Path

from .rig import Rig
from .table import Row, compared, factor

FILE_BYTES = 2048
# An index entry for each of the two snapshots, and one in the listing.
MOST_BYTES_PER_FILE = 1024


def round_trip(rig: Rig, files: int) -> tuple[float, int]:
    """The seconds and the peak memory of a `bh run` that changes one file."""
    with tempfile.TemporaryDirectory() as folder:
        for number in range(files):
            path = Path(folder, f"package{number // 100}", f"module{number}.py")
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(os.urandom(FILE_BYTES))
        rig.settle()
        started = time.perf_counter()
        with rig.install.start("run", "--workspace", folder, "--", "touch", "new") as process:
            assert process.stderr
            # The kernel's figure at exit would include this Python process, from before the exec.
            peak = 0
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max([peak, *map(int, re.findall(r"VmHWM:\s+(\d+)", status))])
                time.sleep(0.02)
            said = process.stderr.read()
        assert process.returncode == 0 and "1 added, 0 changed, 0 deleted" in said, said
        return time.perf_counter() - started, peak * 1024


def measure(rig: Rig) -> list[Row]:
    few, many = rig.count(5_000, 50), rig.count(50_000, 500)
    (small, small_memory), (large, large_memory) = round_trip(rig, few), round_trip(rig, many)
    per_file = (large_memory - small_memory) / (many - few)
    return [
        compared(
            f"`--workspace`, {many:,} files in and out", large, f"{few:,} files", small, 1.25 * many / few
        ),
        Row(
            "`--workspace`, peak memory",
            f"{large_memory >> 20} MiB: {per_file:.0f} bytes for each further file",
            f"{small_memory >> 20} MiB, {few:,} files",
            factor(large_memory / small_memory),
            f"at most {MOST_BYTES_PER_FILE} bytes a file",
            per_file <= MOST_BYTES_PER_FILE,
        ),
    ]
