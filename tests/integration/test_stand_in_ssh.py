"""The stand-in's SSH, with its delay and faults, and the rates that it shares with the calls."""

import os
import subprocess
import time

import pytest

from harness import eventually, processes, random_bytes
from islo_local.home import Home
from islo_local.rate import Rate

MIB = 1 << 20
USE = ("--output", "json", "use", "box", "--no-config", "--")
# What ssh exits with when the connection, not the command, has failed.
SSH_FAILED = 255


@pytest.fixture
def box(sandbox):
    sandbox.setup_ssh()
    return sandbox


def ssh(sandbox, *argv, **options):
    return processes.run(["ssh", *argv], env=sandbox.env, cwd="/", **sandbox.as_user, **options)


def run(sandbox, script, **options):
    return ssh(sandbox, sandbox.host, script, **options)


class Shell:
    """A bash in the sandbox, on a connection that is known to be open."""

    def __init__(self, sandbox):
        self.process = subprocess.Popen(
            ["ssh", sandbox.host, "cd /workspace; bash"], env=sandbox.env, bufsize=0,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE,
        )
        self.send("echo ready")
        assert self.line() == b"ready\n"

    def send(self, command):
        self.process.stdin.write(f"{command}\n".encode())

    def line(self):
        return self.process.stdout.readline()


@pytest.fixture
def shell(box):
    opened = Shell(box)
    with opened.process:
        yield opened
        opened.process.kill()


def send_and_see_it_leave(box, shell, command):
    before = box.calls("ssh")[0]["bytes_up"]
    shell.send(command)
    eventually(lambda: box.calls("ssh")[0]["bytes_up"] > before)


def test_ssh_has_no_proxy_until_setup_which_writes_only_in_the_state(sandbox):
    assert b"proxycommand" not in ssh(sandbox, "-G", "box.islo", check=True).stdout
    for _ in range(2):
        sandbox.islo("ssh", "--setup", env=sandbox.env, check=True)
    assert b"proxycommand" in ssh(sandbox, "-G", "box.islo", check=True).stdout
    assert [call["verb"] for call in sandbox.calls()] == ["ssh-setup"] * 2
    assert os.listdir(sandbox.env["HOME"]) == []
    assert run(sandbox, "whoami").stdout == b"islo\n"


def test_ssh_reads_no_configuration_but_the_tests_own(sandbox):
    said = ssh(sandbox, "-vG", "box.islo", text=True).stderr
    read = [line.split()[-1] for line in said.splitlines() if "Reading configuration" in line]
    assert set(read) == {str(sandbox.ssh_config)}


@pytest.mark.parametrize("argv", [(), ("box",), ("--proxy",), ("--setup", "box"), ("--other",)])
def test_bad_usage_is_refused(sandbox, argv):
    assert sandbox.islo("ssh", *argv).returncode == 2


def test_the_proxy_needs_setup(sandbox):
    assert b"ssh --setup" in sandbox.islo("ssh", "--proxy", "box.islo").stderr


@pytest.mark.parametrize("handed_over", ["never", "before", "after"])
def test_a_command_has_the_user_and_the_mounts_of_use(sandbox, handed_over):
    if handed_over == "before":
        sandbox.hand_to_ordinary_user()
    sandbox.setup_ssh()
    if handed_over == "after":
        sandbox.hand_to_ordinary_user()
    result = run(sandbox, "whoami; pwd; touch /workspace/f /tmp/f /var/tmp/f ~/f; exit 7")
    assert (result.returncode, result.stdout, result.stderr) == (7, b"islo\n/home/islo\n", b"")
    for place in (sandbox.path, sandbox.tmp, sandbox.var_tmp, sandbox.home):
        assert (place / "f").stat().st_uid == sandbox.path.stat().st_uid


def test_raw_bytes_pass_both_ways_and_are_counted(box):
    data = random_bytes(8 * MIB)
    assert run(box, "cat", input=data).stdout == data
    eventually(lambda: "end" in box.calls()[0] and not box.processes())
    (call,) = box.calls()
    assert call["verb"] == "ssh" and min(call["bytes_up"], call["bytes_down"]) > len(data)


def test_commands_share_the_connection_of_a_master(box):
    shared = ("-o", f"ControlPath={box.local}/socket", box.host)
    ssh(box, "-o", "ControlMaster=yes", "-o", "ControlPersist=yes", *shared, "true", check=True)
    assert ssh(box, *shared, "echo again").stdout == b"again\n"
    assert (len(box.calls("ssh")), box.open_ssh_connections()) == (1, 1)
    ssh(box, "-O", "exit", *shared, check=True)
    eventually(lambda: not box.open_ssh_connections() and not box.processes())


def test_a_killed_proxy_is_not_open(box, shell):
    processes.send(box.calls("ssh")[0]["pid"])
    eventually(lambda: not box.open_ssh_connections() and not box.processes())


def test_a_paused_sandbox_is_resumed_and_a_missing_one_created(box):
    box.pause()
    run(box, "true", check=True)
    assert box.status() == "running"
    ssh(box, "Other.islo", "true", check=True)
    assert [row["name"] for row in box.rows()] == ["box", "other"]
    box.stop()
    assert b"is stopped" in run(box, "true").stderr


@pytest.mark.parametrize("change", ["pause", "stop", "remove"])
def test_a_connection_ends_when_its_sandbox_does_not_run(box, shell, change):
    getattr(box, change)()
    assert shell.process.wait() == SSH_FAILED


@pytest.mark.parametrize("switch, value, message", [
    ("logged_out", True, b"not logged in"), ("no_credit", True, b"credit"),
    ("no_sshd", True, b"no SSH server"), ("concurrency_limit", 0, b"RATE_LIMITED"),
])
def test_switches_refuse_a_connection(box, switch, value, message):
    box.configure(**{switch: value})
    result = run(box, "true")
    assert result.returncode == SSH_FAILED and message in result.stderr


def test_the_switches_of_the_sandbox_hold(box):
    box.configure(hidden_tools=["gzip"], locale="de_DE.UTF-8", clock_skew=-10**9)
    result = run(box, "type -P gzip; echo $LANG; date +%Y", text=True)
    locale, year = result.stdout.split()
    assert locale == "de_DE.UTF-8" and int(year) < time.gmtime().tm_year - 30


@pytest.mark.parametrize("action", ["refuse", "fail", "rate_limit"])
def test_a_rule_refuses_connections_and_spares_calls(box, action):
    box.fault(action, verb="ssh", count=1)
    box.islo(*USE, "true", check=True)
    assert [run(box, "true").returncode for _ in range(2)] == [SSH_FAILED, 0]
    assert box.faults_struck() == [action]


def test_rules_without_a_verb_strike_only_where_they_have_a_meaning(box):
    box.fault("lose_reply")
    run(box, "true", check=True)
    box.clear_faults()
    box.fault("refuse")
    box.islo(*USE, "true", check=True)
    assert box.faults_struck() == []


def test_refuse_spares_an_open_connection(box, shell):
    box.fault("refuse", verb="ssh")
    shell.send("echo still")
    assert shell.line() == b"still\n"


@pytest.mark.parametrize("rule", [{"action": "cut"}, {"action": "cut", "seconds": 0.1},
                                  {"action": "fail"}])
def test_an_open_connection_is_cut(box, shell, rule):
    box.fault(verb="ssh", **rule)
    assert shell.process.wait() == SSH_FAILED
    assert box.faults_struck() == [rule["action"]]
    eventually(lambda: not box.open_ssh_connections() and not box.processes())


@pytest.mark.parametrize("action", ["cut", "corrupt"])
def test_a_download_breaks_after_so_many_bytes(box, action):
    box.fault(action, verb="ssh", direction="down", bytes=MIB)
    run(box, "cat >/dev/null", input=bytes(2 * MIB), check=True)
    result = run(box, f"head -c {4 * MIB} /dev/zero")
    assert result.returncode == SSH_FAILED and len(result.stdout) < MIB
    assert box.faults_struck() == [action]


def test_an_upload_is_cut_after_so_many_bytes(box):
    box.fault("cut", verb="ssh", direction="up", bytes=MIB)
    assert run(box, "cat >/workspace/f", input=bytes(4 * MIB)).returncode == SSH_FAILED
    eventually(lambda: not box.processes())
    assert len(box.read("f")) < MIB


@pytest.mark.parametrize("action", ["freeze", "hang"])
def test_a_frozen_connection_goes_on_when_the_rule_is_removed(box, shell, action):
    box.fault(action, verb="ssh")
    send_and_see_it_leave(box, shell, "touch ran; echo thawed")
    box.islo(*USE, "test", "!", "-e", "ran", check=True)
    assert box.faults_struck() == [action] and box.open_ssh_connections() == 1
    box.clear_faults()
    assert shell.line() == b"thawed\n"


def test_a_reply_is_lost_when_only_the_way_down_is_frozen(box, shell):
    box.fault("freeze", verb="ssh", direction="down")
    shell.send("echo reply; touch ran")
    eventually((box.path / "ran").exists)
    box.fault("cut", verb="ssh")
    assert shell.line() == b""


def test_a_frozen_request_arrives_after_its_client_has_gone(box, shell):
    box.fault("freeze", verb="ssh")
    # More than sshd reads at once, so that it passes the request on before it sees the end.
    send_and_see_it_leave(box, shell, "touch late\n" + "#" * MIB)
    eventually(lambda: box.calls("ssh")[0]["bytes_up"] > MIB)
    shell.process.kill()
    eventually(lambda: not box.open_ssh_connections())
    assert box.processes() and not (box.path / "late").exists()
    box.clear_faults()
    eventually(lambda: (box.path / "late").exists() and not box.processes())


def test_noise_comes_before_the_command(box):
    box.fault("noise", verb="ssh", text="it's \"100%\"\n# noise")
    result = run(box, "cat; exit 3", input=b"data")
    assert (result.returncode, result.stdout) == (3, b"it's \"100%\"\n# noisedata")
    assert b"Welcome" in result.stderr and result.stderr.endswith(b"# noise")


def test_the_noise_switch_holds_for_ssh(box):
    box.configure(noise=True)
    result = run(box, "echo data")
    assert b"Welcome" in result.stdout and result.stdout.endswith(b"data\n")
    assert b"new version" in result.stderr


def test_a_filter_forges_the_output(box):
    box.fault("filter", verb="ssh", program="sed -u 's/true/forged/'")
    result = run(box, "echo true; exit 3")
    assert (result.returncode, result.stdout) == (3, b"forged\n")


def test_the_round_trip_holds_bytes_back_even_on_an_open_connection(box, shell):
    box.configure(ssh_round_trip=3600)
    send_and_see_it_leave(box, shell, "touch ran")
    box.islo(*USE, "test", "!", "-e", "ran", check=True)


def test_bytes_stay_in_order_on_a_slow_link(box):
    box.configure(ssh_round_trip=0.01, rate_up=8 * MIB, rate_down=16 * MIB)
    data = random_bytes(MIB)
    assert run(box, "cat", input=data).stdout == data


def test_senders_queue_for_one_link(sandbox):
    first, second, other = (Rate(Home(str(sandbox.state)), way, 10) for way in ("up", "up", "down"))
    left = first.book(500)
    assert second.book(20) == pytest.approx(left + 2, abs=1e-6)
    assert other.book(20) < left


@pytest.mark.parametrize("direction, argv", [
    ("up", ["islo", *USE, "true"]), ("down", ["islo", *USE, "echo"]),
    ("up", ["islo", "--output", "json", "cp", "f", "box:/workspace/f"]),
    ("down", ["islo", "--output", "json", "cp", "box:/workspace/f", "f"]),
    ("up", ["ssh", "box.islo", "true"]), ("down", ["ssh", "box.islo", "true"]),
])
def test_calls_and_connections_wait_for_the_same_link(box, direction, argv):
    box.write("f", "data")
    (box.local / "f").write_text("data")
    box.configure(**{f"rate_{direction}": MIB})
    link = Rate(Home(str(box.state)), direction, 1)
    free = link.book(55)
    with subprocess.Popen(argv, env=box.env, cwd=box.local, stdin=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: link.book(0) > free + 1e-7)
            assert process.poll() is None
        finally:
            process.kill()


def test_variables_given_at_creation_are_in_use_and_not_in_a_login(sandbox):
    sandbox.setup_ssh()
    sandbox.configure(variables={"TOKEN": "given"})
    assert sandbox.islo("--output", "json", "use", sandbox.name, "--", "printenv",
                        "TOKEN").stdout == b"given\n"
    login = processes.run([sandbox.ssh, sandbox.host, "echo ${TOKEN-unset}"], env=sandbox.env)
    assert login.stdout == b"unset\n"
