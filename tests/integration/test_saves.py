"""A save reaches the sandbox whole or not at all, however its program goes about it."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

from faulting import (
    LONG_TTL, await_strike, files, fill, held, leftovers, opened, outwait, pieces, start, striking,
)
from harness import eventually, random_bytes

MIB = 1 << 20
# A file of more than 256 KiB is then sent in pieces.
SMALL_CACHE = "cache_size=2M"


@contextlib.contextmanager
def paused_in(mount, script):
    """Runs `script` up to its `pause`, and lets it go on after the block."""
    reached = mount.sandbox.local / "reached"
    prelude = f"cd {mount.path}; pause() {{ touch {reached}; read -r; }}; "
    shell = subprocess.Popen(["bash", "-c", prelude + script], stdin=subprocess.PIPE)
    try:
        eventually(reached.exists)
        yield
    finally:
        shell.communicate(timeout=60)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
@pytest.mark.parametrize("save", [
    "{ pause; echo new; } > f",
    "{ /bin/echo half; pause; echo rest; } > f",
    "{ echo half; chmod 600 f; pause; echo rest; } > f",
    "mv f f~; { pause; echo new; } > f",
    "mv f old/f; { echo half; pause; echo rest; } > f",
], ids=["emptied", "closed-by-a-child", "chmod", "aside", "aside-by-the-same-name"])
def test_a_daemon_that_ends_in_mid_save_leaves_the_old_file(sandbox, mounter, save, ending):
    sandbox.run("echo old > f; mkdir old")
    mount = mounter(LONG_TTL)
    with paused_in(mount, save):
        mount.send_signal(ending)
        mount.wait()
    mount.detach()
    mount.remount().unmount()
    assert sandbox.read("f") == b"old\n"
    # Or the next save would overwrite the backup too.
    assert (sandbox.path / "f").stat().st_nlink == 1


def test_closing_a_copy_of_its_descriptor_journals_a_programs_writes(sandbox, mounter):
    mount = mounter(LONG_TTL)
    fd = os.open(mount.path / "f", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.write(fd, b"precious")
    os.close(os.dup(fd))
    mount.kill()
    with contextlib.suppress(OSError):
        os.close(fd)
    mount.remount()
    assert sandbox.read("f") == b"precious"


def test_children_that_write_a_large_file_in_turn_do_not_tear_it(sandbox, mounter):
    sandbox.write("f", "old")
    (sandbox.local / "part").write_bytes(random_bytes(MIB))
    mount = mounter(LONG_TTL, SMALL_CACHE)
    part = f"cat {sandbox.local}/part"
    with paused_in(mount, f"{{ /bin/echo; {part}; {part}; {part}; pause; {part}; }} > f"):
        assert sandbox.read("f") == b"old"
    mount.sync()
    assert files(sandbox.path) == {"f": b"\n" + 4 * random_bytes(MIB)}


def test_a_large_save_that_overtakes_an_earlier_one_is_read_back_whole(sandbox, mounter):
    sandbox.mkdir("d")
    mount = mounter(LONG_TTL, "cache_size=16M")
    data = random_bytes(3 * MIB)
    with striking(sandbox, "hang", "apply", count=1):
        (mount.path / "d/f").write_bytes(random_bytes(900_000, "earlier"))
        await_strike(sandbox, "hang")
        (mount.path / "d/f").write_bytes(data)
        eventually(lambda: [path.stat().st_size for path in pieces(sandbox)] == [len(data)])
    mount.sync()
    assert files(sandbox.path) == {"d/f": data}
    with open(mount.path / "d/f", "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert file.read() == data


def test_salvage_names_a_large_file_that_lacks_only_its_place(sandbox, mounter):
    sandbox.mkdir("d")
    mount = mounter(LONG_TTL, SMALL_CACHE)
    sandbox.run("rmdir d; touch d")
    (mount.path / "d/f").write_bytes(random_bytes(3 * MIB))
    assert mount.sync(check=False).returncode and held(mount) == {"d/f": "ENOTDIR"}
    named = mount.islofs("--salvage", sandbox.local, check=True).stdout.split()[-1]
    outwait()
    with open(named, "rb") as file:
        assert file.read() == random_bytes(3 * MIB)
    mount.unmount()
    assert leftovers(sandbox) == []


def test_writes_to_the_same_bytes_are_sent_once(sandbox, mounter):
    sandbox.write("f", "0000 stays")
    mount = mounter(LONG_TTL)
    with striking(sandbox, "hang", "apply"):
        for number in range(50):
            with opened(mount.path / "f", os.O_WRONLY) as fd:
                os.write(fd, b"%04d" % number)
        # Two batches may be under way, and all later writes are one change.
        eventually(lambda: mount.status()["unsent"]["changes"] <= 3)
    mount.sync()
    assert files(sandbox.path) == {"f": b"0049 stays"}


@pytest.mark.parametrize("is_foreseen", [True, False], ids=["foreseen", "held"])
def test_a_save_that_finds_no_room_leaves_no_hard_link_as_its_backup(sandbox, mounter, is_foreseen):
    sandbox.write("f", "old")
    sandbox.configure(disk_size=MIB)
    mount = mounter(LONG_TTL)
    if not is_foreseen:
        fill(sandbox.path / "filler")
    mount.run(f"mv f f~; head -c {'2M' if is_foreseen else '200K'} /dev/urandom > f", check=False)
    assert bool(mount.sync(check=False).returncode) != is_foreseen
    mount.islofs("--salvage", sandbox.local, check=True)
    assert sandbox.read("f") == b"old" and (sandbox.path / "f").stat().st_nlink == 1


def test_a_copy_that_waits_for_the_mounts_own_read_is_not_sent_in_part(sandbox, mounter):
    sandbox.write("f", "old")
    sandbox.write("big", random_bytes(2 * MIB))
    mount = mounter(LONG_TTL)
    with striking(sandbox, "hang", "download", skip=1):
        copy = start(mount, "cp", mount.path / "big", mount.path / "f")
        await_strike(sandbox, "hang")
        outwait(3.5)
        assert sandbox.read("f") == b"old"
    assert copy.wait(60) == 0
    mount.sync()
    assert sandbox.read("f") == random_bytes(2 * MIB)


def test_a_file_renamed_aside_stays_while_its_editor_waits_for_the_mount(sandbox, mounter):
    sandbox.run("echo old > f; echo unread > unread")
    mount = mounter(LONG_TTL)
    save = "import os, shutil; os.rename('f', 'f~'); shutil.copy('unread', 'f')"
    with striking(sandbox, "hang", "download"):
        editor = start(mount, sys.executable, "-c", save, cwd=mount.path)
        await_strike(sandbox, "hang")
        barrier = mounter.spawn("islofs", "--sync", mount.path)
        outwait(3.5)
        assert sandbox.read("f") == b"old\n"
    assert editor.wait(30) == barrier.wait(30) == 0
    mount.sync()
    assert (sandbox.read("f"), sandbox.read("f~")) == (b"unread\n", b"old\n")


def test_a_first_save_with_a_backup_arrives_among_files_in_many_folders(sandbox, mounter):
    sandbox.run("printf old > f; printf older > f~; mkdir d{0..19}")
    mount = mounter(LONG_TTL)
    os.rename(mount.path / "f", mount.path / "f~")
    names = ["f", *(f"d{number}/f" for number in range(20))]
    # Open files wait for the barrier, so that all leave in one batch.
    with contextlib.ExitStack() as stack:
        for name in names:
            stack.enter_context(open(mount.path / name, "wb", buffering=0)).write(b"new")
        mount.sync()
    assert files(sandbox.path) == {**dict.fromkeys(names, b"new"), "f~": b"old"}
