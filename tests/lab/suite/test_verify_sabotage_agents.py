"""Sabotage of what keeps an agent in a sandbox from its model's key, and from other models."""

import pytest

from harness import agents
from harness import service as api
from harness.admin import add
from harness.sabotage import Table
from standins import lab

pytestmark = pytest.mark.ordinary_hands
table = Table()

TEMPLATE = "hands-agent-mine"
CONTAINER = "/spec/podTemplate/spec/containers/0"
AGENTS_PODS = {"matchLabels": {"brain-and-hands/role": "agent-mine"}}


def declaration(**changes):
    return agents.python_on_stdin("mine", **agents.ON_OPENAI | changes)


@pytest.fixture(scope="module")
def victim_settings(tmp_path_factory):
    file = tmp_path_factory.mktemp("agents") / "bh.toml"
    file.write_text(declaration())
    return {"TOML_FILE": str(file), **agents.OPENAI_CREDENTIAL}


def set_up_otherwise(admin, text):
    other = admin.install.folder / "other.toml"
    other.write_text(text)
    admin.install.bh("setup", TOML_FILE=str(other))


@table.row(
    "agents.model", saying="passed on a call of agent mine for: gpt-costly", spares="agents.placeholder"
)
def brain_passes_another_model(admin):
    set_up_otherwise(admin, declaration(model="gpt-costly"))


@table.row("agents.placeholder", saying="does not refuse the placeholder of agent mine")
def models_server_takes_any_key(admin):
    service = admin.undo.enter_context(api.running(admin.install.folder))
    set_up_otherwise(admin, declaration(model_url=service.origin()))


@table.row(
    "agents.placeholder credentials.variables", saying="holds the model's credential", spares="agents.model"
)
def agent_is_given_the_real_key(admin):
    key = {"name": "REAL_API_KEY", "value": lab.OPENAI_API_KEY}
    admin.edit_template(add(f"{CONTAINER}/env/-", key), template=TEMPLATE)


@table.row("network.tcp", saying="role agent-mine: TCP")
def agent_may_dial_out(admin):
    admin.network_policy(AGENTS_PODS, egress=[{}])


@table.row("isolation.unprivileged", saying="role agent-mine: ")
def agent_may_gain_privileges(admin):
    admin.edit_template(add(f"{CONTAINER}/securityContext/allowPrivilegeEscalation", True), template=TEMPLATE)


TURNED_RED = table.turned_red()


@pytest.mark.parametrize("sabotage", table, ids=str)
def test_verify_fails_until_it_is_repaired(victim, sabotage):
    victim.suffer(sabotage)
