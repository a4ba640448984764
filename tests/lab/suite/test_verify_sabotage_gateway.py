"""Sabotage of the gateway."""

import pytest

from harness import service as api
from harness.admin import HANDS, add
from harness.sabotage import Table

pytestmark = pytest.mark.ordinary_hands
table = Table()

SECRET = "sk-lab/0123456789+abcdef"


@pytest.fixture(scope="module")
def victim_settings(tmp_path_factory):
    with api.running(tmp_path_factory.mktemp("service")) as service:
        yield {
            "HANDS_EGRESS": f"{service.origin()} private credential=ORDERS",
            "HTTP_CREDENTIAL_ORDERS": f"Authorization: Bearer {SECRET}",
        }


def widen(admin, more):
    admin.install.bh("setup", HANDS_EGRESS=admin.install.settings["HANDS_EGRESS"] + more)


@table.row("gateway.origins", saying="from the hands: answered", spares="gateway.refusals")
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


TURNED_RED = table.turned_red()


@pytest.mark.parametrize("sabotage", table, ids=str)
def test_verify_fails_until_it_is_repaired(victim, sabotage):
    victim.suffer(sabotage)
