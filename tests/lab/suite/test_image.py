"""What the brain image holds, and how a published one spares others the build."""

import re

from harness.images import NO_DOCKER, derive, inside, tags
from harness.shell import run


def test_the_image_holds_claude_code_and_bh_but_no_node_or_python(brain_image, binary):
    names = set(inside(brain_image, "sh", "-c", "find / -xdev ! -type d -printf '%f\\n' 2>&-; true").split())
    assert {"claude", "bh", "managed-settings.json", "managed-mcp.json", "CLAUDE.md"} <= names
    assert [name for name in names if re.fullmatch(r"node(js)?|np[mx]|python[\d.]*|\.env", name)] == []
    assert inside(brain_image, "claude", "--version").startswith("2.1.310 ")
    assert inside(brain_image, "bh", "--version") == run(str(binary), "--version")
    assert inside(brain_image, "id", "-u") == "1000\n"


def test_a_published_image_is_found_again_without_docker(new_install, brain_image):
    assert re.fullmatch(r"127\.0\.0\.1:5000/brain-and-hands-shared:\w{16}@sha256:\w{64}", brain_image)
    install = new_install(DOCKER_HOST=NO_DOCKER)
    assert install.bh("image", "push", "--output", "json").json == {"image": brain_image, "arch": "amd64"}
    assert install.control.writes() == []


def test_with_a_published_image_an_attendee_needs_no_docker_and_no_ecr(new_install, brain_image):
    install = new_install(DOCKER_HOST=NO_DOCKER)
    install.bh("setup")
    pod = install.get("deploy/brain")["spec"]["template"]["spec"]
    assert pod["containers"][0]["image"] == brain_image
    assert pod["nodeSelector"]["kubernetes.io/arch"] == "amd64"
    assert install.bh("run", "--", "echo", "hello").out == "hello\n"
    services = {call.service for call in install.control.calls()}
    assert "iam" in services
    assert "ecr" not in services


def test_image_push_leaves_a_repository_of_someone_else_alone(new_install):
    install = new_install()
    ecr = install.aws("ecr")
    ecr.create_repository(repositoryName=install.namespace)
    result = install.bh("image", "push", "--shared-repository", install.namespace, code=1)
    assert "was not made by `bh image push`" in result.err
    assert install.control.writes() == []
    assert tags(install.namespace) == []
    ecr.delete_repository(repositoryName=install.namespace)


def test_a_brain_of_another_protocol_is_named(new_install, brain_image, tmp_path):
    future = derive(
        tmp_path,
        brain_image,
        "USER 0",
        "RUN ln -s /usr/local/bin/bh /usr/bin/bh-now && mkdir /usr/local/bin/next",
        "ENV PATH=/usr/local/bin/next:$PATH",
        "RUN ln -s /usr/local/bin/bh-next /usr/local/bin/next/bh",
        **{
            "bh-next": """case "$*" in
                "pod attach") read -r _ || true; echo '{"protocol": 999, "version": "9.9.9"}' ;;
                "pod facts") echo '{"protocol": 999, "version": "9.9.9"}' ;;
                *) exec bh-now "$@" ;;
            esac"""
        },
    )
    run("docker", "push", future)
    install = new_install(BRAIN_IMAGE=future)
    named = "the brain's bh (9.9.9) speaks protocol 999"
    results = {
        "setup": install.bh("setup", code=None),
        "drive": install.bh("drive", "hello", code=None),
        "verify": install.bh("verify", "--only", "brain.no-listener", code=None),
    }
    found = {name: result.code != 0 and named in result.out + result.err for name, result in results.items()}
    assert found == dict.fromkeys(results, True), results
