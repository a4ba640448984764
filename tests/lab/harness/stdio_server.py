"""An MCP server that needs nothing but Python, as the lab's hands have no more. It runs in a sandbox."""

import json
import os
import sys
import urllib.request
from typing import Any


def pod() -> str:
    return os.environ["SANDBOX_POD_NAME"]


def fetch(url: str) -> str:
    return str(urllib.request.urlopen(url, timeout=20).read().decode())


def crash() -> str:
    sys.exit("the server's last words")


TOOLS: dict[str, Any] = {tool.__name__: tool for tool in (pod, fetch, crash)}


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        about = {"name": "local", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]}
    try:
        text = TOOLS[params["name"]](**params["arguments"])
    except OSError as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}
    return {"content": [], "structuredContent": {"text": text}}


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            result = answer(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
