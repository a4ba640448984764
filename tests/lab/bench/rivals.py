"""The other two ways to a sandbox: a bare gRPC call, and upstream's Python SDK."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

import grpc
from k8s_agent_sandbox.async_sandbox_client import AsyncSandboxClient
from k8s_agent_sandbox.models import SandboxdInClusterConnectionConfig
from pydantic import SecretStr

from .brain import Brain

_STDOUT = 2 << 3 | 2
_EXITED_WITH_ZERO = bytes([4 << 3 | 2, 0])


def _first_field(value: bytes) -> bytes:
    assert len(value) < 128
    return bytes([1 << 3 | 2, len(value)]) + value


class BareChannel:
    """sandboxd's `Start` with the request encoded beforehand and the replies left undecoded."""

    def __init__(self, address: str, token: str, command: str) -> None:
        self._channel = grpc.insecure_channel(f"{address}:9090")
        self._start: Any = self._channel.unary_stream("/process.v1.ProcessService/Start")
        self._metadata = (("authorization", f"Bearer {token}"),)
        self._request = _first_field(
            b"".join(_first_field(word.encode()) for word in ("/bin/sh", "-c", command))
        )

    def call(self) -> bytes:
        """Returns stdout, which must come in chunks of less than 128 bytes."""
        events = list(self._start(self._request, metadata=self._metadata))
        assert events[-1] == _EXITED_WITH_ZERO, events
        return b"".join(event[2:] for event in events if event[0] == _STDOUT)

    def close(self) -> None:
        self._channel.close()


@contextlib.contextmanager
def upstream_sdk(brain: Brain) -> Iterator[tuple[Any, Any]]:
    """The client that upstream's MCP server uses, and a function that runs its coroutines."""
    config = SandboxdInClusterConnectionConfig(mode="in-cluster-pod-ip", auth_token=SecretStr(brain.token))
    with asyncio.Runner() as runner:
        client: Any = AsyncSandboxClient(connection_config=config, cleanup=False)
        try:
            yield client, runner.run
        finally:
            runner.run(client.close())
