"""Changes made in the sandbox show within the ttl, and a mount that nobody uses costs nothing.

The tests sleep past the ttl and then look once: what is promised is the first answer after it.
"""

import errno
import os
import subprocess
import time

import pytest

from faulting import LONG_TTL, await_strike, opened, outwait, outwait_ttl, start, striking
from forgery import editing
from harness import assert_same_tree, eventually, fails_with, random_bytes, snapshot
from leasing import await_lease, is_of_lease

TTL = 0.5
MIB = 1 << 20
CHANGES = {
    "create": "echo new > new; echo new > d/e/new; mkdir -p n/e/w; ln -s f link2; mkfifo p",
    "remove": "rm f link; rm -r d/e",
    "grow": "echo more >> f; echo more >> d/e/deep",
    "shrink": "truncate -s 2 f; > d/e/deep",
    "rewrite-at-same-size": "printf FILE 1<> f",
    "rewrite-keeping-mtime": "touch -r f /tmp/t; printf FILE 1<> f; touch -r /tmp/t f",
    "replace-keeping-mtime": "echo FILE > g; touch -r f g; mv g f",
    "attributes": "chmod 600 f; chmod 700 d/e; touch -d 2001-02-03 d/e/deep",
    "rename": "mv f d/e/f; mv d renamed",
    "swap-directories": "mv d spare; mv twin d; mv spare twin",
    "move-in-an-old-tree": "mv ~/old d/old",
    "change-types": "rm f; mkdir f; echo x > f/x; rm -r d; echo d > d",
    "retarget-link": "ln -sfn d link",
    "hard-link": "ln f d/hard; echo both >> d/hard",
}


@pytest.fixture
def warm(sandbox, mounter):
    """A mount that has cached all of a small tree, bytes included."""
    sandbox.run("""
        mkdir -p d/e twin/e; echo file > f; echo deep > d/e/deep; echo DEEP > twin/e/deep
        touch -r d/e/deep twin/e/deep; ln -s f link; cp -a d ~/old
    """)
    mount = mounter(f"ttl={TTL}")
    assert_same_tree(mount.path, sandbox.path)
    return mount


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_the_sandbox_shows_after_the_ttl(warm, sandbox, change):
    sandbox.run(f"set -e; {CHANGES[change]}")
    outwait_ttl(warm, TTL)
    assert_same_tree(warm.path, sandbox.path, mtimes=True)


def test_old_files_that_are_swapped_in_show_after_the_ttl(warm, sandbox):
    # Until the tree is older than the overlap between scans, every scan reports all of it.
    time.sleep(2.5)
    snapshot(warm.path)
    sandbox.run(f"{CHANGES['swap-directories']}; {CHANGES['move-in-an-old-tree']}")
    outwait_ttl(warm, TTL)
    assert_same_tree(warm.path, sandbox.path)


def test_a_name_that_was_missing_is_found_without_a_listing(warm, sandbox):
    assert not (warm.path / "d/e/later").exists()
    sandbox.write("d/e/later", "here")
    outwait_ttl(warm, TTL)
    assert (warm.path / "d/e/later").read_text() == "here"


def test_constant_use_does_not_keep_old_answers_alive(warm, sandbox):
    for version in ("one", "two", "three"):
        sandbox.write("f", version)
        eventually(lambda: (warm.path / "f").read_text() == version, interval=0.01)


def test_a_file_saved_through_the_mount_follows_later_changes_in_the_sandbox(warm, sandbox):
    (warm.path / "new").write_text("ours")
    warm.sync()
    sandbox.write("new", "THEM")
    outwait_ttl(warm, TTL)
    assert (warm.path / "new").read_text() == "THEM"


def test_an_open_descriptor_follows_a_growing_log(warm, sandbox):
    with open(warm.path / "f", "rb", buffering=0) as log:
        assert log.read() == b"file\n"
        for line in ("one", "two"):
            sandbox.run(f"echo {line} >> f")
            outwait_ttl(warm, TTL)
            assert log.read() == f"{line}\n".encode()


def test_a_descriptor_on_a_replaced_file_gives_the_old_bytes(sandbox, mounter):
    old, new = random_bytes(12 * MIB, seed=1), random_bytes(13 * MIB, seed=2)
    sandbox.write("f", old)
    mount = mounter(f"ttl={TTL}")
    with open(mount.path / "f", "rb", buffering=0) as file:
        start = file.read(4096)
        sandbox.write("g", new).rename(sandbox.path / "f")
        outwait_ttl(mount, TTL)
        is_new = (mount.path / "f").read_bytes() == new
        is_old = start + file.read() == old
    assert is_new and is_old
    eventually(lambda: all(map(is_of_lease, sandbox.processes())))


def test_a_closed_file_is_let_go_in_the_sandbox_when_the_lease_ends(sandbox, mounter):
    sandbox.write("f", random_bytes(4 * MIB))
    mount = mounter("linger=4")
    await_lease(mount)
    with open(mount.path / "f", "rb", buffering=0) as file:
        file.read(4096)
        assert not all(map(is_of_lease, sandbox.processes()))
    eventually(lambda: all(map(is_of_lease, sandbox.processes())), timeout=40)


def test_a_writer_can_empty_a_replaced_file_after_its_thread_met_a_removed_one(sandbox, mounter):
    sandbox.run("echo 'old and long' > f; echo x > removed")
    mount = mounter(f"ttl={TTL}")
    with opened(mount.path / "f", os.O_RDWR) as fd:
        with opened(mount.path / "removed", os.O_PATH) as removed:
            sandbox.run("rm removed")
            outwait_ttl(mount, TTL)
            with fails_with(errno.ESTALE):
                os.open(f"/proc/self/fd/{removed}", os.O_RDONLY)
        outwait()
        (mount.path / "f").stat()
        sandbox.run("echo theirs > new; mv new f")
        outwait_ttl(mount, TTL)
        os.listdir(mount.path)
        os.ftruncate(fd, 0)
        os.write(fd, b"mine\n")
    mount.sync()
    assert sandbox.read("f") == b"mine\n"


def test_a_file_that_changed_between_stat_and_read_is_one_whole_version(sandbox, mounter):
    old, new = random_bytes(3 * MIB, seed=1), random_bytes(4 * MIB, seed=2)
    sandbox.write("f", old)
    mount = mounter("ttl=60")
    assert (mount.path / "f").stat().st_size == len(old)
    sandbox.write("f", new)
    is_whole = (mount.path / "f").read_bytes() in (old, new)
    assert is_whole


def test_a_slow_listing_does_not_undo_a_local_change(warm, sandbox):
    sandbox.configure(latency=0.3)
    for number in range(12):
        (warm.path / f"new-{number}").write_text("ours")
        (warm.path / f"new-{number}").rename(warm.path / "f")
        time.sleep(0.15)
        assert sorted(os.listdir(warm.path)) == ["d", "f", "link", "twin"]
        assert (warm.path / "f").read_text() == "ours"
    warm.sync()
    assert_same_tree(warm.path, sandbox.path)


def test_a_listing_does_not_turn_back_the_mtime_of_a_directory_with_unsent_entries(warm, sandbox):
    sandbox.run("touch -d 2001-02-03 d")
    with striking(sandbox, "hang", "apply"):
        (warm.path / "d/new").mkdir()
        sandbox.write("d/e/later")
        eventually((warm.path / "d/e/later").exists)
        outwait()
        assert (warm.path / "d").stat().st_mtime > (sandbox.path / "d").stat().st_mtime


def test_the_refresh_with_a_lock_does_not_mix_up_directories_that_moved_with_it(sandbox, mounter):
    sandbox.run("mkdir -p seed/a seed/b; touch seed/a/of-a seed/b/of-b")
    mount = mounter(LONG_TTL)
    snapshot(mount.path)
    with striking(sandbox, "hang", "apply"):
        # What follows waits for this rename, and then leaves in one batch.
        mount.run("mv seed x")
        await_strike(sandbox, "hang")
        mount.run("cd x; mv a b/a; mv b a")
        locker = start(mount, "bash", "-Cc", "echo mine > x/a/f.lock", cwd=mount.path)
        eventually(lambda: mount.status()["unsent"]["changes"] == 4)
    assert locker.wait(30) == 0
    mount.sync()
    assert sandbox.read("x/a/f.lock") == b"mine\n"
    outwait()
    assert_same_tree(mount.path, sandbox.path)


def test_changes_made_while_unmounted_show_at_the_next_mount(warm, sandbox):
    warm.unmount()
    sandbox.run(f"{CHANGES['rewrite-keeping-mtime']}; {CHANGES['swap-directories']}")
    assert_same_tree(warm.remount().path, sandbox.path)


def wait_for_quiet(mount):
    """Returns the number of calls, once several ttls have passed without a new one."""
    def is_quiet():
        before = len(mount.sandbox.calls())
        outwait_ttl(mount, 2 * TTL)
        return len(mount.sandbox.calls()) == before

    eventually(is_quiet)
    return len(mount.sandbox.calls())


def test_an_idle_mount_makes_no_calls_even_with_a_file_open(warm, sandbox):
    (warm.path / "new").write_text("sent")
    warm.sync()
    with open(warm.path / "f") as file:
        file.read()
        calls = wait_for_quiet(warm)
        sandbox.pause()
        time.sleep(8 * TTL)
        assert (len(sandbox.calls()), sandbox.status()) == (calls, "paused")
    assert (warm.path / "new").read_text() == "sent"


def test_a_log_that_both_sides_append_to_can_be_read_meanwhile(sandbox, mounter):
    old = random_bytes(2 * MIB)
    log = sandbox.write("log", old)
    mount = mounter(f"ttl={TTL}")
    writer = start(mount, "bash", "-c", 'while echo mine >> "$0"; do sleep 0.01; done',
                   mount.path / "log")
    try:
        eventually(lambda: log.stat().st_size > len(old))
        assert (mount.path / "log").read_bytes().startswith(old + b"mine\n")
        sandbox.run("echo theirs >> log")
        eventually(lambda: b"theirs\n" in mount.run("tail -c 50000 log", check=False,
                                                    text=False).stdout)
        assert writer.poll() is None
    finally:
        writer.kill()
        writer.wait()


def test_a_directory_that_can_be_read_but_not_searched_gives_eacces(sandbox, mounter):
    sandbox.run("mkdir closed open; touch closed/f open/f; chmod 644 closed")
    mount = mounter(LONG_TTL, ordinary_user=True)
    calls = len(sandbox.calls())
    assert "Permission denied" in mount.run("cat closed/f", check=False).stderr
    assert len(sandbox.calls()) == calls
    assert mount.run("ls open").stdout == "f\n"


def test_a_new_file_with_the_inode_number_of_an_open_one_is_another_file(sandbox, mounter):
    log = sandbox.write("log", "old\n")
    mount = mounter("ttl=0")
    with opened(mount.path / "log") as fd:
        before = os.fstat(fd)
        assert os.pread(fd, 100, 0) == b"old\n"
        # Whether a number is reused is up to the disk, so the reply says that it was.
        inode = log.stat().st_ino
        sandbox.run("echo 'new and longer' > new; mv new log")
        lie = editing(sandbox, rb" %d " % log.stat().st_ino, b" %d " % inode)
        with striking(sandbox, "filter", "scan", program=lie):
            assert (mount.path / "log").stat().st_ino != before.st_ino
            assert os.pread(fd, 100, 0) == b"old\n"
    assert (mount.path / "log").read_text() == "new and longer\n"


def test_a_late_download_does_not_undo_what_a_command_did(sandbox, mounter):
    sandbox.write("f", "old\n")
    mount = mounter(LONG_TTL)
    with striking(sandbox, "hang", "download", count=1):
        reader = start(mount, "cat", mount.path / "f", stdout=subprocess.DEVNULL)
        await_strike(sandbox, "hang")
        assert mount.exec("-c", "echo newer > f").returncode == 0
    reader.wait(30)
    assert (mount.path / "f").read_text() == "newer\n"


@pytest.mark.parametrize("removed, kept", ["ab", "ba"])
def test_an_open_file_outlives_another_of_its_names(sandbox, mounter, removed, kept):
    data = random_bytes(2 * MIB)
    os.link(sandbox.write("a", data), sandbox.path / "b")
    mount = mounter(LONG_TTL)
    with opened(mount.path / kept) as fd:
        sandbox.run(f"rm {removed}")
        assert os.pread(fd, 10, len(data) - 10) == data[-10:]


def assert_another_number(mount, number, text):
    eventually(lambda: (mount.path / "f").exists() and (mount.path / "f").read_text() == text)
    assert (mount.path / "f").stat().st_ino != number


def test_a_file_that_replaces_an_open_one_during_a_scan_has_another_number(sandbox, mounter):
    sandbox.write("f", "old")
    mount = mounter(LONG_TTL)
    number = (mount.path / "f").stat().st_ino
    assert (mount.path / "f").read_text() == "old"
    # The scan that trails the command knows of no open file.
    with striking(sandbox, "hang", "exec_start"):
        command = mount.spawn_exec("true")
        await_strike(sandbox, "hang")
        fd = os.open(mount.path / "f", os.O_RDONLY)
        sandbox.run("rm f; printf new > f")
    assert command.wait(60) == 0
    assert_another_number(mount, number, "new")
    os.close(fd)


def test_a_file_that_replaces_ours_just_after_our_rename_has_another_number(sandbox, mounter):
    sandbox.write("g", "ours")
    mount = mounter("ttl=0.2")
    with opened(mount.path / "g") as fd:
        number = os.fstat(fd).st_ino
        with striking(sandbox, "hang", "apply", when="after"):
            os.rename(mount.path / "g", mount.path / "f")
            eventually((sandbox.path / "f").exists)
            sandbox.run("rm f; printf theirs > f")
        assert_another_number(mount, number, "theirs")


def test_a_folder_that_we_made_does_not_change_when_the_sandbox_lists_it(sandbox, mounter):
    mount = mounter("ttl=0.2")
    mount.run("mkdir d; touch d/{1..300}-a-long-name-that-fills-the-folder")
    sizes = [(mount.path / "d").stat().st_size]
    mount.sync()
    sizes.append((mount.path / "d").stat().st_size)
    tar = mount.run("tar -cb 1 --checkpoint=200 --checkpoint-action=sleep=1 d | wc -c", check=False)
    assert tar.stderr == "" and sizes == [(mount.path / "d").stat().st_size] * 2
