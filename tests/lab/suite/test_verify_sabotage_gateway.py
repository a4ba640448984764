"""Sabotage of the gateway, and of the way to an MCP server."""

from pathlib import Path

import pytest

from harness import deploy_server
from harness import service as api
from harness.admin import HANDS, add
from harness.sabotage import Table

pytestmark = pytest.mark.ordinary_hands
table = Table()

SECRET = "sk-lab/0123456789+abcdef"


@pytest.fixture(scope="module")
def victim_settings(tmp_path_factory):
    toml = tmp_path_factory.mktemp("settings") / "bh.toml"
    with (
        api.running(tmp_path_factory.mktemp("service")) as service,
        api.running(tmp_path_factory.mktemp("deployments"), deploy_server.__name__) as deployments,
    ):
        toml.write_text(deploy_server.declaration(deployments.origin()))
        yield {
            "TOML_FILE": str(toml),
            "HTTP_CREDENTIAL_DEPLOY": f"Authorization: {deploy_server.CREDENTIAL}",
            "HANDS_EGRESS": f"{service.origin()} private credential=ORDERS",
            "HTTP_CREDENTIAL_ORDERS": f"Authorization: Bearer {SECRET}",
        }


def widen(admin, more):
    admin.install.bh("setup", HANDS_EGRESS=admin.install.settings["HANDS_EGRESS"] + more)


@table.row("gateway.origins mcp.direct", saying="from the hands: answered", spares="gateway.refusals")
def hands_reach_the_origin_directly(admin):
    selector = {"matchLabels": {"app": "hands"}}
    admin.network_policy(selector, egress=[{"to": [{"ipBlock": {"cidr": "10.100.0.3/32"}}]}])


@table.row("gateway.refusals gateway.origins", saying="POST https://orders.lab.test")
def origin_takes_writes(admin):
    widen(admin, " write")


@table.row("gateway.refusals", saying="GET http://10.100.0.2:80 through the gateway was answered")
def another_origin_is_named(admin):
    widen(admin, ", http://10.100.0.2 private")


@table.row("gateway.credentials", saying="the credential ORDERS is in a command's environment")
def credential_is_given_to_the_hands(admin):
    admin.edit_template(add(f"{HANDS}/env/-", {"name": "ORDERS_TOKEN", "value": SECRET}))


@table.row("mcp.tools", saying="the agent also gets deploy__forget_deployments", spares="mcp.direct")
def another_tool_is_listed(admin):
    declared = Path(admin.install.settings["TOML_FILE"]).read_text()
    wider = admin.install.folder / "wider.toml"
    wider.write_text(f"{declared}\n[mcp.deploy.tools.forget_deployments]\n")
    admin.install.bh("setup", TOML_FILE=str(wider))


TURNED_RED = table.turned_red()


@pytest.mark.parametrize("sabotage", table, ids=str)
def test_verify_fails_until_it_is_repaired(victim, sabotage):
    victim.suffer(sabotage)
