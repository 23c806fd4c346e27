"""Outages, full disks, refusals and small caches end in an error or in progress."""

import errno
import os
import signal
import subprocess

import pytest

from faulting import (
    LONG_TTL, SHORT_TIMEOUT, await_quiet, files, held, outwait, patiently, settle, small_disk,
)
from harness import eventually, fails_with, random_bytes

MIB = 1 << 20


@pytest.mark.parametrize("action", ["fail", "hang"])
def test_after_one_timeout_requests_fail_at_once_and_the_mount_recovers(sandbox, mounter, action):
    sandbox.write("f", "content")
    mount = mounter("ttl=0.2", SHORT_TIMEOUT)
    sandbox.fault(action)
    outwait(0.2)
    with fails_with(errno.ETIMEDOUT):
        os.listdir(mount.path)
    before = len(sandbox.calls())
    for _ in range(200):
        with fails_with(errno.ETIMEDOUT):
            os.stat(mount.path / "f")
    # Had each waited, it would have seen a call fail.
    assert len(sandbox.calls()) - before < 50
    sandbox.clear_faults()
    eventually(lambda: mount.status()["link"]["state"] == "up")
    assert patiently((mount.path / "f").read_text) == "content"


def test_a_slow_resume_is_reported_as_that(sandbox, mounter):
    mount = mounter("ttl=0.2", SHORT_TIMEOUT)
    sandbox.pause()
    sandbox.fault("hang", verb="use")
    outwait(0.2)
    with fails_with(errno.ETIMEDOUT):
        os.listdir(mount.path)
    eventually(lambda: mount.status()["link"]["state"] == "resuming")
    assert "resuming" in mounter.islofs("-o", "timeout=1", "box", mounter.mountpoint()).stderr
    sandbox.clear_faults()
    assert patiently(lambda: os.listdir(mount.path)) == []
    assert mount.status()["link"]["state"] == "up"


@pytest.mark.parametrize("way", ["PATH", "symlink", "own accord"])
def test_a_cli_that_looks_in_the_mount_does_not_wait_for_it(sandbox, mounter, way):
    sandbox.write("bin/f", "content")
    point = mounter.mountpoint()
    (sandbox.local / "bin").symlink_to(point / "bin")
    first = {"PATH": point / "bin", "symlink": sandbox.local / "bin", "own accord": "/none"}[way]
    mounter.env["PATH"] = f"{first}:{mounter.env['PATH']}"
    cli = sandbox.local / "islo"
    look = f"ls {point} &>/dev/null" if way == "own accord" else "uname >/dev/null"
    cli.write_text(f'#!/bin/bash\n{look}\nexec {sandbox.cli} "$@"\n')
    cli.chmod(0o755)
    mount = mounter("ttl=0.1", f"cli={cli}", mountpoint=point)
    outwait(0.1)
    assert (point / "bin/f").read_text() == "content"
    assert mount.exec("cat", "bin/f").stdout == b"content"
    mount.unmount()


@pytest.mark.parametrize("shared", [False, True], ids=["journal", "journal-and-cache"])
def test_a_save_that_fills_the_local_disk_fails_and_then_all_works(sandbox, mounter, shared):
    small_disk(sandbox.root / "state", "40M")
    if shared:
        mounter.env["XDG_CACHE_HOME"] = str(sandbox.root / "state/cache")
    sandbox.write("big", "old")
    mount = mounter(LONG_TTL)
    sandbox.fault("hang")
    with fails_with(errno.ENOSPC):
        (mount.path / "big").write_bytes(bytes(100 * MIB))
    sandbox.clear_faults()
    mount.sync()
    data = random_bytes(8 * MIB)
    (mount.path / "next").write_bytes(data)
    mount.send_signal(signal.SIGTERM)
    assert mount.wait() == 0
    assert files(sandbox.path) == {"big": b"old", "next": data}


@pytest.fixture
def refused(sandbox, mounter):
    """A mount that holds d/f, since the sandbox has made d read-only."""
    sandbox.mkdir("d")
    mount = mounter("ttl=600", mountpoint=mounter.mountpoint("it's a mount"))
    sandbox.run("chmod 555 d")
    mount.run("echo saved > d/f")
    assert mount.sync(check=False).returncode and held(mount) == {"d/f": "EACCES"}
    return mount


@pytest.mark.parametrize("is_seen", [False, True])
def test_a_chmod_through_the_mount_cures_a_held_file(sandbox, refused, is_seen):
    if is_seen:
        refused.exec("--no-sync", "true", check=True)
    refused.run("chmod 755 d")
    eventually(lambda: files(sandbox.path) == {"d/f": b"saved\n"})
    refused.sync()


def test_exec_without_a_sync_cures_a_held_file_and_the_refusal_says_so(sandbox, refused):
    result = refused.exec("chmod", "755", "d")
    assert result.returncode == 125 and b"--no-sync" in result.stderr
    refused.exec("--no-sync", "chmod", "755", "d", check=True)
    eventually(lambda: files(sandbox.path) == {"d/f": b"saved\n"})


def test_suggested_commands_run_as_printed(sandbox, mounter, refused):
    def run(command):
        env = {**mounter.env, "PATH": f"{mounter.build}:{mounter.env['PATH']}"}
        return subprocess.run(["sh", "-c", command], env=env, capture_output=True, timeout=60)

    sync, salvage = refused.islofs("--status").stdout.split("`")[1::2][-2:]
    assert salvage in refused.sync(check=False).stderr
    assert b"d/f is held" in run(sync).stderr
    assert run(salvage).returncode == 0 and run(sync).returncode == 0
    assert (sandbox.root / "home/islofs-salvage/d/f").read_text() == "saved\n"


def test_a_barrier_hears_of_a_held_change_while_others_keep_coming(sandbox, refused):
    sandbox.configure(latency=0.2)
    with subprocess.Popen(["bash", "-c", "for ((n = 0; ; n++)); do echo > $n; sleep 0.01; done"],
                          cwd=refused.path) as writer:
        try:
            assert "d/f is held" in refused.sync(check=False).stderr
        finally:
            writer.kill()


def test_a_change_below_a_closed_directory_is_made_or_fails_at_the_call(sandbox, mount):
    linked = mount.run("mkdir a; touch a/f; chmod 644 a; ln a/f g", check=False).returncode == 0
    mount.sync()
    assert (sandbox.path / "g").exists() == linked


def test_a_directory_that_the_sandbox_has_filled_stays_and_shows(sandbox, mounter):
    sandbox.mkdir("d")
    mount = mounter(LONG_TTL)
    sandbox.write("d/theirs", "kept")
    mount.run("rmdir d")
    mount.sync()
    outwait()
    mount.run("printf mine > d/mine")
    mount.sync()
    assert files(mount.path) == files(sandbox.path) == {"d/theirs": b"kept", "d/mine": b"mine"}


def test_a_file_swapped_for_a_fifo_blocks_no_read(sandbox, mounter):
    sandbox.run("echo a > a; echo b > b")
    mount = mounter(LONG_TTL)
    sandbox.run("rm b; mkfifo b")
    assert mount.run("timeout 20 dd if=b iflag=nonblock", check=False).returncode != 124
    assert (mount.path / "a").read_text() == "a\n"
    await_quiet(mount)


@pytest.mark.heavy
def test_a_small_attribute_cache_survives_folders_that_come_and_go(sandbox, mounter):
    mount = mounter("attr_cache_size=256K", "ttl=0.05", "timeout=10")
    for number in range(30):
        sandbox.run(f"rm -rf theirs*; mkdir theirs{number}; touch theirs{number}/{{1..60}}")
        eventually((mount.path / f"theirs{number}").exists)
        mount.run(f"ls -l theirs{number}; rm -rf ours*; mkdir ours{number};"
                  f"touch ours{number}/{{1..60}}")
    mount.sync()
    assert len(files(mount.path)) == 120
    # Local changes are counted in at the next listing.
    assert mount.status()["cache"]["attribute_bytes"] <= 300 << 10


def test_failed_and_late_calls_leave_no_blobs_behind(sandbox, mounter):
    mount = mounter("ttl=0.05")
    for seed, action in enumerate(["late", "lose_reply", "fail"]):
        sandbox.fault(action, probability=0.1, seed=seed, seconds=0.5)
    for number in range(15):
        sandbox.write(f"theirs{number}", random_bytes(100_000, str(number)))
        (mount.path / f"ours{number}").write_bytes(random_bytes(100_000))
        eventually((mount.path / f"theirs{number}").exists)
        (mount.path / f"theirs{number}").read_bytes()
    sandbox.clear_faults()
    settle(mount)
    await_quiet(mount)
    for name in "abc":
        (mount.path / name).touch()
        mount.sync()
    assert len(list(sandbox.var_tmp.glob("*/*.scripts"))) <= 1
    names = {path.name.split(".")[0] for path in sandbox.var_tmp.glob("*/*")
             if path.suffix != ".scripts"}
    assert names <= {"ballast", "boot", "clock", "environment", "floor", "helper", "ledger",
                     "looks"}


@pytest.mark.parametrize("ordinary_user", [False, True])
def test_a_chmod_cannot_lock_the_mount_out_of_its_own_directory(sandbox, mounter, ordinary_user):
    mount = mounter(ordinary_user=ordinary_user)
    assert "not permitted" in mount.run("chmod 644 .", check=False).stderr
    mount.run("chmod 700 .; echo saved > f")
    mount.sync()
    assert files(sandbox.path) == {"f": b"saved\n"}


@pytest.mark.parametrize("script", [
    "echo x > g; ln g a/f; chmod 644 a; echo y >> g",
    "echo x > a/f; exec 3>> a/f; sync a/f; chmod 644 a; echo y >&3",
], ids=["hard-link", "descriptor"])
def test_a_write_that_is_accepted_passes_a_closed_folder(sandbox, mounter, script):
    mount = mounter(ordinary_user=True)
    mount.run(f"set -e; mkdir a; {script}")
    mount.sync()
    assert sandbox.read("a/f") == b"x\ny\n"
    assert sandbox.run("stat -c %a a").stdout == "644\n"


def test_a_program_can_append_to_a_file_that_it_has_just_renamed_unseen(sandbox, mounter):
    sandbox.write("log", "start\n")
    mount = mounter("ttl=0.2", SHORT_TIMEOUT)
    assert (mount.path / "log").read_text() == "start\n"
    sandbox.run("echo theirs >> log")
    outwait(0.2)
    # A rename to a backup's name waits for as long as its program is held up.
    (mount.path / "log").rename(mount.path / "log~")
    for line in ("one", "two"):
        with open(mount.path / "log~", "a") as log:
            print(line, file=log)
    mount.sync()
    assert files(sandbox.path) == {"log~": b"start\ntheirs\none\ntwo\n"}
