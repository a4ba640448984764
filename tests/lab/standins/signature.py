"""Checks a SigV4 signature with botocore, which shares no code with the signers under test."""

import re

from aiohttp import web
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from . import lab
from .wire import Scope


async def is_valid(request: web.Request, scope: Scope) -> bool:
    found = re.search(r"SignedHeaders=([^,]+), ?Signature=(\w+)", request.headers["Authorization"])
    if found is None:
        return False
    headers = {name: request.headers.get(name, "") for name in found[1].split(";")}
    url = f"https://{request.host}{request.raw_path}"
    signed = AWSRequest(request.method, url, headers, await request.read())
    signed.context["timestamp"] = request.headers.get("X-Amz-Date", "")
    signer = SigV4Auth(Credentials(scope.key, lab.SECRET_KEY), "bedrock", scope.region)
    text = signer.string_to_sign(signed, signer.canonical_request(signed))
    return bool(signer.signature(text, signed) == found[2])
