"""A bh that `cargo install` made needs nothing from the checkout. tests/lab/lib/slow.sh installs it."""

import os
from pathlib import Path

import pytest

from harness.install import Install, call, script


@pytest.mark.slow
@pytest.mark.parametrize("source", ["crate", "git"])
def test_an_installed_bh_runs_the_blueprint_from_an_empty_folder(source, tmp_path):
    binary = Path(os.environ["LAB_CACHE"], "slow", source, "bin/bh")
    assert binary.exists(), "tests/lab/run test --slow prepares this"
    folder = tmp_path / "empty"
    folder.mkdir()
    # With nothing on the PATH, it cannot lean on aws, kubectl or docker.
    install = Install(binary, folder, PATH=str(folder), XDG_STATE_HOME=str(tmp_path / "state"))
    try:
        assert "built the brain image" in install.bh("setup").err
        turn = script(call("create_sandbox"), call("execute_command", command="expr 6000 + 42"))
        assert "6042" in install.bh("drive", turn).out
        install.bh("verify")
        install.bh("cleanup", "--yes")
        assert install.leftovers() == []
        assert list(folder.iterdir()) == []
    finally:
        install.discard()
