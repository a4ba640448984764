"""Sabotage of the hands' template, image, pool and token."""

import os

import pytest

from harness.admin import HANDS, POD, add, derive_image, remove, replace, token_of
from harness.condition import warm_pods
from harness.mcp import Mcp
from harness.sabotage import Table
from harness.shell import eventually

table = Table()

POOL = "sandboxwarmpool/hands-pool"


def hands_image_with(admin, variable):
    admin.edit_template(
        replace(f"{HANDS}/image", derive_image(os.environ["HANDS_IMAGE"], {}, f"ENV {variable}"))
    )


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


@table.row("sessions.fresh isolation.unprivileged", saying="a file left in /cache is in the next sandbox")
def cache_shared_through_the_node(admin):
    cache = admin.install.folder / "cache"
    cache.mkdir()
    cache.chmod(0o777)
    admin.mount_in_hands("/cache", hostPath={"path": str(cache)})


@table.row("token.rest token.grpc token.digest", saying="missing token: 200")
def sandboxd_without_its_token_flag(admin):
    command = admin.install.get("sandboxtemplate/hands")["spec"]["podTemplate"]["spec"]["containers"][0][
        "command"
    ]
    admin.edit_template(replace(f"{HANDS}/command", [word for word in command if "token" not in word]))


@table.row("token.digest", saying="demands another token", lives_in_pods=True)
def token_changed_in_the_secret_alone(admin):
    admin.patch("secret/hands-token", add("/stringData", {"token": "0123456789abcdef" * 4}))


@table.row("token.exposure credentials.variables", saying="a process in the hands has it in HANDS_TOKEN")
def token_pasted_into_the_template(admin):
    admin.edit_template(add(f"{HANDS}/env/-", {"name": "HANDS_TOKEN", "value": token_of(admin.install)}))


@table.row("token.exposure", saying="a process in the hands has it in CALLBACK")
def token_inside_a_url_in_the_image(admin):
    hands_image_with(admin, f"CALLBACK=http://hands:{token_of(admin.install)}@localhost/")


@table.row("token.exposure", saying="notes")
def token_copied_into_a_config_map(admin):
    admin.create("configmap", "notes", f"--from-literal=token={token_of(admin.install)}")
    admin.mount_in_hands("/notes", configMap={"name": "notes"})


@table.row("credentials.secrets token.exposure", saying="is given the Secret hands-token")
def secret_mounted_in_the_hands(admin):
    admin.mount_in_hands("/keys", projected={"sources": [{"secret": {"name": "hands-token"}}]})


@table.row("credentials.variables", saying="has AWS_SECRET_ACCESS_KEY", spares="credentials.secrets")
def aws_key_in_the_image(admin):
    hands_image_with(admin, "AWS_SECRET_ACCESS_KEY=dummy")


@table.row(
    "credentials.tokens credentials.association credentials.variables", saying="the hands have the file"
)
def hands_use_the_brains_account(admin):
    admin.edit_template(
        add(f"{POD}/serviceAccountName", "brain"), replace(f"{POD}/automountServiceAccountToken", True)
    )


@table.row("credentials.files credentials.variables", saying='"/etc/pip.conf" holds a credential')
def login_to_a_package_index_left_in_the_image(admin):
    index = "https://ci:dummy@index.test/simple"
    files = {"/etc/pip.conf": f"[global]\nindex-url = {index}\n"}
    image = derive_image(os.environ["HANDS_IMAGE"], files, f"ENV PIP_INDEX_URL={index}")
    admin.edit_template(replace(f"{HANDS}/image", image))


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


@table.row("hands.file", saying="download_file failed", spares="hands.command")
def files_served_from_another_folder(admin):
    admin.edit_template(replace(f"{HANDS}/command/1", "--root-dir=/tmp"))


@table.row("hands.input", saying="a command changed /input, by this way: write", spares="hands.file")
def input_mounted_for_writing(admin):
    admin.edit_template(replace(f"{HANDS}/volumeMounts/3/readOnly", False))


@table.row("hands.input", saying="a command changed /input, by this way: proc")
def commands_see_the_processes_of_the_input_container(admin):
    admin.edit_template(add(f"{POD}/shareProcessNamespace", True))


@table.row("hands.warm-start hands.refill", saying="was started for the claim", spares="hands.command")
def pool_scaled_to_nothing(admin):
    admin.patch(POOL, replace("/spec/replicas", 0))
    eventually("the pool to empty", lambda: not warm_pods(admin.install))


TURNED_RED = table.turned_red()


@pytest.mark.parametrize("sabotage", table, ids=str)
def test_verify_fails_until_it_is_repaired(victim, sabotage):
    victim.suffer(sabotage)
