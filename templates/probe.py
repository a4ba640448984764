"""Runs in a sandbox or a probe pod. It takes one JSON request and prints one JSON answer.

A dial ends as "reached", "refused", "silent", "unreachable" or "error: ...". bh judges those.
"""

from __future__ import annotations

import errno
import glob
import hashlib
import http.client
import json
import os
import re
import socket
import sys
import threading
import time
from typing import Any

TOKEN_FOLDERS = ("/var/run/secrets", "/run/secrets", "/var/run/hands", "/root/.aws")


def read(path: str) -> str | None:
    try:
        with open(path, errors="replace") as file:
            return file.read().strip()
    except OSError:
        return None


def dns_query(name: str) -> bytes:
    labels = b"".join(bytes([len(part)]) + part.encode() for part in name.split("."))
    return b"bh\x01\x00\x00\x01" + bytes(6) + labels + b"\x00\x00\x01\x00\x01"


def exchange(sock: socket.socket, payload: bytes, seconds: float) -> None:
    """Sends three times, so that one lost datagram does not look like a denial."""
    sock.settimeout(seconds / 3)
    for tries_left in (2, 1, 0):
        sock.send(payload)
        try:
            sock.recv(2048)
            return
        except socket.timeout:  # noqa: UP041 (the hands may have Python 3.9)
            if not tries_left:
                raise


def dial(target: dict[str, Any], seconds: float) -> str:
    host = target["host"]
    if not host:
        resolvers = re.findall(r"^nameserver\s+(\S+)", read("/etc/resolv.conf") or "", re.M)
        outcomes = dial_all({"targets": [{**target, "host": one} for one in resolvers], "seconds": seconds})
        # The outcome that is worst for a denial counts.
        order = ["reached", "refused", "error", "silent", "unreachable"]
        return min(outcomes, key=lambda one: order.index(one.split(":")[0]), default="error: no DNS server")
    kind = socket.SOCK_DGRAM if target["query"] else socket.SOCK_STREAM
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind) as sock:
            sock.settimeout(seconds)
            sock.connect((host, target["port"]))
            if target["query"]:
                exchange(sock, dns_query(target["query"]), seconds)
    except socket.timeout:  # noqa: UP041 (the hands may have Python 3.9)
        return "silent"
    except OSError as error:
        if error.errno in (errno.ENETUNREACH, errno.EHOSTUNREACH):
            return "unreachable"
        return "refused" if error.errno == errno.ECONNREFUSED else f"error: {error}"
    return "reached"


def dial_all(request: dict[str, Any]) -> list[str]:
    outcomes = ["error: the probe crashed"] * len(request["targets"])

    def record(index: int) -> None:
        outcomes[index] = dial(request["targets"][index], request["seconds"])

    threads = [threading.Thread(target=record, args=(n,)) for n in range(len(outcomes))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return outcomes


def kernel(_: dict[str, Any]) -> dict[str, Any]:
    uptime = read("/proc/uptime")
    return {
        "release": os.uname().release,
        "build": os.uname().version,
        "boot_id": read("/proc/sys/kernel/random/boot_id"),
        "booted": time.time() - float(uptime.split()[0]) if uptime else None,
        "product": read("/sys/class/dmi/id/product_name"),
        "disks": sorted(os.path.basename(path) for path in glob.glob("/sys/block/*")),
        "cmdline": read("/proc/cmdline"),
    }


def secrets(request: dict[str, Any]) -> dict[str, Any]:
    """Only names leave the pod. The token is looked for by its digest."""
    names, holders = set(os.environ), set()
    for path in glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline"):
        for entry in (read(path) or "").split("\0"):
            name = entry.partition("=")[0] if path.endswith("environ") else ""
            names.add(name)
            stretches = (entry[at : at + request["length"]] for at in range(len(entry)))
            if any(hashlib.sha256(text.encode()).hexdigest() == request["digest"] for text in stretches):
                holders.add(name or "an argument")
    names.discard("")
    files = {
        os.path.realpath(os.path.join(folder, name))
        for root in TOKEN_FOLDERS
        for folder, _, found in os.walk(root)
        for name in found
    }
    return {"variables": sorted(names), "token_in": sorted(holders), "files": sorted(files)}


def metadata(request: dict[str, Any]) -> dict[str, Any]:
    """Whether the metadata endpoint names a role. The role's keys are never asked for."""

    def ask(method: str, path: str, headers: dict[str, str]) -> tuple[int, str]:
        link = http.client.HTTPConnection(request["host"], request["port"], request["seconds"])
        link.request(method, path, headers=headers)
        response = link.getresponse()
        return response.status, response.read(256).decode(errors="replace")

    status, token = ask("PUT", "/latest/api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "5"})
    headers = {"X-aws-ec2-metadata-token": token} if status == 200 else {}
    return {"token": status, "role": ask("GET", "/latest/meta-data/iam/security-credentials/", headers)[0]}


def listen(request: dict[str, Any]) -> None:
    """A probe pod's main process."""
    if socket.has_dualstack_ipv6():
        server = socket.create_server(("", request["port"]), family=socket.AF_INET6, dualstack_ipv6=True)
    else:
        server = socket.create_server(("", request["port"]))
    while True:
        server.accept()[0].close()


if __name__ == "__main__":
    asked = json.loads(sys.argv[1])
    probes: dict[str, Any] = {f.__name__: f for f in (dial_all, kernel, secrets, metadata, listen)}
    print(json.dumps(probes[asked["probe"]](asked)))
