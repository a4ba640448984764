"""A small HTTPS API on the lab's cloud host, for brokered requests. Run as a module, it serves."""

import base64
import contextlib
import json
import os
import re
import ssl
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

ELIGIBLE_ORDERS = {"1", "3"}


class Handler(BaseHTTPRequestHandler):
    def answer(self) -> None:
        url = urlsplit(self.path)
        sent = self.headers.get("Authorization", "")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = {"method": self.command, "host": self.headers["Host"], "path": self.path, "sent": sent}
        with open(sys.argv[1], "a") as log:
            print(json.dumps({**seen, "body": body.decode()}), file=log)
        status, headers, body = 200, {}, b"ok"
        if order := re.fullmatch(r"/orders/(\d+)/+dispatch", unquote(url.path)):
            status = 201 if self.command == "POST" else 200 if order[1] in ELIGIBLE_ORDERS else 409
        elif url.path == "/echo":
            headers = {"X-Echo": sent}
            body = " | ".join([sent, quote(sent), base64.b64encode(sent.encode()).decode()]).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(body)

    do_GET = do_POST = do_PUT = answer

    def log_message(self, format: str, *args: Any) -> None:
        pass


@dataclass
class Service:
    port: int
    log: Path

    def origin(self, host: str = "orders.lab.test") -> str:
        return f"https://{host}:{self.port}"

    def take_requests(self) -> list[dict[str, str]]:
        lines = self.log.read_text().splitlines()
        self.log.write_text("")
        return [json.loads(line) for line in lines]


@contextlib.contextmanager
def running(folder: Path, module: str = __name__) -> Iterator[Service]:
    """Another `module` must serve as this one does: it takes the log's path, and prints its port."""
    log = folder / "requests.jsonl"
    log.touch()
    command = ["ip", "netns", "exec", "cloud", sys.executable, "-m", module, str(log)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield Service(int(process.stdout.readline()), log)
        finally:
            process.kill()


if __name__ == "__main__":
    pki = Path(os.environ["LAB_STATE"], "pki")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pki / "cloud.crt", pki / "cloud.key")
    server = ThreadingHTTPServer(("0.0.0.0", 0), Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    print(server.server_port, flush=True)
    server.serve_forever()
