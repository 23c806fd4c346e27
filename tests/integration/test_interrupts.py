"""A frozen link blocks nobody for good: a signal or the timeout ends each wait."""

import errno
import os
import signal
import subprocess

from faulting import (
    LONG_TTL, SHORT_TIMEOUT, await_quiet, await_strike, files, opened, outwait, patiently, start,
    striking,
)
from harness import eventually, fails_with, random_bytes

MIB = 1 << 20
# Far beyond the time that a test may take, so only a signal can have ended a wait.
NO_TIMEOUT = "timeout=1000"
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)


def start_blocked(mount, script):
    """Starts the one command of `script` in the mount, and waits until it blocks there."""
    process = start(mount, "env", "--default-signal", "bash", "-c", f"m=$0; exec {script}",
                    mount.path, stdout=subprocess.PIPE)
    await_blocked(process)
    return process


def await_blocked(process):
    def switches():
        with open(f"/proc/{process.pid}/status") as status:
            return [line for line in status if line.startswith(("State", "voluntary_ctxt"))]

    def is_blocked():
        before = switches()
        outwait(-0.2)
        assert process.poll() is None
        return switches() == before and "running" not in before[0]

    eventually(is_blocked)


def interrupt(mount, script):
    for number in ENDING_SIGNALS:
        process = start_blocked(mount, script)
        process.send_signal(number)
        assert process.wait(10) == -number, script


def test_a_signal_ends_a_wait_for_a_listing(sandbox, mounter):
    sandbox.write("f", "x")
    mount = mounter("ttl=0.2", NO_TIMEOUT)
    with striking(sandbox, "hang", "scan"):
        outwait(0.2)
        for script in ("ls $m", "stat $m/f", "mkdir $m/d"):
            interrupt(mount, script)
    assert os.listdir(mount.path) == ["f"]


def test_a_signal_ends_a_wait_to_open_or_read(sandbox, mounter):
    data = random_bytes(4 * MIB)
    sandbox.write("big", data)
    sandbox.write("d/other", data)
    mount = mounter(LONG_TTL, NO_TIMEOUT)
    with opened(mount.path / "big") as fd:
        with striking(sandbox, "hang", "download"):
            interrupt(mount, "cat $m/d/other")
            interrupt(mount, "tail -c 10 $m/big")
            assert os.read(fd, 100) == data[:100]
        assert os.pread(fd, 10, len(data) - 10) == data[-10:]


def test_a_signal_ends_a_wait_for_a_barrier_a_lock_or_room(sandbox, mounter):
    sandbox.write("big", "old")
    (sandbox.local / "big").write_bytes(random_bytes(8 * MIB))
    mount = mounter(LONG_TTL, NO_TIMEOUT, "cache_size=2M")
    with striking(sandbox, "hang", "apply"):
        (mount.path / "f").write_text("precious")
        interrupt(mount, "sync $m/f")
        interrupt(mount, f"{mounter.program('islofs')} --sync $m")
        interrupt(mount, "dd if=/dev/null of=$m/index.lock conv=excl")
        copy = start_blocked(mount, f"cp {sandbox.local}/big $m")
        # A daemon that is slow to answer blocks it too.
        eventually(lambda: mount.status()["unsent"]["bytes"] > MIB)
        await_blocked(copy)
        mount.status()
        copy.send_signal(signal.SIGINT)
        assert copy.wait(10) == -signal.SIGINT
    mount.sync()
    assert files(sandbox.path) == {"f": b"precious", "big": b"old"}


def test_stop_and_continue_do_not_fail_a_wait(sandbox, mounter):
    sandbox.write("f", "content")
    mount = mounter(LONG_TTL, NO_TIMEOUT)
    with striking(sandbox, "hang", "download"):
        reader = start_blocked(mount, "cat $m/f")
        for number in (signal.SIGSTOP, signal.SIGCONT):
            reader.send_signal(number)
            outwait(-0.15)
    assert reader.communicate(timeout=30)[0] == b"content" and reader.returncode == 0


def test_the_timeout_ends_a_wait_and_its_calls_and_the_mount_recovers(sandbox, mounter):
    sandbox.write("f", "content")
    mount = mounter("ttl=0.2", SHORT_TIMEOUT)
    sandbox.fault("hang")
    outwait(0.2)
    with fails_with(errno.ETIMEDOUT):
        os.listdir(mount.path)
    await_quiet(mount)
    assert mount.status()["link"]["state"] == "retrying"
    sandbox.clear_faults()
    assert patiently((mount.path / "f").read_text) == "content"
    assert mount.status()["link"]["state"] == "up"


def test_sigterm_frees_blocked_programs_and_a_second_one_ends_the_drain(sandbox, mounter):
    sandbox.write("unread", "x")
    mount = mounter(LONG_TTL, NO_TIMEOUT)
    sandbox.fault("hang")
    (mount.path / "f").write_text("precious")
    reader = start_blocked(mount, "cat $m/unread")
    await_strike(sandbox, "hang")
    mount.send_signal(signal.SIGTERM)
    assert reader.wait(10) != 0
    eventually(lambda: not mount.is_mounted())
    eventually(lambda: mount.send_signal(signal.SIGTERM) or not mount.is_running(), interval=0.3)
    assert mount.wait() != 0
    sandbox.clear_faults()
    mount.remount()
    assert sandbox.read("f") == b"precious"


def test_a_signal_ends_an_idle_mount_whose_link_is_frozen(sandbox, mounter):
    mount = mounter(NO_TIMEOUT)
    with striking(sandbox, "hang", "goodbye"):
        mount.send_signal(signal.SIGINT)
        await_strike(sandbox, "hang")
        mount.send_signal(signal.SIGINT)
        mount.wait(10)
    assert not mount.is_mounted()
