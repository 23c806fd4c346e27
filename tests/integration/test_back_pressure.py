"""Unsent bytes are bounded, and with `-o sync` there are none."""

import contextlib
import errno
import os

import pytest

from faulting import (
    LONG_TTL, NO_LEASE, SHORT_TIMEOUT, await_strike, files, fill, fsync, journal, leftovers,
    outwait, pieces, settle, start, striking,
)
from harness import assert_same_tree, eventually, fails_with, random_bytes

MIB = 1 << 20
SMALL_CACHE = "cache_size=2M"


def journal_bytes(sandbox):
    return sum(path.stat().st_blocks * 512 for path in journal(sandbox).glob("layers/*"))


@pytest.mark.parametrize("count, size", [(1, 6 * MIB), (60, 100_000)], ids=["one", "many"])
def test_a_writer_waits_for_a_stalled_link_and_then_finishes(sandbox, mounter, count, size):
    for number in range(count):
        (sandbox.local / f"f{number}").write_bytes(random_bytes(size, number))
    mount = mounter(LONG_TTL, SMALL_CACHE)
    with striking(sandbox, "hang", "upload"):
        copy = start(mount, "cp", "-r", sandbox.local, mount.path / "copy")
        eventually(lambda: mount.status()["unsent"]["bytes"] > MIB)
        outwait(0.3)
        assert copy.poll() is None
        assert journal_bytes(sandbox) < 5 * MIB
    assert copy.wait(60) == 0
    mount.unmount()
    assert_same_tree(sandbox.path / "copy", sandbox.local, mtimes=False)
    assert journal_bytes(sandbox) == 0 and leftovers(sandbox) == []


def test_a_save_larger_than_the_cache_that_times_out_leaves_the_old_file(sandbox, mounter):
    sandbox.write("f", "old")
    mount = mounter(LONG_TTL, SMALL_CACHE, SHORT_TIMEOUT)
    with striking(sandbox, "fail", "upload", skip=1):
        assert "timed out" in mount.run("head -c 12M /dev/urandom > f", check=False).stderr
    settle(mount)
    assert files(sandbox.path) == {"f": b"old"}


def test_a_save_larger_than_the_cache_is_never_seen_in_part(sandbox, mounter):
    sandbox.write("f", "old")
    data = random_bytes(5 * MIB)
    (sandbox.local / "f").write_bytes(data)
    mount = mounter(LONG_TTL, SMALL_CACHE)
    copy = start(mount, "cp", sandbox.local / "f", mount.path)
    sizes = set()
    eventually(lambda: sizes.add((sandbox.path / "f").stat().st_size) or len(data) in sizes,
               60, 0.005)
    assert copy.wait(60) == 0
    assert sizes <= {3, len(data)}
    mount.sync()
    assert files(sandbox.path) == {"f": data}


def test_open_files_that_together_exceed_the_cache_are_sent_in_pieces(sandbox, mounter):
    mount = mounter(LONG_TTL, SMALL_CACHE)
    data = {f"f{number}": random_bytes(300_000, number) for number in range(20)}
    with contextlib.ExitStack() as stack:
        for name, content in data.items():
            stack.enter_context(open(mount.path / name, "wb", buffering=0)).write(content)
        assert len(pieces(sandbox)) >= 10
    mount.sync()
    assert files(sandbox.path) == data


def test_once_too_much_is_held_a_write_fails_with_the_cause(sandbox, mounter):
    sandbox.mkdir("closed")
    mount = mounter(LONG_TTL, NO_LEASE, SMALL_CACHE)
    mount.islofs("--offline", check=True)
    mount.run("for n in {1..25}; do head -c 200000 /dev/urandom > closed/$n; done")
    sandbox.run("chmod 500 closed")
    assert mount.islofs("--online").returncode == 1
    assert "Permission denied" in mount.run("echo more > f", check=False).stderr
    sandbox.run("chmod 700 closed")
    mount.sync()
    mount.run("echo more > f")
    assert len(files(sandbox.path / "closed")) == 25


def test_a_small_save_passes_a_bulk_copy_that_is_stuck(sandbox, mounter):
    (sandbox.local / "big").write_bytes(random_bytes(8 * MIB))
    mount = mounter(LONG_TTL, SMALL_CACHE)
    with striking(sandbox, "hang", "upload", count=1):
        copy = start(mount, "cp", sandbox.local / "big", mount.path)
        await_strike(sandbox, "hang")
        eventually(lambda: mount.status()["unsent"]["bytes"] > MIB)
        (mount.path / "note").write_text("saved")
        fsync(mount.path / "note")
        assert sandbox.read("note") == b"saved" and copy.poll() is None
    assert copy.wait(60) == 0


def test_with_sync_each_change_is_there_when_its_call_returns(sandbox, mounter):
    mount = mounter(LONG_TTL, "sync")
    for change in [
        "mkdir d", "echo one > d/f", "echo two >> d/f", "chmod 600 d/f", "mv d/f g", "ln g hard",
        "ln -s g link", ": > g", "truncate -s 2 g", "rm hard", "rmdir d",
    ]:
        mount.run(f"{change} && cd {sandbox.local} && {change}")
        assert_same_tree(sandbox.path, sandbox.local, mtimes=False)


@pytest.mark.parametrize("change", [
    lambda d: (d / "new").write_text("x"), lambda d: (d / "new").mkdir(),
    lambda d: (d / "f").unlink(), lambda d: (d / "f").rename(d / "g"),
    lambda d: (d / "link").symlink_to("f"),
], ids=["create", "mkdir", "unlink", "rename", "symlink"])
def test_with_sync_a_refusal_fails_its_own_call_and_is_not_held(sandbox, mounter, change):
    sandbox.write("d/f", "old")
    mount = mounter(LONG_TTL, "sync")
    assert os.listdir(mount.path / "d") == ["f"]
    sandbox.run("chmod a-w d")
    with fails_with(errno.EACCES):
        change(mount.path / "d")
    mount.sync()
    outwait()
    assert os.listdir(mount.path / "d") == os.listdir(sandbox.path / "d") == ["f"]


@pytest.mark.parametrize("save", ["cp $new f", "cat $new > f"])
def test_with_sync_a_full_disk_fails_the_close_and_keeps_the_old_file(sandbox, mounter, save):
    sandbox.write("f", "old")
    (sandbox.local / "new").write_bytes(random_bytes(100_000))
    sandbox.configure(disk_size=MIB)
    mount = mounter(LONG_TTL, "sync")
    fill(sandbox.path / "filler")
    assert "No space left" in mount.run(f"new={sandbox.local}/new; {save}", check=False).stderr
    assert sandbox.read("f") == b"old"


def test_a_save_larger_than_the_sandboxs_disk_leaves_the_old_file_and_no_pieces(sandbox, mounter):
    sandbox.write("f", "old")
    sandbox.configure(disk_size=4 * MIB)
    mount = mounter(LONG_TTL, SMALL_CACHE)
    assert "No space left" in mount.run("head -c 8M /dev/urandom > f", check=False).stderr
    mount.sync()
    assert files(sandbox.path) == {"f": b"old"}


@pytest.mark.heavy
def test_a_parallel_search_makes_few_calls_at_once_and_a_save_gets_through(sandbox, mounter):
    sandbox.run("for d in d{1..40}; do mkdir $d; for f in $d/f{1..50}; do echo $f > $f; done; done")
    mount = mounter(LONG_TTL)
    with striking(sandbox, "hang", "download"):
        searches = [
            start(mount, "grep", "-rq", "absent", mount.path / f"d{n + 1}") for n in range(40)]
        await_strike(sandbox, "hang")
        (mount.path / "note").write_text("saved")
        fsync(mount.path / "note")
        assert sandbox.read("note") == b"saved"
        assert sum(os.path.exists(f"/proc/{call['pid']}") for call in sandbox.calls()) <= 6
    assert [search.wait(60) for search in searches] == [1] * 40
