"""Calls fail in every way, at every step. Each change is applied once, and the mount recovers."""

import errno
import os

import pytest

from faulting import (
    LONG_TTL, SHORT_TIMEOUT, append, await_quiet, await_strike, files, leftovers, opened, outwait,
    outwait_ttl, patiently, settle, strike, striking,
)
from harness import assert_same_tree, eventually, fails_with, random_bytes

MIB = 1 << 20
FAULTS = {
    "fail": ("fail", {}),
    "lose-reply": ("lose_reply", {}),
    "late": ("late", {"seconds": 0.3}),
    "cut": ("cut", {}),
    "corrupt": ("corrupt", {}),
    "hang-before": ("hang", {"when": "before"}),
    "hang-after": ("hang", {"when": "after"}),
}
each_fault = pytest.mark.parametrize("action, rule", [
    pytest.param(*fault, id=name, marks=[pytest.mark.heavy] if fault[0] == "hang" else [])
    for name, fault in FAULTS.items()
])


def timeout_for(action):
    # An upload that is damaged unnoticed shows only when the command tires of waiting for it.
    return SHORT_TIMEOUT if action in ("hang", "cut", "corrupt") else "timeout=30"


@each_fault
def test_changes_are_applied_once_whichever_call_fails(sandbox, mounter, action, rule):
    sandbox.run("echo start > log; echo a > a; echo b > b")
    mount = mounter(LONG_TTL, timeout_for(action))
    expected = files(sandbox.path)
    for step in ("apply", "upload"):
        with striking(sandbox, action, step, count=1, **rule):
            # Applied twice, the append would double and the swap would undo itself.
            append(mount.path / "log", step.encode())
            for source, target in ("at", "ba", "tb"):
                os.rename(mount.path / source, mount.path / target)
            (mount.path / step).write_bytes(random_bytes(50_000))
            settle(mount)
        expected.update(a=expected["b"], b=expected["a"], log=expected["log"] + step.encode())
        expected[step] = random_bytes(50_000)
        assert files(sandbox.path) == expected
    assert not mount.status()["conflicts"]


@each_fault
def test_listings_and_reads_are_whole_whichever_call_fails(sandbox, mounter, action, rule):
    mount = mounter("ttl=0.2", SHORT_TIMEOUT if action == "hang" else "timeout=30")
    for step in ("scan", "read_files", "download"):
        data = random_bytes(100_000, step)
        sandbox.write(step, data)
        outwait_ttl(mount, 0.2)
        with striking(sandbox, action, step, count=1, **rule):
            assert step in patiently(lambda: os.listdir(mount.path))
            assert patiently((mount.path / step).read_bytes) == data


@pytest.mark.parametrize("action", ["fail", "lose_reply", "late", "cut"])
def test_inline_parts_survive_a_failed_call(sandbox, mounter, action):
    down, up = random_bytes(900_000), random_bytes(70_000)
    sandbox.write("down", down)
    mount = mounter(LONG_TTL, "inline")
    with striking(sandbox, action, "print_part", count=1, seconds=0.2):
        assert (mount.path / "down").read_bytes() == down
    with striking(sandbox, action, "store_part", skip=1, count=1, seconds=0.2):
        append(mount.path / "down", up)
        mount.sync()
    await_quiet(mount)
    assert files(sandbox.path) == {"down": down + up}


@pytest.mark.parametrize("action", ["fail", "lose_reply", "cut", "rate_limit"])
def test_mounting_waking_and_unmounting_survive_a_failed_call(sandbox, mounter, action):
    sandbox.write("f", "old")
    for step in ("ls", "hello", "wake", "goodbye"):
        strike(sandbox, action, step, count=1)
    mount = mounter(LONG_TTL)
    strike(sandbox, "half", "upload", count=1)
    (mount.path / "f").write_text("new")
    mount.unmount()
    assert sandbox.faults_struck().count(action) == 4
    assert files(sandbox.path) == {"f": b"new"}
    assert leftovers(sandbox) == []


def test_a_late_call_does_not_undo_the_changes_after_it(sandbox, mounter):
    sandbox.run("echo old > f; echo start > log")
    mount = mounter(LONG_TTL, "inline")
    with striking(sandbox, "late", "apply", count=2, seconds=2.5):
        mount.run("echo first > f; echo once >> log; mkdir d; echo x > gone")
        mount.sync()
    mount.run("echo second > f; rmdir d; rm gone")
    mount.sync()
    await_quiet(mount)
    assert sorted(os.listdir(sandbox.path)) == ["f", "log"]
    assert files(sandbox.path) == {"f": b"second\n", "log": b"start\nonce\n"}


def test_a_call_that_starts_after_the_unmount_does_nothing(sandbox, mounter):
    sandbox.write("log", "start\n")
    mount = mounter("inline")
    with striking(sandbox, "late", "apply", count=1, seconds=2.5):
        append(mount.path / "log", b"once\n")
        mount.unmount()
    await_quiet(mount)
    assert files(sandbox.path) == {"log": b"start\nonce\n"}
    assert leftovers(sandbox) == []


def test_half_an_upload_leaves_the_old_file_whole_until_the_link_heals(sandbox, mounter):
    old, new = random_bytes(200_000, "old"), random_bytes(300_000, "new")
    sandbox.write("f", old)
    mount = mounter(LONG_TTL)
    with striking(sandbox, "half", "upload"):
        (mount.path / "f").write_bytes(new)
        await_strike(sandbox, "half", 3)
        assert files(sandbox.path) == {"f": old}
        assert (mount.path / "f").read_bytes() == new
        assert mount.status()["unsent"]["changes"]
    eventually(lambda: files(sandbox.path) == {"f": new})


def test_a_file_renamed_into_place_survives_a_failed_upload_and_a_remount(sandbox, mounter):
    mount = mounter(LONG_TTL, SHORT_TIMEOUT)
    with striking(sandbox, "fail", "upload", message="the wire is cut"):
        mount.run("echo precious > f.part; mv f.part f")
        refused = mount.unmount(check=False)
        assert refused.returncode and "the wire is cut" in refused.stderr
        assert mount.is_mounted() and mount.status()["unsent"]["changes"]
        mount.kill()
    mount.remount(LONG_TTL)
    assert (mount.path / "f").read_bytes() == b"precious\n"
    assert files(sandbox.path) == {"f": b"precious\n"}


def test_a_cut_link_fails_a_read_and_the_same_descriptor_then_reads_on(sandbox, mounter):
    data = random_bytes(3 * MIB)
    sandbox.write("f", data)
    mount = mounter(LONG_TTL, SHORT_TIMEOUT)
    with patiently(lambda: open(mount.path / "f", "rb", buffering=0)) as file:
        got = file.read(4096)
        with striking(sandbox, "half", "download"), fails_with(errno.ETIMEDOUT, errno.EIO):
            while chunk := file.read(1 << 16):
                got += chunk
        while chunk := patiently(lambda: file.read(1 << 16)):
            got += chunk
    assert got == data


def test_a_log_kept_open_through_an_outage_arrives_unasked(sandbox, mounter):
    mount = mounter(LONG_TTL)
    with opened(mount.path / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
        os.write(fd, b"before\n")
        os.fsync(fd)
        sandbox.configure(logged_out=True)
        os.write(fd, b"during\n")
        eventually(lambda: "not logged in" in (mount.status()["link"]["last_error"] or ""))
        assert mount.status()["link"]["state"] == "retrying"
        sandbox.configure(logged_out=None)
        os.write(fd, b"after\n")
        eventually(lambda: sandbox.read("log") == b"before\nduring\nafter\n")
    eventually(lambda: not mount.status()["needs_attention"])


def test_retries_back_off_under_rate_limiting(sandbox, mounter):
    mount = mounter(LONG_TTL)
    with striking(sandbox, "rate_limit", "ls"):
        sandbox.fault("rate_limit")
        (mount.path / "f").write_text("new")
        await_strike(sandbox, "rate_limit", 6)
        calls = len(sandbox.calls())
        outwait(1)
        assert len(sandbox.calls()) - calls <= 2
    eventually(lambda: sandbox.read("f") == b"new", 40)


def test_work_goes_on_when_only_one_call_may_run_at_a_time(sandbox, mounter):
    sandbox.write("old", random_bytes(10_000))
    mount = mounter(LONG_TTL)
    sandbox.configure(concurrency_limit=1)
    mount.run("cp old new; cat old >> new")
    mount.sync()
    assert sandbox.read("new") == 2 * random_bytes(10_000)


def test_a_copy_limit_smaller_than_a_file_is_worked_around(sandbox, mounter):
    down, up = random_bytes(700_000), random_bytes(3 * MIB)
    sandbox.write("down", down)
    mount = mounter(LONG_TTL)
    sandbox.configure(cp_limit=2 * MIB)
    (mount.path / "up").write_bytes(up)
    mount.sync()
    assert sandbox.read("up") == up
    assert (mount.path / "down").read_bytes() == down


@pytest.mark.heavy
def test_a_tree_crosses_a_link_that_fails_in_every_way_at_random(sandbox, mounter):
    original = sandbox.local / "tree"
    for number in range(60):
        path = original / f"d{number % 6}/f{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(random_bytes(number * 500, number))
    mount = mounter(LONG_TTL)
    sandbox.configure(noise=True, mangle=True)
    for action in ("fail", "lose_reply", "late", "cut", "kill"):
        sandbox.fault(action, verb="use", probability=0.08, seed=1, seconds=0.05)
    sandbox.fault("half", verb="cp", probability=0.2, seed=1)
    for number in range(6):
        mount.run(f"mkdir -p tree; cp -a {original}/d{number} tree; echo {number} >> log")
        settle(mount)
    assert sandbox.faults_struck()
    assert sandbox.read("log") == b"0\n1\n2\n3\n4\n5\n"
    assert_same_tree(sandbox.path / "tree", original)
    assert_same_tree(mount.remount().path / "tree", original)


@pytest.mark.parametrize("growth, delay", [(-1000, 1), (0, 1), (0, 0), (1000, 1)],
                         ids=["shrunk", "same-size", "same-size-and-mtime", "grown"])
def test_a_rewrite_between_two_downloads_is_never_read_as_a_mix(sandbox, mounter, growth, delay):
    old, new = random_bytes(2 * MIB, "old"), random_bytes(2 * MIB + growth, "new")
    os.utime(sandbox.write("f", old), (1000, 1000))
    mount = mounter(LONG_TTL)
    with open(mount.path / "f", "rb", buffering=0) as file:
        head = file.read(4096)
        os.utime(sandbox.write("f", new), (1000, 1000 + delay))
        try:
            assert head + file.readall() == old, "a mix of two versions"
        except OSError as error:
            assert error.errno == errno.ESTALE
    outwait()
    assert (mount.path / "f").read_bytes() == new


def test_a_file_appended_to_between_two_downloads_is_read_to_its_end(sandbox, mounter):
    old = random_bytes(2 * MIB)
    log = sandbox.write("log", old)
    mount = mounter(LONG_TTL)
    with open(mount.path / "log", "rb", buffering=0) as file:
        head = file.read(4096)
        append(log, b"more")
        assert head + file.readall() in (old, old + b"more")


@pytest.mark.heavy
def test_a_listing_larger_than_the_copy_limit_comes_in_replies(sandbox, mounter):
    names = {random_bytes(120, number).hex() for number in range(7000)}
    for name in names:
        sandbox.write(f"d/{name}")
    mount = mounter(LONG_TTL)
    sandbox.configure(cp_limit=MIB // 2)
    assert set(os.listdir(mount.path / "d")) == names
    assert any(call["status"] for call in sandbox.calls("download"))
