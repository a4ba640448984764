"""Every command, run under exactly the policy that `bh render operator-policy` prints."""

import json
import os
import re
import secrets
from pathlib import Path

import boto3
import pytest
from botocore.exceptions import ClientError

from harness.condition import association
from harness.images import NO_DOCKER
from harness.install import call, script
from harness.shell import run
from standins import lab, policy
from standins.control import Cluster, Control, Rule
from standins.leftovers import aws_leftovers

pytestmark = pytest.mark.ordinary_hands

WITHOUT_AWS_CALLS = {"changes show", "changes apply", "policy", "generate", "help"}
# The policy has no right to a store's bucket. test_store.py uses one with only the rights that it needs.
ONLY_FOR_A_STORE = {"store", "runs logs", "runs cancel", "runs start"}
SHARED_REPOSITORY = "brain-and-hands-shared"
EVERYTHING = json.dumps({"Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]})
TRUSTS_THE_ACCOUNT = json.dumps(
    {"Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": lab.ACCOUNT}}]}
)
MCP_GREETING = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    },
}
# The action as which ECR authorises each request to its registry.
REGISTRY_ACTIONS = {
    "HEAD blobs": "ecr:BatchCheckLayerAvailability",
    "GET blobs": "ecr:GetDownloadUrlForLayer",
    "POST blobs": "ecr:InitiateLayerUpload",
    "PATCH blobs": "ecr:UploadLayerPart",
    "PUT blobs": "ecr:CompleteLayerUpload",
    "HEAD manifests": "ecr:BatchGetImage",
    "GET manifests": "ecr:BatchGetImage",
    "PUT manifests": "ecr:PutImage",
}


class Operator:
    """Somebody who holds the rendered policy and nothing else."""

    def __init__(self, install, *render_flags):
        self.install = install
        self.policy = install.bh("render", "operator-policy", *render_flags).json
        self.commands = set()
        install.control.attach_policy(self.policy)

    def bh(self, command, *arguments, code=0, **settings):
        result = self.install.bh(*command.split(), *arguments, code=None, **settings)
        assert self.install.control.denials() == [], command
        self.commands.add(command)
        return result.expect(code)

    def client(self, service):
        keys = {"aws_access_key_id": self.install.key, "aws_secret_access_key": lab.SECRET_KEY}
        return boto3.client(service, region_name=os.environ["AWS_REGION"], **keys)


@pytest.fixture
def cluster():
    """The name of a cluster of the test's own, whose VPC CNI is an add-on with a role."""
    name, add_on = (
        f"c-{secrets.token_hex(4)}",
        {"serviceAccountRoleArn": f"arn:aws:iam::{lab.ACCOUNT}:role/cni"},
    )
    Control().add_cluster(Cluster(name, addons={"vpc-cni": add_on}))
    yield name
    Control().delete_cluster(name)


def commands_in_help(binary, *words):
    listing = re.search(r"^Commands:\n(.*?)\n\n", run(str(binary), *words, "--help"), re.M | re.S)
    if not listing:
        return {" ".join(words)}
    found = set()
    for name in re.findall(r"^  (\S+)", listing[1], re.M):
        if not {name, " ".join([*words, name])} & (WITHOUT_AWS_CALLS | ONLY_FOR_A_STORE):
            found |= commands_in_help(binary, *words, name)
    return found


def tag_list(tags):
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def new_boundary(install, name="boundary"):
    invoking = {"Statement": [{"Effect": "Allow", "Action": "bedrock:*", "Resource": "*"}]}
    made = install.aws("iam").create_policy(
        PolicyName=f"{install.namespace}-{name}", PolicyDocument=json.dumps(invoking)
    )
    return made["Policy"]["Arn"]


def assert_pushes_were_allowed(operator, repository):
    """The lab's registry enforces no policy, so its log is compared with it."""
    log = Path(os.environ["LAB_STATE"], "log/registry.log").read_text()
    requests = re.findall(rf'"(\w+) /v2/{repository}/(blobs|manifests)/.*" "([^"]*)"$', log, re.M)
    # The others are the node, which pulls, and the stand-ins.
    ours = [
        f"{verb} {kind}" for verb, kind, agent in requests if not agent.startswith(("containerd/", "Python"))
    ]
    actions = {REGISTRY_ACTIONS[request] for request in ours}
    resource = f"arn:aws:ecr:{os.environ['AWS_REGION']}:{lab.ACCOUNT}:repository/{repository}"
    assert "ecr:PutImage" in actions
    assert {policy.evaluate([operator.policy], action, resource, {}) for action in actions} == {"allowed"}


def prepare(operator, cluster):
    """Only this operator sees a node agent that enforces nothing, and only once."""
    control = operator.install.control
    agent = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "aws-node"}}
    control.add_rule(Rule("reply", operation="GET daemonsets/aws-node", times=1, body=agent))
    control.alter_cluster(cluster, endpoint=lab.KUBE_FRONT)
    operator.bh("prepare", "--yes")
    control.alter_cluster(cluster, endpoint=lab.API_SERVER)
    assert [each.operation for each in control.writes()] == ["UpdateAddon"]


def abandon_in_another_region(install):
    """Makes the AWS resources of another install, and returns its namespace."""
    name, region = f"{install.namespace}-old", "eu-west-1"
    tags = {"ManagedBy": "brain-and-hands", "brain-and-hands/install": f"{region}/lab/{name}"}
    iam, ecr, eks = (boto3.client(service, region_name=region) for service in ("iam", "ecr", "eks"))
    trust = install.bh("render", "trust-policy").out
    role = iam.create_role(RoleName=name, AssumeRolePolicyDocument=trust, Tags=tag_list(tags))["Role"]
    iam.put_role_policy(RoleName=name, PolicyName="bedrock-invoke", PolicyDocument=EVERYTHING)
    ecr.create_repository(repositoryName=name, imageTagMutability="IMMUTABLE", tags=tag_list(tags))
    eks.create_pod_identity_association(
        clusterName="lab", namespace=name, serviceAccount="brain", roleArn=role["Arn"], tags=tags
    )
    return name


def prune(operator, name):
    assert len(aws_leftovers(name)) == 3
    assert name in operator.bh("installs list").out
    operator.bh("installs prune", "--older-than=1s", f"--namespace-prefix={name}", "--all-clusters", "--yes")
    assert aws_leftovers(name) == []


def use(operator):
    operator.bh("status")
    operator.bh("run", "--", "true")
    operator.bh("drive", "--session", "kept", script(call("execute_command", command="true")))
    operator.bh("sessions list")
    operator.bh("sessions show", "kept")
    operator.bh("sessions exec", "kept", "--", "true")
    operator.bh("sessions resume", "kept")
    assert "HANDS_STORAGE" in operator.bh("sessions suspend", "kept", code=1).err
    operator.bh("sessions delete", "kept")
    [record] = operator.bh("runs list", "--output", "json").json["runs"]
    operator.bh("runs show", record["id"])
    operator.bh("runs wait", record["id"])
    operator.bh("runs prune", "--older-than", "1s", "--yes")
    operator.bh("approvals list")
    operator.bh("approvals body", "0123abcd", code=1)
    operator.bh("approvals allow", "0123abcd", code=1)
    operator.bh("approvals deny", "0123abcd", code=1)
    operator.bh("changes list")
    operator.bh("changes recover")
    operator.bh("changes export", "0123abcd", "set.tar", code=2)
    operator.bh("changes import", "set.tar", code=2)
    operator.bh("changes drop", "sandbox-claim-0123abcd", code=2)
    assert "serverInfo" in operator.bh("mcp", "--connect", stdin=json.dumps(MCP_GREETING) + "\n").out
    operator.bh("audit")
    operator.bh("logs")
    operator.bh("verify", "--skip", "network,isolation")


def damage(install):
    iam, eks = install.aws("iam"), install.aws("eks")
    if "PERMISSIONS_BOUNDARY" in install.settings:
        iam.delete_role_permissions_boundary(RoleName=install.role)
    iam.update_assume_role_policy(RoleName=install.role, PolicyDocument=TRUSTS_THE_ACCOUNT)
    iam.delete_role_policy(RoleName=install.role, PolicyName="bedrock-invoke")
    place = {key: association(install)[key] for key in ("clusterName", "associationId")}
    eks.update_pod_identity_association(**place, disableSessionTags=True)


def forget_names(install):
    """Cleanup must then search the account for the install's tags."""
    install.kubectl("annotate", "namespace", install.namespace, "brain-and-hands/aws-")


@pytest.mark.parametrize("kind", ["unbounded", "bounded"])
def test_no_command_is_denied_anything(new_install, binary, cluster, kind):
    install = new_install(CLUSTER_NAME=cluster)
    # One build is enough, so the bounded install takes the published image.
    if kind == "bounded":
        install.settings |= {"PERMISSIONS_BOUNDARY": new_boundary(install), "ROLE_PATH": "/teams/ml/"}
    else:
        install.settings |= {"BRAIN_IMAGE": "", "DOCKER_HOST": NO_DOCKER}
    install.control.assume_role(install.key)
    install.aws("iam").create_role(RoleName=install.key, AssumeRolePolicyDocument=TRUSTS_THE_ACCOUNT)
    abandoned = abandon_in_another_region(install)
    operator = Operator(install)

    operator.bh("init", "--cluster-name", cluster, "--env-file", "written.env")
    operator.bh("render")
    prepare(operator, cluster)
    requirements = operator.bh("doctor", "--output", "json").json["requirements"]
    assert {each["result"] for each in requirements} == {"met"}
    operator.bh("image push")
    assert_pushes_were_allowed(operator, SHARED_REPOSITORY)
    operator.bh("setup")
    operator.bh("setup")
    if kind == "unbounded":
        assert_pushes_were_allowed(operator, install.namespace)
    damage(install)
    operator.bh("setup")
    use(operator)
    prune(operator, abandoned)

    forget_names(install)
    other_names = {"POD_IDENTITY_ROLE_NAME": f"{install.role}-2", "ECR_REPOSITORY": f"{install.namespace}-2"}
    operator.bh("cleanup", "--yes", **other_names)
    assert "ListRoles" in {each.operation for each in install.control.calls()}
    assert install.leftovers() == []
    assert operator.commands == commands_in_help(binary)


def test_a_policy_that_lacks_a_statement_stops_setup_and_doctor_says_so(new_install):
    install = new_install()
    rendered = install.bh("render", "operator-policy").json
    kept = [statement for statement in rendered["Statement"] if statement["Sid"] != "RoleRights"]
    install.control.attach_policy(rendered | {"Statement": kept})
    assert "you lack iam:CreateRole, iam:PutRolePolicy" in install.bh("doctor", code=1).err
    assert "not authorized to perform: iam:CreateRole" in install.bh("setup", code=1).err
    assert len(install.control.denials()) == 1


def test_under_a_boundary_no_role_can_be_made_or_changed_outside_it(new_install):
    install = new_install()
    boundary, other_boundary = new_boundary(install), new_boundary(install, "other")
    install.settings["PERMISSIONS_BOUNDARY"] = boundary
    iam, role = Operator(install).client("iam"), {"RoleName": install.role}

    def assert_denied(operation, **arguments):
        with pytest.raises(ClientError, match="AccessDenied"):
            operation(**(role | arguments))

    trusting = {"AssumeRolePolicyDocument": TRUSTS_THE_ACCOUNT}
    assert_denied(iam.create_role, **trusting)
    assert_denied(iam.create_role, **trusting, PermissionsBoundary=other_boundary)
    assert_denied(iam.create_role, **trusting, PermissionsBoundary=boundary, RoleName=f"{install.role}-2")
    iam.create_role(**role, **trusting, PermissionsBoundary=boundary)
    iam.put_role_policy(**role, PolicyName="wide", PolicyDocument=EVERYTHING)
    assert_denied(iam.delete_role_permissions_boundary)
    assert_denied(iam.put_role_permissions_boundary, PermissionsBoundary=other_boundary)
    assert_denied(iam.attach_role_policy, PolicyArn=other_boundary)
    assert "set PERMISSIONS_BOUNDARY" in install.bh("doctor", code=1, PERMISSIONS_BOUNDARY="").err

    install.aws("iam").delete_role_permissions_boundary(**role)
    assert_denied(iam.put_role_policy, PolicyName="wide", PolicyDocument=EVERYTHING)
    assert_denied(iam.update_assume_role_policy, PolicyDocument=TRUSTS_THE_ACCOUNT)
    iam.delete_role_policy(**role, PolicyName="wide")
    iam.delete_role(**role)


@pytest.mark.parametrize("flags", [[], ["--own-install-only"]], ids=["whole", "narrow"])
def test_only_the_whole_policy_reaches_what_is_shared_and_neither_what_is_foreign(new_install, flags):
    install = new_install()
    operator, admin = Operator(install, *flags), install.aws("iam")

    def may(operation, **arguments):
        install.control.reset_calls()
        try:
            operation(**arguments)
        except ClientError:
            return not install.control.denials()
        return True

    def may_delete_role(**tags):
        role = {"RoleName": f"{install.role}-{len(tags)}"}
        admin.create_role(**role, AssumeRolePolicyDocument=TRUSTS_THE_ACCOUNT, Tags=tag_list(tags))
        is_allowed = may(operator.client("iam").delete_role, **role)
        if not is_allowed:
            admin.delete_role(**role)
        return is_allowed

    is_whole, product = not flags, {"ManagedBy": "brain-and-hands"}
    assert not may_delete_role()
    assert may_delete_role(**product) == is_whole
    create_repository = operator.client("ecr").create_repository
    assert may(create_repository, repositoryName=SHARED_REPOSITORY, tags=tag_list(product)) == is_whole
    assert ("`bh installs prune`: you lack" in install.bh("doctor").err) != is_whole
