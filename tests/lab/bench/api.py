"""The lab's API server with no client library in between, for floors and for timestamps."""

import http.client
import json
import os
import socket
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode


def connect() -> http.client.HTTPSConnection:
    pki = f"{os.environ['LAB_STATE']}/pki"
    context = ssl.create_default_context(cafile=f"{pki}/ca.crt")
    context.load_cert_chain(f"{pki}/admin.crt", f"{pki}/admin.key")
    connection = http.client.HTTPSConnection("10.244.0.1", 6443, context=context)
    connection.connect()
    return connection


def send(connection: http.client.HTTPSConnection, method: str, path: str, body: Any = None) -> None:
    payload = None if body is None else json.dumps(body).encode()
    connection.request(method, path, payload, {"Content-Type": "application/json"})
    response = connection.getresponse()
    answer = response.read()
    assert response.status < 300, answer


def is_ready(item: Any) -> bool:
    conditions = item.get("status", {}).get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


@dataclass
class Event:
    at: float
    kind: str
    item: Any


class Watch:
    """Records each change to a collection with the time at which it arrived."""

    def __init__(self, path: str, labels: str = "") -> None:
        self.events: list[Event] = []
        self._arrived = threading.Condition()
        connection = connect()
        self._socket = connection.sock
        # Without a version, a watch waits for a progress report that the lab's etcd is too old to give.
        query = urlencode({"watch": "true", "labelSelector": labels, "resourceVersion": 0})
        connection.request("GET", f"{path}?{query}")
        response = connection.getresponse()
        assert response.status == 200, response.read()
        threading.Thread(target=self._record, args=[response], daemon=True).start()

    def _record(self, response: http.client.HTTPResponse) -> None:
        try:
            for line in response:
                at, change = time.perf_counter(), json.loads(line)
                with self._arrived:
                    self.events.append(Event(at, change["type"], change["object"]))
                    self._arrived.notify_all()
        except (OSError, ValueError, http.client.HTTPException):
            return

    def first(self, wanted: Callable[[Event], bool] = lambda _: True) -> Event:
        with self._arrived:
            found = self._arrived.wait_for(lambda: next(filter(wanted, self.events), None), 300)
        assert found, "the watch never showed it"
        return found

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.shutdown(socket.SHUT_RDWR)
