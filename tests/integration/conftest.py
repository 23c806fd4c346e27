"""Fixtures: a sandbox in the stand-in, and real mounts of it."""

import os
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import REPOSITORY, Mounter, Sandbox, mount_table  # noqa: E402
from lockers import Lockers  # noqa: E402


def pytest_generate_tests(metafunc):
    """Chooses among the builds in $ISLOFS_BUILD, which is a list like PATH. See pytest.ini."""
    if "build" not in metafunc.fixturenames:
        return
    wanted = os.environ.get("ISLOFS_BUILD") or str(REPOSITORY / "build/plain")
    builds = [Path(path).resolve() for path in wanted.split(os.pathsep)]
    builds = builds[:1] if metafunc.definition.get_closest_marker("heavy") else builds[-1:]
    metafunc.parametrize("build", builds, ids=[path.name for path in builds], indirect=True)


@pytest.fixture(scope="session", autouse=True)
def private_mounts():
    os.umask(0o022)
    if os.geteuid() == 0:
        mount_table.isolate()


@pytest.fixture(scope="session", autouse=True)
def own_share_of_the_processors():
    """Linux shares them out by session, and every call has one. All workers in one would starve."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.setsid()


@pytest.fixture(scope="session", autouse=True)
def hangups_are_not_ignored():
    """Under nohup, every program that a test starts would ignore SIGHUP too."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def build(request, monkeypatch):
    """The directory that holds islofs and islofs-exec."""
    monkeypatch.setenv("ISLOFS_BUILD", str(request.param))
    return request.param


@pytest.fixture
def sandbox():
    """A running, empty sandbox with a stand-in of its own."""
    box = Sandbox()
    yield box
    box.close()


@pytest.fixture(params=["cli", "ssh"])
def carrier(request, sandbox, mounter):
    """Runs a test once by the CLI, and once on mounts whose stream is open."""
    if request.param == "ssh":
        sandbox.setup_ssh()
        mounter.awaits_stream = True
    return request.param


@pytest.fixture(params=["helper", "shell"])
def executor(request, mounter):
    """Runs a test once with the helper, and once on mounts that apply changes with the shell."""
    if request.param == "shell":
        mounter.options.append("nohelper")
    return request.param


@pytest.fixture
def mounter(request, build, sandbox):
    """Makes mounts, and fails the test if a daemon misbehaved or a mount is left."""
    marker = request.node.get_closest_marker("timeout")
    limit = marker.args[0] if marker else request.config.getoption("timeout")
    factory = Mounter(build, sandbox, float(limit or request.config.getini("timeout")))
    yield factory
    problems = factory.close()
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


@pytest.fixture
def mount(mounter):
    """The sandbox's /workspace, mounted with default options."""
    return mounter()


@pytest.fixture
def lockers(sandbox, mounter):
    """Starts programs that take locks, and ends them before the mounts."""
    factory = Lockers(sandbox)
    yield factory
    factory.end()
