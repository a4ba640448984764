"""What is not this install's survives both commands untouched."""

import json

import pytest

from harness.blueprint import (
    TAG,
    WIDE_POLICY,
    claim,
    make_association,
    make_namespace,
    make_role,
    manifest,
    objects,
    tag_list,
)
from harness.condition import (
    FRONT,
    assert_cleans_up,
    fresh_key,
    in_threads,
    states,
    without_writes,
)
from harness.crashes import crash
from harness.install import finish
from harness.shell import apply
from standins.control import Rule
from standins.leftovers import aws_leftovers

pytestmark = pytest.mark.xdist_group("converge-2")

MANAGED = {"app.kubernetes.io/managed-by": "brain-and-hands"}
LABELS = {"unmarked": {}, "another-installs": MANAGED | {"brain-and-hands/install": "another"}}
TAGS = {
    "unmarked": {},
    "another-installs": TAG | {"brain-and-hands/install": f"us-west-2/{FRONT}/another"},
    "a-blueprints-elsewhere": TAG,
}


def our_tags(install):
    return TAG | {"brain-and-hands/install": f"us-west-2/{FRONT}/{install.namespace}"}


def our_namespace(install):
    labels = MANAGED | {"brain-and-hands/install": install.namespace}
    make_namespace(install, *(f"{key}={value}" for key, value in labels.items()))
    return install


def assert_both_commands_refuse(install, title):
    for command in (["setup"], ["cleanup", "--yes"]):
        assert title in without_writes(install, *command, code=1).err


@pytest.mark.parametrize("whose", LABELS)
def test_a_foreign_namespace_is_refused(new_install, whose):
    install = new_install(CLUSTER_NAME=FRONT)
    make_namespace(install, *(f"{key}={value}" for key, value in LABELS[whose].items()))
    apply(*objects(install, replicas=0))
    assert_both_commands_refuse(install, f"Namespace {install.namespace}")


@pytest.mark.parametrize("whose", LABELS)
def test_a_foreign_object_under_any_of_our_names_is_refused(new_install, whose):
    installs = [new_install(CLUSTER_NAME=FRONT) for _ in objects(new_install(), replicas=0)]

    def check(index):
        install = our_namespace(installs[index])
        foreign = objects(install, replicas=0)[index]
        foreign["metadata"]["labels"] = LABELS[whose]
        apply(foreign)
        assert_both_commands_refuse(install, f"{foreign['kind']} {foreign['metadata']['name']}")

    in_threads(check, range(len(installs)), threads=2)


@pytest.mark.parametrize("whose", TAGS)
@pytest.mark.parametrize("kind", ["IAM role", "ECR repository", "Pod Identity association"])
def test_a_foreign_aws_resource_is_refused(new_install, kind, whose):
    install = new_install(CLUSTER_NAME=FRONT, BRAIN_IMAGE="")
    if kind == "IAM role":
        make_role(install, install.role, TAGS[whose])
    elif kind == "ECR repository":
        install.aws("ecr").create_repository(repositoryName=install.namespace, tags=tag_list(TAGS[whose]))
    else:
        make_association(install, make_role(install, f"{install.namespace}-theirs", {}), TAGS[whose])
    assert_both_commands_refuse(install, f"{kind} {install.namespace}")
    assert list(states(install.bh("status", "--output", "json")).values()).count("foreign") == 1


@pytest.mark.parametrize(
    "elsewhere", [{"AWS_REGION": "us-east-1"}, {"CLUSTER_NAME": "lab"}], ids=["region", "cluster"]
)
def test_the_same_namespace_in_another_region_or_cluster_is_another_install(new_install, elsewhere):
    install = new_install(CLUSTER_NAME=FRONT)
    make_role(install, install.role, our_tags(install))
    install.settings |= elsewhere
    assert_both_commands_refuse(install, f"IAM role {install.role}")


def test_an_add_ons_association_is_refused(new_install):
    install = new_install(CLUSTER_NAME=FRONT)
    tags = our_tags(install)
    make_association(install, make_role(install, f"{install.namespace}-theirs", {}), tags)
    owned = {"tags": tags, "ownerArn": "arn:aws:eks:us-west-2:111122223333:addon/lab/metrics/1"}
    described = Rule("reply", operation="DescribePodIdentityAssociation", body={"association": owned})
    result = without_writes(install, "cleanup", "--yes", rules=[described], code=1)
    assert "addon/lab/metrics" in result.err


def test_a_role_that_gained_policies_is_refused_by_their_names_on_any_page(new_install):
    install = new_install(CLUSTER_NAME=FRONT)
    iam, document = install.aws("iam"), json.dumps(WIDE_POLICY)
    make_role(install, install.role, our_tags(install))
    names = [f"{install.namespace}-{each}" for each in ("in1", "in2", "at1", "at2", "machine")]
    for name in names[:2]:
        iam.put_role_policy(RoleName=install.role, PolicyName=name, PolicyDocument=document)
    for name in names[2:4]:
        arn = iam.create_policy(PolicyName=name, PolicyDocument=document)["Policy"]["Arn"]
        iam.attach_role_policy(RoleName=install.role, PolicyArn=arn)
    iam.create_instance_profile(InstanceProfileName=names[4])
    iam.add_role_to_instance_profile(InstanceProfileName=names[4], RoleName=install.role)
    install.control.page_size(1)
    for command in (["setup"], ["cleanup", "--yes"]):
        result = install.bh(*command, code=1)
        assert [name for name in names if name in result.err] == names
    assert install.control.writes() == []


@pytest.mark.parametrize("write", ["CreateRole", "POST secrets"])
def test_what_appears_between_the_plan_and_the_write_is_not_taken(new_install, write):
    install = new_install(CLUSTER_NAME=FRONT)
    control = fresh_key()
    # Throttled until the other party has made theirs.
    held = control.add_rule(Rule("error", operation=write, status=429, code="Throttling"))
    process = install.start("setup", AWS_ACCESS_KEY_ID=control.key, REQUEST_TIMEOUT="120")
    control.wait_fired(held)
    if write == "CreateRole":
        make_role(install, install.role, {})
    else:
        apply(manifest(install, "v1", "Secret", "hands-token", stringData={"token": "theirs"}))
    control.clear_rules()
    assert "appeared meanwhile and is not ours" in finish(process).expect(1).err
    forbidden = "PutRolePolicy" if write == "CreateRole" else "PATCH sandboxtemplates/hands"
    assert forbidden not in [call.operation for call in control.writes()]


def test_others_objects_keep_the_namespace_while_the_rest_goes(new_install):
    install = new_install(CLUSTER_NAME=FRONT)
    crash(install, ["setup"], "killed", "PATCH deployments/brain.*")
    apply(manifest(install, "v1", "ConfigMap", "notes"), manifest(install, "v1", "Secret", "model-key"))
    before = install.get("configmap/notes", "secret/model-key")
    result = install.bh("cleanup", "--yes", code=1)
    assert "ConfigMap notes" in result.err and "Secret model-key" in result.err
    assert install.get("configmap/notes", "secret/model-key") == before
    assert install.leftovers() == [f"Namespace {install.namespace}"]
    install.kubectl("delete", "configmap/notes", "secret/model-key")
    assert_cleans_up(install)


def test_what_an_unknown_controller_owns_keeps_the_namespace(new_install):
    install = our_namespace(new_install(CLUSTER_NAME=FRONT))
    # This CRD stands for a database operator's: cleanup does not list it.
    apply(manifest(install, "networking.k8s.aws/v1alpha1", "PolicyEndpoint", "database"))
    owner = install.get("policyendpoint", "database")
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    data = manifest(install, "v1", "Secret", "database-password")
    data["metadata"]["ownerReferences"] = [reference | {"name": "database", "uid": owner["metadata"]["uid"]}]
    apply(data)
    assert "Secret database-password" in without_writes(install, "cleanup", "--yes", code=1).err


def test_somebody_elses_claim_keeps_its_pod_and_its_network_policy(new_install):
    install = new_install(CLUSTER_NAME=FRONT)
    install.bh("setup")
    apply(claim(install, "theirs"))
    install.kubectl("wait", "sandboxclaim/theirs", "--for=condition=Ready", "--timeout=120s")
    assert "theirs" in install.bh("cleanup", "--yes", code=1).err
    install.kubectl("wait", "sandboxclaim/theirs", "--for=condition=Ready", "--timeout=5s")
    assert len(install.get("networkpolicies")["items"]) == 1
    assert aws_leftovers(install.namespace) == []


def test_our_role_stays_while_somebody_elses_association_uses_it(new_install):
    install = new_install(CLUSTER_NAME=FRONT)
    tags = our_tags(install)
    make_association(install, make_role(install, install.role, tags), {})
    assert_both_commands_refuse(install, "Pod Identity association")
