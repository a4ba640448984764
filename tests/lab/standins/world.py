"""The state that the listeners share."""

from collections import defaultdict, deque
from dataclasses import dataclass

import aiohttp

from .callers import Caller
from .ecr import Ecr
from .eks import Eks
from .iam import Iam
from .ministack import Ministack
from .records import ModelRequest, PushFault
from .registry import Registry


@dataclass
class RoleSession:
    """Keys that the credentials endpoint gave to a pod."""

    role_name: str
    role_id: str
    name: str
    namespace: str
    token: str


class World:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self.http = http
        self.store = Ministack(http)
        self.iam = Iam(self.store)
        self.eks = Eks(self.store)
        self.ecr = Ecr(self.store, Registry(http))
        self.callers: defaultdict[str, Caller] = defaultdict(Caller)
        self.role_sessions: dict[str, RoleSession] = {}
        self.model_requests: deque[ModelRequest] = deque(maxlen=5000)
        self.admission_lag: dict[str, float] = {}
        self.push_faults: dict[str, PushFault] = {}
        self.metadata_role: str | None = None
