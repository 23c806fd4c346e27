"""The daemon is killed, or the local disk fails it. The journal brings each change through once."""

import contextlib
import errno
import os
import signal
import sqlite3

import pytest

from faulting import (
    CHANGES, LONG_TTL, SEED, SHORT_TIMEOUT, append, await_quiet, await_request, await_strike, files,
    fill, held, journal, leftovers, opened, outwait, patiently, settle, small_disk, start, striking,
)
from harness import assert_same_tree, eventually, fails_with, random_bytes

MIB = 1 << 20


def crash_with_unsent(mount, script):
    with striking(mount.sandbox, "fail", "apply"):
        mount.run(script)
        await_strike(mount.sandbox, "fail")
        mount.kill()


@pytest.mark.parametrize("step, when", [
    ("upload", "before"), ("upload", "after"), ("apply", "before"), ("apply", "after"),
])
def test_a_new_mount_finishes_what_a_killed_daemon_began(sandbox, mounter, step, when):
    sandbox.run(f"{SEED}; mkdir ~/expected; cd ~/expected; {SEED}; {CHANGES}")
    mount = mounter(LONG_TTL)
    with striking(sandbox, "hang", step, when=when):
        mount.run(CHANGES)
        await_strike(sandbox, "hang")
        if (step, when) == ("apply", "after"):
            eventually(lambda: sandbox.read("log") == b"log\nonce\n")
        mount.kill()
    assert "log" in mount.status()["journals"][0]["paths"]

    mount.remount()
    assert "that an earlier mount left" in mount.log() and "log" in mount.log()
    assert_same_tree(sandbox.path, sandbox.home / "expected", mtimes=False)
    assert_same_tree(mount.path, sandbox.path)
    mount.unmount()
    await_quiet(mount)
    assert leftovers(sandbox) == []


def test_a_daemon_killed_during_its_replay_leaves_the_same_work(sandbox, mounter):
    sandbox.write("log", "start\n")
    mount = mounter(LONG_TTL)
    crash_with_unsent(mount, "echo once >> log")
    with striking(sandbox, "hang", "apply", when="after", skip=1):
        second = mounter.spawn("islofs", "-f", "-o", f"cli={sandbox.cli}", sandbox.name, mount.path)
        eventually(lambda: sandbox.read("log") == b"start\nonce\n")
        second.kill()
        second.wait()
    mount.remount().unmount()
    assert files(sandbox.path) == {"log": b"start\nonce\n"}


def test_a_replay_keeps_a_newer_edit_in_the_sandbox(sandbox, mounter):
    sandbox.write("f", "old\n")
    mount = mounter(LONG_TTL)
    crash_with_unsent(mount, "echo mine > f")
    sandbox.run("echo theirs > f")
    mount.remount()
    (conflict,) = mount.status()["conflicts"]
    assert files(sandbox.path) == {"f": b"mine\n", conflict["copy"]: b"theirs\n"}


@pytest.mark.parametrize("size", [100, 3 * MIB], ids=["small", "sent-in-pieces"])
def test_a_save_that_was_not_closed_at_the_kill_leaves_the_old_file(sandbox, mounter, size):
    sandbox.write("f", "old")
    mount = mounter(LONG_TTL, "cache_size=1M")
    fd = os.open(mount.path / "f", os.O_WRONLY | os.O_TRUNC)
    assert os.write(fd, random_bytes(size)) == size
    mount.kill()
    with contextlib.suppress(OSError):
        os.close(fd)
    mount.remount().unmount()
    await_quiet(mount)
    assert files(sandbox.path) == {"f": b"old"}


def test_a_dead_mount_is_explained_and_cleared(sandbox, mounter):
    mount = mounter(LONG_TTL)
    for name in ("first", "second"):
        with striking(sandbox, "fail", "upload"):
            (mount.path / name).write_text(name)
            await_strike(sandbox, "fail", 1 + sandbox.faults_struck().count("fail"))
            mount.kill(unmount=False)
        status = mount.status()
        assert status["link"]["state"] == "dead" and status["journals"][0]["paths"] == [name]
        assert "islofs" in mount.sync(check=False).stderr
        if name == "second":
            cleared = mount.unmount(check=False)
            assert cleared.returncode and "mount it again" in cleared.stderr
            assert not mount.is_mounted()
        mount.remount()
        assert sandbox.read(name) == name.encode()


@pytest.mark.parametrize("ending", ["sigterm", "lazy-unmount"])
def test_an_ending_mount_waits_for_the_link_and_sends_the_rest(sandbox, mounter, ending):
    mount = mounter(LONG_TTL)
    with striking(sandbox, "fail", "apply"):
        mount.run("mkdir d; echo precious > d/f")
        if ending == "sigterm":
            mount.send_signal(signal.SIGTERM)
        else:
            mount.detach()
        eventually(lambda: not mount.is_mounted())
        await_strike(sandbox, "fail", 1 + sandbox.faults_struck().count("fail"))
        assert mount.is_running()
    assert mount.wait() == 0
    assert files(sandbox.path) == {"d/f": b"precious\n"}
    assert leftovers(sandbox) == []


def test_what_an_ending_mount_cannot_send_is_named_and_goes_with_the_next(sandbox, mounter):
    mount = mounter(LONG_TTL, SHORT_TIMEOUT)
    sandbox.configure(logged_out=True)
    (mount.path / "f").write_text("precious")
    mount.send_signal(signal.SIGTERM)
    assert mount.wait() != 0
    assert "not logged in" in mount.log() and not mount.is_mounted()
    status = mounter.islofs("--status")
    assert status.returncode and "  f\n" in status.stdout
    sandbox.configure(logged_out=None)
    mount.remount(LONG_TTL)
    assert files(sandbox.path) == {"f": b"precious"}
    assert mounter.islofs("--status").returncode == 0


def test_a_full_journal_disk_fails_the_write_and_keeps_the_old_file(sandbox, mounter):
    sandbox.write("f", "old")
    small_disk(sandbox.root / "state", 3 * MIB)
    mount = mounter(LONG_TTL)
    fd = os.open(mount.path / "f", os.O_WRONLY | os.O_TRUNC)
    with fails_with(errno.ENOSPC):
        for _ in range(64):
            os.write(fd, bytes(1 << 16))
    with fails_with(errno.ENOSPC):
        os.close(fd)
    mount.sync()
    assert files(sandbox.path) == {"f": b"old"}
    (mount.path / "f").write_text("new")
    mount.sync()
    assert files(sandbox.path) == {"f": b"new"}


def test_what_was_journalled_is_sent_although_the_local_disk_is_full(sandbox, mounter):
    small_disk(sandbox.root / "state", 3 * MIB)
    mount = mounter(LONG_TTL)
    accepted = {}
    with striking(sandbox, "hang", "apply"):
        (mount.path / "f").write_text("precious")
        fill(sandbox.root / "state/filler")
        with fails_with(errno.ENOSPC):
            for number in range(1000):
                (mount.path / f"n{number}").write_text("new")
                accepted[f"n{number}"] = b"new"
    mount.sync()
    arrived = {name: data for name, data in files(sandbox.path).items() if data}
    assert arrived == {"f": b"precious", **accepted}


def test_a_barrier_waits_for_room_in_the_journal_for_an_open_file(sandbox, mounter):
    small_disk(sandbox.root / "state", 3 * MIB)
    mount = mounter(LONG_TTL)
    with opened(mount.path / "open", os.O_WRONLY | os.O_CREAT) as fd:
        with striking(sandbox, "hang", "apply"):
            (mount.path / "f").write_bytes(random_bytes(300_000))
            await_strike(sandbox, "hang")
            os.write(fd, b"precious")
            fill(sandbox.root / "state/filler")
            with fails_with(errno.ENOSPC):
                for number in range(1000):
                    (mount.path / f"d{number}").mkdir()
            barrier = mounter.spawn("islofs", "--sync", mount.path)
            await_request(mount, barrier)
        assert barrier.wait(60) == 0 and sandbox.read("open") == b"precious"


def test_a_full_cache_disk_fails_a_read_and_loses_no_save(sandbox, mounter):
    sandbox.write("unread", random_bytes(200_000))
    small_disk(sandbox.root / "cache", 2 * MIB)
    mount = mounter(LONG_TTL, SHORT_TIMEOUT)
    fill(sandbox.root / "cache/filler")
    with fails_with(errno.ENOSPC, errno.ETIMEDOUT, errno.EIO):
        (mount.path / "unread").read_bytes()
    (mount.path / "f").write_bytes(random_bytes(100_000))
    eventually(lambda: "No space left" in mount.sync(check=False).stderr, 40)
    (sandbox.root / "cache/filler").unlink()
    settle(mount)
    assert sandbox.read("f") == random_bytes(100_000)
    assert patiently((mount.path / "unread").read_bytes) == random_bytes(200_000)


@pytest.mark.parametrize("damage", [
    lambda layer: os.truncate(layer, 1000),
    lambda layer: layer.write_bytes(bytes(50_000)),
    lambda layer: layer.unlink(),
], ids=["short", "zeroed", "missing"])
def test_bytes_that_a_power_cut_damaged_are_reported_and_never_sent(sandbox, mounter, damage):
    sandbox.write("f", "old")
    (sandbox.local / "new").write_bytes(random_bytes(50_000))
    mount = mounter(LONG_TTL)
    with striking(sandbox, "hang", "upload"):
        mount.run(f"cat {sandbox.local}/new > f; echo whole > g")
        await_strike(sandbox, "hang")
        mount.kill()
    (layer,) = (p for p in journal(sandbox).glob("layers/*") if p.stat().st_size == 50_000)
    damage(layer)

    mount.remount()
    assert list(held(mount)) == ["f"]
    assert "f is held" in mount.sync(check=False).stderr
    assert (mount.path / "f").read_bytes() == b"old"
    mount.islofs("--salvage", sandbox.local / "saved", check=True)
    assert (sandbox.local / "saved/f.incomplete").exists()
    mount.unmount()
    assert files(sandbox.path) == {"f": b"old", "g": b"whole\n"}


@pytest.mark.parametrize("damage", ["newer", "garbage"])
def test_a_journal_that_cannot_be_read_is_refused_untouched(sandbox, mounter, damage):
    mount = mounter(LONG_TTL)
    crash_with_unsent(mount, "echo precious > f")
    database = journal(sandbox) / "journal.db"
    with contextlib.closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA user_version = 999")
    if damage == "garbage":
        database.write_bytes(random_bytes(8192))
    before = files(database.parent)

    refused = mounter.islofs(sandbox.name, mount.path)
    assert refused.returncode and str(database.parent) in refused.stderr
    assert not mount.is_mounted()
    assert mounter.islofs("--status").returncode
    # SQLite cannot read the version without making an empty log.
    assert {"journal.db-wal": b"", **files(database.parent)} == {"journal.db-wal": b"", **before}
    assert files(sandbox.path) == {}


@pytest.mark.parametrize("options", [(), ("create",)], ids=["by-id", "by-fingerprint"])
def test_a_journal_is_never_replayed_into_another_sandbox(sandbox, mounter, options):
    mount = mounter(LONG_TTL, *options)
    crash_with_unsent(mount, "echo precious > f")
    sandbox.replace()
    mount.remount()
    assert "not sending the journal" in mount.log()
    assert os.listdir(mount.path) == []
    mount.unmount()
    assert os.listdir(sandbox.path) == []
    mount.islofs("--salvage", sandbox.local, check=True)
    assert (sandbox.local / "f").read_text() == "precious\n"
    assert mounter.islofs("--status").returncode == 0


def test_after_a_suspend_the_cache_has_expired_and_work_goes_on(sandbox, mounter):
    sandbox.run("echo old > f; echo start > log")
    mount = mounter("ttl=1", SHORT_TIMEOUT)
    assert patiently((mount.path / "f").read_text) == "old\n"
    with striking(sandbox, "hang", "apply", when="after", count=1):
        append(mount.path / "log", b"once\n")
        await_strike(sandbox, "hang")
        mount.send_signal(signal.SIGSTOP)
        sandbox.write("f", "changed meanwhile\n")
        sandbox.pause()
        outwait(3)
        mount.send_signal(signal.SIGCONT)
        assert patiently((mount.path / "f").read_text) == "changed meanwhile\n"
        settle(mount)
    assert sandbox.read("log") == b"start\nonce\n"


def test_a_listing_that_lay_unread_through_a_suspend_is_not_fresh(sandbox, mounter):
    mount = mounter("ttl=1", SHORT_TIMEOUT)
    outwait(1)
    with striking(sandbox, "hang", "scan", when="after"):
        lister = start(mount, "ls", mount.path)
        await_strike(sandbox, "hang")
        mount.send_signal(signal.SIGSTOP)
    eventually(lambda: set(sandbox.local_processes()) <= {mount.pid, lister.pid})
    sandbox.write("new")
    outwait(3)
    mount.send_signal(signal.SIGCONT)
    lister.wait(30)
    assert patiently(lambda: os.listdir(mount.path)) == ["new"]


def test_a_mount_whose_replay_fails_shows_the_changes_and_sends_them_later(sandbox, mounter):
    sandbox.run(f"{SEED}; mkdir ~/expected; cd ~/expected; {SEED}; {CHANGES}")
    mount = mounter(LONG_TTL)
    crash_with_unsent(mount, CHANGES)
    with striking(sandbox, "fail", "apply"):
        mount.remount(LONG_TTL, SHORT_TIMEOUT)
        assert patiently((mount.path / "n/made").read_text) == "made\n"
        mount.run("echo later >> n/made; echo later >> log")
    settle(mount)
    sandbox.run("cd ~/expected; echo later >> n/made; echo later >> log")
    assert_same_tree(sandbox.path, sandbox.home / "expected", mtimes=False)
    outwait()
    assert patiently(lambda: files(mount.path)) == files(sandbox.path)


def test_a_file_still_open_after_a_lazy_unmount_arrives_whole(sandbox, mount):
    with opened(mount.path / "f", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"before ")
        mount.detach()
        os.write(fd, b"after")
    assert mount.wait() == 0
    assert files(sandbox.path) == {"f": b"before after"}
