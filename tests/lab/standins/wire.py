"""AWS requests, errors and pages as they look on the wire."""

import re
import uuid
from dataclasses import dataclass
from typing import TypeVar
from xml.sax.saxutils import escape

from aiohttp import web

from . import lab
from .callers import Caller
from .records import Json

T = TypeVar("T")
QUERY_SERVICES = {
    "iam": "https://iam.amazonaws.com/doc/2010-05-08/",
    "sts": "https://sts.amazonaws.com/doc/2011-06-15/",
}


class AwsError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.status = status
        self.code = code
        self.message = message


@dataclass(frozen=True)
class Scope:
    """The credential scope of a SigV4 signature."""

    key: str
    region: str
    service: str

    @staticmethod
    def parse(authorization: str) -> "Scope | None":
        found = re.search(r"Credential=([^/]+)/\d{8}/([^/]+)/([^/]+)/aws4_request", authorization)
        return Scope(*found.groups()) if found else None


@dataclass
class AwsRequest:
    scope: Scope
    caller: Caller
    operation: str
    params: Json

    def page(self, items: list[T], token: str | None, limit: int | str | None) -> tuple[list[T], str | None]:
        """One page of the items, and the token of the next."""
        if token and not re.fullmatch(r"page-\d+", token):
            raise AwsError(400, "InvalidParameterException", "The pagination token is not valid.")
        start = int(token.removeprefix("page-")) if token else 0
        size = int(limit or 100)
        end = start + min(size, self.caller.page_size or size)
        return items[start:end], f"page-{end}" if end < len(items) else None

    def json_page(self, name: str, items: list[T]) -> Json:
        page, token = self.page(items, self.params.get("nextToken"), self.params.get("maxResults"))
        return {name: page, "nextToken": token} if token else {name: page}


def partition(region: str) -> str:
    for prefix, name in (("cn-", "aws-cn"), ("us-gov-", "aws-us-gov"), ("eusc-", "aws-eusc")):
        if region.startswith(prefix):
            return name
    return "aws"


def arn(service: str, region: str, resource: str) -> str:
    shown_region = "" if service in QUERY_SERVICES else region
    return f"arn:{partition(region)}:{service}:{shown_region}:{lab.ACCOUNT}:{resource}"


def xml_response(body: str, status: int = 200) -> web.Response:
    return web.Response(status=status, text=body, content_type="text/xml")


def query_result(request: AwsRequest, inner: str) -> web.Response:
    name = request.operation
    return xml_response(
        f'<{name}Response xmlns="{QUERY_SERVICES[request.scope.service]}">'
        f"<{name}Result>{inner}</{name}Result>"
        f"<ResponseMetadata><RequestId>{uuid.uuid4()}</RequestId></ResponseMetadata></{name}Response>"
    )


def ecr_response(body: Json, status: int = 200) -> web.Response:
    return web.json_response(body, status=status, content_type="application/x-amz-json-1.1")


def error_response(service: str, error: AwsError) -> web.Response:
    if service in QUERY_SERVICES:
        side = "Sender" if error.status < 500 else "Receiver"
        return xml_response(
            f'<ErrorResponse xmlns="{QUERY_SERVICES[service]}"><Error><Type>{side}</Type>'
            f"<Code>{escape(error.code)}</Code><Message>{escape(error.message)}</Message></Error>"
            f"<RequestId>{uuid.uuid4()}</RequestId></ErrorResponse>",
            error.status,
        )
    if service == "ecr":
        return ecr_response({"__type": error.code, "message": error.message}, error.status)
    return web.json_response(
        {"message": error.message}, status=error.status, headers={"x-amzn-ErrorType": error.code}
    )


def usual_code(service: str, status: int) -> str:
    """The code that the service sends with a status, for a rule that names none."""
    query = service in QUERY_SERVICES
    if status in (401, 403):
        return "AccessDenied" if query else "AccessDeniedException"
    if status == 404:
        return "NoSuchEntity" if query else "ResourceNotFoundException"
    if status == 429:
        return "Throttling" if query else "ThrottlingException"
    if status < 500:
        return "ValidationError" if query else "ValidationException"
    codes = {"iam": "ServiceFailure", "sts": "InternalFailure", "bedrock": "InternalServerException"}
    return codes.get(service, "ServerException")
