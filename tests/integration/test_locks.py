"""flock and fcntl locks hold among local processes, and across both sides."""

import fcntl
import os
import random
import signal
import time

import pytest

from faulting import LONG_TTL, await_quiet, held
from harness import eventually
from lockers import copies, is_free, on_both_sides

KINDS = ["flock", "lockf"]


def calls_during(mount, action):
    """The calls that `action` waits for, and those that follow it."""
    before = mount.status()["link"]["calls"]
    action()
    mount.sync()
    return mount.status()["link"]["calls"] - before


def test_flock_keeps_out_the_other_side(sandbox, mounter, lockers, carrier, executor):
    sandbox.write("f")
    mount = mounter(LONG_TTL)
    mine, theirs = lockers.here(mount), lockers.there()
    assert mine("flock(fd := opened('f'), LOCK_EX)") is None
    assert not is_free(sandbox, "f", "-s")
    mine("os.close(fd)")
    eventually(lambda: is_free(sandbox, "f"))
    assert theirs("flock(fd := opened('f'), LOCK_EX)") is None
    assert mount.run("flock -n -E 9 f true", check=False).returncode == 9
    theirs("os.close(fd)")
    assert mount.run("flock -n f echo free").stdout == "free\n"


@pytest.mark.parametrize("lock", KINDS)
def test_readers_share_a_lock_and_a_writer_does_not(sandbox, mounter, lockers, lock):
    mount = mounter(LONG_TTL)
    mine, theirs = lockers.here(mount), lockers.there()
    for side in (theirs, mine):
        assert side(f"{lock}(fd := opened('f'), LOCK_SH | LOCK_NB)") is None
    assert mine(f"{lock}(fd, LOCK_EX | LOCK_NB)") == "EAGAIN"
    theirs(f"{lock}(fd, LOCK_UN)")
    assert mine(f"{lock}(fd, LOCK_EX | LOCK_NB)") is None
    assert theirs(f"{lock}(fd, LOCK_SH | LOCK_NB)") == "EAGAIN"
    assert mine(f"(os.write(fd, b'mine'), {lock}(fd, LOCK_SH))") == (4, None)
    assert theirs(f"({lock}(fd, LOCK_SH), os.read(fd, 9))") == (None, b"mine")
    assert theirs(f"{lock}(fd, LOCK_EX | LOCK_NB)") == "EAGAIN"


def test_the_two_kinds_do_not_exclude_each_other(sandbox, mount, lockers):
    assert lockers.there()("flock(opened('f'), LOCK_EX)") is None
    assert lockers.here(mount)("lockf(opened('f'), LOCK_EX | LOCK_NB)") is None


@pytest.mark.parametrize("lock", KINDS)
def test_a_wait_outlasts_the_timeout_and_ends_with_what_the_holder_wrote(
        sandbox, mounter, lockers, lock):
    sandbox.write("f", "old")
    mount = mounter(LONG_TTL, "timeout=3")
    mine, theirs = lockers.here(mount), lockers.there()
    assert mine("os.pread(fd := opened('f'), 9, 0)") == b"old"
    theirs(f"{lock}(fd := opened('f'), LOCK_EX)")
    mine.begin(f"({lock}(fd, LOCK_EX), os.pread(fd, 9, 0))")
    time.sleep(5)
    theirs("(os.write(fd, b'new'), os.close(fd))")
    assert mine.result() == (None, b"new")
    assert theirs(f"{lock}(opened('f'), LOCK_SH | LOCK_NB)") == "EAGAIN"


@pytest.mark.parametrize("holder", ["here", "there"])
def test_a_wait_can_be_interrupted_and_leaves_no_lock(sandbox, mounter, lockers, holder, executor):
    sandbox.write("f")
    mount = mounter(LONG_TTL, "timeout=6")
    first = lockers.here(mount) if holder == "here" else lockers.there()
    first("flock(fd := opened('f'), LOCK_EX)")
    assert mount.run("flock -w 0.5 -E 9 f true", check=False).returncode == 9
    assert mount.run("timeout 0.5 flock f true", check=False).returncode == 124
    first.end()
    await_quiet(mount)
    mount.sync()
    assert is_free(sandbox, "f") and mount.status()["locks"] == []


def test_local_ranges_behave_as_the_kernels_do(sandbox, mounter, lockers):
    mount = mounter(LONG_TTL)
    processes = [lockers.here(mount) for _ in range(3)]
    for process in processes:
        process(f"(files := [opened('f'), opened('{sandbox.local}/f')])")
    # With a write lock of its own in the sandbox, the mount need not ask about any of the others.
    lockers.here(mount)("lockf(opened('f'), LOCK_EX, 1, 1000)")
    choose = random.Random(1)
    for _ in range(600):
        process = choose.choice(processes)
        command = choose.choice([fcntl.F_SETLK, fcntl.F_SETLK, fcntl.F_OFD_SETLK, fcntl.F_GETLK])
        kinds = [fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK]
        kind = choose.choice(kinds[:2] if command == fcntl.F_GETLK else kinds)
        arguments = f"{command}, {kind}, {choose.randrange(40)}, {choose.randrange(1, 9)}"
        ours, kernels = (process(f"control(files[{side}], {arguments})") for side in (0, 1))
        # Which of several conflicts F_GETLK reports is not defined.
        if command == fcntl.F_GETLK:
            ours, kernels = ours[0] == fcntl.F_UNLCK, kernels[0] == fcntl.F_UNLCK
        assert ours == kernels
        if choose.random() < 0.03:
            process(f"[os.close(opened(name)) for name in ('f', '{sandbox.local}/f')]")


def test_getlk_describes_a_lock_of_either_side(sandbox, mount, lockers):
    first, second = lockers.here(mount), lockers.here(mount)
    first("(lockf(fd := opened('f'), LOCK_EX, 5, 10), lockf(fd, LOCK_EX, 5, 15))")
    assert second("control(opened('f'), fcntl.F_GETLK, fcntl.F_RDLCK)") == (
        fcntl.F_WRLCK, 0, 10, 10, first.pid)
    sandbox.write("g")
    lockers.there()("lockf(opened('g'), LOCK_SH, 2, 7)")
    ask = "control(opened('g'), fcntl.F_GETLK, fcntl.F_WRLCK, {}, 1)"
    assert second(ask.format(8))[:4] == (fcntl.F_RDLCK, 0, 7, 2)
    assert second(ask.format(9))[0] == fcntl.F_UNLCK


def test_a_local_deadlock_is_reported(mount, lockers):
    first, second = lockers.here(mount), lockers.here(mount)
    first("lockf(fd := opened('f'), LOCK_EX, 1, 0)")
    second("lockf(fd := opened('f'), LOCK_EX, 1, 1)")
    # The one that is told gives up its lock, and so lets the other go on.
    for process, start in ((first, 1), (second, 0)):
        process.begin(f"lockf(fd, LOCK_EX, 1, {start})")
        process.begin("lockf(fd, LOCK_UN)")
    assert {first.result(), second.result()} in ({None, "EDEADLK"}, {None, "EDEADLOCK"})


def test_a_lock_goes_with_its_program_and_status_shows_it_until_then(sandbox, mount, lockers):
    mine = lockers.here(mount)
    mine("(flock(opened('f'), LOCK_EX), lockf(opened('g'), LOCK_SH), os.mkdir('n.lock'))")
    assert mount.status()["locks"] == [
        {"path": "f", "kind": "flock", "mode": "write", "state": "held", "pids": [mine.pid]},
        {"path": "g", "kind": "fcntl", "mode": "read", "state": "held", "pids": [mine.pid]},
        {"path": "n.lock", "kind": "name", "mode": "write", "state": "held", "pids": []},
    ]
    assert f"f: flock, write, held (pid {mine.pid})" in mount.islofs("--status").stdout
    os.kill(mine.pid, signal.SIGKILL)
    eventually(lambda: [lock["path"] for lock in mount.status()["locks"]] == ["n.lock"])
    mount.sync()
    assert is_free(sandbox, "f") and (sandbox.path / "n.lock").is_dir()


def test_a_lock_costs_one_call_and_its_release_no_wait(sandbox, mounter, lockers):
    sandbox.write("f", "text")
    mount = mounter(LONG_TTL)
    mount.run("cat f; touch first; sync .")
    mine = lockers.here(mount)
    assert calls_during(mount, lambda: mine("flock(fd := opened('f'), LOCK_EX)")) == 1
    sandbox.fault("hang")
    assert mine("(os.read(fd, 9), flock(fd, LOCK_UN))") == (b"text", None)
    assert not is_free(sandbox, "f")
    sandbox.clear_faults()
    mount.sync()
    assert is_free(sandbox, "f")


LOCKED = {
    "flock": "flock n.lock sh -c \"$add\"",
    "truncating": "(flock 9; eval \"$add\") 9>n.lock",
    "pid file": "(flock 9; echo $$ > n.lock; eval \"$add\") 9>n.lock",
    "itself": "flock n sh -c \"$add\"",
    "mkdir": "until mkdir n.lock; do sleep 0.05; done; eval \"$add\"; rmdir n.lock",
    "link": "touch $side; until ln $side n.lock; do sleep 0.05; done; eval \"$add\"; rm n.lock",
    "symlink": "until ln -s $side:$$ wlock; do sleep 0.05; done; eval \"$add\"; rm wlock",
    "create": "until (set -C; echo $$ > N.LCK); do sleep 0.05; done; eval \"$add\"; rm N.LCK",
}


@pytest.mark.heavy
@pytest.mark.parametrize("way", LOCKED)
def test_a_counter_under_a_lock_loses_no_step(sandbox, mounter, way):
    sandbox.write("n", "0\n")
    mount = mounter()
    mount.run("cat n")
    on_both_sides(mount, f"""set -e; add='n=$(cat n); sleep 0.1; echo $((n + 1)) > n'
        for step in 1 2 3 4 5; do {LOCKED[way]}; sleep 0.3; done""")
    mount.sync()
    assert (sandbox.read("n"), copies(sandbox)) == (b"10\n", [])


def test_the_lock_files_of_package_managers_are_ordinary_files(sandbox, mounter):
    mount = mounter(LONG_TTL)
    mount.run(f"""cd {sandbox.local}
        for n in {{1..20}}; do mkdir $n; echo yarn > $n/yarn.lock; echo other > $n/x.lock; done
        cd -; mkdir old; sync .""")
    assert calls_during(mount, lambda: mount.run(
        f"cp -r {sandbox.local} new; cp {sandbox.local}/1/yarn.lock old")) <= 12
    assert {path.read_text() for path in sandbox.path.rglob("*.lock")} == {"yarn\n", "other\n"}


def test_removing_a_lock_name_spares_one_that_the_sandbox_has_made_since(sandbox, mounter):
    sandbox.run("ln -s first wlock; touch -h -d '1 hour ago' wlock")
    mount = mounter(LONG_TTL)
    sandbox.fault("hang", verb="use", match=" apply ")
    mount.run("rm wlock")
    sandbox.run("rm wlock; ln -s second wlock")
    sandbox.clear_faults()
    mount.sync()
    assert (os.readlink(sandbox.path / "wlock"), copies(sandbox)) == ("second", [])


@pytest.mark.parametrize("theirs", ["rm f", "rm f; touch g; mv g f"])
def test_an_empty_lock_file_stands_for_its_name(sandbox, mounter, lockers, theirs):
    sandbox.write("f")
    mount = mounter(LONG_TTL)
    sandbox.run(theirs)
    assert lockers.here(mount)("flock(opened('f'), LOCK_EX)") is None
    assert not is_free(sandbox, "f")


def test_a_file_that_was_read_and_then_replaced_cannot_be_locked(sandbox, mounter, lockers):
    sandbox.write("f", "old")
    mount = mounter(LONG_TTL)
    mine = lockers.here(mount)
    mine("os.read(fd := opened('f'), 9)")
    sandbox.run("echo new > g; mv g f")
    assert mine("lockf(fd, LOCK_EX)") == "ESTALE"
    mount.sync()
    assert lockers.there()("lockf(opened('f'), LOCK_EX | LOCK_NB)") is None


def test_a_save_keeps_the_file_that_the_sandbox_has_locked(sandbox, mounter, lockers, executor):
    sandbox.write("f", "old")
    mount = mounter(LONG_TTL)
    lockers.there()("flock(opened('f', os.O_RDONLY), LOCK_EX)")
    mount.run("echo new > f; sync f")
    assert sandbox.read("f") == b"new\n" and not is_free(sandbox, "f")


def test_changes_under_a_lock_are_held_together_and_the_lock_is_released(sandbox, mounter):
    sandbox.run("mkdir d; touch x.lock journal")
    mount = mounter(LONG_TTL)
    mount.run("""flock x.lock sh -c 'ls d; touch ready; while [ ! -e {0}/go ]; do sleep 0.05; done
        echo data > d/data; rm journal' & until [ -e ready ]; do sleep 0.05; done
        chmod 555 {1}/d; touch {0}/go; wait; echo free > free
        """.format(sandbox.local, sandbox.path))
    assert mount.sync(check=False).returncode and held(mount) == {"d/data": "EACCES"}
    assert (sandbox.path / "journal").exists() and (sandbox.path / "free").exists()
    assert is_free(sandbox, "x.lock")
    sandbox.run("chmod 755 d")
    mount.sync()
    assert sandbox.read("d/data") == b"data\n" and not (sandbox.path / "journal").exists()
    assert is_free(sandbox, "x.lock")


def test_without_the_helper_only_a_write_lock_of_fcntl_is_refused(sandbox, mounter, lockers):
    sandbox.run("sqlite3 db 'CREATE TABLE t (n); INSERT INTO t VALUES (1)'")
    mount = mounter("nohelper")
    assert lockers.here(mount)("lockf(opened('f'), LOCK_EX)") == "ENOLCK"
    assert mount.run("sqlite3 db 'SELECT n FROM t'").stdout == "1\n"
    assert "locked" in mount.run("sqlite3 db 'DELETE FROM t'", check=False).stderr


def test_a_writer_that_waits_does_not_keep_a_reader_out(sandbox, mounter, lockers):
    mount = mounter(LONG_TTL)
    theirs, writer = lockers.there(), lockers.here(mount)
    theirs("flock(fd := opened('f'), LOCK_SH)")
    writer.begin("flock(opened('f'), LOCK_EX)")
    eventually(lambda: any(" await_lock " in call["argv"][-1] for call in sandbox.calls("use")))
    assert mount.run("flock -sn f echo read").stdout == "read\n"
    theirs("os.close(fd)")
    assert writer.result() is None


def test_a_release_follows_a_rename_to_a_backup(sandbox, mounter):
    sandbox.run("touch x.lock data")
    mount = mounter(LONG_TTL)
    mount.run("flock x.lock mv data data~")
    assert sandbox.run("flock x.lock ls").stdout.split() == ["data~", "x.lock"]
