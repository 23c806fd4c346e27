"""A change that the sandbox refuses is held with its bytes, and reported until it is dealt with."""

import errno
import os
from pathlib import Path

import pytest

from faulting import (
    LONG_TTL, SHORT_TIMEOUT, await_request, await_strike, files, fill, fsync, held, outwait, start,
    striking,
)
from harness import assert_same_tree, eventually, fails_with

SEED = "mkdir -p d/empty; echo old > d/f; echo old > d/g; echo free > free"


@pytest.fixture
def locked(sandbox, mounter):
    """A mount that does not know yet that d and its files have become read-only."""
    sandbox.run(SEED)
    mount = mounter(LONG_TTL)
    assert_same_tree(mount.path, sandbox.path)
    sandbox.run("chmod -R a-w d")
    return mount


def unlock(sandbox):
    sandbox.run("chmod -R u+w d")


def test_a_barrier_does_not_take_the_answer_of_a_try_from_before_it(sandbox, mounter, locked):
    (locked.path / "d/new").mkdir()
    assert locked.sync(check=False).returncode
    ledgers = set(sandbox.var_tmp.glob("*/ledger.*"))
    with striking(sandbox, "hang", "apply", when="after"):
        earlier = mounter.spawn("islofs", "--sync", locked.path)
        eventually(lambda: any(b"Z stopped" in path.read_bytes()
                               for path in set(sandbox.var_tmp.glob("*/ledger.*")) - ledgers))
        unlock(sandbox)
        later = mounter.spawn("islofs", "--sync", locked.path)
        await_request(locked, later)
    assert later.wait(30) == 0 and (sandbox.path / "d/new").is_dir()
    earlier.wait(30)


@pytest.mark.parametrize("barrier", ["--sync", "fsync"])
def test_a_barrier_does_not_take_the_answer_of_a_first_try_from_before_it(
        sandbox, mounter, locked, barrier):
    with striking(sandbox, "hang", "apply", when="after"):
        locked.run("rm d/f")
        eventually(lambda: any(b"Z stopped" in path.read_bytes()
                               for path in sandbox.var_tmp.glob("*/ledger.*")))
        unlock(sandbox)
        locked.run("echo new > d/f")
        if barrier == "fsync":
            waiter = start(locked, "sync", locked.path / "d/f")
            eventually(lambda: Path(f"/proc/{waiter.pid}/fd/3").resolve().name == "f")
            outwait()
        else:
            waiter = mounter.spawn("islofs", barrier, locked.path)
            await_request(locked, waiter)
    assert waiter.wait(30) == 0 and sandbox.read("d/f") == b"new\n"


def test_a_held_change_fails_its_own_barriers_and_others_flow_on(sandbox, locked):
    locked.run("echo precious > d/new; mkdir d/n; echo dependent > d/n/f; echo other > other")
    for path in ("d/new", "d/n/f", "."):
        with fails_with(errno.EACCES):
            fsync(locked.path / path)
    fsync(locked.path / "other")
    assert sandbox.read("other") == b"other\n"
    assert (locked.path / "d/new").read_text() == "precious\n"
    assert locked.unmount(check=False).returncode and locked.is_mounted()
    status = locked.islofs("--status")
    assert status.returncode and "d/new" in status.stdout and "Permission denied" in status.stdout
    assert "holding" in locked.log()

    unlock(sandbox)
    fsync(locked.path / "d/n/f")
    assert sandbox.read("d/n/f") == b"dependent\n"


def test_salvage_moves_held_changes_to_a_local_folder(sandbox, locked):
    before = files(sandbox.path)
    saved = sandbox.local / "saved"
    (saved / "d").mkdir(parents=True)
    (saved / "d/f").write_text("was here")
    locked.run("echo mine > d/f; echo more >> d/g; mkdir d/n; echo deep > d/n/f; rmdir d/empty")
    assert locked.sync(check=False).returncode
    assert locked.islofs("--salvage", locked.path / "inside").returncode
    assert held(locked)

    named = locked.islofs("--salvage", saved, check=True).stdout.split()
    found = files(saved)
    assert b"d/empty" in found.pop("islofs-salvage.txt")
    assert found == {
        "d/f": b"was here", "d/f.1": b"mine\n", "d/g.appended": b"more\n", "d/n/f": b"deep\n",
    }
    assert str(saved / "d/n/f") in named
    outwait()
    assert files(locked.path) == before
    assert sorted(os.listdir(locked.path / "d")) == ["empty", "f", "g"]
    locked.unmount()
    assert files(sandbox.path) == before


def test_a_held_change_outlives_its_mount_and_still_shows(sandbox, locked):
    locked.run("echo precious > d/new; echo mine > d/f")
    assert locked.sync(check=False).returncode
    locked.kill()
    locked.remount()
    assert held(locked) == {"d/new": "EACCES", "d/f": "EACCES"}
    assert locked.run("cat d/new d/f d/g").stdout == "precious\nmine\nold\n"
    unlock(sandbox)
    locked.unmount()
    assert files(sandbox.path / "d") == {"new": b"precious\n", "f": b"mine\n", "g": b"old\n"}


def test_each_refusal_has_its_true_errno_in_a_german_sandbox(sandbox, mounter, executor):
    sandbox.configure(locale="de_DE.UTF-8")
    sandbox.run("mkdir filled removed replaced closed")
    mount = mounter(LONG_TTL)
    assert_same_tree(mount.path, sandbox.path)
    sandbox.run("echo x > filled/x; rmdir removed replaced; echo x > replaced; chmod 500 closed")
    mount.run("rmdir filled; for d in removed replaced closed; do echo $d > $d/f; done")
    assert mount.sync(check=False).returncode
    assert held(mount) == {"replaced/f": "ENOTDIR", "closed/f": "EACCES"}
    assert files(sandbox.path) == {
        "filled/x": b"x\n", "removed/f": b"removed\n", "replaced": b"x\n"}
    mount.islofs("--salvage", sandbox.local, check=True)
    assert (sandbox.local / "replaced/f").read_text() == "replaced\n"


def test_a_file_made_unreadable_under_the_cache_gives_eacces(sandbox, mounter):
    sandbox.write("f", "secret")
    mount = mounter(LONG_TTL, ordinary_user=True)
    (sandbox.path / "f").chmod(0)
    assert "Permission denied" in mount.run("cat f", check=False).stderr


def test_no_change_is_accepted_on_a_stale_cache(sandbox, mounter):
    sandbox.run("echo old > f; mkdir d")
    mount = mounter("ttl=0.2", SHORT_TIMEOUT)
    with striking(sandbox, "fail", "scan"):
        outwait(0.2)
        changes = [
            start(mount, *command.split(), mount.path / name)
            for command, name in [("rm", "f"), ("mkdir", "n"), ("tee", "f"), ("rmdir", "d")]
        ]
        assert all(change.wait(40) for change in changes)
        assert mount.status()["unsent"]["changes"] == 0
    assert sorted(os.listdir(sandbox.path)) == ["d", "f"] and sandbox.read("f") == b"old\n"


def test_an_idle_mount_makes_no_calls_for_what_it_holds(sandbox, locked):
    locked.run("echo precious > d/new")
    assert locked.sync(check=False).returncode
    calls = len(sandbox.calls())
    outwait(1.5)
    assert held(locked) and len(sandbox.calls()) == calls


@pytest.mark.parametrize("change, name", [
    ("echo new > d/new", "new"), ("echo new > d/f", "f"), ("echo new >> d/f", "f"),
])
@pytest.mark.parametrize("when", ["in-flight", "after-a-remount"])
def test_removing_a_file_releases_a_change_that_cannot_fold(sandbox, mounter, change, name, when):
    sandbox.run(SEED)
    sandbox.configure(disk_size=1 << 20)
    mount = mounter(LONG_TTL)
    fill(sandbox.path / "filler")
    if when == "in-flight":
        with striking(sandbox, "hang", "apply"):
            mount.run(change)
            await_strike(sandbox, "hang")
            (mount.path / "d" / name).unlink()
    else:
        mount.run(change)
        assert mount.sync(check=False).returncode
        mount.kill()
        (mount.remount().path / "d" / name).unlink()
    mount.sync()
    assert sorted(files(sandbox.path / "d")) == sorted({"f", "g"} - {name})


def test_a_held_append_stays_for_a_name_that_the_file_has_gained(sandbox, mounter):
    sandbox.write("f", "old\n")
    sandbox.configure(disk_size=1 << 20)
    mount = mounter(LONG_TTL)
    fill(sandbox.path / "filler")
    mount.run("head -c 20000 /dev/zero >> f")
    assert mount.sync(check=False).returncode
    mount.kill()
    mount.remount().run("ln f g; rm f")
    assert mount.sync(check=False).returncode
    (sandbox.path / "filler").unlink()
    mount.sync()
    assert files(sandbox.path) == {"g": b"old\n" + bytes(20000)}


def test_a_write_that_fails_is_not_read_back(sandbox, mounter):
    sandbox.write("f", "old bytes")
    sandbox.configure(disk_size=1 << 20)
    fill(sandbox.path / "filler")
    mount = mounter(LONG_TTL)
    assert (mount.path / "f").read_text() == "old bytes"
    assert "No space left" in mount.run("printf NEW 1<> f", check=False).stderr
    assert (mount.path / "f").read_text() == "old bytes"


@pytest.mark.heavy
def test_a_barrier_tries_many_held_changes_in_one_call(sandbox, locked):
    locked.run("touch d/new{1..2000}")
    assert locked.sync(check=False).returncode
    before = len(sandbox.calls("use"))
    assert locked.sync(check=False).returncode
    assert len(sandbox.calls("use")) - before <= 2
    unlock(sandbox)
    locked.sync()
    assert len(list(sandbox.path.glob("d/new*"))) == 2000


def test_a_salvage_that_fails_can_be_tried_again(sandbox, mounter):
    mount = mounter(LONG_TTL)
    (sandbox.local / "file").touch()
    sandbox.remove()
    mount.run("echo once >> log")
    assert mount.sync(check=False).returncode
    assert mount.islofs("--salvage", sandbox.local / "file/below").returncode
    assert mount.status()["unsent"]["changes"] == 1
    mount.islofs("--salvage", sandbox.local / "saved", check=True)
    assert files(sandbox.local / "saved")["log"] == b"once\n"
