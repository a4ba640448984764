"""Checks an EKS bearer token as the cluster's authenticator and STS would between them."""

import base64
import hashlib
import hmac
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from urllib.parse import SplitResult, parse_qsl, quote, urlsplit

from . import lab

_PREFIX = "k8s-aws-v1."
_REQUIRED = {
    "Action",
    "Version",
    "X-Amz-Algorithm",
    "X-Amz-Credential",
    "X-Amz-Date",
    "X-Amz-Expires",
    "X-Amz-SignedHeaders",
    "X-Amz-Signature",
}


class InvalidToken(Exception):
    pass


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise InvalidToken(complaint)


def _url(token: str) -> SplitResult:
    encoded = token.removeprefix(_PREFIX)
    _require(token.startswith(_PREFIX), "not an EKS token")
    _require(re.fullmatch(r"[A-Za-z0-9_-]+", encoded), "not unpadded URL-safe base64")
    try:
        return urlsplit(base64.urlsafe_b64decode(encoded + "==").decode())
    except ValueError as error:
        raise InvalidToken("not an encoded URL") from error


def claimed_key(token: str) -> str:
    """The access key that a token names, unchecked; empty for any other kind of token."""
    try:
        return dict(parse_qsl(_url(token).query)).get("X-Amz-Credential", "").partition("/")[0]
    except InvalidToken:
        return ""


def _sts_hosts(region: str) -> list[str]:
    if region.startswith("cn-"):
        return [f"sts.{region}.amazonaws.com.cn"]
    if region.startswith("eusc-"):
        return [f"sts.{region}.amazonaws.eu"]
    regional = [f"sts.{region}.amazonaws.com", f"sts-fips.{region}.amazonaws.com", f"sts.{region}.api.aws"]
    return [*regional, "sts.amazonaws.com"] if region == "us-east-1" else regional


def _signature(host: str, query: dict[str, str], cluster: str) -> str:
    signed = sorted((key, value) for key, value in query.items() if key != "X-Amz-Signature")
    canonical = [
        "GET",
        "/",
        "&".join(f"{key}={quote(value, safe='')}" for key, value in signed),
        f"host:{host}\nx-k8s-aws-id:{cluster}\n",
        query["X-Amz-SignedHeaders"],
        hashlib.sha256(b"").hexdigest(),
    ]
    scope = query["X-Amz-Credential"].partition("/")[2]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{lab.SECRET_KEY}".encode()
    for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{query['X-Amz-Date']}\n{scope}\n{digest}"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


def verify(token: str, clusters: Iterable[str]) -> str:
    """Returns the access key, or raises InvalidToken with the rule that was broken."""
    _require(len(token) <= 4096, "longer than 4096 bytes")
    url = _url(token)
    pairs = parse_qsl(url.query, keep_blank_values=True)
    query = dict(pairs)
    _require(url.scheme == "https" and url.path == "/", "not an HTTPS URL with the path /")
    _require(len(pairs) == len(query), "a query key is repeated")
    _require(query.keys() - {"X-Amz-Security-Token"} == _REQUIRED, "a query key is missing or unknown")
    _require((query["Action"], query["Version"]) == ("GetCallerIdentity", "2011-06-15"), "wrong action")
    _require(query["X-Amz-Algorithm"] == "AWS4-HMAC-SHA256", "wrong algorithm")
    _require(query["X-Amz-SignedHeaders"] == "host;x-k8s-aws-id", "must sign host and x-k8s-aws-id alone")
    _require(query["X-Amz-Expires"].isdecimal() and int(query["X-Amz-Expires"]) <= 900, "bad expiry")

    try:
        signed_at = datetime.strptime(query["X-Amz-Date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
    except ValueError as error:
        raise InvalidToken("bad date") from error
    _require(abs(datetime.now(UTC) - signed_at) <= timedelta(minutes=15), "not signed within 15 minutes")

    scope = re.fullmatch(rf"([^/]+)/{signed_at:%Y%m%d}/([^/]+)/sts/aws4_request", query["X-Amz-Credential"])
    if scope is None:
        raise InvalidToken("bad credential scope")
    _require(url.netloc in _sts_hosts(scope[2]), f"{url.netloc} is not an STS host of {scope[2]}")
    _require(
        any(_signature(url.netloc, query, name) == query["X-Amz-Signature"] for name in clusters),
        "the signature fits no cluster",
    )
    return scope[1]
