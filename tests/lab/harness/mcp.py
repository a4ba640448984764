"""A bare MCP client over a child's stdio."""

import json
import subprocess
from typing import Any

from .install import Install


class ToolError(Exception):
    """The error that the model would read."""


class Mcp:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self.last_id = 0
        client = {"name": "test", "version": "1"}
        self.greeting = self.request(
            "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client
        )
        self.write({"method": "notifications/initialized"})

    @classmethod
    def in_brain(cls, install: Install, *variables: str) -> "Mcp":
        """`bh mcp` as a bare `claude -p` would start it."""
        server = ["env", *variables, "bh", "mcp"]
        # Over a WebSocket, kubectl cannot close a stdin that has been idle for a minute, and then hangs.
        kubectl = ["env", "KUBECTL_REMOTE_COMMAND_WEBSOCKETS=false", "kubectl", "-n", install.namespace]
        command = [*kubectl, "exec", "-i", "deploy/brain", "--", *server]
        return cls(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))

    def write(self, message: dict[str, Any]) -> None:
        assert self.process.stdin
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def send(self, method: str, **params: Any) -> None:
        self.last_id += 1
        self.write({"id": self.last_id, "method": method, "params": params})

    def receive(self) -> Any:
        assert self.process.stdout
        return json.loads(self.process.stdout.readline())["result"]

    def request(self, method: str, **params: Any) -> Any:
        self.send(method, **params)
        return self.receive()

    def call(self, tool: str, **arguments: Any) -> Any:
        result = self.request("tools/call", name=tool, arguments=arguments)
        if result.get("isError"):
            raise ToolError(result["content"][0]["text"])
        return result.get("structuredContent")

    def create(self, **arguments: Any) -> str:
        return str(self.call("create_sandbox", **arguments)["sandbox_claim_name"])

    def execute(self, claim: str, command: str, **arguments: Any) -> Any:
        return self.call("execute_command", sandbox_claim_name=claim, command=command, **arguments)

    def __enter__(self) -> "Mcp":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.process.communicate(timeout=60)
        finally:
            self.process.kill()
