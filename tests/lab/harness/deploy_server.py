"""The manual's MCP server, over HTTPS on the lab's cloud host. Run as a module, it serves."""

import json
import os
import runpy
import socket
import sys
from pathlib import Path

import uvicorn
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

EXAMPLE = Path(os.environ["LAB_REPO"], "docs/examples/deploy-tools")
CREDENTIAL = "Bearer sk-lab/deploy+0123456789"


def declaration(origin: str) -> str:
    """The example's bh.toml, for a server at this private origin."""
    text = (EXAMPLE / "bh.toml").read_text()
    return text.replace('"https://deploy.example.com/mcp"', f'"{origin}/mcp"\nprivate = true')


def serve(log: Path) -> None:
    example = runpy.run_path(str(EXAMPLE / "server.py"))["server"].streamable_http_app(host="0.0.0.0")

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and dict(scope["headers"]).get(b"authorization") != CREDENTIAL.encode():
            with log.open("a") as refused:
                print(json.dumps({"method": scope["method"], "path": scope["path"]}), file=refused)
            await Response(status_code=401)(scope, receive, send)
        else:
            await example(scope, receive, send)

    pki = Path(os.environ["LAB_STATE"], "pki")
    listener = socket.create_server(("0.0.0.0", 0))
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(
        guarded, ssl_certfile=pki / "cloud.crt", ssl_keyfile=pki / "cloud.key", log_level="warning"
    )
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
