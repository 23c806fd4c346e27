"""What a new mount makes of a journal: one that is whole, damaged, or being looked at."""

import json
import subprocess
import threading

import pytest

from faulting import LONG_TTL, files, held, journal, patiently, settle
from harness import assert_same_tree


def crash_with(mount, script):
    files(mount.path)
    mount.sandbox.fault("fail")
    mount.run(script)
    mount.kill()
    mount.sandbox.clear_faults()


def empty(directory):
    (directory / "journal.db").write_bytes(b"")


def remove(directory):
    (directory / "journal.db").unlink()


def flip_log(directory):
    log = bytearray((directory / "journal.db-wal").read_bytes())
    log[log.index(b"./f")] ^= 1
    (directory / "journal.db-wal").write_bytes(log)


@pytest.mark.parametrize("damage", [empty, remove, flip_log])
def test_bytes_that_no_row_explains_are_named_and_salvaged(sandbox, mounter, damage):
    sandbox.write("log", "start\n")
    mount = mounter(LONG_TTL)
    crash_with(mount, "echo precious > f; echo more >> log")
    damage(journal(sandbox))
    mount.remount()
    assert "no change explains" in mount.log()
    status = mount.islofs("--status")
    assert status.returncode == 1 and "orphan      f: 9" in status.stdout
    mount.remount()
    [left] = mount.status()["journals"]
    assert [(row["path"], row["bytes"]) for row in left["orphans"]] == [("f", 9), ("log", 5)]
    mount.islofs("--salvage", sandbox.local, check=True)
    assert files(sandbox.local) == {"f.orphan": b"precious\n", "log.orphan-at-6": b"more\n"}
    assert mount.islofs("--status").returncode == 0


@pytest.mark.parametrize("damage", ["garbage", "path"])
def test_a_damaged_database_is_refused_with_a_command_that_works(sandbox, mounter, damage):
    mount = mounter(LONG_TTL)
    crash_with(mount, "echo precious > fname")
    mounter.islofs("--status")
    database = journal(sandbox) / "journal.db"
    pages = database.read_bytes()
    database.write_bytes(b"x" * 9999 if damage == "garbage" else pages.replace(b"fname", b"other"))
    refused = mounter.islofs(sandbox.name, mount.path)
    assert refused.returncode == 1 and "damaged" in refused.stderr
    env = {**mounter.env, "PATH": f"{mounter.build}:{mounter.env['PATH']}"}
    subprocess.run(["bash", "-c", refused.stderr.split("`")[1]], env=env, check=True, timeout=30)
    assert (sandbox.root / "home/islofs-salvage/fname.orphan").read_text() == "precious\n"
    mount.remount()
    assert files(sandbox.path) == {} and mount.islofs("--status").returncode == 0


def test_a_journal_that_has_gone_back_in_time_applies_nothing_twice(sandbox, mounter):
    sandbox.write("log", "start\n")
    mount = mounter(LONG_TTL)
    earlier = sandbox.local / "earlier"
    with open(mount.path / "log", "a") as log:
        log.write("once\n")
        log.flush()
        # Closing a copy journals the line, and it stays back while the file is open.
        mount.run("true", pass_fds=[log.fileno()])
        subprocess.run(["cp", "-a", journal(sandbox), earlier], check=True)
    mount.sync()
    mount.kill()
    subprocess.run(["cp", "-aT", earlier, journal(sandbox)], check=True)
    mount.remount()
    assert "lost its latest rows" in mount.log()
    assert files(sandbox.path) == {"log": b"start\nonce\n"}


def test_a_new_mount_shows_a_held_append_and_an_edit_keeps_it(sandbox, mounter):
    log = sandbox.write("log", "old\n")
    mount = mounter(LONG_TTL)
    log.chmod(0o444)
    mount.run("echo line >> log")
    assert mount.sync(check=False).returncode
    mount.kill()
    mount.remount()
    assert held(mount) == {"log": "EACCES"}
    log.chmod(0o644)
    mount.run("sed -i s/old/new/ log")
    mount.sync()
    assert files(sandbox.path) == {"log": b"new\nline\n"}


def test_a_new_mount_shows_every_kind_of_unsent_change(sandbox, mounter):
    seed = "mkdir d; for f in a b c d/f; do echo $f > $f; done; ln -s a l"
    changes = ("echo more >> d/f; mv d e; chmod 700 e .; printf P 1<> a; ln a e/hard; mv b e/b;"
               "chmod 600 c; mv l m; truncate -s 1 e/b")
    sandbox.run(f"{seed}; cd ~; {seed}; {changes}")
    mount = mounter(LONG_TTL)
    crash_with(mount, changes)
    sandbox.fault("fail", match="call .* (unpacked )?apply ")
    mount.remount(LONG_TTL, "timeout=3")
    assert mount.status()["unsent"]["changes"] >= 9
    patiently(lambda: assert_same_tree(mount.path, sandbox.home, mtimes=False))
    sandbox.clear_faults()
    settle(mount)
    assert_same_tree(sandbox.path, sandbox.home, mtimes=False)


def test_a_mount_takes_up_its_journal_while_status_runs(sandbox, mounter):
    mount = mounter(LONG_TTL)
    stop = threading.Event()

    def watch():
        while not stop.is_set():
            mounter.islofs("--status")

    watchers = [threading.Thread(target=watch) for _ in range(2)]
    for watcher in watchers:
        watcher.start()
    try:
        for number in range(10):
            crash_with(mount, f"echo {number} > f")
            mount.remount()
            assert sandbox.read("f") == b"%d\n" % number
    finally:
        stop.set()
        for watcher in watchers:
            watcher.join()
    assert json.loads(mounter.islofs("--status", "--json").stdout)["journals"] == []


def test_a_mount_point_that_holds_files_is_refused_by_name(sandbox, mounter):
    point = mounter.mountpoint()
    (point / "notes.txt").write_text("saved while nothing was mounted")
    refused = mounter.islofs(sandbox.name, point)
    assert refused.returncode == 1 and "notes.txt" in refused.stderr and sandbox.calls() == []
    assert files(mounter("nonempty", mountpoint=point).path) == {}
