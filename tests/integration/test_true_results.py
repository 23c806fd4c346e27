"""Success is claimed only for what has happened, and the bytes are those of one version."""

import contextlib
import errno
import mmap
import os
import sqlite3
import subprocess
import threading

import pytest

from faulting import LONG_TTL, files, fill, fsync, opened, outwait, outwait_ttl, small_disk
from harness import fails_with, random_bytes
from hooks import hooked

MIB = 1 << 20
LOG_SYNC = 'sync() { echo "$*" >> /tmp/synced; [[ ! -e /tmp/broken ]] && command sync "$@"; }'


def test_fsync_flushes_the_file_and_its_name_once(sandbox, mounter):
    sandbox.run("mkdir d; echo old > d/theirs")
    mount = mounter(LONG_TTL, hooked(sandbox, LOG_SYNC))
    (mount.path / "d/left").write_text("left")
    mount.sync()
    with opened(mount.path / "d/new", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"new")
        os.fsync(fd)
    for name in ("left", "theirs", "new", "left"):
        fsync(mount.path / "d" / name)
    assert (sandbox.tmp / "synced").read_text().splitlines() == [
        f"-- ./d ./d/{name}" for name in ("new", "left", "theirs")]


@pytest.mark.parametrize("has_left", [False, True])
def test_fsync_fails_when_the_sandbox_cannot_flush(sandbox, mounter, has_left):
    mount = mounter(LONG_TTL, hooked(sandbox, LOG_SYNC))
    sandbox.run("touch /tmp/broken")
    with opened(mount.path / "f", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"new")
        if has_left:
            mount.sync()
        with fails_with(errno.EIO):
            os.fsync(fd)
        (sandbox.tmp / "broken").unlink()
        os.fsync(fd)
    assert files(sandbox.path) == {"f": b"new"}


def test_commands_work_from_another_network_namespace_or_say_why_not(sandbox, mounter):
    def apart(*argv, flags="-n", **env):
        return subprocess.run(["unshare", flags, mounter.program("islofs"), *argv, mount.path],
                              env={**mounter.env, **env}, capture_output=True, text=True,
                              timeout=60)

    locked = sandbox.mkdir("d")
    mount = mounter(LONG_TTL)
    locked.chmod(0o555)
    (mount.path / "d/f").write_text("held")
    for argv in (["--unmount"], ["--sync"], ["--salvage", sandbox.local]):
        blind = apart(*argv, XDG_STATE_HOME=str(sandbox.local))
        assert blind.returncode == 1 and "network namespace" in blind.stderr
    assert "d/f is held" in apart("--unmount").stderr and mount.is_mounted()
    assert apart("--salvage", sandbox.local).returncode == 0
    assert (sandbox.local / "d/f").read_text() == "held"
    (mount.path / "g").write_text("sent")
    assert "mount namespace" in apart("--unmount", flags="-nm").stderr and mount.is_mounted()
    assert apart("--unmount").returncode == 0 and not mount.is_mounted()
    assert files(sandbox.path) == {"g": b"sent"}


@pytest.mark.parametrize("appends", [False, True], ids=["rewrite", "append"])
def test_a_read_goes_on_after_an_append_and_not_after_a_longer_rewrite(sandbox, mounter, appends):
    old = b"old" + bytes(20 * MIB)
    new = (old if appends else b"new" + old[3:]) + b"tail"
    sandbox.write("f", old)
    mount = mounter("ttl=0.2", "cache_size=8M")
    with open(mount.path / "f", "rb") as file:
        start = file.read(MIB)
        sandbox.write("f", new)
        outwait_ttl(mount, 0.2)
        with contextlib.nullcontext() if appends else fails_with(errno.ESTALE):
            assert start + file.read() == new


@pytest.mark.parametrize("size, taken, new_size, was_read", [
    (4 * MIB, MIB, 5 * MIB, True), (60_000, 4096, 70_000, True), (4 * MIB, MIB, MIB // 2, False),
    (300_000, 200_000, 400_000, False), (300_000, 200_000, 300_000, False),
], ids=["read-before", "small", "shorter", "near-the-end", "same-size"])
def test_a_read_that_meets_a_rewrite_fails(sandbox, mounter, size, taken, new_size, was_read):
    sandbox.write("f", b"o" * size)
    mount = mounter()
    if was_read:
        mount.run("cat f >/dev/null")
    with opened(mount.path / "f") as fd:
        for _ in range(taken // 4096):
            os.read(fd, 4096)
        sandbox.write("f", b"n" * new_size)
        mount.exec("true", check=True)
        with fails_with(errno.ESTALE):
            while os.read(fd, 65536):
                pass
    assert (mount.path / "f").read_bytes() == b"n" * new_size


@pytest.mark.parametrize("size", [100_000, MIB])
def test_a_mapping_shows_a_patch_near_its_end(sandbox, mounter, size):
    sandbox.write("f", b"o" * size)
    mount = mounter()
    script = f"""import mmap, os, subprocess, sys
data = mmap.mmap(os.open("f", os.O_RDONLY), 0, prot=mmap.PROT_READ)
assert data[:].count(b"o") == len(data)
subprocess.run([sys.argv[1], "-c", "printf N | dd of=f bs=1 seek={size - 9000} conv=notrunc"])
os.stat("f")
print(data[-9000:][:2].decode())"""
    result = mount.run(f"/usr/bin/python3 - {mounter.program('islofs-exec')} <<'.'\n{script}\n.")
    assert result.stdout == "No\n"


def test_an_open_database_can_be_queried_after_the_sandbox_has_shrunk_it(sandbox, mounter):
    sandbox.run("""sqlite3 db 'CREATE TABLE small(n); INSERT INTO small VALUES (1);
        CREATE TABLE big(b); INSERT INTO big VALUES (randomblob(2000000))'""")
    mount = mounter()
    with contextlib.closing(sqlite3.connect(mount.path / "db")) as database:
        assert database.execute("SELECT n FROM small").fetchall() == [(1,)]
        mount.exec("sqlite3", "db", "DROP TABLE big; UPDATE small SET n = 2; VACUUM", check=True)
        assert database.execute("SELECT n FROM small").fetchall() == [(2,)]


def test_a_rewrite_between_the_look_and_the_copy_is_not_taken_for_an_append(sandbox, mounter):
    sandbox.write("f", "old\n")
    rewriting = 'dd() { mkdir /tmp/raced 2>/dev/null && echo new and longer > f; command dd "$@"; }'
    assert (mounter(hooked(sandbox, rewriting)).path / "f").read_text() == "new and longer\n"


def test_our_removal_of_a_link_does_not_hide_a_write_that_keeps_size_and_mtime(sandbox, mounter):
    sandbox.run("printf old > f; ln f twin")
    mount = mounter(LONG_TTL)
    mount.run("cat f twin; rm twin")
    mount.exec("-c", "touch -r f ~/time; printf new > f; touch -r ~/time f", check=True)
    assert (mount.path / "f").read_text() == "new"


def test_a_file_that_is_rewritten_all_the_time_is_never_read_torn(sandbox, mounter):
    path = sandbox.write("f", bytes(60_000))
    mount = mounter("ttl=0.1")
    stop = threading.Event()

    def rewrite():
        with opened(path, os.O_WRONLY) as fd:
            while not stop.is_set():
                for byte in b"ab":
                    os.pwrite(fd, bytes([byte]) * 60_000, 0)

    writer = threading.Thread(target=rewrite)
    writer.start()
    try:
        for _ in range(15):
            outwait(-0.2)
            try:
                assert len(set((mount.path / "f").read_bytes())) == 1
            except OSError as error:
                assert error.errno == errno.ESTALE
    finally:
        stop.set()
        writer.join()
    outwait_ttl(mount, 0.1)
    assert (mount.path / "f").read_bytes() == path.read_bytes()


def test_bytes_read_during_a_long_write_are_fresh_after_the_ttl(sandbox, mounter):
    size = 400 * MIB
    path = sandbox.write("f")
    os.truncate(path, size)
    mount = mounter("ttl=0.2")

    def tail():
        with opened(mount.path / "f") as fd:
            return os.pread(fd, 3, size - 3)

    # Like one long write, a second store through a mapping moves no time.
    with opened(path, os.O_RDWR) as fd, mmap.mmap(fd, size) as mapping:
        mapping[-3:] = b"old"
        outwait_ttl(mount, 0.2)
        assert tail() == b"old"
        mapping[-3:] = b"new"
        outwait_ttl(mount, 0.2)
        assert tail() == b"new"


def test_a_write_that_fails_on_a_full_disk_leaves_earlier_bytes_alone(sandbox, mounter):
    small_disk(sandbox.root / "state", "8M")
    sandbox.write("f", bytes(MIB))
    mount = mounter(LONG_TTL)
    earlier = random_bytes(8192)
    with opened(mount.path / "f", os.O_RDWR) as fd:
        os.pwrite(fd, earlier, 0)
        fill(sandbox.root / "state/filler")
        with fails_with(errno.ENOSPC):
            os.pwrite(fd, b"x" * 65536, 0)
        (sandbox.root / "state/filler").unlink()
        assert os.pread(fd, 16384, 0) == earlier + bytes(8192)
    mount.sync()
    assert sandbox.read("f") == earlier + bytes(MIB - 8192)
