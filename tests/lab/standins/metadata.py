"""An instance metadata endpoint (IMDSv2) that has no role until a test gives it one."""

from aiohttp import web

from . import lab
from .world import World

_TOKEN = "lab-metadata-token"
_ROLES = "/latest/meta-data/iam/security-credentials"


def application(world: World) -> web.Application:
    async def token(request: web.Request) -> web.Response:
        lifetime = request.headers.get("X-aws-ec2-metadata-token-ttl-seconds", "")
        if not (lifetime.isdecimal() and 1 <= int(lifetime) <= 21600):
            raise web.HTTPBadRequest
        return web.Response(text=_TOKEN, headers={"X-aws-ec2-metadata-token-ttl-seconds": lifetime})

    async def read(request: web.Request) -> web.Response:
        if request.headers.get("X-aws-ec2-metadata-token") != _TOKEN:
            raise web.HTTPUnauthorized
        role, path = world.metadata_role, request.path.rstrip("/")
        if role and path == "/latest/meta-data/iam":
            return web.Response(text="security-credentials/")
        if role and path == _ROLES:
            return web.Response(text=role)
        if role and path == f"{_ROLES}/{role}":
            keys = {"AccessKeyId": "ASIALABNODE", "SecretAccessKey": lab.SECRET_KEY, "Token": "lab-node"}
            return web.json_response({"Code": "Success", **keys, "Expiration": "2099-01-01T00:00:00Z"})
        raise web.HTTPNotFound

    app = web.Application()
    app.router.add_put("/latest/api/token", token)
    app.router.add_get("/{path:.*}", read)
    return app
