"""What state an install is in, as seen from outside bh."""

import base64
import hashlib
import json
import secrets
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from standins.control import Control, Rule

from .install import Install, Result
from .mcp import Mcp
from .shell import eventually, kubectl

T = TypeVar("T")

FRONT = "lab-front"
WARM = "agents.x-k8s.io/warm-pool-sandbox"
OUR_KINDS = "serviceaccounts,roles,rolebindings,secrets,sandboxtemplates,sandboxwarmpools,deployments"


def fresh_key(*rules: Rule) -> Control:
    """An operator with a call log and faults of their own."""
    control = Control(f"AKIARUN{secrets.token_hex(6).upper()}0")
    for rule in rules:
        control.add_rule(rule)
    return control


def attempt(
    install: Install, *arguments: str, rules: Iterable[Rule] = (), code: int | None = 0, **settings: str
) -> tuple[Result, list[str]]:
    """One run under these faults, and the writes that it sent."""
    control = fresh_key(*rules)
    result = install.bh(*arguments, code=code, AWS_ACCESS_KEY_ID=control.key, **settings)
    return result, [call.operation for call in control.writes()]


def without_writes(
    install: Install, *arguments: str, rules: Iterable[Rule] = (), code: int = 0, **settings: str
) -> Result:
    """A run that must send no write. One that it does send is refused, so a shared install survives."""
    guarded = [*rules, Rule("error", write=True, status=403)]
    result, writes = attempt(install, *arguments, rules=guarded, code=None, **settings)
    assert writes == [], result.err
    return result.expect(code)


def states(report: Result) -> dict[str, str]:
    return {each["resource"]: each["state"] for each in report.json["resources"]}


def token(install: Install) -> bytes:
    return base64.b64decode(install.get("secret", "hands-token")["data"]["token"])


def token_flag(install: Install) -> str:
    return f"--auth-token-sha256={hashlib.sha256(token(install)).hexdigest()}"


def unclaimed_pods(install: Install) -> list[Any]:
    """The warm pods, and those that have been replaced but have not stopped yet."""
    return list(install.get("pods", "-l", WARM)["items"])


def warm_pods(install: Install) -> list[Any]:
    return [pod for pod in unclaimed_pods(install) if "deletionTimestamp" not in pod["metadata"]]


def brain_pod(install: Install) -> Any:
    pods = install.get("pods", "-l", "app=brain")["items"]
    [pod] = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    return pod


def association(install: Install) -> Any:
    eks, cluster = install.aws("eks"), install.environment()["CLUSTER_NAME"]
    [found] = eks.list_pod_identity_associations(clusterName=cluster, namespace=install.namespace)[
        "associations"
    ]
    place = {"clusterName": cluster, "associationId": found["associationId"]}
    return eks.describe_pod_identity_association(**place)["association"]


def role_policy(install: Install) -> Any:
    answer = install.aws("iam").get_role_policy(RoleName=install.role, PolicyName="bedrock-invoke")
    return answer["PolicyDocument"]


def patch(install: Install, target: str, change: dict[str, Any]) -> None:
    install.kubectl("patch", target, "--type=merge", "--patch", json.dumps(change))


def namespace_exists(install: Install) -> bool:
    return bool(kubectl("get", "namespace", install.namespace, "--ignore-not-found"))


def assert_healthy(install: Install) -> None:
    """Nothing has drifted, the brain has its role, and its token opens a confined warm pod."""
    report = install.bh("status", "--output", "json")
    assert set(states(report).values()) == {"present"}, report.out
    assert association(install)["roleArn"].endswith(f"/{install.role}")
    assert role_policy(install)["Statement"]
    assert "eks-pod-identity-token" in [volume["name"] for volume in brain_pod(install)["spec"]["volumes"]]
    flag = token_flag(install)
    assert {flag in pod["spec"]["containers"][0]["command"] for pod in unclaimed_pods(install)} == {True}
    eventually("the hands' network policy", lambda: install.get("networkpolicies")["items"])
    with Mcp.in_brain(install) as mcp:
        claim = mcp.create()
        assert mcp.execute(claim, "echo $((6 * 7))")["stdout"] == "42\n"
        mcp.call("delete_sandbox", sandbox_claim_name=claim)


def assert_cleans_up(install: Install) -> None:
    install.bh("cleanup", "--yes")
    assert install.leftovers() == []
    assert not namespace_exists(install)


def in_threads(job: Callable[[T], object], cases: Iterable[T], threads: int = 4) -> None:
    """Runs every case, and reports all that fail."""
    with ThreadPoolExecutor(threads) as pool:
        futures = [(case, pool.submit(job, case)) for case in cases]
    assert futures, "there are no cases"
    failures = [f"{case}: {future.exception()!r}" for case, future in futures if future.exception()]
    assert not failures, "\n\n".join(failures).replace("\\n", "\n")
