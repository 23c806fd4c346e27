"""The stand-in has the limits, switches and faults that the other tests rely on."""

import json
import os
import subprocess
import time

import pytest

from harness import eventually, random_bytes

MIB = 1 << 20
USE = ("--output", "json", "use", "box", "--no-config", "--")


def use(sandbox, script, **options):
    return sandbox.islo(*USE, "bash", "-c", script, **options)


def start(sandbox, script):
    return subprocess.Popen([sandbox.cli, *USE, "bash", "-c", script], stdout=subprocess.PIPE)


def listed(sandbox, *flags):
    return json.loads(sandbox.islo("--output", "json", "ls", *flags, check=True).stdout)


@pytest.fixture
def blob(sandbox):
    path = sandbox.local / "blob"
    path.write_bytes(random_bytes(2 * MIB))
    return path


@pytest.mark.parametrize("ordinary_user", [False, True])
def test_a_command_runs_unprivileged_in_the_workspace(sandbox, ordinary_user):
    if ordinary_user:
        sandbox.hand_to_ordinary_user()
    result = use(sandbox, "whoami; pwd; echo kept > f; ! touch /usr/f 2>/dev/null")
    assert (result.returncode, result.stdout) == (0, b"islo\n/workspace\n")
    assert sandbox.read("f") == b"kept\n"


def test_the_four_directories_persist_and_are_separate_mounts(sandbox):
    use(sandbox, "touch /tmp/t /var/tmp/v ~/h", check=True)
    kept = [os.listdir(path) for path in (sandbox.tmp, sandbox.var_tmp, sandbox.home)]
    assert kept == [["t"], ["v"], ["h"]]
    assert b"cross-device" in use(sandbox, "ln /tmp/t t").stderr


def test_arguments_stay_a_vector_and_there_is_no_stdin(sandbox):
    assert sandbox.islo(*USE, "printf", "[%s]", "a b", "", "$é").stdout == "[a b][][$é]".encode()
    assert use(sandbox, "cat", input=b"lost").stdout == b""


@pytest.mark.parametrize("argument", [b"\xff", b"x" * 65536], ids=["not-utf-8", "too-long"])
def test_a_bad_argument_is_refused_and_nothing_runs(sandbox, argument):
    result = sandbox.islo(*USE, "bash", "-c", "touch ran", argument)
    assert result.returncode and b"argument" in result.stderr
    assert os.listdir(sandbox.path) == []


def test_output_is_lossy_and_keeps_only_its_last_mebibyte(sandbox):
    assert use(sandbox, r"printf 'a\xff\0\r\n'").stdout == "a\ufffd\0\r\n".encode()
    result = use(sandbox, "seq 300000; seq 300000 >&2")
    whole = b"".join(b"%d\n" % n for n in range(1, 300001))
    assert result.stdout == result.stderr == whole[-MIB:]


def test_a_failure_gets_a_trailer_and_plain_output_gets_a_banner(sandbox):
    result = use(sandbox, "printf oops >&2; exit 3")
    assert (result.returncode, result.stderr) == (3, b"oops\nExit code: 3\n")
    banner, output = sandbox.islo("use", "box", "--", "echo", "hi").stdout.splitlines()
    assert b"box" in banner and output == b"hi"


def test_a_call_waits_for_its_pipes_but_not_for_a_detached_process(sandbox):
    assert use(sandbox, "(sleep 0.3; echo late) &").stdout == b"late\n"
    group = int(use(sandbox, "set -m; sleep 600 </dev/null &>/dev/null & echo $!").stdout)
    assert sandbox.processes() == [group]
    use(sandbox, f"kill -- -{group}", check=True)
    eventually(lambda: not sandbox.processes())


def test_a_command_outlives_a_killed_cli_and_can_still_print(sandbox):
    with start(sandbox, "touch began; until [ -e go ]; do sleep .02; done; seq 99999 && >f") as cli:
        eventually((sandbox.path / "began").exists)
        cli.kill()
    sandbox.write("go")
    eventually((sandbox.path / "f").exists)


def test_use_creates_a_missing_sandbox_under_a_new_id(sandbox):
    sandbox.write("old")
    use(sandbox, "sleep 600 &>/dev/null &", check=True)
    sandbox.islo("rm", "box", check=True)
    assert listed(sandbox) == []
    assert use(sandbox, "ls", check=True).stdout == b""
    old, new = listed(sandbox, "--all")
    assert (old["name"], old["status"], new["status"]) == ("box", "deleted", "running")
    assert old["id"] != new["id"]


def test_use_resumes_a_paused_sandbox_but_cp_does_not(sandbox, blob):
    sandbox.islo("pause", "box", check=True)
    assert b"paused" in sandbox.islo("cp", blob, "box:/workspace/f").stderr
    assert sandbox.status() == "paused"
    use(sandbox, "true", check=True)
    assert sandbox.status() == "running"


def test_stop_ends_the_processes_and_refuses_commands_until_resume(sandbox):
    use(sandbox, "sleep 600 &>/dev/null &", check=True)
    sandbox.islo("stop", "box", check=True)
    assert sandbox.processes() == []
    assert b"stopped" in use(sandbox, "true").stderr
    sandbox.islo("resume", "box", check=True)
    assert use(sandbox, "true").returncode == 0


@pytest.mark.parametrize("atomic", [False, True])
def test_cp_is_binary_safe_makes_parents_and_follows_the_sandboxs_links(sandbox, blob, atomic):
    sandbox.configure(atomic_cp=atomic)
    sandbox.islo("cp", blob, "box:/workspace/a/b/f", check=True)
    sandbox.run("touch ~/target; ln -s ~/target link")
    sandbox.islo("cp", blob, "box:/workspace/link", check=True)
    sandbox.islo("cp", "box:/workspace/link", sandbox.local / "back", check=True)
    for copy in (sandbox.path / "a/b/f", sandbox.home / "target", sandbox.local / "back"):
        assert copy.read_bytes() == blob.read_bytes()
    assert sandbox.run("stat -c '%U %a' a/b/f ~/target").stdout == "root 644\nroot 644\n"


def test_the_log_has_each_call_and_the_bytes_that_it_moved(sandbox, blob):
    sandbox.run("true")
    sandbox.islo("cp", blob, "box:/tmp/f")
    use(sandbox, "printf 12345")
    upload, command = sandbox.calls()
    assert (upload["verb"], upload["direction"], upload["bytes_up"]) == ("cp", "upload", 2 * MIB)
    assert (command["argv"][-1], command["bytes_down"]) == ("printf 12345", 5)


def test_latency_holds_a_command_back(sandbox):
    sandbox.configure(latency=1000)
    with subprocess.Popen([sandbox.cli, "use", "box", "--", "touch", "ran"]) as call:
        eventually(sandbox.calls)
        time.sleep(0.5)
        call.kill()
    assert os.listdir(sandbox.path) == []


def test_streamed_output_arrives_while_the_command_runs(sandbox):
    sandbox.configure(stream=True)
    with start(sandbox, "echo one; until [ -e go ]; do sleep .02; done; echo two") as cli:
        assert cli.stdout.readline() == b"one\n"
        sandbox.write("go")
        assert cli.stdout.read() == b"two\n"


def test_mangling_and_noise_change_the_streams(sandbox):
    sandbox.configure(mangle=True)
    assert use(sandbox, r"printf 'a\0\rb\n'").stdout == b"ab\r\n"
    sandbox.configure(noise=True)
    result = use(sandbox, "printf @; printf @ >&2")
    for stream in (result.stdout, result.stderr):
        before, after = stream.split(b"@")
        assert before and after


def test_the_list_can_lag_and_be_silent_when_empty(sandbox):
    sandbox.configure(list_lag=3600)
    assert listed(sandbox) == []
    sandbox.configure(empty_ls_silent=True)
    assert sandbox.islo("--output", "json", "ls", check=True).stdout == b""


@pytest.mark.parametrize("switch, value, word", [
    ("logged_out", True, b"login"),
    ("no_credit", True, b"credit"),
    ("cp_limit", MIB, b"too large"),
    ("concurrency_limit", 0, b"RATE_LIMITED"),
])
def test_a_refusal_says_why_and_changes_nothing(sandbox, blob, switch, value, word):
    sandbox.configure(error_status=7, **{switch: value})
    result = sandbox.islo("cp", blob, "box:/workspace/f")
    assert result.returncode == 7 and word in result.stderr
    assert os.listdir(sandbox.path) == []


def test_the_concurrency_limit_counts_calls_in_flight(sandbox):
    sandbox.configure(concurrency_limit=1)
    with start(sandbox, "touch began; until [ -e go ]; do sleep .02; done"):
        eventually((sandbox.path / "began").exists)
        refused = use(sandbox, "true")
        sandbox.write("go")
    assert b"RATE_LIMITED" in refused.stderr
    assert use(sandbox, "true").returncode == 0


def test_the_sandbox_can_lack_tools_speak_german_and_have_a_wrong_clock(sandbox):
    sandbox.configure(hidden_tools=["gzip"], locale="de_DE.UTF-8", clock_skew=-86400)
    assert use(sandbox, "command -v gzip tar").stdout == b"/usr/bin/tar\n"
    assert b"nicht gefunden" in use(sandbox, "cat missing").stderr
    assert int(use(sandbox, "date +%s").stdout) == pytest.approx(time.time() - 86400, abs=3600)


def test_a_small_disk_keeps_its_files_fills_up_and_can_grow(sandbox):
    sandbox.write("old", "kept")
    sandbox.configure(disk_size=MIB)
    assert b"No space" in use(sandbox, "head -c 2M /dev/zero > f").stderr
    sandbox.configure(disk_size=4 * MIB)
    assert use(sandbox, "head -c 2M /dev/zero > f && cat old").stdout == b"kept"


@pytest.mark.parametrize("action, ran", [("fail", 0), ("rate_limit", 0), ("lose_reply", 1)])
def test_a_failed_call_may_or_may_not_have_run(sandbox, action, ran):
    sandbox.fault(action)
    result = use(sandbox, "touch f; echo done")
    assert (result.returncode, result.stdout) == (1, b"")
    assert len(os.listdir(sandbox.path)) == ran


def test_a_late_call_fails_and_runs_afterwards(sandbox, blob):
    content = blob.read_bytes()
    sandbox.fault("late", seconds=0.3)
    assert use(sandbox, "touch f").returncode == 1
    assert sandbox.islo("cp", blob, "box:/workspace/g").returncode == 1
    blob.unlink()
    eventually(lambda: (sandbox.path / "f").exists() and sandbox.read("g") == content)


@pytest.mark.parametrize("rule, seen", [
    ({"action": "cut"}, b"abc"),
    ({"action": "corrupt"}, b"abcAef"),
    ({"action": "filter", "program": "tr a-f A-F"}, b"ABCDEF"),
])
def test_a_reply_or_a_copy_can_be_damaged_silently(sandbox, rule, seen):
    sandbox.write("f", "abcdef")
    sandbox.fault(**rule)
    assert use(sandbox, "cat f", check=True).stdout == seen
    sandbox.islo("cp", "box:/workspace/f", sandbox.local / "f", check=True)
    assert (sandbox.local / "f").read_bytes() == seen


@pytest.mark.parametrize("atomic, sizes", [(False, [MIB]), (True, [])])
def test_half_an_upload_stays_unless_cp_is_atomic(sandbox, blob, atomic, sizes):
    sandbox.configure(atomic_cp=atomic)
    sandbox.fault("half", verb="upload")
    assert sandbox.islo("cp", blob, "box:/workspace/f").returncode == 1
    assert [path.stat().st_size for path in sandbox.path.iterdir()] == sizes


def test_a_hung_call_goes_on_when_its_rule_is_cleared(sandbox):
    sandbox.fault("hang")
    with start(sandbox, "echo done") as cli:
        eventually(sandbox.faults_struck)
        with pytest.raises(subprocess.TimeoutExpired):
            cli.wait(0.3)
        sandbox.clear_faults()
        assert cli.stdout.read() == b"done\n"


def test_a_command_can_be_killed_part_way(sandbox):
    sandbox.fault("kill", seconds=0.2)
    assert use(sandbox, "sleep 600; touch f").returncode == 137
    assert os.listdir(sandbox.path) == []


def test_output_can_be_endless(sandbox):
    sandbox.fault("endless")
    with start(sandbox, "true") as cli:
        assert len(cli.stdout.read(8 * MIB)) == 8 * MIB


def test_a_rule_matches_skips_and_counts_across_concurrent_calls(sandbox):
    sandbox.fault("fail", verb="use", match="^.*needle$", skip=2, count=3)
    assert use(sandbox, ": other").returncode == 0
    calls = [start(sandbox, ": needle") for _ in range(7)]
    for call in calls:
        call.communicate()
    assert sorted(call.returncode for call in calls) == [0, 0, 0, 0, 1, 1, 1]


def test_a_seed_picks_the_same_calls_each_time(sandbox):
    outcomes = []
    for _ in range(2):
        sandbox.clear_faults()
        sandbox.fault("fail", probability=0.5, seed=1)
        outcomes.append([sandbox.islo("ls").returncode for _ in range(10)])
    assert outcomes[0] == outcomes[1] and set(outcomes[0]) == {0, 1}
