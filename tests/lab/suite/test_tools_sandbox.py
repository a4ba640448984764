"""Commands and files in one sandbox: awkward input works, or fails with its reason."""

import base64
import hashlib
import random

import pytest

from harness.brain import in_brain
from harness.mcp import Mcp, ToolError
from harness.shell import eventually


class Sandbox:
    def __init__(self, mcp):
        self.mcp = mcp
        self.claim = mcp.create(shutdown_after_seconds=3600)

    def run(self, command, **arguments):
        return self.mcp.execute(self.claim, command, **arguments)

    def out(self, command):
        result = self.run(command)
        assert result["exit_code"] == 0, result
        return result["stdout"]

    def file(self, tool, path, **arguments):
        return self.mcp.call(tool, sandbox_claim_name=self.claim, path=path, **arguments)

    def runs(self, command_line):
        return self.run(f"pgrep -fx '{command_line}'")["exit_code"] == 0


@pytest.fixture(scope="module")
def healthy(new_shared_install):
    """With the lab's usual CPU share, a sandbox can miss the 3 s for starting a spare reader."""
    install = new_shared_install(HANDS_CPU="100m")
    install.bh("setup")
    return install


@pytest.fixture(scope="module")
def box(healthy):
    with Mcp.in_brain(healthy) as mcp:
        yield Sandbox(mcp)


def test_a_timeout_keeps_the_output_and_kills_the_process_group(box):
    result = box.run("echo early; echo warning >&2; sleep 901 & sleep 902; echo late", timeout=5)
    assert (result["stdout"], result["stderr"]) == ("early\n", "warning\n")
    assert (result["exit_code"], result["timed_out"]) == (124, True)
    assert "Timed out after 5 s" in result["note"]
    eventually("both sleeps to die", lambda: not box.runs("sleep 90[12]"))


def test_a_cancelled_call_kills_its_command(box):
    arguments = {"sandbox_claim_name": box.claim, "command": "sleep 903", "timeout": 600}
    box.mcp.write(
        {
            "id": "doomed",
            "method": "tools/call",
            "params": {"name": "execute_command", "arguments": arguments},
        }
    )
    eventually("the command to start", lambda: box.runs("sleep 903"))
    box.mcp.write({"method": "notifications/cancelled", "params": {"requestId": "doomed"}})
    eventually("the command to die", lambda: not box.runs("sleep 903"))


def test_long_output_keeps_its_head_and_tail_and_counts_the_rest(box):
    whole = "".join(f"{number}\n" for number in range(1, 100_001))
    result = box.run("seq 100000; echo short >&2", max_output_chars=1000)
    head, rest = result["stdout"].split("\n[... ")
    omitted, tail = rest.split(" characters omitted ...]\n")
    assert whole.startswith(head) and whole.endswith(tail) and min(len(head), len(tail)) > 450
    assert len(head) + int(omitted) + len(tail) == result["stdout_total_chars"] == len(whole)
    assert len(result["stdout"] + result["stderr"]) <= 1000
    assert (result["stdout_truncated"], result["stderr_truncated"], result["stderr"]) == (
        True,
        False,
        "short\n",
    )


@pytest.mark.parametrize("mebibytes", [96, pytest.param(1024, marks=pytest.mark.slow)])
def test_endless_output_costs_constant_memory(healthy, box, mebibytes):
    def peak_kib():
        lines = in_brain(healthy, "sh", "-c", "grep -h VmHWM /proc/[0-9]*/status; true").splitlines()
        return max(int(line.split()[1]) for line in lines)

    before = peak_kib()
    result = box.run(f"echo first; head -c {mebibytes}M /dev/zero | tr '\\0' x; echo last", timeout=600)
    assert result["stdout_total_chars"] == mebibytes * 2**20 + len("first\nlast\n")
    assert result["stdout"].startswith("first\nxxx") and result["stdout"].endswith("xxxlast\n")
    assert peak_kib() - before < 32 * 1024


def test_a_command_starts_in_the_workspace_with_no_stdin_and_no_state(box):
    box.out("cd /tmp; export KEPT=1")
    assert box.out('cat; echo "$PWD ${KEPT-unset}"') == "/workspace unset\n"


def test_the_shells_own_failures_are_results(box):
    assert box.run("no-such-program")["exit_code"] == 127
    assert box.run("if then")["exit_code"] == 2
    assert box.run("kill -TERM $$")["exit_code"] == 143
    assert box.run("echo 'a & b'; exit 5")["exit_code"] == 5


LAUNCHES = {
    "command": ("sh server.sh &", 60),
    "script": ("sh launch.sh", 60),
    "after-a-redirection": ("sleep 4 >/dev/null 2>&1; sh launch.sh", 60),
    "program": ("""python3 -c 'import subprocess; subprocess.Popen(["sh", "server.sh"])'""", 60),
    # sandboxd holds back the exit for longer than this.
    "short-timeout": ("sh server.sh &", 4),
}


@pytest.mark.parametrize(("launch", "timeout"), LAUNCHES.values(), ids=LAUNCHES)
def test_a_background_server_goes_on_writing_after_the_call(box, launch, timeout):
    # Each beat is large, so a reader that only held the pipes open would soon block the server.
    beat = "printf '%20000s'; printf '%20000s' >&2; echo >>beats"
    box.file("upload_file", "server.sh", content=f"set -e; echo $$ >pid; while :; do {beat}; sleep 0.1; done")
    box.file("upload_file", "launch.sh", content="sh server.sh &")
    result = box.run(f"rm -f beats; echo started; {launch}", timeout=timeout)
    assert result["exit_code"] == 0 and "started\n" in result["stdout"] and "timed_out" not in result
    beats = int(box.out("wc -l <beats"))
    eventually("more writes", lambda: int(box.out("wc -l <beats")) > beats + 10, seconds=30)
    box.out("kill $(cat pid)")
    eventually("its readers to end", lambda: not box.runs("cat"))


def test_a_slow_command_runs_alone_and_has_no_arguments(box):
    assert box.out("sleep 3; echo $#; exec ps -eo comm=").split() == ["0", "sandboxd", "ps"]


def test_a_command_that_ends_takes_no_output_from_one_that_goes_on(box):
    command = "until test -e go; do sleep 0.1; done; rm go; seq 20000"
    arguments = {"sandbox_claim_name": box.claim, "command": command, "max_output_chars": 300_000}
    box.mcp.send("tools/call", name="execute_command", arguments=arguments)
    box.file("upload_file", "brief.sh", content="sleep 4 &")
    box.out("sh brief.sh")
    box.out("(sleep 1; touch go) >/dev/null 2>&1 &")
    assert box.mcp.receive()["structuredContent"]["stdout"].split() == [str(n + 1) for n in range(20_000)]
    eventually("only sandboxd to be left", lambda: box.out("exec ps -eo comm=").split() == ["sandboxd", "ps"])


@pytest.mark.parametrize("path", ["same/a", "./same//a", "/workspace/same/a"])
def test_a_path_means_the_same_to_files_and_commands(box, path):
    box.file("upload_file", path, content=path)
    assert box.out(f"cat {path}; echo again >{path}") == path
    assert box.file("download_file", path)["content"] == "again\n"


def test_a_link_out_of_the_workspace_is_explained(box):
    box.out("ln -s /etc/passwd outward")
    for tool in ("download_file", "file_exists"):
        with pytest.raises(ToolError, match="outside /workspace through a link"):
            box.file(tool, "outward")


def test_odd_names_reach_the_same_file(box):
    names = ["a b", "50%25", "q?x=1#f", "new\nline", "-rf", "é𝄞", "a\\b", "x:move", "a+b&c", "...", "'\"$x"]
    for name in names:
        box.file("upload_file", f"odd/{name}", content=name)
        assert box.file("download_file", f"odd/{name}")["content"] == name
    assert sorted(box.out("find odd -type f -printf '%f\\0'").split("\0")[:-1]) == sorted(names)
    assert sorted(entry["name"] for entry in box.file("list_files", "odd")["entries"]) == sorted(names)


def test_a_name_that_is_not_utf8_does_not_break_a_listing(box):
    box.out(r"""mkdir latin; touch "latin/$(printf 'caf\351')" """)
    assert [entry["name"] for entry in box.file("list_files", "latin")["entries"]] == ["caf\ufffd"]


def test_binary_data_survives_both_ways(box):
    data = random.Random(1).randbytes(150_000)
    encoded = base64.b64encode(data).decode()
    assert box.file("upload_file", "blob", content=encoded, binary=True) == {"bytes_written": len(data)}
    assert box.out("sha256sum <blob").split()[0] == hashlib.sha256(data).hexdigest()
    assert box.file("download_file", "blob", binary=True) == {"content": encoded, "bytes_read": len(data)}
    with pytest.raises(ToolError, match="binary=true"):
        box.file("download_file", "blob")
    with pytest.raises(ToolError, match="not base64"):
        box.file("upload_file", "blob", content="not*base64", binary=True)


def test_empty_and_json_files_are_plain_files(box):
    for content in ("", '{"entries": []}'):
        box.file("upload_file", "data.json", content=content)
        assert box.file("download_file", "data.json") == {"content": content, "bytes_read": len(content)}


def test_a_large_download_is_cut_between_characters_and_says_so(box):
    box.file("upload_file", "large", content="€" * 2_000_000)
    result = box.file("download_file", "large")
    assert result["content"] == "€" * 66_666
    assert (result["bytes_read"], result["total_bytes"], result["truncated"]) == (199_998, 6_000_000, True)
    assert "execute_command" in result["note"]


def test_the_wrong_kind_of_file_is_named(box):
    box.out("mkdir kinds; touch kinds/file; mkfifo kinds/pipe")
    cases = [
        ("download_file", "kinds", {}, "is a directory"),
        ("upload_file", "kinds", {"content": ""}, "directory"),
        ("list_files", "kinds/file", {}, "is a file"),
        ("download_file", "kinds/none", {}, "does not exist"),
        ("list_files", "kinds/none", {}, "does not exist"),
        ("download_file", "kinds/pipe", {}, "unsupported file type: pipe"),
    ]
    for tool, path, arguments, words in cases:
        with pytest.raises(ToolError, match=words):
            box.file(tool, path, **arguments)
    assert [entry["name"] for entry in box.file("list_files", "kinds")["entries"]] == ["file", "pipe"]
    box.file("upload_file", "kinds/pipe", content="now a file")
    assert box.out("test -f kinds/pipe && cat kinds/pipe") == "now a file"


@pytest.mark.parametrize(
    ("path", "exists"), [("is/pipe", True), ("is", True), ("/workspace", True), ("is/file/below", False)]
)
def test_file_exists_agrees_with_the_shell(box, path, exists):
    box.out("mkdir -p is; touch is/file; test -p is/pipe || mkfifo is/pipe")
    assert (box.run(f"test -e {path}")["exit_code"] == 0) == exists
    assert box.file("file_exists", path) == {"exists": exists}
