"""The lab's S3 server, a way to it that can fail, and the machines that share it."""

import contextlib
import copy
import os
import socket
import threading
import urllib.parse
from pathlib import Path

import boto3

from .install import Install

BUCKET = "lab"
# Pods reach the lab's own host at this address.
NODE = "10.100.0.1"
SERVER = urllib.parse.urlsplit(os.environ["AWS_ENDPOINT_URL_S3"])


def machine(install: Install, folder: Path, **settings: str) -> Install:
    """An operator of the install with a home of their own, and a profile that has the server's one key."""
    folder.mkdir()
    keys = [
        f"aws_{name}={os.environ[f'AWS_{name.upper()}']}" for name in ("access_key_id", "secret_access_key")
    ]
    (folder / "credentials").write_text("\n".join(["[team]", *keys]))
    other = copy.copy(install)
    other.folder = folder
    other.settings = install.settings | {
        "STORE": f"s3://{BUCKET}/{install.namespace}/{folder.parent.name}",
        "STORE_PROFILE": "team",
        "AWS_SHARED_CREDENTIALS_FILE": str(folder / "credentials"),
        "XDG_STATE_HOME": str(folder / ".state"),
        **settings,
    }
    return other


def with_runs(operator: Install) -> Install:
    """The same operator, whose settings turn runs on."""
    operator.settings |= {
        "DETACHED_RUNS": "on",
        "RUNS_ACCESS_KEY_ID": os.environ["AWS_ACCESS_KEY_ID"],
        "RUNS_SECRET_ACCESS_KEY": os.environ["AWS_SECRET_ACCESS_KEY"],
    }
    return operator


def prefix_of(operator: Install) -> str:
    return operator.settings["STORE"].removeprefix(f"s3://{BUCKET}/") + "/"


def overwrite(operator: Install, key: str, text: str) -> None:
    boto3.Session().client("s3").put_object(Bucket=BUCKET, Key=prefix_of(operator) + key, Body=text.encode())


def delete(operator: Install, key: str) -> None:
    boto3.Session().client("s3").delete_object(Bucket=BUCKET, Key=prefix_of(operator) + key)


def keys(operator: Install) -> list[str]:
    prefix = prefix_of(operator)
    listed = boto3.Session().client("s3").list_objects_v2(Bucket=BUCKET, Prefix=prefix)
    return sorted(each["Key"].removeprefix(prefix) for each in listed.get("Contents", []))


class Relay:
    """Passes connections on to the server, until a test closes or stalls it."""

    def __init__(self, address: str = "127.0.0.1") -> None:
        self.is_down = False
        self.is_flowing = threading.Event()
        self.is_flowing.set()
        self._listener = socket.create_server((address, 0))
        self.url = f"http://{address}:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection((SERVER.hostname, SERVER.port or 80))
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and self.is_flowing.wait() and not self.is_down:
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()
