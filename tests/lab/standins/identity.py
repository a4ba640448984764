"""Pod Identity's admission webhook and credentials endpoint, and the EKS token webhook."""

import base64
import json
import logging
import secrets
import time
from datetime import UTC, datetime, timedelta

from aiohttp import web

from . import eks_token, lab, roles
from .eks import Association
from .records import Json
from .wire import arn
from .world import RoleSession, World

_VOLUME = "eks-pod-identity-token"
_MOUNT = "/var/run/secrets/pods.eks.amazonaws.com/serviceaccount"
_VARIABLES = {
    "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"https://{lab.HOST}:{lab.IDENTITY_PORT}/v1/credentials",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": f"{_MOUNT}/{_VOLUME}",
}


def _injection(spec: Json) -> list[Json]:
    """The JSON patch that wires a pod to the credentials endpoint."""
    patch = []

    def extend(parent: Json, path: str, key: str, additions: list[Json]) -> None:
        present = parent.get(key) or []
        names = {item["name"] for item in present}
        value = present + [item for item in additions if item["name"] not in names]
        patch.append({"op": "add", "path": f"{path}/{key}", "value": value})

    source = {"audience": roles.POD_PRINCIPAL, "expirationSeconds": 86400, "path": _VOLUME}
    projected = {"defaultMode": 0o644, "sources": [{"serviceAccountToken": source}]}
    extend(spec, "/spec", "volumes", [{"name": _VOLUME, "projected": projected}])
    for kind in ("initContainers", "containers"):
        for index, container in enumerate(spec.get(kind, [])):
            path = f"/spec/{kind}/{index}"
            extend(container, path, "env", [{"name": k, "value": v} for k, v in _VARIABLES.items()])
            extend(
                container, path, "volumeMounts", [{"name": _VOLUME, "mountPath": _MOUNT, "readOnly": True}]
            )
    return patch


def _trust_context(association: Association) -> dict[str, str]:
    fields = association.fields
    cluster_arn = arn("eks", association.region, f"cluster/{fields['clusterName']}")
    context = {"aws:SourceAccount": lab.ACCOUNT, "aws:SourceArn": cluster_arn}
    if not fields["disableSessionTags"]:
        context |= {
            "aws:RequestTag/eks-cluster-arn": cluster_arn,
            "aws:RequestTag/eks-cluster-name": fields["clusterName"],
            "aws:RequestTag/kubernetes-namespace": fields["namespace"],
            "aws:RequestTag/kubernetes-service-account": fields["serviceAccount"],
        }
    return context


def _refuse(status: int, code: str, message: str) -> web.Response:
    logging.info("refused pod credentials: %s", message)
    return web.Response(status=status, text=f"{code}: {message}\n")


class Identity:
    def __init__(self, world: World) -> None:
        self._world = world
        self._admin = lab.admin_tls()

    async def mutate(self, request: web.Request) -> web.Response:
        review = await request.json()
        asked = review.pop("request")
        namespace, spec = asked["namespace"], asked["object"]["spec"]
        answer = {"uid": asked["uid"], "allowed": True}
        association = self._world.eks.association_for(namespace, spec.get("serviceAccountName") or "default")
        lag = self._world.admission_lag.get(namespace, 0)
        if association and time.time() >= association.fields["createdAt"] + lag:
            patch = base64.b64encode(json.dumps(_injection(spec)).encode()).decode()
            answer |= {"patchType": "JSONPatch", "patch": patch}
        return web.json_response(review | {"response": answer})

    async def authenticate(self, request: web.Request) -> web.Response:
        review = await request.json()
        status: Json
        try:
            key = eks_token.verify(review["spec"]["token"], self._world.eks.clusters)
            status = {"authenticated": True, "user": {"username": f"aws:{key}", "groups": ["system:masters"]}}
        except eks_token.InvalidToken as error:
            logging.info("refused an EKS token: %s", error)
            status = {"authenticated": False, "error": str(error)}
        return web.json_response(
            {"apiVersion": review["apiVersion"], "kind": "TokenReview", "status": status}
        )

    async def _service_account(self, token: str) -> tuple[str, str] | None:
        if not token:
            return None
        async with self._world.http.post(
            f"{lab.API_SERVER}/apis/authentication.k8s.io/v1/tokenreviews",
            json={"spec": {"token": token, "audiences": [roles.POD_PRINCIPAL]}},
            ssl=self._admin,
            raise_for_status=True,
        ) as response:
            status = (await response.json())["status"]
        if not status.get("authenticated") or roles.POD_PRINCIPAL not in status.get("audiences", []):
            return None
        match status["user"]["username"].split(":"):
            case ["system", "serviceaccount", namespace, name]:
                return namespace, name
        return None

    async def credentials(self, request: web.Request) -> web.Response:
        account = await self._service_account(request.headers.get("Authorization", "").strip())
        if account is None:
            return _refuse(400, "InvalidTokenException", "The service account token is not valid.")
        association = self._world.eks.association_for(*account)
        if association is None:
            return _refuse(404, "ResourceNotFoundException", f"No association for {'/'.join(account)}.")
        role_arn = association.fields["roleArn"]
        role = await roles.find(self._world.store, role_arn.rpartition("/")[2])
        if role is None or not role.trusts_pods(_trust_context(association)):
            return _refuse(400, "AccessDeniedException", f"EKS is not allowed to assume {role_arn}.")

        key = "ASIA" + secrets.token_hex(8).upper()
        name = f"eks-{association.fields['clusterName']}-{account[1]}-{secrets.token_hex(4)}"
        session = RoleSession(role.name, role.id, name, account[0], f"lab-session-{secrets.token_hex(16)}")
        self._world.role_sessions[key] = session
        return web.json_response(
            {
                "AccessKeyId": key,
                "SecretAccessKey": lab.SECRET_KEY,
                "Token": session.token,
                "AccountId": lab.ACCOUNT,
                "Expiration": f"{datetime.now(UTC) + timedelta(hours=6):%Y-%m-%dT%H:%M:%SZ}",
            }
        )


def application(world: World) -> web.Application:
    identity = Identity(world)
    app = web.Application(client_max_size=8 << 20)
    app.router.add_post("/mutate", identity.mutate)
    app.router.add_post("/authenticate", identity.authenticate)
    app.router.add_get("/v1/credentials", identity.credentials)
    return app
