"""Calls the supplier's API. There is no key here, because the gateway adds it outside the sandbox."""

import json
import os
import sys
import urllib.error
import urllib.request
from typing import Any

TIMEOUT_SECONDS = 30


def call_supplier(method: str, path: str, document: object = None) -> Any:
    url = os.environ["SUPPLIER_URL"] + path
    body = None if document is None else json.dumps(document).encode()
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"}, method=method)
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)
    except urllib.error.URLError as error:
        sys.exit(f"{method} {url} failed: {error}")
