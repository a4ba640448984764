import fcntl
import os
import shutil
from pathlib import Path

import pytest

from harness.install import Install
from harness.sabotage import Victim
from harness.schedule import LongestFirst
from harness.shell import run


def pytest_addoption(parser):
    parser.addoption(
        "--slow", action="store_true", help="also run the tests marked slow, and take no shortcut"
    )


def pytest_configure(config):
    if "LAB_STATE" not in os.environ:
        raise pytest.UsageError("these tests dial addresses, so they run only in the lab: tests/lab/run test")
    config.pluginmanager.register(LongestFirst(config, Path(os.environ["LAB_CACHE"], "test-seconds.json")))


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("slow") and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="slow: pass --slow"))


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    """A copy, so that a rebuild cannot change bh in mid-run."""
    return Path(shutil.copy(shutil.which("bh"), tmp_path_factory.mktemp("bin")))


@pytest.fixture(scope="session")
def brain_image(binary):
    """The first to take the lock builds the image, and the others find it in the registry."""
    with open(Path(os.environ["LAB_STATE"], "brain-image.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return run(str(binary), "image", "push").strip().removeprefix("BRAIN_IMAGE=")


@pytest.fixture
def idle_machine():
    """Waits for the cargo test that tests/lab/run starts beside the exclusive tests."""
    with open(Path(os.environ["LAB_STATE"], "cargo-test.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)


def installs(request, binary, brain_image, tmp_path_factory):
    defaults = {"BRAIN_IMAGE": brain_image}
    if request.node.get_closest_marker("ordinary_hands") and not request.config.getoption("--slow"):
        defaults["RUNTIME_CLASS"] = "ordinary"
    made = []

    def make(**settings):
        """Settings for an install that does not exist yet. With BRAIN_IMAGE="" it builds into ECR."""
        made.append(Install(binary, tmp_path_factory.mktemp("work"), **(defaults | settings)))
        return made[-1]

    yield make
    for install in made:
        install.discard()


new_install = pytest.fixture(installs, name="new_install")
new_shared_install = pytest.fixture(installs, name="new_shared_install", scope="module")


@pytest.fixture(scope="module")
def healthy(new_shared_install):
    """A running install for a file's tests, which must leave it healthy."""
    install = new_shared_install()
    install.bh("setup")
    return install


@pytest.fixture(scope="module")
def victim_settings():
    """A file overrides this to give its victim other settings."""
    return {}


@pytest.fixture(scope="module")
def victim(request, new_shared_install, victim_settings):
    victim = Victim(
        new_shared_install, victim_settings, verify_each_repair=request.config.getoption("--slow")
    )
    yield victim
    victim.verify_repairs()
