"""Telling the same sandbox, and the same file, from another: overlayfs, restarts and snapshots."""

import contextlib
import shutil
import sqlite3

import pytest
from islo_local import container, disk

from faulting import (LONG_TTL, NO_LEASE, append, await_quiet, await_strike, files, journal,
                      leftovers, strike, striking)
from harness import assert_same_tree, eventually


def directory(sandbox):
    return str(sandbox.path.parent)


def crash_with_unsent(mount, script):
    with striking(mount.sandbox, "fail", "apply"):
        mount.run(script)
        await_strike(mount.sandbox, "fail")
        mount.kill()


@pytest.fixture(params=[False, True], ids=["one-filesystem", "two-filesystems"])
def overlay(request, sandbox):
    disk.make_overlay(directory(sandbox), request.param)


def test_a_wipe_on_overlayfs_is_not_taken_for_a_replacement(overlay, sandbox, mounter):
    sandbox.setup_ssh()
    mount = mounter(f"via=ssh {sandbox.host}", NO_LEASE)
    mount.run("echo first > a")
    mount.sync()
    shutil.rmtree(*sandbox.var_tmp.iterdir())
    mount.run("echo second > b")
    mount.sync()
    assert files(sandbox.path) == {"a": b"first\n", "b": b"second\n"}


def test_a_journal_is_sent_after_a_crash_on_overlayfs(overlay, sandbox, mounter):
    mount = mounter(LONG_TTL, "create")
    sandbox.write("a", "first")
    crash_with_unsent(mount, "echo second > b")
    mount.remount()
    assert files(sandbox.path) == {"a": b"first", "b": b"second\n"}


@pytest.mark.parametrize("is_replaced", [False, True], ids=["same", "replaced"])
@pytest.mark.parametrize("is_old", [False, True], ids=["current", "0.2.1"])
def test_a_journal_goes_only_to_its_own_overlayfs(sandbox, mounter, is_old, is_replaced):
    disk.make_overlay(directory(sandbox), False)
    mount = mounter(LONG_TTL, "create")
    crash_with_unsent(mount, "echo precious > f")
    if is_old:
        former = sandbox.run('stat --printf "%i %.9W $HOSTNAME" /workspace', text=False).stdout
        with contextlib.closing(sqlite3.connect(journal(sandbox) / "journal.db")) as database:
            database.execute("UPDATE facts SET value = ? WHERE key = 'fingerprint'", [former])
            database.commit()
        sandbox.run("rm -f /var/tmp/islofs-*/boot.*")
    if is_replaced:
        sandbox.replace()
        disk.make_overlay(directory(sandbox), False)
    mount.remount()
    assert files(sandbox.path) == ({} if is_replaced else {"f": b"precious\n"})


# Each of these has overlayfs copy the file up. One with two names gets another inode at once, and
# the others may get one when the kernel forgets them.
COPY_UPS = ["chmod 600 {0}", "echo more >> {0}", "printf P 1<> {0}", "touch {0}",
            "mv {0} {0}.moved; mv {0}.moved {0}.back; ln -s {0}.back {0}", "ln {0} {0}.link",
            "mv {0} {0}~; echo new > {0}; rm {0}~"]


@pytest.mark.parametrize("filesystems, evicts", [(1, False), (2, False), (2, True)])
def test_a_copy_up_causes_no_conflict_and_no_exdev(executor, sandbox, mounter, filesystems, evicts):
    names = [f"{kind}{number}" for kind in "fg" for number in range(len(COPY_UPS))]
    # The files that are patched are too large to be compared by their bytes.
    seed = f"""for f in {' '.join(names)}; do echo $f > $f; done; truncate -s 5M f2 g2
        for f in g?; do ln $f $f.twin; done"""
    first = "\n".join(COPY_UPS[int(name[1])].format(name) for name in names)
    second = f"for f in {' '.join(names)}; do echo saved > new; mv new $f; done; ln f0 last"
    sandbox.run(f"{seed}; cd ~; {seed}; rm *.twin; {first}; {second}")
    disk.make_overlay(directory(sandbox), filesystems == 2)
    mount = mounter(LONG_TTL, NO_LEASE)
    mount.run(f"set -e; {first}")
    if evicts:
        mount.sync()
        disk.evict_inodes(directory(sandbox))
    mount.run(f"set -e; {second}")
    mount.sync()
    sandbox.run("rm *.twin")
    assert_same_tree(sandbox.path, sandbox.home, mtimes=False)


def test_a_true_conflict_on_two_filesystems_keeps_both_versions(executor, sandbox, mounter):
    sandbox.write("f", "first\n")
    disk.make_overlay(directory(sandbox), True)
    mount = mounter(LONG_TTL, NO_LEASE)
    mount.run("cat f")
    sandbox.run("echo other > new; touch -r f new; mv new f")
    mount.run("echo mine > f")
    mount.sync()
    assert sorted(files(sandbox.path).values()) == [b"mine\n", b"other\n"]


@pytest.mark.parametrize("is_exact", [False, True], ids=["files", "disk"])
def test_a_sandbox_restored_from_a_snapshot_is_not_written_to(executor, sandbox, mounter, is_exact):
    """A copy of the disk keeps inodes and births, and a container keeps its host's boot id."""
    mount = mounter(LONG_TTL, NO_LEASE)
    mount.run("echo first > a")
    mount.sync()
    await_quiet(mount)
    saved = sandbox.local / "snapshot"
    if is_exact:
        sandbox.path.parent.rename(saved)
        container.create(directory(sandbox))
    else:
        disk.copy_files(directory(sandbox), str(saved))
        shutil.copy(sandbox.path.parent / "boot_id", saved)
    sandbox.replace()
    if is_exact:
        shutil.rmtree(directory(sandbox))
        saved.rename(directory(sandbox))
        container.boot(directory(sandbox))
    else:
        disk.copy_files(str(saved), directory(sandbox))
        shutil.copy(saved / "boot_id", directory(sandbox))
    mount.run("echo second > b")
    assert mount.sync(check=False).returncode
    assert mount.status()["link"]["state"] == "gone"
    assert files(sandbox.path) == {"a": b"first\n"}


def test_the_ledger_outlives_a_restart(executor, sandbox, mounter):
    sandbox.write("log", "start\n")
    mount = mounter(LONG_TTL, NO_LEASE, "create", "inline")
    strike(sandbox, "lose_reply", "apply", count=1)
    strike(sandbox, "hang", "apply")
    append(mount.path / "log", b"once\n")
    await_strike(sandbox, "hang")
    container.boot(directory(sandbox))
    # With that, only the ledger can tell that the append has run.
    sandbox.run("sed -i '1i theirs' log")
    sandbox.clear_faults()
    mount.sync()
    assert sandbox.read("log") == b"theirs\nstart\nonce\n" and "restarted" in mount.log()
    mount.unmount()
    eventually(lambda: leftovers(sandbox) == [])


def test_a_command_runs_after_a_restart(carrier, sandbox, mounter):
    mount = mounter(LONG_TTL, NO_LEASE, "create")
    sandbox.stop()
    container.boot(directory(sandbox))
    sandbox.resume()
    assert mount.exec("echo", "up").stdout == b"up\n"
