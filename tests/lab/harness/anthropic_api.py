"""Stands in for Anthropic's API under its own name, the only one at which Claude Code asks for settings.

The lab's DNS does not know that name. A pod reaches this server through a line in its hosts file.
"""

import contextlib
import http.client
import json
import ssl
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from standins import lab

from .shell import run

NAME = "api.anthropic.com"
NODE = "10.244.0.1"
HOST_ALIAS = {"ip": NODE, "hostnames": [NAME]}
SETTINGS_PATH = "/api/claude_code/settings"


@dataclass
class AnthropicApi:
    """Serves the settings of the key's organisation, and passes model calls on to the scripted model."""

    organisation_settings: dict[str, Any]
    paths_asked: list[str] = field(default_factory=list)
    model_calls: list[dict[str, Any]] = field(default_factory=list)


def _tls(folder: Path) -> ssl.SSLContext:
    certificate, key = folder / "anthropic.crt", folder / "anthropic.key"
    run(
        *("openssl", "req", "-x509", "-config", "/dev/null", "-days", "1", "-subj", f"/CN={NAME}"),
        *("-CA", str(lab.pki("ca.crt")), "-CAkey", str(lab.pki("ca.key"))),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"),
        *("-addext", f"subjectAltName=DNS:{NAME}", "-out", str(certificate), "-keyout", str(key)),
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


@contextlib.contextmanager
def serving(folder: Path, organisation_settings: dict[str, Any]) -> Iterator[AnthropicApi]:
    api = AnthropicApi(organisation_settings)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            api.paths_asked.append(self.path)
            if self.path == SETTINGS_PATH:
                document = {"uuid": "lab", "checksum": "sha256:00", "settings": api.organisation_settings}
                self.reply(200, "application/json", json.dumps(document).encode())
            else:
                self.reply(404, "application/json", b"{}")

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            api.model_calls.append(json.loads(body))
            model = http.client.HTTPSConnection(lab.HOST, lab.MODEL_PORT, context=lab.anonymous_tls())
            with contextlib.closing(model):
                model.request("POST", self.path, body, dict(self.headers))
                answer = model.getresponse()
                self.reply(answer.status, answer.getheader("Content-Type", ""), answer.read())

        def reply(self, status: int, content_type: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer((NODE, 443), Handler) as server:
        server.socket = _tls(folder).wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield api
        finally:
            server.shutdown()
