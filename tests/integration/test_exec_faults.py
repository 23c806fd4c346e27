"""islofs-exec: signals, a failing link, and what is left in the sandbox."""

import signal
from subprocess import PIPE

import pytest

from faulting import NO_LEASE, outwait
from harness import eventually, processes, random_bytes


def spools(sandbox):
    return list(sandbox.var_tmp.glob("islofs-*/exec-*"))


def replay(sandbox, function):
    """Makes each earlier call of `function` again, as if the service had delayed it."""
    calls = [call for call in sandbox.calls("use") if f" {function} " in call["argv"][-1][-2000:]]
    assert calls
    for call in calls:
        sandbox.islo("use", sandbox.name, "--", *call["argv"][-3:])


def test_signals_reach_the_whole_process_group(mount):
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        job = mount.spawn_exec("-c", "sh -c 'echo $$; exec sleep 600' | cat", stdout=PIPE)
        pid = int(job.stdout.readline())
        job.send_signal(number)
        assert job.wait() == 128 + number
        eventually(lambda: not processes.is_running(pid))


def test_command_may_handle_a_signal_which_it_gets_once_despite_a_lost_reply(mount, sandbox):
    script = "trap 'echo caught' INT; echo ready; until [ -e go ]; do sleep 0.05; done; exit 5"
    job = mount.spawn_exec("-c", script, stdout=PIPE)
    assert job.stdout.readline() == b"ready\n"
    sandbox.fault("lose_reply", match=" exec_signal exec-", count=1)
    job.send_signal(signal.SIGINT)
    assert job.stdout.readline() == b"caught\n"
    calls = sandbox.calls
    eventually(lambda: sum("end" in c for c in calls() if " exec_signal exec-" in str(c)) == 2)
    sandbox.write("go")
    assert (job.stdout.read(), job.wait()) == (b"", 5)


def test_signal_that_overtakes_the_start_keeps_the_command_from_running(mount, sandbox):
    sandbox.fault("hang", match=" exec_start ")
    job = mount.spawn_exec("touch", "ran")
    eventually(sandbox.faults_struck)
    job.send_signal(signal.SIGINT)
    eventually(lambda: list(sandbox.var_tmp.glob("islofs-*/exec-*/signal.*")))
    sandbox.clear_faults()
    assert job.wait() == 130
    assert not (sandbox.path / "ran").exists()


def test_ctrl_c_ends_the_wait_on_a_link_that_hangs(mounter, sandbox):
    job = mounter("timeout=100").spawn_exec("-c", "echo up; sleep 600", stdout=PIPE, stderr=PIPE)
    assert job.stdout.readline() == b"up\n"
    sandbox.fault("hang")
    job.send_signal(signal.SIGINT)
    eventually(lambda: any(" exec_signal exec-" in call["argv"][-1] for call in sandbox.calls()))
    outwait(1)
    job.send_signal(signal.SIGINT)
    assert job.wait() == 130 and b"may still be running" in job.stderr.read()


@pytest.mark.parametrize("action", ["fail", "lose_reply", "late", "cut", "corrupt", "kill"])
def test_failed_start_call_runs_the_command_once_and_loses_nothing(mount, sandbox, action):
    sandbox.fault(action, match=" exec_start ", count=2, seconds=0.05)
    result = mount.exec("-c", "echo ran >> count; echo out; echo err >&2; sleep 0.1; exit 3")
    assert (result.returncode, result.stdout, result.stderr) == (3, b"out\n", b"err\n")
    assert sandbox.faults_struck() and sandbox.read("count") == b"ran\n"


@pytest.mark.heavy
def test_flaky_link_neither_loses_nor_repeats_input_or_output(mounter, sandbox):
    mount = mounter("timeout=12")
    for verb in ("upload", "download"):
        for action in ("corrupt", "half", "lose_reply"):
            sandbox.fault(action, verb=verb, count=1)
    sandbox.fault("lose_reply", match=" exec_accept exec-", skip=1, count=2)
    sandbox.fault("lose_reply", match=" exec_poll exec-", count=2)
    data = random_bytes(5 << 20)
    result = mount.exec("-e", "A=b", "-c", "echo $A >> count; cat", input=data)
    assert (result.returncode, result.stderr) == (0, b"")
    assert result.stdout == data and sandbox.read("count") == b"b\n"
    assert len(sandbox.faults_struck()) >= 8


def test_output_made_while_the_link_is_cut_arrives_when_it_returns(mount, sandbox):
    script = "echo before; until [ -e go ]; do sleep 0.05; done; echo during; touch ended"
    sandbox.fault("lose_reply", match=" exec_poll exec-")
    job = mount.spawn_exec("-c", script, stdout=PIPE)
    assert job.stdout.readline() == b"before\n"
    sandbox.write("go")
    eventually(lambda: (sandbox.path / "ended").exists() and len(sandbox.faults_struck()) > 1)
    sandbox.clear_faults()
    assert (job.stdout.read(), job.wait()) == (b"during\n", 0)


def test_a_job_outlives_an_outage_and_says_once_that_it_waits(carrier, mounter, sandbox):
    mount = mounter("timeout=4")
    script = "echo before; until [ -e go ]; do sleep 0.05; done; seq 30000; exit 3"
    job = mount.spawn_exec("-c", script, stdout=PIPE, stderr=PIPE, bufsize=0)
    assert job.stdout.readline() == b"before\n"
    sandbox.configure(logged_out=True)
    sandbox.fault("cut", verb="ssh")
    assert b"waiting for sandbox box" in job.stderr.readline()
    sandbox.write("go")
    # As when the laptop sleeps.
    job.send_signal(signal.SIGSTOP)
    outwait(5)
    job.send_signal(signal.SIGCONT)
    sandbox.reset_switches()
    out, err = job.communicate()
    assert (job.returncode, err) == (3, b"")
    assert out.split() == [b"%d" % number for number in range(1, 30001)]


def test_the_time_limit_ends_the_wait_in_an_outage(mount, sandbox):
    job = mount.spawn_exec("-t", "6", "-c", "echo up; sleep 600", stdout=PIPE, stderr=PIPE)
    sandbox.fault("fail", match=" exec_poll exec-")
    assert job.wait() == 124 and b"does not answer" in job.stderr.read()


def test_spool_goes_with_the_next_call_and_a_start_that_comes_later_does_nothing(mount, sandbox):
    assert mount.exec("-c", "echo ran >> count", cwd="/").returncode == 0
    eventually(lambda: not sandbox.processes())
    (mount.path / "anything").touch()
    mount.sync()
    assert not spools(sandbox)
    replay(sandbox, "exec_start")
    assert sandbox.read("count") == b"ran\n" and not spools(sandbox)


def test_killed_client_hangs_up_the_command_at_the_mounts_next_call(mount, sandbox):
    job = mount.spawn_exec("-c", "echo $$; exec sleep 600", stdout=PIPE)
    pid = int(job.stdout.readline())
    job.kill()
    job.wait()
    (mount.path / "anything").write_text("x")
    mount.sync()
    eventually(lambda: not processes.is_running(pid) and not spools(sandbox))


@pytest.mark.parametrize("event, cause", [("restart", b"cut off"), ("remove", b"deleted")])
def test_sandbox_that_ends_under_the_command_is_reported(mounter, sandbox, event, cause):
    # A call that left just after the removal would create another sandbox, so the poll must last.
    mount = mounter("timeout=30" if event == "remove" else "timeout=4", NO_LEASE)
    job = mount.spawn_exec("-c", "echo ran | tee -a count; sleep 600", stdout=PIPE, stderr=PIPE)
    assert job.stdout.readline() == b"ran\n"
    eventually(lambda: list(sandbox.var_tmp.glob("islofs-*/exec-*/1.wanted")))
    job.send_signal(signal.SIGSTOP)
    if event == "remove":
        sandbox.remove()
    else:
        sandbox.stop()
        sandbox.resume()
    job.send_signal(signal.SIGCONT)
    assert job.wait() == 125 and cause in job.stderr.read()
    assert len(sandbox.rows()) == 1


def test_paused_sandbox_is_resumed(mount, sandbox):
    sandbox.pause()
    result = mount.exec("-e", "A=awake", "-c", "echo $A", cwd="/")
    assert (result.returncode, result.stdout) == (0, b"awake\n")
