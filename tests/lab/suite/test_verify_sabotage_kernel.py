"""Sabotage of what the hands' own kernel confines. These tests always run on gVisor."""

import os

import pytest

from harness.admin import HANDS, POD, add, derive_image, remove, replace
from harness.mcp import Mcp
from harness.sabotage import Table

table = Table()


@table.row("isolation.kernel isolation.boot", saying="the node's boot id", spares="isolation.unprivileged")
def runtime_class_whose_handler_is_runc(admin):
    name = admin.unique("gvisor")
    admin.create_object("node.k8s.io/v1", "RuntimeClass", name, handler="runc")
    admin.edit_template(replace(f"{POD}/runtimeClassName", name))


@table.row("isolation.kernel", saying="pod hands-")
def agent_keeps_a_sandbox_without_a_runtime_class(admin):
    admin.edit_template(remove(f"{POD}/runtimeClassName"))
    agent = admin.undo.enter_context(Mcp.in_brain(admin.install))
    admin.undo.callback(agent.call, "delete_sandbox", sandbox_claim_name=agent.create())
    admin.install.bh("setup")


@table.row("credentials.mounts limits.filesystem", saying="something is mounted at /var/crash")
def image_with_a_volume(admin):
    instructions = "RUN install -d -o 1000 /var/crash", "VOLUME /var/crash"
    admin.edit_template(replace(f"{HANDS}/image", derive_image(os.environ["HANDS_IMAGE"], {}, *instructions)))


@table.row("limits.filesystem hands.template", saying="/ is mounted for writing")
def writable_root(admin):
    admin.edit_template(replace(f"{HANDS}/securityContext/readOnlyRootFilesystem", False))


@table.row("limits.memory", saying="and its limit is 2560Mi", spares="limits.disk")
def memory_limit_taken_off_the_init_container(admin):
    """gVisor is held to the pod's limit, and a pod has one only if every container does."""
    admin.edit_template(remove(f"{POD}/initContainers/0/resources/limits/memory"))


@table.row("limits.disk", saying="/workspace is meant to hold 1Gi", spares="limits.memory")
def workspace_moved_to_the_nodes_disk(admin):
    """The spec keeps its size, which on a disk only the kubelet's eviction enforces."""
    admin.edit_template(remove(f"{POD}/volumes/1/emptyDir/medium"))


@table.row("hands.input", saying="a command changed /input, by this way: write", spares="hands.file")
def input_mounted_for_writing(admin):
    admin.edit_template(replace(f"{HANDS}/volumeMounts/3/readOnly", False))


@table.row("hands.input", saying="a command changed /input, by this way: proc")
def commands_see_the_processes_of_the_input_container(admin):
    admin.edit_template(add(f"{POD}/shareProcessNamespace", True))


TURNED_RED = table.turned_red()


@pytest.mark.parametrize("sabotage", table, ids=str)
def test_verify_fails_until_it_is_repaired(victim, sabotage):
    victim.suffer(sabotage)
