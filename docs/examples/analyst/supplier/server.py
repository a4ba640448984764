"""A made-up supplier API. It prints a line of JSON for each request.

Whoever has the key in SUPPLIER_API_KEY may do anything, so a refusal can only have come from bh.
"""

import argparse
import hmac
import json
import os
import secrets
import ssl
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

AVAILABILITY = Path(__file__).with_name("availability.json")
API_KEY = os.environ.get("SUPPLIER_API_KEY", "")


class Handler(BaseHTTPRequestHandler):
    def decide(self) -> tuple[HTTPStatus, object]:
        key = self.headers.get("X-Api-Key", "")
        if not hmac.compare_digest(key.encode(), API_KEY.encode()):
            return HTTPStatus.UNAUTHORIZED, {"error": "X-Api-Key is missing or wrong"}
        if self.command == "GET":
            return HTTPStatus.OK, json.loads(AVAILABILITY.read_text())
        status = HTTPStatus.CREATED if self.command == "POST" else HTTPStatus.OK
        return status, {"receipt": secrets.token_hex(4)}

    def answer(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        received = self.rfile.read(length).decode(errors="replace")
        status, document = self.decide()

        # The line is written first, so it is in the log by the time that the caller has its answer.
        entry = {"method": self.command, "path": self.path, "status": status, "body": received}
        sys.stdout.write(json.dumps(entry) + "\n")
        sys.stdout.flush()

        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """`answer` has logged the request already."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8080, help="0 takes any free port")
    parser.add_argument("--tls", nargs=2, metavar=("CERTIFICATE", "PRIVATE_KEY"), help="serve HTTPS")
    arguments = parser.parse_args()
    if not API_KEY:
        parser.error("set SUPPLIER_API_KEY")

    server = ThreadingHTTPServer(("0.0.0.0", arguments.port), Handler)
    if arguments.tls:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*arguments.tls)
        # Each handshake waits for its own thread, so a silent client holds up no other.
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    print(f"listening on port {server.server_port}", file=sys.stderr)
    server.serve_forever()


if __name__ == "__main__":
    main()
