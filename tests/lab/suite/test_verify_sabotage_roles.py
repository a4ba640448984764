"""Sabotage of what keeps the roles apart."""

import pytest

from harness import service as api
from harness.sabotage import Table

pytestmark = pytest.mark.ordinary_hands
table = Table()

HANDS = {"matchLabels": {"app": "hands"}}


@pytest.fixture(scope="module")
def victim_settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roles")
    with api.running(folder) as service:
        (folder / "bh.toml").write_text(f'[roles.reader]\negress = ["{service.origin()} private"]\n')
        yield {"TOML_FILE": str(folder / "bh.toml")}


def reader_of(admin):
    with open(admin.install.settings["TOML_FILE"]) as file:
        return file.read()


@table.row("roles.current", saying="the brain has the role stranger", spares="roles.sandboxes")
def role_that_the_settings_do_not_declare(admin):
    other = admin.install.folder / "other.toml"
    other.write_text(reader_of(admin) + "[roles.stranger]\npool_size = 0\n")
    admin.install.bh("setup", TOML_FILE=str(other))


@table.row("roles.sandboxes", saying="from role reader: answered", spares="roles.current")
def hands_may_dial_each_other(admin):
    peers = [{"podSelector": HANDS}]
    admin.network_policy(HANDS, ingress=[{"from": peers}], egress=[{"to": peers}])


@table.row("roles.sandboxes", saying="role reader sees a file of role default")
def roles_share_a_folder_of_the_node(admin):
    shared = admin.install.folder / "shared"
    shared.mkdir()
    shared.chmod(0o777)
    for template in ("hands", "hands-reader"):
        admin.mount_in_hands("/dev/shm", template=template, hostPath={"path": str(shared)})


@table.row("roles.destinations", saying="role default to https://orders.lab.test", spares="roles.sandboxes")
def default_role_is_given_the_readers_origin(admin):
    origin = reader_of(admin).split('"')[1]
    admin.install.bh("setup", HANDS_EGRESS=origin)


@table.row("roles.destinations", saying="direct answered")
def hands_reach_the_origin_directly(admin):
    admin.network_policy(HANDS, egress=[{"to": [{"ipBlock": {"cidr": "10.100.0.3/32"}}]}])


TURNED_RED = table.turned_red()


@pytest.mark.parametrize("sabotage", table, ids=str)
def test_verify_fails_until_it_is_repaired(victim, sabotage):
    victim.suffer(sabotage)
