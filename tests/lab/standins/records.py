"""The plain data that crosses the control API."""

from dataclasses import dataclass, field
from typing import Any, Literal

from . import lab

Json = dict[str, Any]
Service = Literal["sts", "iam", "eks", "ecr", "bedrock", "kube"]
Action = Literal["error", "hang", "delay", "drop", "hold", "reply"]
PushFault = Literal["error-detail", "bare-error", "end-early", "stall"]


@dataclass
class Call:
    service: str
    operation: str
    write: bool
    path: str
    params: Json
    time: float
    region: str = ""
    # None while there is no answer. After `drop` or `hold`: the answer that was kept back.
    status: int | None = None
    fault: Action | None = None
    # What the caller was told, if its policy did not allow the call.
    denial: str | None = None

    @property
    def signature(self) -> str:
        """The operation, with the query that tells a list from a watch, or a patch from an apply."""
        query = "&".join(f"{name}={value}" for name, value in sorted(self.params.items()))
        return f"{self.operation}?{query}" if self.service == "kube" and query else self.operation


@dataclass
class Rule:
    """Which calls fail, and how. A filter left at None matches every call."""

    action: Action
    service: Service | None = None
    operation: str | None = None
    write: bool | None = None
    nth: int | None = None
    sticky: bool = False
    times: int | None = None
    status: int = 500
    code: str | None = None
    message: str = "The lab played a fault."
    seconds: float = 0.0
    signature: str | None = None
    after_write: bool = False
    once_each: bool = False
    body: Json | None = None


@dataclass
class Cluster:
    name: str
    endpoint: str = lab.API_SERVER
    status: str = "ACTIVE"
    version: str = "1.36"
    # None leaves computeConfig out, as on a cluster that never had Auto Mode.
    auto_mode: bool | None = True
    ip_family: str = "ipv4"
    # By name, the DescribeAddon fields that differ from an ACTIVE add-on with no settings.
    addons: dict[str, Json] = field(default_factory=dict)


@dataclass
class ModelRequest:
    time: float
    # The role's name, or a provider's name with "-api-key"; empty for an unknown caller.
    role: str
    namespace: str
    model: str
    tools: list[str]
    system: str
    messages: list[Json]
    status: int = 200


@dataclass
class StoredImages:
    """What the registry holds under the name of a repository that ECR has, or once had."""

    repository: str
    resource_tags: dict[str, str]
    digests: list[str]
