"""Names that the sandbox changes many times within one call still work as they do on a disk."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from islo_local import container

from faulting import start, striking
from harness import random_bytes

TTL = 0.5
MIB = 1 << 20
# The links keep inode numbers from being reused.
REPLACE = "echo $((++n)) $n > new; ln new ../tmp/$n; mv new status"
COME_AND_GO = f"{REPLACE}; sleep 0.3; rm -f status; sleep 0.05"


@contextlib.contextmanager
def repeating(mount, script):
    """Runs `script` over and over in the sandbox's directory, as its user."""
    user, group = container.user()
    stop = mount.sandbox.local / "stop"
    loop = start(mount, "bash", "-c", f"until [[ -e {stop} ]]; do {script}; sleep 0.02; done",
                 cwd=mount.sandbox.path, user=user, group=group)
    try:
        yield
    finally:
        stop.touch()
        loop.wait()


@contextlib.contextmanager
def churning(sandbox, mounter, ttl, script=REPLACE):
    sandbox.write("status", "0 0\n")
    mount = mounter(f"ttl={ttl}")
    sandbox.configure(latency=0.1)
    with repeating(mount, script):
        yield mount.path / "status"


def assert_one_version(path):
    with open(path) as file:
        size = os.fstat(file.fileno()).st_size
        text = file.read()
    words = text.split()
    assert len(text) == size and words[0] == words[-1] and len(words) > 1


@pytest.mark.parametrize("ttl, script", [
    pytest.param(0, REPLACE, id="uncached"),
    pytest.param(TTL, REPLACE, id="cached"),
    pytest.param(TTL, REPLACE.replace("echo", "printf '%s %200000s'"), id="large"),
])
def test_a_file_that_keeps_being_replaced_can_be_read_by_many(sandbox, mounter, ttl, script):
    with churning(sandbox, mounter, ttl, script) as status, ThreadPoolExecutor(3) as pool:
        list(pool.map(assert_one_version, [status] * 12))


def test_it_can_be_read_when_calls_fail_meanwhile(sandbox, mounter):
    with churning(sandbox, mounter, TTL) as status:
        with striking(sandbox, "fail", "read_files", count=3):
            assert_one_version(status)


def test_it_can_be_read_through_a_link_that_keeps_being_replaced_too(sandbox, mounter):
    os.symlink("status", sandbox.path / "link")
    relink = "ln -s status next; ln -P next ../tmp/link-$n; mv next link"
    with churning(sandbox, mounter, 0, f"{REPLACE}; {relink}") as status:
        for _ in range(2):
            assert_one_version(status.with_name("link"))


def test_it_can_be_looked_at(sandbox, mounter):
    with churning(sandbox, mounter, 0) as status:
        assert status.stat().st_size and os.access(status, os.R_OK)


def save(path):
    path.write_text("mine\n")


def is_saved(path):
    return path.read_text() == "mine\n"


@pytest.mark.parametrize("script, change, has_effect", [
    (REPLACE, lambda path: path.chmod(0o600), lambda path: path.stat().st_mode & 0o777 == 0o600),
    (REPLACE, lambda path: os.utime(path, (7, 7)), lambda path: path.stat().st_mtime == 7),
    (REPLACE, lambda path: os.link(path, f"{path}2"), lambda path: os.path.exists(f"{path}2")),
    (REPLACE, save, is_saved),
    (COME_AND_GO, save, is_saved),
], ids=["chmod", "touch", "link", "save", "save-as-it-comes-and-goes"])
def test_it_can_be_changed(sandbox, mounter, script, change, has_effect):
    # Until the loop has ended, which would undo the change.
    with striking(sandbox, "hang", "apply"):
        with churning(sandbox, mounter, 0, script) as status:
            change(status)
    mounter.mounts[0].sync()
    assert has_effect(sandbox.path / "status")


def test_a_file_that_comes_and_goes_is_there_or_missing(sandbox, mounter):
    reads = 0
    with churning(sandbox, mounter, 0, COME_AND_GO) as status:
        while reads < 2:
            with contextlib.suppress(FileNotFoundError):
                assert_one_version(status)
                reads += 1


def test_files_that_come_and_go_do_not_disturb_their_neighbours(sandbox, mounter):
    sandbox.run("touch keep{1..200}")
    mount = mounter("ttl=0")
    with repeating(mount, "touch t{1..40}; rm t*; touch t{1..40}; rm t*"):
        for _ in range(15):
            assert sum(name.startswith("keep") for name in os.listdir(mount.path)) == 200


@pytest.mark.heavy
def test_a_large_log_can_be_read_while_it_grows(sandbox, mounter):
    old = random_bytes(16 * MIB)
    sandbox.write("log", old)
    mount = mounter(f"ttl={TTL}", "cache_size=16M")
    with repeating(mount, "echo line >> log"):
        got = (mount.path / "log").read_bytes()
    assert got.startswith(old) and sandbox.read("log").startswith(got)
