"""Runs ministack, which stores IAM and ECR, and calls it."""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator
from pathlib import Path
from xml.etree import ElementTree

import aiohttp

from . import lab
from .records import Json
from .wire import AwsError

PORT = 14566
URL = f"http://127.0.0.1:{PORT}/"
# There is one registry, so all regions share one store, and the front rewrites the ARNs.
REGION = "us-east-1"


@contextlib.asynccontextmanager
async def running() -> AsyncIterator[asyncio.subprocess.Process]:
    home = lab.state_dir() / "ministack"
    home.mkdir(exist_ok=True)
    process = await asyncio.create_subprocess_exec(
        Path(os.environ["LAB_CACHE"]) / "ministack/bin/ministack",
        cwd=home,
        env={
            "HOME": str(home),
            "TMPDIR": str(home),
            "BIND_HOST": "127.0.0.1",
            "GATEWAY_PORT": str(PORT),
            "MINISTACK_ACCOUNT_ID": lab.ACCOUNT,
            "LOG_LEVEL": "WARNING",
            "SFTP_ENABLED": "0",
            "IOT_MTLS_ENABLED": "0",
            "AWS_EC2_METADATA_DISABLED": "true",
            # It starts and reaps containers on any Docker daemon that it finds.
            "DOCKER_HOST": f"unix://{home}/no-docker.sock",
        },
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


def _signed_for(service: str) -> dict[str, str]:
    scope = f"front/20260101/{REGION}/{service}/aws4_request"
    return {"Authorization": f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0"}


class Ministack:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self._http = http

    async def wait_until_up(self) -> None:
        async with asyncio.timeout(60):
            while True:
                with contextlib.suppress(aiohttp.ClientConnectionError):
                    await self.iam("ListRoles")
                    return
                await asyncio.sleep(0.1)

    async def iam(self, action: str, **params: str) -> ElementTree.Element:
        """The answer, with XML namespaces taken off the tags."""
        form = {**params, "Action": action, "Version": "2010-05-08"}
        async with self._http.post(URL, data=form, headers=_signed_for("iam")) as response:
            root = ElementTree.fromstring(await response.read())
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        if not response.ok:
            raise AwsError(response.status, root.findtext(".//Code", ""), root.findtext(".//Message", ""))
        return root

    async def ecr(self, operation: str, params: Json) -> Json:
        headers = {
            **_signed_for("ecr"),
            "X-Amz-Target": f"AmazonEC2ContainerRegistry_V20150921.{operation}",
            "Content-Type": "application/x-amz-json-1.1",
        }
        async with self._http.post(URL, data=json.dumps(params), headers=headers) as response:
            body: Json = json.loads(await response.read())
        if not response.ok:
            raise AwsError(response.status, body["__type"], body["message"])
        return body
