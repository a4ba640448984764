"""Reads and deletes manifests in the lab's real image registry."""

import json
from dataclasses import dataclass, field

import aiohttp

from . import lab

_ACCEPT = {
    "Accept": "application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json"
}


@dataclass
class Image:
    digest: str
    media_type: str
    size: int
    children: list[str]
    tags: list[str] = field(default_factory=list)


class Registry:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self._http = http

    async def image(self, repository: str, reference: str) -> Image | None:
        url = f"{lab.REGISTRY_URL}/v2/{repository}/manifests/{reference}"
        async with self._http.get(url, headers=_ACCEPT) as response:
            if response.status == 404:
                return None
            response.raise_for_status()
            manifest = json.loads(await response.read())
        return Image(
            digest=response.headers["Docker-Content-Digest"],
            media_type=response.content_type,
            size=sum(layer["size"] for layer in manifest.get("layers", [])),
            children=[child["digest"] for child in manifest.get("manifests", [])],
        )

    async def images(self, repository: str) -> list[Image]:
        """The tagged ones: the registry has no way to list the others."""
        async with self._http.get(f"{lab.REGISTRY_URL}/v2/{repository}/tags/list") as response:
            if response.status == 404:
                return []
            response.raise_for_status()
            tags = (await response.json())["tags"] or []
        found: dict[str, Image] = {}
        for tag in sorted(tags):
            if image := await self.image(repository, tag):
                found.setdefault(image.digest, image).tags.append(tag)
        return list(found.values())

    async def delete(self, repository: str, image: Image) -> None:
        for digest in (image.digest, *image.children):
            url = f"{lab.REGISTRY_URL}/v2/{repository}/manifests/{digest}"
            async with self._http.delete(url) as response:
                if response.status != 404:
                    response.raise_for_status()
