"""Makes requests as a program in a sandbox would, and then reads where a credential could have been left.

It takes one JSON request and prints one JSON answer. bh searches the texts, so no credential comes here.
"""

from __future__ import annotations

import contextlib
import glob
import http.client
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote, urlsplit

SECONDS = 20
MAX_TEXT_BYTES = 16_000
MAX_ANSWERS_BYTES = 32_000
MAX_TOTAL_CHARS = 200_000

proxy = urlsplit(os.environ["HTTPS_PROXY"]).netloc
texts: dict[str, str] = {}


def ask(request: dict[str, str], mark: str, max_bytes: int) -> dict[str, Any]:
    origin, path = urlsplit(request["origin"]), quote(request["path"], safe="/@")
    link: http.client.HTTPConnection
    if origin.scheme == "https":
        link = http.client.HTTPSConnection(proxy, timeout=SECONDS)
        link.set_tunnel(origin.netloc)
    else:
        link, path = http.client.HTTPConnection(proxy, timeout=SECONDS), request["origin"] + path
    try:
        link.request(request["method"], path)
        response = link.getresponse()
        body = response.read(max_bytes).decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        # Python keeps nothing of a refused CONNECT but its status.
        return {"refused" if "Tunnel connection failed: 403" in str(error) else "failed": str(error)}
    texts[f"the answer to {request['method']} {request['origin']}"] = f"{response.headers}{body}"
    if verdict := response.getheader(mark):
        return {verdict: body.splitlines()[0].removeprefix("bh: ")}
    return {"answered": response.status}


def read_surroundings() -> None:
    texts["a command's environment"] = "\n".join(f"{name}={value}" for name, value in os.environ.items())
    paths = [
        os.path.join(folder, name) for folder, _, names in os.walk(os.path.expanduser("~")) for name in names
    ]
    paths += glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline")
    for path in filter(os.path.isfile, paths):
        # Another process may end, or remove its file.
        with contextlib.suppress(OSError), open(path, "rb") as file:
            content = file.read(MAX_TEXT_BYTES)
            text = content.decode(errors="replace").replace("\0", "\n").rstrip()
            if not content.startswith(b"\x7fELF") and text not in texts.values():
                texts[path] = text


def gateway(asked: dict[str, Any]) -> dict[str, Any]:
    def answer(request: dict[str, str]) -> dict[str, Any]:
        return {
            "request": request,
            "outcome": ask(request, asked["mark"], MAX_ANSWERS_BYTES // len(asked["requests"])),
        }

    with ThreadPoolExecutor(16) as threads:
        answers = list(threads.map(answer, asked["requests"]))
    read_surroundings()
    kept, room = {}, MAX_TOTAL_CHARS
    for place, text in texts.items():
        if (length := len(json.dumps(text))) <= room:
            kept[place] = text
            room -= length
    return {"answers": answers, "texts": kept, "is_cut": len(kept) < len(texts)}


if __name__ == "__main__":
    print(json.dumps(gateway(json.loads(sys.argv[1]))))
