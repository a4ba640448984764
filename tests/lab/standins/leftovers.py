"""Lists what an install has left behind: python -m standins.leftovers [NAMESPACE]."""

import argparse
import functools
import json
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import boto3
from botocore.exceptions import ClientError

from . import lab
from .control import Control
from .records import Json

_LABEL = "app.kubernetes.io/managed-by=brain-and-hands"
# A fixed list, because discovery fails while a test keeps an aggregated API broken.
_KINDS = (
    "namespaces,clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,secrets,configmaps,"
    "services,pods,persistentvolumeclaims,resourcequotas,limitranges,deployments,jobs,networkpolicies,"
    "sandboxes,sandboxclaims,sandboxtemplates,sandboxwarmpools"
)

Tagged = Iterator[tuple[str, dict[str, str]]]


@functools.cache
def _client(service: str) -> Any:
    # A key of its own keeps these reads out of a test's call log and away from its faults.
    session: Any = boto3.Session("leftovers", lab.SECRET_KEY, region_name="us-east-1")
    return session.client(service, endpoint_url=f"http://{lab.HOST}:{lab.AWS_PORT}")


def _read(client: Any, operation: str, query: str, **params: Any) -> list[Any]:
    """What the query finds in the answer; nothing if another test has just deleted the resource."""
    try:
        if client.can_paginate(operation):
            return list(client.get_paginator(operation).paginate(**params).search(query))
        found = getattr(client, operation)(**params)[query]
    except ClientError as error:
        if error.response["Error"]["Code"] != "RepositoryNotFoundException":
            raise
        return []
    return found if isinstance(found, list) else [found]


def _tags(pairs: list[Json]) -> dict[str, str]:
    return {pair["Key"]: pair["Value"] for pair in pairs}


def _aws_resources() -> Tagged:
    # A run of the suite piles up hundreds of roles and associations, too many to ask for one by one.
    yield from Control().role_and_association_tags().items()
    ecr = _client("ecr")
    for repository in _read(ecr, "describe_repositories", "repositories[]"):
        tags = _read(ecr, "list_tags_for_resource", "tags", resourceArn=repository["repositoryArn"])
        yield f"repository {repository['repositoryName']}", _tags(tags)
    for stored in Control().stored_images():
        for digest in stored.digests:
            yield f"manifest {stored.repository}@{digest}", stored.resource_tags


def aws_leftovers(namespace: str | None = None) -> list[str]:
    return [
        name
        for name, tags in _aws_resources()
        if tags.get("ManagedBy") == "brain-and-hands"
        and (namespace is None or tags.get("brain-and-hands/install", "").endswith(f"/{namespace}"))
    ]


def kube_leftovers(namespace: str | None = None) -> list[str]:
    scope = f"--namespace={namespace}" if namespace else "--all-namespaces"
    command = ["kubectl", "get", _KINDS, scope, "--selector", _LABEL, "--output", "json"]
    listing = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120).stdout
    found = []
    for item in json.loads(listing)["items"]:
        kind, name = item["kind"], item["metadata"]["name"]
        inside = item["metadata"].get("namespace")
        if namespace in (None, name if kind == "Namespace" else inside):
            found.append(f"{kind} {inside}/{name}" if inside else f"{kind} {name}")
    return found


def leftovers(namespace: str | None = None) -> list[str]:
    """One line for each thing of ours, or of the install in that namespace, that still exists."""
    return aws_leftovers(namespace) + kube_leftovers(namespace)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("namespace", nargs="?")
    found = leftovers(parser.parse_args().namespace)
    print("\n".join(f"left behind: {line}" for line in found) or "Nothing is left behind.")
    sys.exit(1 if found else 0)


if __name__ == "__main__":
    main()
