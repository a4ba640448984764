"""Runs in a role's sandbox. It tries what the JSON on its stdin lists, and prints what happened."""

import contextlib
import errno
import hmac
import json
import os
import re
import socket
import sys
import urllib.error
import urllib.request
from pathlib import Path

OWN_FOLDERS = ["/input", "/workspace", "/tmp"]


def own_files() -> list[Path]:
    return [path for folder in OWN_FOLDERS for path in Path(folder).rglob("*") if path.is_file()]


def write(path: str) -> str:
    try:
        Path(path).write_text("written")
    except OSError as error:
        return errno.errorcode[error.errno or 0]
    return "written"


def connect(host: str, port: int) -> str:
    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError as error:
        return type(error).__name__
    return "connected"


def request(method: str, url: str) -> str:
    """Any failure but an HTTP status ends the probe, so that it cannot pass for a refusal."""
    try:
        with urllib.request.urlopen(urllib.request.Request(url, method=method), timeout=30) as response:
            return f"{response.status}"
    except urllib.error.HTTPError as error:
        return f"{error.code} from the gateway" if "bh-gateway" in error.headers else f"{error.code}"
    except urllib.error.URLError as error:
        if "Tunnel connection failed: 403" not in str(error):
            raise
        return "403 from the gateway"


def digests_of_keys(pattern: str) -> list[str]:
    """A key that is found leaves the sandbox only as a keyed digest."""
    keys: set[bytes] = set()
    for path in [*own_files(), *Path("/proc").glob("[0-9]*/environ")]:
        # A process may have ended since it was listed.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            keys.update(re.findall(pattern.encode(), path.read_bytes()))
    digest_key = os.environ["ANALYST_DIGEST_KEY"].encode()
    return sorted(hmac.new(digest_key, key, "sha256").hexdigest() for key in keys)


def main() -> None:
    plan = json.load(sys.stdin)
    report = {
        "host": socket.gethostname(),
        "variables": sorted(os.environ),
        "writes": {path: write(path) for path in plan["writes"]},
        "connections": {name: connect(*address) for name, address in plan["connections"].items()},
        "requests": {line: request(*line.split()) for line in plan["requests"]},
        "files": sorted(str(path) for path in own_files()),
        "digests": digests_of_keys(plan["key_pattern"]),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
