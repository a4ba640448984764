"""`bh runs list` with 10,000 runs on record, beside the same with 100, in a bucket and in a folder."""

import json
import secrets
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import boto3

from harness import store
from harness.install import Install, script

from .rig import Rig
from .sampling import take_turns, timed
from .table import Row, compared

FEW = 100
LISTED = 20
BACKWARDS = str.maketrans("0123456789", "9876543210")


def copies(record: Path, count: int) -> Iterator[tuple[str, str]]:
    """The name and the content of a real record's copies, a second apart, and so nearly all of one day."""
    fields = json.loads(record.read_text())
    for age in range(1, count + 1):
        time = (datetime.now(UTC) - timedelta(seconds=age)).strftime("%Y%m%d-%H%M%S")
        suffix = secrets.token_hex(4)
        yield f"{time.translate(BACKWARDS)}-{suffix}.json", json.dumps(fields | {"id": f"{time}-{suffix}"})


def in_folder(rig: Rig, top: Path, record: Path, count: int) -> Install:
    operator = store.machine(rig.install, top / f"folder-{count}", STORE="")
    records = Path(operator.settings["XDG_STATE_HOME"], "bh/records", record.parent.name)
    records.mkdir(parents=True)
    for name, content in copies(record, count):
        (records / name).write_text(content)
    return operator


def in_bucket(rig: Rig, top: Path, record: Path, count: int) -> Install:
    prefix = f"{top.name}-{count}"
    operator = store.machine(rig.install, top / f"bucket-{count}", STORE=f"s3://{store.BUCKET}/{prefix}")
    client = boto3.Session().client("s3")

    def put(copy: tuple[str, str]) -> None:
        name, content = copy
        client.put_object(
            Bucket=store.BUCKET, Key=f"{prefix}/records/{record.parent.name}/{name}", Body=content
        )

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(put, copies(record, count)))
    return operator


def list_runs(operator: Install) -> None:
    assert len(operator.bh("runs", "list", "--output", "json").json["runs"]) == LISTED


def measure(rig: Rig) -> list[Row]:
    many = rig.count(10_000, quick=200)
    rows = []
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        store.machine(rig.install, top / "first", STORE="").bh("drive", script({"say": "Hello."}))
        [record] = top.glob("first/.state/bh/records/*/*.json")
        for where, fill in (("a bucket", in_bucket), ("a folder", in_folder)):
            sides = [partial(list_runs, fill(rig, top, record, count)) for count in (many, FEW)]
            with_many, with_few = take_turns(rig.count(21), *(partial(timed, side) for side in sides))
            what = f"`runs list`, {many:,} runs in {where}"
            rows.append(compared(what, with_many, f"{FEW} runs", with_few, most=2))
    return rows
