"""A lock does not outlive a mount that has gone silent, and its program then does no harm."""

import signal
import time

import pytest

from faulting import LONG_TTL, SHORT_TIMEOUT, await_quiet, await_strike, held, settle, striking
from harness import eventually
from lockers import copies, is_free

COUNT = "sqlite3 db 'PRAGMA integrity_check; SELECT group_concat(n) FROM t'"


def states(mount):
    return [lock["state"] for lock in mount.status()["locks"]]


@pytest.fixture
def sleeper(sandbox, mounter, lockers, executor):
    """A program has read `n` under the lock `f`, and that has lapsed while the daemon slept."""
    sandbox.run("touch f; echo 1 > n")
    mount = mounter(LONG_TTL, SHORT_TIMEOUT)
    mine = lockers.here(mount)
    assert mine("(flock(fd := opened('f'), LOCK_EX), open('n').read())") == (None, "1\n")
    mount.send_signal(signal.SIGSTOP)
    eventually(lambda: is_free(sandbox, "f"))
    return mount, mine


def test_a_lock_in_use_outlasts_the_timeout(sandbox, mounter, lockers, executor):
    lockers.here(mounter("timeout=5"))("flock(opened('f'), LOCK_EX)")
    time.sleep(8)
    assert not is_free(sandbox, "f")


def test_an_idle_holder_makes_no_calls_and_gets_its_lock_back(sandbox, mounter, lockers):
    mount = mounter(SHORT_TIMEOUT, "linger=1")
    mine = lockers.here(mount)
    mine("flock(fd := opened('f'), LOCK_EX)")
    lockers.here(mount).begin("flock(opened('f'), LOCK_EX)")
    eventually(lambda: is_free(sandbox, "f"))
    await_quiet(mount)
    calls = len(sandbox.calls())
    time.sleep(2)
    assert len(sandbox.calls()) == calls and states(mount) == ["lapsed"]
    assert mine("os.write(fd, b'mine')") == 4
    assert states(mount) == ["held"] and not is_free(sandbox, "f")


def test_a_lock_lapses_when_the_daemon_is_killed(sandbox, mounter, lockers, carrier):
    mount = mounter(SHORT_TIMEOUT)
    lockers.here(mount)("flock(opened('f'), LOCK_EX)")
    mount.kill()
    eventually(lambda: is_free(sandbox, "f"))


def test_the_next_mount_frees_the_locks_of_one_that_crashed(sandbox, mounter, lockers):
    mount = mounter("timeout=600")
    lockers.here(mount)("flock(opened('f'), LOCK_EX)")
    mount.kill()
    mount.remount()
    eventually(lambda: is_free(sandbox, "f"))


def test_a_lock_that_cannot_be_released_does_not_fail_a_sync(sandbox, mounter, lockers):
    mount = mounter(SHORT_TIMEOUT)
    mine = lockers.here(mount)
    mine("flock(fd := opened('f'), LOCK_EX)")
    sandbox.fault("fail")
    mine("os.close(fd)")
    mount.sync()
    eventually(lambda: is_free(sandbox, "f"))
    sandbox.clear_faults()


def test_a_lapsed_lock_is_taken_again_if_nothing_has_changed(sandbox, sleeper):
    mount, mine = sleeper
    mount.send_signal(signal.SIGCONT)
    assert mine("os.write(out := opened('n'), b'2'), os.close(out)") == (1, None)
    settle(mount)
    assert sandbox.read("n") == b"2\n" and not is_free(sandbox, "f")


@pytest.mark.parametrize("theirs", ["echo 5 > n", "echo 5 > n; echo used > f", "hold"])
def test_a_program_that_has_lost_its_lock_gets_an_error(sandbox, sleeper, lockers, theirs):
    mount, mine = sleeper
    if theirs == "hold":
        lockers.there()("flock(opened('f'), LOCK_EX)")
    sandbox.run("echo 5 > n" if theirs == "hold" else theirs)
    mount.send_signal(signal.SIGCONT)
    assert mine("opened('n', os.O_WRONLY | os.O_TRUNC)") == "EIO"
    assert states(mount) == ["lost"] and mine("flock(fd, LOCK_UN)") == "EIO"
    settle(mount)
    assert (sandbox.read("n"), copies(sandbox)) == (b"5\n", [])
    assert mine("open('n').read()") == "5\n"


@pytest.mark.parametrize("crashes", [False, True], ids=["outage", "crash"])
@pytest.mark.parametrize("theirs", [False, True], ids=["unchanged", "changed"])
def test_a_late_transaction_lands_whole_or_not_at_all(sandbox, mounter, lockers, crashes, theirs):
    sandbox.run("sqlite3 db 'CREATE TABLE t (n); INSERT INTO t VALUES (1)'")
    mount = mounter(LONG_TTL, SHORT_TIMEOUT)
    mine = lockers.here(mount)
    mine("(db := sqlite3.connect('db', isolation_level=None))")
    for statement in ("PRAGMA synchronous = OFF", "PRAGMA journal_mode = PERSIST",
                      "BEGIN IMMEDIATE", "INSERT INTO t VALUES (2)"):
        assert mine(f"db.execute('{statement}').fetchall()") in ([], [("persist",)])
    with striking(sandbox, "fail", "apply"):
        assert mine("db.execute('COMMIT')") is None
        await_strike(sandbox, "fail")
        mount.kill() if crashes else mount.send_signal(signal.SIGSTOP)
        sandbox.run(f"sqlite3 -cmd '.timeout 20000' db '{'INSERT INTO t VALUES (3)' * theirs}"
                    "; SELECT * FROM t'")
    mount.remount() if crashes else mount.send_signal(signal.SIGCONT)
    eventually(lambda: mount.sync(check=False).returncode == 0 or held(mount))
    assert sandbox.run(COUNT).stdout == f"ok\n1,{3 if theirs else 2}\n"
    assert (sandbox.path / "db-journal").exists() != theirs and copies(sandbox) == []
    if theirs:
        assert "lost the lock" in mount.status()["held"][0]["cause"]
        mount.islofs("--salvage", sandbox.local, check=True)
        assert mount.run(COUNT).stdout == "ok\n1,3\n"


def test_a_journal_that_is_still_open_never_lands_after_the_lapse(sandbox, mounter, lockers):
    sandbox.run("sqlite3 db 'CREATE TABLE t (n); INSERT INTO t VALUES (1)'")
    mount = mounter(LONG_TTL, SHORT_TIMEOUT)
    mine = lockers.here(mount)
    mine("(db := sqlite3.connect('db', isolation_level=None))")
    assert mine("db.executescript('BEGIN; INSERT INTO t VALUES (2)')") is None
    mount.send_signal(signal.SIGSTOP)
    sandbox.run("sqlite3 -cmd '.timeout 20000' db 'INSERT INTO t VALUES (3)'")
    mount.send_signal(signal.SIGCONT)
    assert mine("db.execute('COMMIT')") == "disk I/O error"
    mount.sync(check=False)
    assert not (sandbox.path / "db-journal").exists()
    assert sandbox.run(COUNT).stdout == "ok\n1,3\n"


def test_a_late_write_does_not_displace_what_the_next_holder_wrote(sandbox, mounter, lockers):
    sandbox.run("touch f; echo 1 > n")
    mount = mounter(LONG_TTL, SHORT_TIMEOUT)
    mine = lockers.here(mount)
    mine("flock(fd := opened('f'), LOCK_EX)")
    with striking(sandbox, "fail", "apply"):
        mine("os.write(out := opened('n', os.O_WRONLY | os.O_TRUNC), b'2'), os.close(out)")
        await_strike(sandbox, "fail")
        mount.send_signal(signal.SIGSTOP)
        sandbox.run("flock f sh -c 'echo 5 > n'")
    mount.send_signal(signal.SIGCONT)
    eventually(lambda: held(mount) == {"n": "EIO"})
    assert (sandbox.read("n"), copies(sandbox)) == (b"5\n", [])
    assert mine("flock(fd, LOCK_UN)") == "EIO"
    mount.islofs("--salvage", sandbox.local, check=True)
    assert (sandbox.local / "n").read_text() == "2"
