"""Small packages for pip and npm, made from nothing."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile
from pathlib import Path
from typing import Any

VERSION = "1.0.0"


def write_wheel(folder: Path, name: str, files: dict[str, bytes], requires: list[str]) -> None:
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {VERSION}"]
    metadata += [f"Requires-Dist: {other}" for other in requires]
    about = {
        "METADATA": "\n".join(metadata),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-{VERSION}-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        for path, content in files.items():
            wheel.writestr(f"{name}/{path}", content)
        for path, text in about.items():
            wheel.writestr(f"{name}-{VERSION}.dist-info/{path}", text)


def npm_publication(name: str, code: str, requires: list[str]) -> dict[str, Any]:
    """The document that `npm publish` sends to a registry."""
    manifest = {"name": name, "version": VERSION, "dependencies": dict.fromkeys(requires, VERSION)}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, text in {"package.json": json.dumps(manifest), "index.js": code}.items():
            member = tarfile.TarInfo(f"package/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    data = packed.getvalue()
    file = f"{name.split('/')[-1]}-{VERSION}.tgz"
    dist = {
        "tarball": f"http://localhost/{name}/-/{file}",
        "shasum": hashlib.sha1(data).hexdigest(),
        "integrity": f"sha512-{base64.b64encode(hashlib.sha512(data).digest()).decode()}",
    }
    return {
        "name": name,
        "dist-tags": {"latest": VERSION},
        "versions": {VERSION: {**manifest, "dist": dist}},
        "_attachments": {file: {"data": base64.b64encode(data).decode(), "length": len(data)}},
    }
