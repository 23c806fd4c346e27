"""Calls go over SSH where they can, and every promise holds when that fails."""

import os
import signal
import subprocess

import pytest

from faulting import (CHANGES, NO_LEASE, SEED, await_strike, leftovers, other_terminal, patiently,
                      settle)
from harness import assert_same_tree, eventually, processes, random_bytes


def await_carrier(mount, name):
    eventually(lambda: mount.status()["carrier"] == name)


def cli_calls(sandbox):
    return [call for call in sandbox.calls() if call["verb"] != "ssh"]


@pytest.fixture
def streaming(sandbox, mounter):
    sandbox.setup_ssh()

    def mount(*options):
        made = mounter(*options)
        await_carrier(made, "ssh")
        return made
    return mount


def do_some_of_everything(sandbox, mount):
    for size in (0, 1000, 100_000, 5_000_000):
        theirs, ours = random_bytes(size, "theirs"), random_bytes(size, "ours")
        sandbox.write(f"theirs{size}", theirs)
        (mount.path / f"ours{size}").write_bytes(ours)
        assert mount.exec("cat", f"ours{size}", "-", input=theirs).stdout == ours + theirs
        assert (mount.path / f"theirs{size}").read_bytes() == theirs


def test_with_ssh_set_up_nothing_goes_by_the_cli(sandbox, streaming):
    mount = streaming()
    before = len(cli_calls(sandbox))
    do_some_of_everything(sandbox, mount)
    assert len(cli_calls(sandbox)) == before
    assert "calls go by ssh" in mount.islofs("--status").stdout
    mount.unmount()
    assert leftovers(sandbox) == []
    eventually(lambda: sandbox.open_ssh_connections() == 0)


def test_banners_and_profiles_do_no_harm(sandbox, streaming):
    sandbox.configure(noise=True)
    do_some_of_everything(sandbox, streaming())


def test_a_command_over_the_stream_can_be_interrupted(streaming):
    job = streaming().spawn_exec("-c", "echo $$; exec sleep 600", stdout=subprocess.PIPE)
    pid = int(job.stdout.readline())
    job.send_signal(signal.SIGINT)
    assert job.wait() == 130 and not processes.is_running(pid)


def test_without_ssh_nothing_connects_and_the_status_has_the_cure(sandbox, mount):
    eventually(lambda: "islo ssh --setup" in mount.status()["carrier_note"])
    assert (mount.status()["carrier"], sandbox.calls("ssh")) == ("cli", [])
    assert not mount.status()["needs_attention"]


def test_the_cli_can_be_asked_for(sandbox, mounter):
    sandbox.setup_ssh()
    mount = mounter("carrier=cli")
    assert mount.exec("true").returncode == 0
    assert (mount.status()["carrier"], sandbox.calls("ssh")) == ("cli", [])


def test_ssh_that_keeps_failing_is_tried_rarely(sandbox, mounter):
    sandbox.setup_ssh()
    sandbox.configure(no_sshd=True)
    mount = mounter()
    for number in range(20):
        (mount.path / str(number)).write_text("x")
        mount.sync()
    assert "ssh cannot connect" in mount.status()["carrier_note"]
    assert len(sandbox.calls("ssh")) <= 9 and mount.status()["link"]["last_error"] is None


def test_no_request_waits_for_a_stream_that_never_opens(sandbox, mounter):
    sandbox.setup_ssh()
    sandbox.fault("freeze", verb="ssh")
    mount = mounter("timeout=200")
    do_some_of_everything(sandbox, mount)
    assert mount.status()["carrier_note"] == "connecting"


@pytest.mark.parametrize("cause", ["islo ssh --setup", "ssh cannot connect"])
def test_carrier_ssh_fails_with_the_cause(sandbox, mounter, cause):
    if "connect" in cause:
        sandbox.setup_ssh()
        sandbox.configure(no_sshd=True)
    result = mounter.islofs("-o", "carrier=ssh", sandbox.name, sandbox.local)
    assert result.returncode == 1 and cause in result.stderr
    assert sandbox.calls("use") == []


def test_ssh_never_creates_a_sandbox(sandbox, mounter):
    sandbox.setup_ssh()
    assert mounter.islofs("-o", "carrier=ssh", "missing", sandbox.local).returncode == 1
    sandbox.islo("use", "Capital", "--", "true")
    result = mounter.islofs("-o", "carrier=ssh", "Capital", sandbox.local)
    assert result.returncode == 1 and "lower case" in result.stderr
    assert sandbox.calls("ssh") == []


def test_a_sandbox_deleted_under_the_stream_is_not_made_again(sandbox, streaming):
    mount = streaming("ttl=0")
    sandbox.islo("rm", sandbox.name)
    await_carrier(mount, "cli")
    with pytest.raises(OSError):
        os.listdir(mount.path)
    assert sandbox.status() is None


def test_nothing_is_forwarded_whatever_the_configuration_says(sandbox, mounter):
    sandbox.setup_ssh()
    sandbox.ssh_config.write_text("ForwardAgent yes\nForwardX11 yes\nRequestTTY force\n"
                                  "RemoteForward 0 localhost:1\n" + sandbox.ssh_config.read_text())
    mount = mounter()
    await_carrier(mount, "ssh")
    clients = [argv for pid in sandbox.local_processes()
               if (argv := open(f"/proc/{pid}/cmdline").read().split("\0")[:-1])[-1:] == ["bash"]]
    assert clients
    for argv in clients:
        settings = subprocess.check_output([argv[0], "-G", *argv[1:]], text=True).splitlines()
        assert {"forwardagent no", "forwardx11 no", "batchmode yes"} <= set(settings)
        assert not [line for line in settings if line.startswith("remoteforward")]


@pytest.mark.parametrize("action, rule", [
    ("cut", {"bytes": 500, "direction": "up"}),
    ("cut", {"bytes": 100, "direction": "down"}),
    ("freeze", {"direction": "up"}),
    ("freeze", {"direction": "down"}),
    ("corrupt", {"bytes": 200}),
], ids=["cut-up", "cut-down", "frozen-up", "frozen-down", "corrupt"])
def test_changes_are_applied_once_however_the_stream_fails(sandbox, streaming, action, rule):
    sandbox.run(SEED)
    subprocess.run(["bash", "-ec", f"{SEED}\n{CHANGES}"], cwd=sandbox.local, check=True)
    mount = streaming("ttl=600", "timeout=100")
    sandbox.fault(action, verb="ssh", **rule)
    mount.run(CHANGES)
    mount.sync()
    await_strike(sandbox, action)
    assert mount.status()["carrier"] == "cli"
    # What was frozen now arrives late.
    sandbox.clear_faults()
    eventually(lambda: mount.exec("true") and mount.status()["carrier"] == "ssh", 60)
    assert_same_tree(sandbox.path, sandbox.local, mtimes=False)


@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_large_file_survives_a_cut_in_its_middle(sandbox, streaming, direction):
    data = random_bytes(12 << 20)
    sandbox.write("theirs", data)
    mount = streaming()
    sandbox.fault("cut", verb="ssh", bytes=1_500_000, direction=direction)
    (mount.path / "ours").write_bytes(data)
    assert patiently((mount.path / "theirs").read_bytes) == data
    settle(mount)
    assert sandbox.read("ours") == data and "cut" in sandbox.faults_struck()


def test_a_command_runs_once_and_loses_no_output_when_the_stream_is_cut(sandbox, streaming):
    mount = streaming()
    sandbox.fault("cut", verb="ssh", bytes=300_000, direction="down")
    result = mount.exec("-c", "echo ran >> count; seq 400000")
    assert result.stdout.split() == [b"%d" % number for number in range(1, 400001)]
    assert sandbox.read("count") == b"ran\n" and "cut" in sandbox.faults_struck()


@pytest.mark.parametrize("program", [
    "stdbuf -o0 tr q z",
    "sed -u 's/$/\\r/'",
    "sed -u '3,$s/^\\(=[0-9a-f]* [0-9]*\\) [0-9]*/\\1 2000000000/'",
    "yes",
], ids=["changed", "line-ends", "huge", "endless"])
def test_a_forged_stream_gives_no_wrong_byte(sandbox, mounter, program):
    sandbox.setup_ssh()
    sandbox.fault("filter", verb="ssh", program=program)
    sandbox.write("f", b"quick\n" * 1000)
    mount = mounter()
    eventually(lambda: mount.status()["carrier_note"] != "connecting")
    assert (mount.path / "f").read_bytes() == b"quick\n" * 1000
    (mount.path / "g").write_text("quick")
    mount.sync()
    assert sandbox.read("g") == b"quick"


def test_file_bytes_reach_no_command_line_when_the_stream_fails(sandbox, streaming):
    mount = streaming()
    sandbox.fault("cut", verb="ssh", bytes=300, direction="up")
    (mount.path / "f").write_text("secret")
    mount.sync()
    assert sandbox.calls("upload")
    assert not [call for call in sandbox.calls("use") if " holding " in call["argv"][-1]]


def test_a_save_passes_a_bulk_transfer_that_is_stuck(sandbox, streaming):
    mount = streaming("timeout=100")
    sandbox.configure(rate_up=200_000)
    with other_terminal(mount, "head -c 12M /dev/urandom > bulk"):
        mount.run("echo saved | dd of=small conv=fsync status=none")
    assert sandbox.read("small") == b"saved\n" and not (sandbox.path / "bulk").exists()
    sandbox.configure(rate_up=None)
    mount.sync()


@pytest.mark.heavy
def test_an_idle_mount_holds_no_connection_and_the_next_use_opens_one(sandbox, streaming):
    mount = streaming()
    eventually(lambda: sandbox.open_ssh_connections() == 0, 60)
    assert "idle" in mount.status()["carrier_note"]
    assert mount.exec("true").returncode == 0
    eventually(lambda: mount.status()["carrier_note"] is None)


def test_via_needs_no_islo_and_recovers_by_itself(sandbox, mounter):
    sandbox.setup_ssh()
    mount = mounter(f"via=ssh {sandbox.host}")
    before = len(cli_calls(sandbox))
    do_some_of_everything(sandbox, mount)
    sandbox.fault("cut", verb="ssh", count=1, bytes=100)
    mount.run("echo once >> log")
    mount.sync()
    assert sandbox.read("log") == b"once\n"
    assert mount.status()["carrier"] == "via" and len(cli_calls(sandbox)) == before
    assert sandbox.calls("ls") == []


def test_a_killed_via_mount_leaves_no_shell_in_the_sandbox(sandbox, mounter):
    sandbox.setup_ssh()
    mount = mounter(f"via=ssh {sandbox.host}", NO_LEASE)
    script = "echo up; until [ -e go ]; do sleep 0.1; done"
    jobs = [mount.spawn_exec("-c", script, stdout=subprocess.PIPE) for _ in range(3)]
    assert [job.stdout.readline() for job in jobs] == [b"up\n"] * 3
    eventually(lambda: len(list(sandbox.var_tmp.glob("islofs-*/exec-*/2.wanted"))) == 3)
    connections = sandbox.calls("ssh")
    mount.kill()
    eventually(lambda: not any(processes.is_running(call["pid"]) for call in connections))
    sandbox.write("go")
    assert [job.wait() for job in jobs] == [0] * 3
    eventually(lambda: not sandbox.processes())


@pytest.mark.parametrize("options, cause", [
    ("via=no-such-program x", "cannot run no-such-program"), ("via=", "give a command"),
    ("via=ssh x,carrier=cli", "leave out carrier=cli"), ("carrier=sftp", "auto, cli or ssh"),
    ("via=false", "closed"),
])
def test_a_bad_choice_of_carrier_is_named(sandbox, mounter, options, cause):
    result = mounter.islofs("-o", options, sandbox.name, sandbox.local)
    assert result.returncode and cause in result.stderr


@pytest.mark.parametrize("via", [False, True], ids=["ssh", "via"])
def test_check_reports_the_round_trip(sandbox, mounter, via):
    sandbox.setup_ssh()
    options = ["-o", f"via=ssh {sandbox.host}"] if via else []
    result = mounter.islofs(*options, "--check", sandbox.name)
    assert result.returncode == 0 and "ms a round trip" in result.stdout


def test_the_stream_opens_at_its_first_try_after_a_crash(sandbox, mounter):
    sandbox.setup_ssh()
    mount = mounter("debug")
    mount.run("echo saved > f")
    mount.kill()
    sandbox.configure(latency=0.3, ssh_round_trip=0.1)
    mount.remount().sync()
    eventually(lambda: mount.exec("true") and mount.status()["carrier"] == "ssh")
    assert "no stream" not in mount.log()
