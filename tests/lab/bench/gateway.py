"""pip, git and a large download through the gateway, beside the same gVisor pod with an open network."""

import os
import tempfile
from pathlib import Path

from harness import origins as servers
from harness.brain import in_brain
from harness.install import Install
from harness.mcp import Mcp
from harness.origins import GIT_HEADER, TOOLS_IMAGE, Origins
from harness.packages import write_wheel
from harness.shell import apply

from .rig import Rig
from .sampling import take_turns, timed
from .table import Row, compared, factor

MIB = 1 << 20
# The sandbox has no DNS, so both sides go by the servers' address.
HOST = "10.100.0.3"
WHEELS = [f"wheel{number}" for number in range(20)]
WITHOUT_GATEWAY = f"""unset HTTPS_PROXY https_proxy HTTP_PROXY http_proxy
for name in SSL_CERT_FILE REQUESTS_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO CURL_CA_BUNDLE; do
  export $name=/workspace/lab.crt
done
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=http.extraHeader GIT_CONFIG_VALUE_0='{GIT_HEADER}'
"""
PEAK_OF_MCP = """for process in /proc/[0-9]*; do
  test "$(tr '\\0' ' ' <$process/cmdline)" = 'bh mcp ' && grep VmHWM $process/status
done; true"""


def fill(origins: Origins, large_bytes: int) -> None:
    code = "".join(f"def function{number}(value):\n    return value + {number}\n" for number in range(100))
    for name in WHEELS:
        files = {f"module{number}.py": code.encode() for number in range(10)}
        write_wheel(origins.folder / "wheels", name, {**files, "data": os.urandom(MIB // 2)}, [])
    origins.create_repository("app.git", {f"file{number}": os.urandom(100_000) for number in range(500)})
    for name, size in {"small": large_bytes // 16, "large": large_bytes}.items():
        with open(origins.folder / "files" / name, "wb") as file:
            file.truncate(size)


def open_the_network(install: Install) -> None:
    spec = {"podSelector": {"matchLabels": {"app": "hands"}}, "policyTypes": ["Egress"], "egress": [{}]}
    metadata = {"name": "open", "namespace": install.namespace}
    apply({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec})


def compare(rig: Rig, install: Install, client: Mcp, origins: Origins) -> list[Row]:
    def seconds(command: str) -> float:
        def execute() -> None:
            result = client.call("execute_command", command=command, timeout=600)
            assert result["exit_code"] == 0 and "denials" not in result, result

        client.call("execute_command", command="rm -rf out")
        return timed(execute)

    def both_ways(what: str, command: str, rounds: int, most: float | None = None) -> Row:
        through, direct = take_turns(
            rig.count(rounds), lambda: seconds(command), lambda: seconds(WITHOUT_GATEWAY + command)
        )
        return compared(f"{what} through the gateway", through, "with an open network", direct, most)

    def peak_bytes() -> int:
        return int(in_brain(install, "sh", "-c", PEAK_OF_MCP).split()[1]) * 1024

    download = f"curl -sf -o /dev/null {origins.pypi}/files"
    seconds(f"{download}/small")
    small_peak = peak_bytes()
    large = both_ways("A 1 GiB download", f"{download}/large", 1)
    large_peak = peak_bytes()
    pip = f"pip install -q --no-cache-dir --target out --index-url {origins.pypi}/simple {' '.join(WHEELS)}"
    return [
        both_ways("`pip install` of 20 wheels", pip, 3, 1.3),
        both_ways("`git clone` of 50 MB", f"git clone -q {origins.git}/app.git out", 5, 1.3),
        large,
        Row(
            "Peak memory of `bh mcp` after that download",
            f"{large_peak / MIB:.1f} MiB",
            f"{small_peak / MIB:.1f} MiB, after 64 MiB",
            factor(large_peak / small_peak),
            "at most 1.10x",
            large_peak <= 1.1 * small_peak,
        ),
    ]


def measure(rig: Rig) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder, servers.running(Path(folder), HOST) as origins:
        fill(origins, rig.count(1024, 16) * MIB)
        install = rig.new_install(
            BRAIN_IMAGE=rig.brain_image(),
            HANDS_IMAGE=TOOLS_IMAGE,
            HANDS_EGRESS=f"{origins.pypi} private, {origins.git} private credential=GIT",
            HTTP_CREDENTIAL_GIT=GIT_HEADER,
        )
        try:
            install.bh("setup")
            open_the_network(install)
            with Mcp.in_brain(install) as client:
                client.create()
                authority = Path(os.environ["SSL_CERT_FILE"]).read_text()
                client.call("upload_file", path="lab.crt", content=authority)
                return compare(rig, install, client, origins)
        finally:
            install.bh("cleanup", "--yes", code=None)
