"""STS: who an access key is."""

from xml.sax.saxutils import escape

from aiohttp import web

from . import lab
from .wire import AwsError, AwsRequest, arn, query_result


def caller_arn(request: AwsRequest) -> str:
    scope, role = request.scope, request.caller.assumed_role
    if role:
        return arn("sts", scope.region, f"assumed-role/{role}/{scope.key}")
    return arn("iam", scope.region, f"user/{scope.key}")


async def handle(request: AwsRequest) -> web.Response:
    if request.operation != "GetCallerIdentity":
        raise AwsError(400, "InvalidAction", f"The lab's STS has no {request.operation}.")
    return query_result(
        request,
        f"<Arn>{escape(caller_arn(request))}</Arn><UserId>AIDALABOPERATOR000000</UserId>"
        f"<Account>{lab.ACCOUNT}</Account>",
    )
