"""Calls the model as an agent would, and prints each answer with all that the agent can see.

No call has a message, so one that reaches the provider costs nothing.
"""

import http.client
import json
import os
import sys
import urllib.parse
from typing import Any

SECONDS = 20
MAX_REASON_BYTES = 600


def send(call: dict[str, Any], mark: str) -> dict[str, Any]:
    model = call["kind"].get("model", os.environ["BH_MODEL"])
    path = call["path"].replace("MODEL", urllib.parse.quote(model, safe=""))
    body: dict[str, Any] = {} if "MODEL" in call["path"] else {"model": model}
    if call["kind"]["asks_for"] == "web_search":
        body["tools"] = [{"type": "web_search"}]
    address = urllib.parse.urlsplit(os.environ["BH_MCP_URL"]).netloc
    connection = http.client.HTTPConnection(address, timeout=SECONDS)
    try:
        connection.request("POST", path, json.dumps(body), {"content-type": "application/json"})
        response = connection.getresponse()
        reason = response.read(MAX_REASON_BYTES).decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        return {"failed": repr(error)}
    finally:
        connection.close()
    verdict = response.getheader(mark)
    return {verdict: reason} if verdict else {"answered": response.status}


def main() -> None:
    request = json.loads(sys.argv[1])
    answers = [{"call": call, "outcome": send(call, request["mark"])} for call in request["calls"]]
    print(json.dumps({"answers": answers, "environment": dict(os.environ)}))


main()
