"""A barrier succeeds only when what it covers is in the sandbox, and saves are never seen torn."""

import errno
import os
import threading

import pytest

from faulting import (
    LONG_TTL, SHORT_TIMEOUT, files, fsync, opened, outwait, start, striking,
)
from harness import eventually, fails_with, processes, random_bytes


def umount(mount):
    return processes.run(["fusermount3", "-u", mount.path], text=True)


def test_every_barrier_waits_for_a_hung_call(sandbox, mounter):
    mount = mounter(LONG_TTL)
    with striking(sandbox, "hang", "apply"):
        mount.run("mkdir d; echo new > d/tmp; mv d/tmp d/f; mv d e")
        waiters = [
            start(mount, "sync", mount.path / "e/f"), start(mount, "sync", mount.path),
            mounter.spawn("islofs", "--sync", mount.path),
        ]
        outwait(0.3)
        assert [waiter.poll() for waiter in waiters] == [None] * len(waiters)
    eventually(lambda: any(waiter.poll() is not None for waiter in waiters), interval=0.002)
    assert files(sandbox.path) == {"e/f": b"new\n"}
    assert [waiter.wait(30) for waiter in waiters] == [0] * len(waiters)


def test_a_barrier_fails_when_it_times_out_and_the_change_still_arrives(sandbox, mounter):
    mount = mounter(LONG_TTL, SHORT_TIMEOUT)
    with striking(sandbox, "hang", "apply"):
        (mount.path / "f").write_text("precious")
        others = [mounter.spawn("islofs", action, mount.path) for action in ("--sync", "--unmount")]
        others.append(start(mount, "sync", mount.path))
        with fails_with(errno.ETIMEDOUT):
            fsync(mount.path / "f")
        assert all(other.wait(30) for other in others)
        assert mount.is_mounted() and files(sandbox.path) == {}
    eventually(lambda: files(sandbox.path) == {"f": b"precious"})


def test_the_mount_is_busy_to_umount_just_while_changes_are_unsent(sandbox, mounter):
    mount = mounter(LONG_TTL)
    for change in ("echo precious > f", "mv f g"):
        with striking(sandbox, "hang", "apply"):
            mount.run(change)
            assert "busy" in umount(mount).stderr and mount.is_mounted()
        mount.sync()
    assert umount(mount).returncode == 0
    assert files(sandbox.path) == {"g": b"precious\n"}
    assert mount.wait() == 0


def test_a_barrier_covers_a_file_that_is_still_open(sandbox, mount):
    with opened(mount.path / "f", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"one")
        fsync(mount.path)
        assert sandbox.read("f") == b"one"
        os.write(fd, b"two")
        mount.sync()
        assert sandbox.read("f") == b"onetwo"


@pytest.mark.parametrize("save", [
    "exec 3> f; sleep 0.3; cat $new >&3",
    "mv f f~; echo swap > .f.swp; sync .f.swp; cat $new > f; sync f; rm f~",
], ids=["truncate-first", "rename-aside"])
def test_a_file_is_never_missing_or_torn_during_a_save_on_a_bad_link(sandbox, mounter, save):
    versions = [random_bytes(50_000, "old"), random_bytes(60_000, "new")]
    sandbox.write("f", versions[0])
    (sandbox.local / "new").write_bytes(versions[1])
    mount = mounter(LONG_TTL)
    seen, done = set(), threading.Event()

    def watch():
        while not done.wait(0.002):
            try:
                data = sandbox.read("f")
                seen.add("whole" if data in versions else f"{len(data)} bytes")
            except FileNotFoundError:
                seen.add("missing")

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        with striking(sandbox, "half", "upload", count=2):
            mount.run(f"new={sandbox.local}/new; {save}")
            mount.sync()
    finally:
        done.set()
        watcher.join()
    assert seen == {"whole"} and sandbox.read("f") == versions[1]
