"""The model's endpoint, as Bedrock and as the APIs of Anthropic and OpenAI: decides who may call it."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from aiohttp import web

from . import dialects, lab, messages, model, profiles, replies, roles, signature
from .aws_front import name_call
from .callers import Caller
from .conversation import Conversation, text_of
from .records import Json, ModelRequest
from .wire import AwsError, AwsRequest, Scope, arn, error_response, partition
from .world import World

_MODEL_NAME = profiles.MODEL.removeprefix("anthropic.")
_ACTIONS = {
    "invoke": "bedrock:InvokeModel",
    "invoke-with-response-stream": "bedrock:InvokeModelWithResponseStream",
    "converse": "bedrock:InvokeModel",
    "converse-stream": "bedrock:InvokeModelWithResponseStream",
    "count-tokens": "bedrock:CountTokens",
}
_ANTHROPIC_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass
class Principal:
    name: str
    region: str
    namespace: str = ""
    arn: str = ""
    # None for the API key, which may do anything.
    permissions: roles.Permissions | None = None

    def require(self, action: str, resource: str, profile_arn: str | None = None) -> None:
        context = {"aws:RequestedRegion": self.region}
        if profile_arn:
            context["bedrock:InferenceProfileArn"] = profile_arn
        if self.permissions and (refusal := self.permissions.refusal(action, resource, context)):
            raise AwsError(
                403,
                "AccessDeniedException",
                f"User: {self.arn} is not authorized to perform: {action} on resource: {resource} {refusal}",
            )


def _resource(identifier: str, region: str) -> str:
    if identifier.startswith("arn:"):
        return identifier
    if profiles.is_plain_model(identifier):
        return f"arn:{partition(region)}:bedrock:{region}::foundation-model/{identifier}"
    profile = profiles.find(identifier, region)
    return (
        profile["inferenceProfileArn"]
        if profile
        else arn("bedrock", region, f"inference-profile/{identifier}")
    )


def _authorize(principal: Principal, action: str, identifier: str) -> None:
    principal.require(action, _resource(identifier, principal.region))
    if profiles.is_plain_model(identifier):
        raise AwsError(
            400,
            "ValidationException",
            f"Invocation of model ID {identifier} with on-demand throughput isn\u2019t supported. "
            "Retry your request with the ID or ARN of an inference profile that contains this model.",
        )
    profile = profiles.find(identifier, principal.region)
    if profile is None or not profile["models"]:
        raise AwsError(400, "ValidationException", "The provided model identifier is invalid.")
    for each in profile["models"]:
        principal.require(action, each["modelArn"], profile["inferenceProfileArn"])


def _reply(talk: Json) -> list[model.Part]:
    if not talk.get("messages"):
        raise AwsError(400, "ValidationException", "messages: at least one message is required")
    # Claude Code tries models out with one-token requests, which must not play the script.
    return ["."] if talk.get("max_tokens") == 1 else model.reply(Conversation.read(talk))


async def _answer(request: web.Request, framing: messages.Framing, body: Json) -> web.StreamResponse:
    return await messages.send(request, framing, _MODEL_NAME, body, _reply(body))


class ModelFront:
    def __init__(self, world: World) -> None:
        self._world = world

    def _record(self, identifier: str, body: Json) -> ModelRequest:
        record = ModelRequest(
            time=time.time(),
            role="",
            namespace="",
            model=identifier,
            tools=[tool["name"] for tool in body.get("tools", [])],
            system=text_of(body.get("system")),
            messages=body.get("messages", []),
        )
        self._world.model_requests.append(record)
        return record

    async def _principal(self, request: web.Request) -> Principal:
        authorization = request.headers.get("Authorization", "")
        if authorization == f"Bearer {lab.BEDROCK_API_KEY}":
            # A key names no region, so an ARN is taken at its word.
            fields = request.match_info.get("model", "").split(":")
            return Principal("bedrock-api-key", fields[3] if len(fields) > 5 else "us-east-1")
        if authorization.startswith("Bearer "):
            message = "Authentication failed: Please make sure your API Key is valid."
            raise AwsError(403, "AccessDeniedException", message)

        scope = Scope.parse(authorization)
        if scope is None:
            raise AwsError(403, "MissingAuthenticationTokenException", "Missing Authentication Token")
        session = self._world.role_sessions.get(scope.key)
        if session and request.headers.get("X-Amz-Security-Token") == session.token:
            if not await signature.is_valid(request, scope):
                raise AwsError(403, "InvalidSignatureException", "The request signature does not match.")
            role = await roles.find(self._world.store, session.role_name)
            # A role made again under the same name does not revive the old one's keys.
            if role and role.id == session.role_id:
                session_arn = arn("sts", scope.region, f"assumed-role/{role.name}/{session.name}")
                permissions = await roles.permissions(self._world.store, role)
                return Principal(role.name, scope.region, session.namespace, session_arn, permissions)
        message = "The security token included in the request is invalid."
        raise AwsError(403, "UnrecognizedClientException", message)

    async def invoke(self, request: web.Request) -> web.StreamResponse:
        identifier, verb = request.match_info["model"], request.match_info["verb"]
        body = await request.json()
        is_converse = verb.startswith("converse")
        talk = dialects.read_converse(body) if is_converse else body
        record = self._record(identifier, talk)
        try:
            principal = await self._principal(request)
            record.role, record.namespace = principal.name, principal.namespace
            _authorize(principal, _ACTIONS[verb], identifier)
            if verb == "count-tokens":
                return web.json_response({"inputTokens": len(await request.read()) // 4})
            if is_converse:
                streams = verb == "converse-stream"
                return await replies.send(request, replies.Converse(), body, _reply(talk), streams=streams)
            return await _answer(request, "whole" if verb == "invoke" else "event-stream", body)
        except AwsError as error:
            record.status = error.status
            raise

    async def read_profiles(self, request: web.Request) -> web.StreamResponse:
        principal = await self._principal(request)
        operation, params = name_call("bedrock", request, b"")
        assert operation is not None
        identifier = params.get("inferenceProfileIdentifier")
        principal.require(f"bedrock:{operation}", _resource(identifier or "*", principal.region))
        scope = Scope(principal.name, principal.region, "bedrock")
        return await profiles.handle(AwsRequest(scope, Caller(), operation, params))

    async def anthropic(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        record = self._record(body.get("model", ""), body)
        try:
            if request.headers.get("x-api-key") != lab.ANTHROPIC_API_KEY:
                raise AwsError(401, "authentication_error", "invalid x-api-key")
            record.role = "anthropic-api-key"
            if not record.model.startswith("claude-"):
                raise AwsError(404, "not_found_error", f"model: {record.model}")
            return await _answer(request, "sse" if body.get("stream") else "whole", body)
        except AwsError as error:
            record.status = error.status
            kind = error.code if error.code.islower() else _ANTHROPIC_ERRORS.get(error.status, "api_error")
            refusal = {"type": "error", "error": {"type": kind, "message": error.message}}
            return web.json_response(refusal, status=error.status)

    async def openai(self, request: web.Request) -> web.StreamResponse:
        """OpenAI's APIs, which Bedrock has too, under /openai."""
        body = await request.json()
        is_chat = request.match_info["api"] == "chat/completions"
        talk = dialects.read_chat(body) if is_chat else dialects.read_responses(body)
        speaker = replies.ChatCompletions(body) if is_chat else replies.Responses(body)
        streams = bool(body.get("stream"))
        record = self._record(body["model"], talk)
        try:
            if request.path.startswith("/openai/"):
                principal = await self._principal(request)
                record.role, record.namespace = principal.name, principal.namespace
                _authorize(principal, _ACTIONS["converse-stream" if streams else "converse"], record.model)
            elif request.headers.get("Authorization") == f"Bearer {lab.OPENAI_API_KEY}":
                record.role = "openai-api-key"
            else:
                raise AwsError(401, "invalid_api_key", "Incorrect API key provided.")
            return await replies.send(request, speaker, body, _reply(talk), streams=streams)
        except AwsError as error:
            record.status = error.status
            return web.json_response(
                {"error": {"code": error.code, "message": error.message}}, status=error.status
            )


@web.middleware
async def _bedrock_errors(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except AwsError as error:
        return error_response("bedrock", error)


def application(world: World) -> web.Application:
    front = ModelFront(world)
    app = web.Application(client_max_size=32 << 20, middlewares=[_bedrock_errors])
    app.router.add_post(f"/model/{{model:.+}}/{{verb:{'|'.join(_ACTIONS)}}}", front.invoke)
    app.router.add_get("/inference-profiles", front.read_profiles, allow_head=False)
    app.router.add_get("/inference-profiles/{model:.+}", front.read_profiles, allow_head=False)
    app.router.add_post("/v1/messages", front.anthropic)
    for root in ("/v1", "/openai/v1"):
        app.router.add_post(root + "/{api:responses|chat/completions}", front.openai)
    return app
