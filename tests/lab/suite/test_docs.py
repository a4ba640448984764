"""Generated files are current, and links lead somewhere."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from harness.shell import run

REPO = Path(os.environ.get("LAB_REPO", ""))


@pytest.mark.parametrize(
    ("file", "kind"),
    [
        ("docs/commands.md", "commands"),
        ("docs/settings.md", "settings"),
        ("docs/checks.md", "checks"),
        (".env.example", "env-example"),
    ],
)
def test_a_generated_file_is_current(binary, file, kind):
    assert (REPO / file).read_text() == run(str(binary), "generate", kind), f"bh generate {kind} >{file}"


def test_the_example_file_sets_nothing_and_draws_no_warning(binary, tmp_path):
    (tmp_path / "example").write_text(run(str(binary), "generate", "env-example"))
    plain, with_file = (
        subprocess.run([binary, "render", *flags], cwd=tmp_path, capture_output=True, check=True)
        for flags in [[], ["--env-file", "example"]]
    )
    assert (with_file.stdout, with_file.stderr) == (plain.stdout, plain.stderr)


@pytest.mark.parametrize(("typed", "offered"), [("bh cle", "cleanup"), ("bh setup --rot", "--rotate-token")])
def test_bash_completes_commands_and_flags(binary, typed, offered):
    words = typed.split()
    session = f"""{run(str(binary), "generate", "completions", "bash")}
        COMP_WORDS=({typed}) COMP_CWORD={len(words) - 1}
        _bh bh {words[-1]} {words[-2]}
        echo "${{COMPREPLY[*]}}"
    """
    assert run("bash", stdin=session) == f"{offered}\n"


@pytest.mark.parametrize(("shell", "sign"), [("zsh", "#compdef bh"), ("fish", "complete -c bh")])
def test_other_shells_get_completions(binary, shell, sign):
    completions = run(str(binary), "generate", "completions", shell)
    assert sign in completions
    assert "rotate-token" in completions


def test_the_man_page_renders_without_warnings(binary):
    source = run(str(binary), "generate", "man")
    page = subprocess.run(
        ["groff", "-k", "-man", "-ww", "-Tutf8", "-P-cbou"], input=source, capture_output=True, text=True
    )
    assert (page.returncode, page.stderr) == (0, "")
    for text in ["BH(1)", "BH SETUP", "BH IMAGE PUSH", "--NAMESPACE", "EXIT CODES"]:
        assert text in page.stdout.upper()


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_relative_links_resolve():
    broken, seen = [], 0
    for page in [REPO / "README.md", *sorted(REPO.glob("docs/**/*.md"))]:
        for link in re.findall(r"\]\((?![a-z]+:)([^)\s]+)\)", prose(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            seen += 1
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(REPO)}: {link}")
    assert seen
    assert broken == []
