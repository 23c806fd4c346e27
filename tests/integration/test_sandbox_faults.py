"""The sandbox pauses, stops, vanishes, fills up or forgets. Nothing is lost, and nothing billed."""

import errno
import os
import shutil
import time

import pytest

from faulting import (
    CHANGES, LONG_TTL, SEED, SHORT_TIMEOUT, aim, append, await_request, await_strike, files, fill,
    fsync, held, leftovers, outwait, outwait_ttl, small_disk, strike, striking,
)
from harness import assert_same_tree, eventually, fails_with, mount_table, random_bytes
from hooks import hooked

MIB = 1 << 20
# How long fs/carrier/sandbox_state.c trusts that the sandbox still exists.
IDLE_SPELL = 10
# Goes ahead of each command's text. Kills it once /tmp/left tools have run.
COUNTDOWN = """
for tool in chmod cp dd ln mkdir mv rm rmdir tar touch truncate; do
    eval "$tool() { command $tool \\"\\$@\\"; count \\$?; }"
done
count() {
    local left
    read -r left </tmp/left && echo $((left - 1)) >/tmp/left
    [[ $left == 1 ]] && kill -KILL 0
    return "$1"
}
"""


def counting_down(sandbox):
    """Returns the option for a CLI that runs COUNTDOWN."""
    sandbox.run("echo 0 > /tmp/left")
    return hooked(sandbox, COUNTDOWN)


def wipe(sandbox):
    for work in sandbox.var_tmp.iterdir():
        shutil.rmtree(work)


def test_a_paused_sandbox_is_resumed_by_a_save_and_by_a_read(sandbox, mounter):
    sandbox.write("f", "old")
    mount = mounter(LONG_TTL)
    sandbox.pause()
    assert (mount.path / "f").read_text() == "old"
    sandbox.pause()
    (mount.path / "f").write_text("new")
    mount.sync()
    assert files(sandbox.path) == {"f": b"new"}
    assert [row["status"] for row in sandbox.rows()] == ["running"]


def test_changes_wait_for_a_stopped_sandbox_and_then_arrive_unasked(sandbox, mounter):
    sandbox.write("log", "start\n")
    mount = mounter(LONG_TTL, SHORT_TIMEOUT)
    sandbox.stop()
    append(mount.path / "log", b"once\n")
    refused = mount.sync(check=False)
    assert refused.returncode and "stopped" in refused.stderr
    sandbox.resume()
    eventually(lambda: sandbox.read("log") == b"start\nonce\n", 40)


def test_a_deleted_sandbox_is_not_created_again_and_its_changes_are_salvaged(sandbox, mounter):
    sandbox.write("unread", "x")
    mount = mounter(LONG_TTL)
    sandbox.configure(no_credit=True)
    (mount.path / "f").write_text("precious")
    eventually(lambda: mount.status()["link"]["state"] == "retrying")
    sandbox.remove()
    eventually(lambda: mount.status()["link"]["state"] == "gone")
    sandbox.configure(no_credit=None)

    with fails_with(errno.EHOSTDOWN):
        (mount.path / "unread").read_bytes()
    with fails_with(errno.EHOSTDOWN):
        fsync(mount.path / "f")
    refused = mount.unmount(check=False)
    assert refused.returncode and "deleted" in refused.stderr and "--salvage" in refused.stderr
    mount.islofs("--salvage", sandbox.local, check=True)
    assert (sandbox.local / "f").read_text() == "precious"
    mount.unmount()
    assert [row["status"] for row in sandbox.rows()] == ["deleted"]


def test_salvage_waits_for_a_last_look_for_the_deleted_sandbox(sandbox, mounter):
    mount = mounter(LONG_TTL)
    with striking(sandbox, "fail", "ls"):
        sandbox.fault("fail")
        (mount.path / "f").write_text("precious")
        await_strike(sandbox, "fail", 3)
        sandbox.remove()
    eventually(lambda: mount.status()["link"]["state"] == "gone")
    with striking(sandbox, "hang", "ls"):
        eventually(lambda: mount.sync(check=False) and "hang" in sandbox.faults_struck())
        salvage = mounter.spawn("islofs", "--salvage", sandbox.local, mount.path)
        await_request(mount, salvage)
    assert salvage.wait(30) == 0 and (sandbox.local / "f").read_text() == "precious"


@pytest.mark.heavy
def test_a_sandbox_deleted_while_the_mount_is_idle_is_not_created_again(sandbox, mounter):
    used, ended = mounter(), mounter()
    sandbox.remove()
    calls = len(sandbox.calls())
    time.sleep(IDLE_SPELL + 0.5)
    assert len(sandbox.calls()) == calls
    with fails_with(errno.EHOSTDOWN):
        os.listdir(used.path)
    used.unmount()
    ended.unmount()
    assert {call["verb"] for call in sandbox.calls()[calls:]} == {"ls", "status"}
    assert [row["status"] for row in sandbox.rows()] == ["deleted"]


@pytest.mark.parametrize("options", [(), ("create", "inline")], ids=["listed", "create"])
def test_a_deletion_that_races_a_call_makes_one_sandbox_and_says_so(sandbox, mounter, options):
    mount = mounter(LONG_TTL, *options)
    with striking(sandbox, "hang", "apply"):
        (mount.path / "d").mkdir()
        await_strike(sandbox, "hang")
        sandbox.remove()
    refused = mount.sync(check=False)
    assert refused.returncode and "billed" in refused.stderr
    assert os.listdir(sandbox.path) == [] and leftovers(sandbox) == []

    sandbox.remove()
    assert mount.sync(check=False).returncode
    mount.islofs("--salvage", sandbox.local, check=True)
    mount.unmount()
    assert [row["status"] for row in sandbox.rows()] == ["deleted", "deleted"]


def test_a_replaced_sandbox_is_neither_shown_nor_changed(sandbox, mounter):
    sandbox.write("f", "of the first")
    mount = mounter(LONG_TTL)
    sandbox.replace()
    sandbox.write("f", "of the second")
    with fails_with(errno.EHOSTDOWN):
        (mount.path / "f").read_bytes()
    mount.run("echo mine > f; rm f", check=False)
    assert mount.status()["link"]["state"] == "gone"
    mount.islofs("--salvage", sandbox.local, check=True)
    mount.unmount()
    assert files(sandbox.path) == {"f": b"of the second"}
    assert leftovers(sandbox) == []


def test_work_goes_on_after_our_temporary_files_are_wiped(sandbox, mounter):
    sandbox.run("echo start > log; echo unread > unread")
    mount = mounter(LONG_TTL)
    wipe(sandbox)
    append(mount.path / "log", b"once\n")
    assert (mount.path / "unread").read_text() == "unread\n"
    mount.unmount()
    assert files(sandbox.path) == {"log": b"start\nonce\n", "unread": b"unread\n"}


def test_what_may_have_run_is_held_when_the_ledger_is_gone(sandbox, mounter):
    sandbox.write("log", "start\n")
    mount = mounter(LONG_TTL, "create", "inline")
    strike(sandbox, "lose_reply", "apply", count=1)
    strike(sandbox, "hang", "apply")
    append(mount.path / "log", b"once\n")
    await_strike(sandbox, "hang")
    wipe(sandbox)
    sandbox.run("sed -i '1i theirs' log")
    sandbox.clear_faults()
    for _ in range(2):
        assert "may have been applied" in mount.sync(check=False).stderr
    mount.islofs("--salvage", sandbox.local, check=True)
    assert (sandbox.local / "log.appended").read_text() == "once\n"
    mount.sync()
    assert files(sandbox.path) == {"log": b"theirs\nstart\nonce\n"}


def test_a_disk_known_to_be_full_fails_the_write_and_keeps_the_old_file(sandbox, mounter):
    sandbox.write("f", "old")
    sandbox.configure(disk_size=MIB)
    mount = mounter()
    with fails_with(errno.ENOSPC):
        (mount.path / "f").write_bytes(random_bytes(2 * MIB))
    mount.sync()
    assert files(sandbox.path) == {"f": b"old"}
    outwait()
    assert (mount.path / "f").read_bytes() == b"old"


@pytest.mark.parametrize("save", [
    "cat $new > f", "cat $new > f.tmp; mv f.tmp f", "mv f f~; cat $new > f; rm f~",
    "rm f; cat $new > f", "cat $new >> f",
], ids=["truncate", "rename-over", "rename-aside", "remove-first", "append"])
def test_a_disk_that_fills_unseen_holds_a_save_and_keeps_the_old_file(sandbox, mounter, save):
    old, new = random_bytes(100, "old"), random_bytes(200_000, "new")
    sandbox.write("f", old)
    (sandbox.local / "new").write_bytes(new)
    sandbox.configure(disk_size=MIB)
    mount = mounter(LONG_TTL)
    fill(sandbox.path / "filler")
    # Any reply would tell the mount that the disk is full.
    with striking(sandbox, "hang", "apply"):
        mount.run(f"new={sandbox.local}/new; {save}")
    with fails_with(errno.ENOSPC):
        fsync(mount.path / "f")
    assert "No space left" in mount.sync(check=False).stderr
    # A removal is a change of its own, which may go ahead of what follows it.
    if not save.startswith("rm"):
        assert sandbox.read("f") == old

    (mount.path / "other").mkdir()
    (sandbox.path / "filler").unlink()
    mount.sync()
    assert files(sandbox.path) == {"f": old + new if ">>" in save else new}


def test_removing_a_file_through_the_mount_makes_room_for_a_held_save(sandbox, mounter):
    sandbox.write("big", random_bytes(300_000))
    sandbox.configure(disk_size=MIB)
    mount = mounter(LONG_TTL)
    fill(sandbox.path / "filler")
    (mount.path / "f").write_bytes(random_bytes(200_000))
    eventually(lambda: held(mount) == {"f": "ENOSPC"})
    assert (mount.path / "big").read_bytes() == random_bytes(300_000)
    (mount.path / "big").unlink()
    eventually(lambda: sandbox.read("f") == random_bytes(200_000))


def test_with_the_temporary_disk_full_files_are_read_and_removed(request, sandbox, mounter):
    sandbox.run("echo old > f; echo x > gone")
    small_disk(sandbox.var_tmp, 2 * MIB)
    request.addfinalizer(lambda: mount_table.detach(sandbox.var_tmp))
    sandbox.write("unread", random_bytes(100_000))
    mount = mounter(LONG_TTL)
    (mount.path / "d").mkdir()
    mount.sync()
    fill(sandbox.var_tmp / "filler")
    assert (mount.path / "unread").read_bytes() == random_bytes(100_000)
    (mount.path / "f").write_bytes(random_bytes(600_000))
    with fails_with(errno.ENOSPC):
        fsync(mount.path / "f")
    assert sandbox.read("f") == b"old\n"
    (mount.path / "gone").unlink()
    eventually(lambda: not (sandbox.path / "gone").exists())
    (sandbox.var_tmp / "filler").unlink()
    mount.sync()
    assert sandbox.read("f") == random_bytes(600_000)


@pytest.mark.parametrize("change, result", [
    ("echo new >> $f", {"f{}": b"old\nnew\n"}),
    ("mv $f $f.1; echo new > $f", {"f{}": b"new\n", "f{}.1": b"old\n"}),
    ("printf NEW 1<> $f; chmod 600 $f", {"f{}": b"NEW\n"}),
], ids=["append", "rotate", "patch"])
def test_a_batch_killed_half_way_is_finished_once(sandbox, mounter, change, result):
    count = 40
    for number in range(count):
        sandbox.write(f"x.seed/f{number}", "old\n")
    expected = {f"x/{name.format(n)}": data for name, data in result.items() for n in range(count)}
    mount = mounter(LONG_TTL, counting_down(sandbox))
    in_one_batch(mount, "x", f"for f in f{{0..{count - 1}}}; do {change}; done")
    (sandbox.tmp / "left").write_text(f"{count // 2}\n")
    sandbox.clear_faults()
    mount.sync()
    assert any(call.get("status") for call in sandbox.calls("use")), "no batch was killed"
    assert files(sandbox.path) == expected


@pytest.mark.parametrize("hours", [-5, 5])
def test_a_wrong_clock_hides_no_change_and_makes_no_conflict(sandbox, mounter, hours):
    sandbox.configure(clock_skew=hours * 3600)
    sandbox.write("theirs", "one")
    mount = mounter("ttl=0.2")
    assert (mount.path / "theirs").read_text() == "one"
    for text in ("first", "second"):
        (mount.path / "mine").write_text(text)
        saved = (mount.path / "mine").stat()
        mount.sync()
        sandbox.run(f"printf {text[:3]} 1<> theirs")
        outwait_ttl(mount, 0.2)
        # An editor warns that the file has changed on disk if any of these moves.
        now = (mount.path / "mine").stat()
        assert (now.st_mtime_ns, now.st_ino, now.st_size) == (
            saved.st_mtime_ns, saved.st_ino, saved.st_size)
        assert (mount.path / "theirs").read_text() == text[:3]
    assert files(sandbox.path) == {"mine": b"second", "theirs": b"sec"}


def test_a_mounted_directory_that_is_removed_holds_changes_until_it_is_back(sandbox, mounter):
    sandbox.mkdir("project")
    mount = mounter(LONG_TTL, dir="/workspace/project")
    sandbox.run("mv project away")
    (mount.path / "f").write_text("precious")
    assert "No such file" in mount.sync(check=False).stderr
    assert os.listdir(sandbox.path) == ["away"]
    sandbox.run("mv away project")
    mount.sync()
    assert files(sandbox.path) == {"project/f": b"precious"}


@pytest.mark.parametrize("options", [(), ("create",)], ids=["listed", "create"])
def test_unmounting_just_after_a_deletion_creates_no_sandbox_in_silence(sandbox, mounter, options):
    mount = mounter(*options)
    sandbox.remove()
    said = mount.unmount(check=False).stderr + mount.log()
    assert sandbox.status() is None or (options and "billed" in said)


def in_one_batch(mount, directory, script):
    """Changes in a directory gather while its rename hangs."""
    mount.sandbox.clear_faults()
    times = mount.sandbox.faults_struck().count("hang")
    strike(mount.sandbox, "hang", "apply")
    mount.run(f"mv {directory}.seed {directory}")
    await_strike(mount.sandbox, "hang", times + 1)
    mount.run(f"cd {directory}; {script}")
    # A file that was just renamed would stay behind, to wait for a successor.
    outwait()


def test_no_part_of_a_batch_runs_again_after_a_crash_and_a_wipe(sandbox, mounter):
    sandbox.run(f"mkdir x.seed; cd x.seed; {SEED}; cd ~; {SEED}; {CHANGES}")
    mount = mounter(LONG_TTL, "inline")
    in_one_batch(mount, "x", CHANGES)
    sandbox.configure(faults=[{"action": "hang", "when": "after", **aim("apply"), "id": "second"}])
    eventually(lambda: assert_same_tree(sandbox.path / "x", sandbox.home, mtimes=False) or True)
    eventually(lambda: not sandbox.processes())
    mount.kill()
    sandbox.clear_faults()
    wipe(sandbox)
    mount.remount()
    mount.sync(check=False)
    assert_same_tree(sandbox.path / "x", sandbox.home, mtimes=False)
    mount.islofs("--salvage", sandbox.local, check=True)
