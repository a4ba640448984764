"""Tries connections from a sandbox or a probe pod. Its argument is a JSON request, and it answers in JSON.

A dial ends as "reached", "refused", "silent", "unreachable" or "error: ...". bh judges those.
"""

from __future__ import annotations

import errno
import json
import re
import signal
import socket
import sys
import threading
from typing import Any

# A script whose operator has vanished must not stay in a warm pod, which an agent gets later.
MAX_IDLE_SECONDS = 900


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
        with open("/etc/resolv.conf") as file:
            resolvers = re.findall(r"^nameserver\s+(\S+)", file.read(), re.M)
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


def serve_dials(_: dict[str, Any]) -> None:
    """Takes a request on each line of stdin. Each answer is a line too, printed as soon as it is known."""
    printing = threading.Lock()

    def answer(request: dict[str, Any]) -> None:
        try:
            outcomes = dial_all(request)
        except RuntimeError as error:  # No more threads can be started.
            outcomes = [f"error: {error}"] * len(request["targets"])
        with printing:
            print(json.dumps({"id": request["id"], "outcomes": outcomes}), flush=True)

    signal.alarm(MAX_IDLE_SECONDS)
    for line in sys.stdin:
        signal.alarm(MAX_IDLE_SECONDS)
        threading.Thread(target=answer, args=(json.loads(line),)).start()


def metadata(request: dict[str, Any]) -> dict[str, Any]:
    """Whether the metadata endpoint names a role. The role's keys are never asked for."""
    import http.client  # It takes longer to load than a dial takes to run.

    def ask(method: str, path: str, headers: dict[str, str]) -> tuple[int, str]:
        link = http.client.HTTPConnection(request["host"], request["port"], request["seconds"])
        link.request(method, path, headers=headers)
        response = link.getresponse()
        return response.status, response.read(256).decode(errors="replace")

    status, token = ask("PUT", "/latest/api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "5"})
    headers = {"X-aws-ec2-metadata-token": token} if status == 200 else {}
    return {"token": status, "role": ask("GET", "/latest/meta-data/iam/security-credentials/", headers)[0]}


def kubelet(request: dict[str, Any]) -> int:
    """The HTTP status with which the kubelet answers a request for its pods that has no credential."""
    import http.client  # These take longer to load than a dial takes to run.
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    host, port = request["host"], request["port"]
    link = http.client.HTTPSConnection(host, port, timeout=request["seconds"], context=context)
    link.request("GET", "/pods")
    return link.getresponse().status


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
    probes: dict[str, Any] = {f.__name__: f for f in (serve_dials, metadata, kubelet, listen)}
    print(json.dumps(probes[asked["probe"]](asked)))
