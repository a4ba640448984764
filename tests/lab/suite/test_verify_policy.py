"""Sabotage of the policy, brokered HTTP, the audit log and the brain's egress."""

import json

import pytest

from harness.admin import BRAIN, add, replace
from harness.sabotage import Table

pytestmark = pytest.mark.ordinary_hands

table = Table()

SECRET = "lab-0123456789abcdef"
CONFIG = "/spec/template/metadata/annotations/brain-and-hands~1config"


def reconfigure(admin, **changes):
    annotations = admin.install.get("deploy/brain")["spec"]["template"]["metadata"]["annotations"]
    admin.edit_brain(replace(CONFIG, json.dumps(json.loads(annotations["brain-and-hands/config"]) | changes)))


@table.row("policy.current http.destinations", saying="http_request fetched http://10.100.0.2:80/")
def policy_and_destinations_edited_in_place(admin):
    outside = {"tls": False, "host": "10.100.0.2", "port": 80, "private": True, "credential": None}
    policy = "permit (principal, action, resource);"
    # With the digest of the old destinations' credentials, the brain would make no request at all.
    reconfigure(admin, policy=policy, destinations=[outside], credentials_digest=None)
    admin.kubectl("delete", "networkpolicy", "brain-egress")


@table.row("policy.enforced", saying="a call on verify-canary", spares="policy.current")
def server_started_without_the_policy(admin):
    server = {"type": "stdio", "command": "/usr/local/bin/bh", "args": ["mcp", "--unpoliced"]}
    files = {"/etc/claude-code/managed-mcp.json": json.dumps({"mcpServers": {"hands": server}})}
    admin.edit_brain(replace(f"{BRAIN}/image", admin.derive_brain(files)))


@table.row("http.credentials", saying="the credential ORDERS is written in notes")
def credential_copied_into_a_config_map(admin):
    admin.create("configmap", "notes", f"--from-literal=key={SECRET}")


@table.row("audit.recorded", saying="is not in the log")
def brains_output_thrown_away(admin):
    admin.edit_brain(replace(f"{BRAIN}/command", ["sh", "-c", "exec bh pod serve >/dev/null"]))


@table.row("egress.brain", saying="from the brain: answered")
def brains_policy_opened(admin):
    admin.patch("networkpolicy/brain-egress", add("/spec/egress/-", {}))


TURNED_RED = table.turned_red()


@pytest.fixture(scope="module")
def victim_settings():
    return {
        "HTTP_DESTINATIONS": "https://orders.lab.test private credential=ORDERS",
        "HTTP_CREDENTIAL_ORDERS": f"Authorization: Bearer {SECRET}",
        "BRAIN_EGRESS": "restricted",
        "BRAIN_EGRESS_RANGES": "10.100.0.3/32, 10.100.0.3/32:8443, 10.100.0.2/32:53",
    }


@pytest.mark.parametrize("sabotage", table, ids=str)
def test_verify_fails_until_it_is_repaired(victim, sabotage):
    victim.suffer(sabotage)
