"""The completions work in bash, and the man page in groff."""

import subprocess

import pytest

from harness.shell import run


@pytest.mark.parametrize(("typed", "offered"), [("bh cle", "cleanup"), ("bh setup --rot", "--rotate-token")])
def test_bash_completes_commands_and_flags(binary, typed, offered):
    words = typed.split()
    session = f"""{run(str(binary), "generate", "completions", "bash")}
        COMP_WORDS=({typed}) COMP_CWORD={len(words) - 1}
        _bh bh {words[-1]} {words[-2]}
        echo "${{COMPREPLY[*]}}"
    """
    assert run("bash", stdin=session) == f"{offered}\n"


def test_the_man_page_renders_without_warnings(binary):
    source = run(str(binary), "generate", "man")
    page = subprocess.run(
        ["groff", "-k", "-man", "-ww", "-Tutf8", "-P-cbou"], input=source, capture_output=True, text=True
    )
    assert (page.returncode, page.stderr) == (0, "")
    for text in ["BH(1)", "BH SETUP", "BH IMAGE PUSH", "--NAMESPACE", "EXIT CODES"]:
        assert text in " ".join(page.stdout.upper().split())
