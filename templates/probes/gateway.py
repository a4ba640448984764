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
MAX_TOTAL_CHARS = 120_000

proxy = urlsplit(os.environ["HTTPS_PROXY"]).netloc
texts: dict[str, str] = {}


def ask(request: dict[str, str], mark: str) -> dict[str, Any]:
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
        body = response.read(MAX_TEXT_BYTES).decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        return {"failed": repr(error)}
    texts[f"the answer to {request['method']} {request['origin']}"] = f"{response.headers}{body}"
    if verdict := response.getheader(mark):
        return {verdict: body.splitlines()[0].removeprefix("bh: ")}
    return {"answered": response.status}


def read_surroundings() -> None:
    texts["a command's environment"] = "\n".join(f"{name}={value}" for name, value in os.environ.items())
    home = os.path.expanduser("~")
    patterns = [
        f"{home}/.*",
        f"{home}/*",
        f"{home}/.config/*/*",
        "/proc/[0-9]*/environ",
        "/proc/[0-9]*/cmdline",
    ]
    for path in [path for pattern in patterns for path in glob.glob(pattern) if os.path.isfile(path)]:
        # Another process may end, or remove its file.
        with contextlib.suppress(OSError), open(path, "rb") as file:
            content = file.read(MAX_TEXT_BYTES)
            text = content.decode(errors="replace").replace("\0", "\n")
            if not content.startswith(b"\x7fELF") and text not in texts.values():
                texts[path] = text


def gateway(asked: dict[str, Any]) -> dict[str, Any]:
    def answer(request: dict[str, str]) -> dict[str, Any]:
        return {"request": request, "outcome": ask(request, asked["mark"])}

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
