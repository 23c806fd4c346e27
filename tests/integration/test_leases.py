"""A lease keeps the cache fresh with no calls of its own, and never at the cost of freshness."""

import errno
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from faulting import await_quiet, await_strike, holders, looping, outwait, start, strike
from harness import eventually, fails_with, processes, random_bytes, snapshot
from leasing import await_lease, awaits_report, own_calls, watchers

TTL = 2
TREE = "mkdir -p a/b c; echo one > a/f; echo deep > a/b/g; echo top > top; ln -s top link"
# Each kind of change that the kernel could go on hiding.
CHANGES = """echo more >> a/f; chmod 600 top; echo new > a/b/t; mv a/b/t a/b/g; rm link; rmdir c
    echo file > c; mkdir a/made"""


@pytest.fixture
def leased(sandbox, mounter):
    """Makes a mount whose tree is leased, and is in the kernel's cache."""
    def make(*options):
        sandbox.run(TREE)
        mount = mounter(*options)
        snapshot(mount.path)
        await_lease(mount)
        snapshot(mount.path)
        return mount
    return make


def stats(root):
    """What a stat of each name shows, with no listing or open to make the kernel ask."""
    found = {}
    for name in ("a", "a/f", "a/b/g", "a/made", "top", "link", "c", "c/x"):
        try:
            status = os.lstat(root / name)
            found[name] = (status.st_mode, status.st_mtime_ns, status.st_nlink)
        except OSError as error:
            found[name] = error.errno
    return found


def test_after_a_pause_nothing_waits_for_a_call(sandbox, leased):
    mount = leased()
    before = len(own_calls(sandbox))
    outwait(TTL + 1)
    assert snapshot(mount.path) == snapshot(sandbox.path)
    assert len(own_calls(sandbox)) == before


def test_the_kernel_answers_a_stat_by_itself(sandbox, leased):
    mount = leased()
    outwait()
    os.stat(mount.path / "a/b/g")
    mount.send_signal(signal.SIGSTOP)
    try:
        assert processes.run(
            ["stat", "-c%s", mount.path / "a/b/g"], timeout=10).stdout == b"5\n"
    finally:
        mount.send_signal(signal.SIGCONT)


def test_changes_reach_what_the_kernel_has_cached(sandbox, carrier, leased):
    mount = leased()
    sandbox.run(CHANGES)
    eventually(lambda: stats(mount.path) == stats(sandbox.path))
    assert snapshot(mount.path) == snapshot(sandbox.path)


def test_a_command_is_coherent_with_what_the_kernel_has_cached(sandbox, carrier, leased):
    mount = leased()
    mount.exec("-c", CHANGES, check=True)
    assert stats(mount.path) == stats(sandbox.path)
    assert snapshot(mount.path) == snapshot(sandbox.path)


@pytest.mark.parametrize("lock", ["flock top true", "mkdir a/n.lock; rmdir a/n.lock"])
def test_a_lock_shows_what_changed_before_it(sandbox, leased, lock):
    mount = leased()
    sandbox.configure(latency=0.3)
    sandbox.run("echo more >> a/b/g; echo longer > t; mv t a/f")
    assert mount.run(f"{lock}; stat -c%s a/b/g a/f").stdout == "10\n7\n"


def test_a_folder_that_takes_the_place_of_another_is_seen_to_its_depths(sandbox, leased):
    mount = leased()
    mount.exec("-c", "mv a old; mkdir -p a/b; echo another > a/b/g", check=True)
    assert os.stat(mount.path / "a/b/g").st_size == 8
    snapshot(mount.path)
    await_lease(mount)
    sandbox.run("echo x > a/b/g")
    eventually(lambda: os.stat(mount.path / "a/b/g").st_size == 2)


def test_a_name_that_was_renamed_here_is_expired_too(sandbox, leased):
    mount = leased()
    mount.run("mv a/f c/moved")
    mount.sync()
    mount.exec("rm", "c/moved", check=True)
    fails = mount.run("stat c/moved", check=False)
    assert "No such file" in fails.stderr


def test_a_write_through_a_link_outside_the_mount_is_found(sandbox, mounter):
    sandbox.run("mkdir in; echo one > in/f")
    mount = mounter(dir="in")
    await_lease(mount, 1)
    assert os.stat(mount.path / "f").st_size == 4
    sandbox.run("ln in/f outside; echo two >> outside; rm outside")
    eventually(lambda: os.stat(mount.path / "f").st_size == 8)


def test_a_lease_that_ends_takes_the_kernels_cache_along(sandbox, leased):
    mount = leased("linger=5")
    eventually(lambda: mount.status()["lease"] == {"folders": 0, "active": False}, 30)
    outwait()
    before = len(sandbox.calls())
    sandbox.run(CHANGES)
    outwait(1)
    assert len(sandbox.calls()) == before
    assert stats(mount.path) == stats(sandbox.path)


def test_a_silent_link_ends_the_lease(sandbox, carrier, leased):
    mount = leased("timeout=5")
    sandbox.fault("hang", when="after", verb="use")
    sandbox.fault("freeze", verb="ssh")
    # By the CLI, the call that was waiting may still answer.
    eventually(lambda: mount.status()["lease"]["folders"] == 0)
    sandbox.run(CHANGES)
    outwait(TTL + 1)
    with fails_with(errno.ETIMEDOUT):
        os.stat(mount.path / "a/f")


def test_a_laptop_that_has_slept_shows_nothing_old(sandbox, carrier, leased):
    mount = leased("timeout=4")
    mount.send_signal(signal.SIGSTOP)
    time.sleep(5)
    sandbox.run(CHANGES)
    time.sleep(TTL + 1)
    mount.send_signal(signal.SIGCONT)
    assert (mount.path / "a/f").read_text() == "one\nmore\n"
    outwait()
    assert stats(mount.path) == stats(sandbox.path)


@pytest.mark.parametrize("victim", ["watcher", "notifier"])
def test_a_killed_process_hides_no_change(sandbox, leased, victim):
    mount = leased()
    (pid,) = watchers(sandbox) if victim == "watcher" else [
        pid for pid in sandbox.local_processes()
        if b"--notify-kernel" in Path(f"/proc/{pid}/cmdline").read_bytes()]
    processes.send(pid)
    sandbox.run(CHANGES)
    eventually(lambda: stats(mount.path) == stats(sandbox.path))
    snapshot(mount.path)
    await_lease(mount)


@pytest.mark.heavy
def test_a_full_inotify_queue_hides_no_change(sandbox, mounter):
    # Each watch gives two events.
    count = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 50
    sandbox.run(f"seq {count} | xargs mkdir; echo one > 7/f")
    mount = mounter()
    mount.run("find . > /dev/null")
    await_lease(mount)
    assert os.stat(mount.path / "7/f").st_size == 4
    (watcher,) = watchers(sandbox)
    processes.send(watcher, signal.SIGSTOP)
    sandbox.run(f"seq 8 {count} | sed 's|$|/f|' | xargs touch; echo two >> 7/f")
    processes.send(watcher, signal.SIGCONT)
    eventually(lambda: os.stat(mount.path / "7/f").st_size == 8)


@pytest.mark.parametrize("limit", ["max_inotify_watches=4", "max_inotify_instances=0"])
def test_too_few_watches_hide_no_change(sandbox, mounter, limit):
    name, number = limit.split("=")
    sandbox.run(TREE)
    limited = sandbox.local / "limited"
    command = " ".join(sandbox.command())
    limited.write_text(f"""#!/bin/sh\nexec {command} unshare -r sh -c \\
        'echo {number} > /proc/sys/user/{name} && exec "$@"' sh "$@"\n""")
    limited.chmod(0o755)
    mount = mounter(f"via={limited}")
    for _ in range(3):
        snapshot(mount.path)
        outwait(1)
    assert mount.status()["lease"]["folders"] < 4
    sandbox.run(CHANGES)
    outwait(TTL + 1)
    assert stats(mount.path) == stats(sandbox.path)
    mount.run("echo saved > saved")
    mount.sync()
    assert mount.status()["executor"] == "helper"


def test_a_lease_does_not_undo_a_pause(sandbox, carrier, leased):
    mount = leased("timeout=4")
    # A call that is still on its way would resume the sandbox, as any `islo use` does.
    eventually(lambda: awaits_report(sandbox))
    sandbox.pause()
    lists = len(sandbox.calls("ls"))
    eventually(lambda: len(sandbox.calls("ls")) >= lists + 2)
    assert sandbox.status() == "paused"
    sandbox.run(CHANGES)
    outwait(TTL)
    assert stats(mount.path) == stats(sandbox.path) and sandbox.status() == "running"


def test_a_killed_daemon_leaves_nobody_stuck_behind_a_notification(sandbox, leased):
    mount = leased()
    strike(sandbox, "hang", "apply")
    # It holds the folder's lock while it waits for the sandbox.
    with start(mount, "mkdir", mount.path / "a/n.lock", stderr=subprocess.DEVNULL) as waiter:
        await_strike(sandbox, "hang")
        sandbox.run("rm a/f top")
        # Other folders are not held up.
        eventually(lambda: not (mount.path / "top").exists())
        outwait(TTL + 1)
        mount.kill()
        assert waiter.wait(20) != 0
    eventually(lambda: not any(b"--notify-kernel" in Path(f"/proc/{pid}/cmdline").read_bytes()
                               for pid in sandbox.local_processes()))


def test_a_small_file_that_changes_is_fetched_again_unasked(sandbox, leased):
    mount = leased()
    before = len(own_calls(sandbox))
    sandbox.run("echo two >> a/f; echo new > t; mv t a/b/g")
    eventually(lambda: (calls := own_calls(sandbox)[before:]) and "end" in calls[-1])
    await_lease(mount)
    outwait(1)
    before = len(own_calls(sandbox))
    assert mount.run("cat a/f a/b/g").stdout == "one\ntwo\nnew\n"
    assert len(own_calls(sandbox)) == before


def test_a_warm_git_status_of_a_packed_repository_makes_no_call(sandbox, mounter):
    sandbox.write("large", random_bytes(8 << 20))
    sandbox.run("""touch -d '1 hour ago' large; git init -q; git add .
        git -c user.name=a -c user.email=a@example.com commit -qm first; git gc -q
        sleep 1""")
    mount = mounter()
    mount.run("git status")
    await_lease(mount)
    outwait(TTL + 1)
    before = len(own_calls(sandbox))
    mount.run("git status; git status; df .")
    assert len(own_calls(sandbox)) == before

    sandbox.run("rm -rf .git")
    eventually(lambda: not holders(sandbox))


def test_the_watcher_ends_with_the_mount(sandbox, leased):
    leased().unmount()
    eventually(lambda: not sandbox.processes())


def test_bytes_written_through_a_mapping_are_not_missed(sandbox, mounter, executor, lockers):
    sandbox.write("f", "old text\n")
    theirs = lockers.there()
    theirs("(page := __import__('mmap').mmap(fd := os.open('f', os.O_RDWR), 0)).write(b'one')")
    mount = mounter()
    assert (mount.path / "f").read_text() == "one text\n"
    theirs("page.seek(0), page.write(b'two'), page.close(), os.close(fd)")
    mount.run("sed -i s/text/words/ f")
    mount.sync()
    assert sandbox.read("f") == b"two words\n"


def test_a_mapped_file_is_handed_over_with_its_lock(sandbox, mounter, lockers):
    sandbox.write("f", "000\n")
    mount = mounter()
    sides = [lockers.here(mount), lockers.there()]
    for side in sides:
        side("(page := __import__('mmap').mmap(fd := os.open('f', os.O_RDWR), 0)) and None")
    for side in sides * 3:
        side("flock(fd, LOCK_EX), page.seek(0), page.write(b'%03d' % (int(page[:3]) + 1)),"
             " flock(fd, LOCK_UN)")
    assert sandbox.read("f") == b"006\n" and os.listdir(sandbox.path) == ["f"]


def test_the_start_of_a_file_that_never_rests_can_be_read(sandbox, mounter):
    sandbox.write("db", b"header" + random_bytes(20 << 20))
    writer = """python3 -c 'import os, time
fd = os.open("db", os.O_WRONLY)
for n in range(500): os.pwrite(fd, os.urandom(4), 24); time.sleep(0.001)'"""
    mount = mounter()
    with looping(sandbox, writer):
        for _ in range(3):
            assert mount.run("head -c6 db").stdout == "header"
            outwait(0.5)


def test_a_disk_that_is_restored_from_a_snapshot_is_read_anew(sandbox, mounter):
    image, saved, disk = (sandbox.local / name for name in ("image", "saved", "disk"))
    disk.mkdir()

    def host(script):
        processes.run(["bash", "-ec", script], check=True)

    attach = (f"mount -o loop {image} {disk}; mkdir -p {disk}/w; mkdir -pm1777 {disk}/t;"
              f"mount --bind {disk}/w {sandbox.path}; mount --bind {disk}/t {sandbox.var_tmp}")
    detach = f"umount {sandbox.path} {sandbox.var_tmp} {disk}"
    host(f"truncate -s 32M {image}; mkfs.ext4 -q {image}; {attach}")
    sandbox.adopt()
    sandbox.write("f", "before")
    outwait(3)
    mount = mounter("ttl=0.2")
    seen = []
    for copy, text in ((f"{image} {saved}", "edited"), (f"{saved} {image}", None), (None, None)):
        seen.append((mount.path / "f").read_text())
        await_quiet(mount)
        if not copy:
            mount.unmount()
        host(f"{detach}; cp {copy}; {attach}" if copy else detach)
        if text:
            sandbox.write("f", text)
        outwait(0.2)
    assert seen == ["before", "edited", "before"]
