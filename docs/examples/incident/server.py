"""A pretend deployment service. Every deployment fails, and a rollback works. It prints each request."""

import argparse
import json
import os
import ssl
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

status = {"wanted": "v2.0.0", "last_good": "v1.9.3", "running": "v2.0.0, in part"}


class Deployments(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.handle_request()

    def do_POST(self) -> None:
        self.handle_request()

    def handle_request(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        code, answer = self.answer()
        print(self.command, self.path, code.value, body, flush=True)
        content = json.dumps(answer).encode()
        self.send_response_only(code)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def answer(self) -> tuple[HTTPStatus, dict[str, str]]:
        if self.headers.get("Authorization") != f"Bearer {os.environ['DEPLOY_TOKEN']}":
            return HTTPStatus.UNAUTHORIZED, {"error": "the token is wrong"}
        match self.command, self.path:
            case "GET", "/status":
                return HTTPStatus.OK, status
            case "POST", "/deployments":
                return HTTPStatus.SERVICE_UNAVAILABLE, {"error": "the database migration timed out"}
            case "POST", "/rollbacks":
                status["running"] = status["wanted"] = status["last_good"]
                return HTTPStatus.OK, status
            case _:
                return HTTPStatus.NOT_FOUND, {"error": "there is no such path"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8443)
    parser.add_argument("certificate")
    parser.add_argument("key")
    arguments = parser.parse_args()

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(arguments.certificate, arguments.key)
    server = ThreadingHTTPServer(("", arguments.port), Deployments)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    print(f"listening on port {server.server_port}", file=sys.stderr, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
