"""Sabotage of the hands' template, image, pool and token."""

import os

import pytest

from harness.admin import HANDS, POD, add, derive_image, replace, token_of
from harness.condition import warm_pods
from harness.sabotage import Table
from harness.shell import eventually

pytestmark = pytest.mark.ordinary_hands

table = Table()

POOL = "sandboxwarmpool/hands-pool"


def hands_image_with(admin, variable):
    admin.edit_template(
        replace(f"{HANDS}/image", derive_image(os.environ["HANDS_IMAGE"], {}, f"ENV {variable}"))
    )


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


@table.row("hands.file", saying="download_file failed", spares="hands.command")
def files_served_from_another_folder(admin):
    admin.edit_template(replace(f"{HANDS}/command/1", "--root-dir=/tmp"))


@table.row("hands.warm-start hands.refill", saying="was started for the claim", spares="hands.command")
def pool_scaled_to_nothing(admin):
    admin.patch(POOL, replace("/spec/replicas", 0))
    eventually("the pool to empty", lambda: not warm_pods(admin.install))


TURNED_RED = table.turned_red()


@pytest.mark.parametrize("sabotage", table, ids=str)
def test_verify_fails_until_it_is_repaired(victim, sabotage):
    victim.suffer(sabotage)
