"""islofs-exec: where a command runs, what it gets, and what the mount shows around it."""

import os
import pty
import re
import signal
import subprocess
import time

import pytest

from faulting import strike
from harness import ORDINARY_USER, eventually, processes, random_bytes

# After this long, fs/exec/job.c polls without a turn.
LONGEST_TURN_WAIT = 15


def output_of(result):
    __tracebackhide__ = True
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout


def assert_own_failure(result, *causes):
    __tracebackhide__ = True
    line = result.stderr.decode()
    assert (result.returncode, result.stdout) == (125, b""), line
    assert line.startswith("islofs-exec: ") and line.count("\n") == 1, line
    for cause in causes:
        assert cause in line


def test_runs_in_the_matching_directory_or_the_one_named(mounter, sandbox):
    sandbox.mkdir("app/a b")
    mount = mounter()
    app = mount.path / "app"
    assert output_of(mount.exec("pwd", cwd=app)) == b"/workspace/app\n"
    assert output_of(mount.exec("-C", "a b", "pwd", cwd=app)) == b"/workspace/app/a b\n"
    assert output_of(mount.exec("-C", app, "pwd")) == b"/workspace/app\n"
    assert output_of(mount.exec("-C", "/tmp", "pwd")) == b"/tmp\n"
    result = mount.exec("-C", "absent", "touch", "/workspace/ran")
    assert_own_failure(result, "/workspace/absent", "No such file")
    assert not (sandbox.path / "ran").exists()


def test_finds_the_mount_by_option_then_directory_then_variable_then_alone(mounter, sandbox):
    sandbox.mkdir("one")
    sandbox.mkdir("two")

    def pwd(*argv, cwd="/", **variables):
        return mounter.run("islofs-exec", *argv, "pwd", cwd=cwd, env={**mounter.env, **variables})

    sandbox.hand_to_ordinary_user()
    assert_own_failure(pwd(), "not in an islofs mount")
    one = mounter(dir="/workspace/one")
    assert output_of(pwd()) == b"/workspace/one\n"
    two = mounter(dir="/workspace/two")
    assert_own_failure(pwd(), "several", "-m")
    assert output_of(pwd(ISLOFS_MOUNT=str(two.path))) == b"/workspace/two\n"
    assert output_of(pwd("-m", one.path, ISLOFS_MOUNT=str(two.path))) == b"/workspace/one\n"
    assert_own_failure(pwd("-m", sandbox.local), str(sandbox.local), "not in an islofs mount")
    inside = two.run(f"{mounter.program('islofs-exec')} -m {one.path} pwd")
    assert (inside.stdout, inside.stderr) == ("/workspace/one\n", "")
    run = f"{mounter.program('islofs-exec')} pwd"
    inside = two.run(f"ISLOFS_MOUNT={one.path} {run}; {run.replace(' ', ' -m . ')}")
    assert inside.stdout == "/workspace/two\n" * 2


def test_a_sandboxs_name_or_a_directory_chooses_among_mounts(mounter, sandbox):
    sandbox.mkdir("app")
    sandbox.create("other")
    ours, other = mounter(), mounter(name="other")
    other.run("mkdir box")

    def run(*argv, cwd="/"):
        return mounter.run("islofs-exec", *argv, "-c", "pwd; ls /workspace", cwd=cwd)

    for cwd in ("/", other.path):
        for app in (ours.path / "app", os.path.relpath(ours.path / "app", cwd)):
            assert output_of(run("-C", app, cwd=cwd)) == b"/workspace/app\napp\n"
        assert output_of(run("-m", "box", cwd=cwd)) == b"/workspace\napp\n"
        assert_own_failure(run("-m", "bax", cwd=cwd), "bax", "no sandbox")
    assert output_of(run("-m", "box", cwd=ours.path / "app")) == b"/workspace/app\napp\n"
    second = mounter(dir="/workspace/app")
    assert_own_failure(run("-m", "box"), "several", str(ours.path), str(second.path))
    assert output_of(run("-m", "box:/workspace/app")) == b"/workspace/app\napp\n"


def test_a_mount_that_is_bound_to_a_second_place_is_still_one(mount, mounter, sandbox):
    sandbox.mkdir("app")
    run, there = mounter.program("islofs-exec"), sandbox.local
    script = f"""mount --bind {mount.path} {there}; {run} -m box pwd
        cd {there}/app; {run} -m box pwd; {run} -m {mount.path} pwd; {run} -C {mount.path} pwd"""
    result = processes.run(["unshare", "-m", "bash", "-ec", script], cwd="/", env=mounter.env)
    assert output_of(result).split() == [b"/workspace", *[b"/workspace/app"] * 2, b"/workspace"]


def test_it_takes_the_options_of_a_shell(mount):
    for flags in (["-lc"], ["-c", "-l"], ["-l", "-c", "--"]):
        assert output_of(mount.exec(*flags, 'echo "$PWD $0 $1"', "a", "-b")) == b"/workspace a -b\n"
    assert output_of(mount.exec("-c", "pwd", "-C", "/tmp")) == b"/tmp\n"


def test_under_another_name_it_runs_that_program(mount, mounter, sandbox):
    def run(name, *argv):
        link = sandbox.local / name
        if not link.is_symlink():
            link.symlink_to(mounter.program("islofs-exec"))
        return output_of(processes.run([link, *argv], cwd=mount.path, env=mounter.env))

    assert run("echo", "-n", "-h", "--version", "-c") == b"-h --version -c"
    assert run("bash", "-lc", 'echo "$PWD $0 $1"', "a", "-b") == b"/workspace a -b\n"
    assert run("-bash", "-c", "pwd") == b"/workspace\n"


def test_paths_under_the_mount_point_are_translated_and_output_is_not(mount, sandbox):
    point = str(mount.path)
    sandbox.write("note", point)
    argv = [point, f"{point}/a", f"--file={point}/b", f"{point}x", f"see {point}"]
    lines = output_of(mount.exec("printf", r"%s\n", *argv)).decode().splitlines()
    assert lines == ["/workspace", "/workspace/a", "--file=/workspace/b", *argv[3:]]
    alias = sandbox.local / "alias"
    alias.symlink_to(point)
    result = mount.exec("cat", alias / "note", env={**sandbox.env, "PWD": str(alias)})
    assert output_of(result).decode() == point


def test_a_failing_string_that_holds_the_mount_point_is_explained(mount):
    result = mount.exec("-c", f"ls {mount.path}")
    assert result.returncode == 2
    assert f"holds {mount.path}, which is /workspace in the sandbox" in result.stderr.decode()
    assert output_of(mount.exec("-c", f"echo {mount.path}")).decode() == f"{mount.path}\n"


def test_mounted_at_workspace_every_path_is_the_same_on_both_sides(mounter, sandbox):
    sandbox.write("app/main.py", "raise SystemExit\n")
    # A root of its own, since this machine's is not to get a /workspace.
    root = [word for top in os.scandir("/") if top.name != "workspace" and os.path.exists(top)
            for word in ("--dev-bind", top.path, top.path)]
    script = """set -e
        islofs box /workspace; trap 'cd /; islofs --unmount /workspace' EXIT
        cd /workspace/app
        cat "$(islofs-exec realpath main.py)"
        islofs-exec -c "ls $PWD; exit 3" || echo $?"""
    env = {**mounter.env, "PATH": f"{mounter.build}:{mounter.env['PATH']}"}
    result = processes.run(["bwrap", *root, "--dir", "/workspace", "--cap-add", "ALL",
                            "bash", "-c", script], env=env, text=True)
    assert (result.stdout, result.stderr) == ("raise SystemExit\nmain.py\n3\n", "")


def test_the_status_lists_running_commands(mount, sandbox):
    job = mount.spawn_exec("sh", "-c", "until [ -e go ]; do sleep 0.1; done", "\033")
    [row] = eventually(lambda: mount.status()["commands"])
    assert (row["pid"], row["command"][-10:]) == (job.pid, " done \\x1b")
    assert "running     sh -c until" in mount.islofs("--status").stdout
    sandbox.write("go")
    assert job.wait() == 0 and mount.status()["commands"] == []


def test_command_sees_earlier_writes_and_the_mount_shows_its_work_at_once(mounter, sandbox):
    for name in ("doomed", "changed", "sub/old"):
        sandbox.write(name, "before")
    mount = mounter("ttl=600")
    assert (mount.path / "changed").read_text() == "before"
    assert os.listdir(mount.path / "sub") == ["old"]
    assert not (mount.path / "new").exists()
    sandbox.configure(latency=0.2)
    (mount.path / "saved").write_text("saved ")
    with open(mount.path / "open", "wb", buffering=0) as still_open:
        still_open.write(b"open")
        script = "cat saved open > new; rm doomed; printf after! > changed; mv sub/old sub/young"
        output_of(mount.exec("-c", script))
    assert (mount.path / "new").read_text() == "saved open"
    assert not (mount.path / "doomed").exists()
    assert (mount.path / "changed").read_text() == "after!"
    assert os.listdir(mount.path / "sub") == ["young"]
    assert sandbox.read("new") == b"saved open"


def test_arguments_arrive_byte_for_byte_however_long(mount):
    awkward = [b"", b"--", b"-n", b"a b", b"$(x) `y` * ~ \\ ' \"", b"\n", bytes(range(1, 256))]
    long = [random_bytes(100_000, seed).replace(b"\0", b".") for seed in (1, 2)]
    for argv in (awkward, awkward + long):
        assert output_of(mount.exec("printf", r"%s\0", *argv)).split(b"\0")[:-1] == argv


def test_environment_is_the_login_shells_without_its_chatter(mount, sandbox):
    sandbox.run(
        "mkdir ~/bin; printf '#!/bin/sh\necho tool' > ~/bin/tool; chmod +x ~/bin/tool\n"
        "echo 'echo welcome; read x; cd /; export PATH=~/bin:$PATH A=profile' > ~/.profile"
    )
    script = 'tool; cat; echo "$A ${LC_ALL-unset} $LANG $PWD $#"; ls /proc/self/fd'
    result = mount.exec("-c", script, input="in\n")
    assert output_of(result) == b"tool\nin\nprofile unset C.UTF-8 /workspace 0\n0\n1\n2\n3\n"
    sandbox.run("echo 'exec true' > ~/.profile")
    assert_own_failure(mount.exec("true"), "login shell")


@pytest.mark.parametrize("way", ["cli", "auto", "ssh"])
def test_environment_is_that_of_islo_use_on_every_carrier(mounter, sandbox, way):
    sandbox.configure(variables={"TOKEN": "made-secret\n=", "PATH": "/opt/tool:/usr/bin:/bin"})
    sandbox.run("echo 'PATH=/first:$PATH' > ~/.profile")
    sandbox.setup_ssh()
    mounter.awaits_stream = way != "cli"
    mount = mounter(f"carrier={way}", "debug")
    script = 'echo "$TOKEN $LANG ${SSH_CONNECTION-none} ${islofs_call-none}"; echo $PATH'

    def check():
        *lines, path = eventually(lambda: mount.exec("-c", script).stdout).splitlines()
        assert lines == [b"made-secret", b"= C.UTF-8 none none"]
        assert re.match(rb"/first:(.*:)?/opt/tool:/usr/bin:", path)

    check()
    [work] = sandbox.var_tmp.glob("islofs-*")
    work.rename(sandbox.local / "wiped")
    mount.run("echo >> note")
    mount.sync()
    check()
    places = [sandbox.state / "calls.jsonl", sandbox.root / "state", sandbox.root / "cache"]
    assert processes.run(["grep", "-rlD", "skip", "made-secret", *places]).stdout == b""


def test_pgrep_and_pkill_find_no_process_of_ours(carrier, mount):
    # The stand-in shows this machine's processes too, and --ns leaves those out.
    script = 'p="--ns $$ --nslist mnt -f"; exec p$0 $p "no-such-server|supervis|sleep"'
    for tool in ("grep", "kill"):
        result = mount.exec("-t", "600", "bash", "-c", script, tool)
        assert (result.returncode, result.stdout, result.stderr) == (1, b"", b"")


def test_git_uses_your_identity_where_the_sandbox_has_none(carrier, mount, sandbox):
    config = sandbox.local / "gitconfig"
    config.write_text('[user]\nname = Ann \\"A\\" O\'Lee\nemail = ann@example.org\n')
    env = {**sandbox.env, "GIT_CONFIG_GLOBAL": str(config)}
    commit = "git commit -q --allow-empty -m x; git log -1 --format='%an %ce'"
    script = f"git init -q; {commit}; git config --global user.name Box; {commit}"
    assert output_of(mount.exec("-c", script, env=env)).decode().splitlines() == [
        'Ann "A" O\'Lee ann@example.org', "Box ann@example.org"]
    assert "ann" not in (sandbox.home / ".gitconfig").read_text()


def test_variables_and_input_reach_the_command_but_no_command_line(mount, sandbox):
    sandbox.run("echo 'export A=profile' > ~/.profile")
    env = {**sandbox.env, "B": "local-secret"}
    argv = ["-e", b"A=given-secret=\n\xff", "-e", "B", "-e", "C=", "-c"]
    result = mount.exec(*argv, 'printf "%s|" "$A" "$B" "${C-unset}"; cat', env=env, input="piped-x")
    assert output_of(result) == b"given-secret=\n\xff|local-secret||piped-x"
    said = str([call["argv"] for call in sandbox.calls()])
    assert "exec_start" in said and "store_part exec-" not in said
    assert not [word for word in ("given-secret", "local-secret", "piped-x") if word in said]
    assert sandbox.run("grep -rlD skip -e -secret /var/tmp | grep -v out.1.0$", False).stdout == ""


def test_status_is_the_commands_own_and_as_in_a_shell(mount, sandbox):
    sandbox.write("plain", "data")
    result = mount.exec("-c", "echo out; echo err >&2; exit 7")
    assert (result.returncode, result.stdout, result.stderr) == (7, b"out\n", b"err\n")
    for name, status in (("KILL", 137), ("INT", 130)):
        result = mount.exec("-c", f"kill -{name} $$")
        assert (result.returncode, result.stderr) == (status, b"")
    assert mount.exec("./plain").returncode == 126
    result = mount.exec("no-such-tool")
    assert result.returncode == 127 and b"no-such-tool" in result.stderr


def test_time_limit_ends_the_whole_group_in_the_sandbox(mount, sandbox):
    assert output_of(mount.exec("-t", "600.5", "echo", "in time")) == b"in time\n"
    result = mount.exec("-t", "4.5", "-c", "trap '' TERM; sleep 600 & echo $!; wait")
    assert result.returncode == 124
    eventually(lambda: not processes.is_running(int(result.stdout)))


def test_bad_command_lines_are_refused_in_one_line(mounter, sandbox):
    for argv, cause in [
        ([], "no command"),
        (["-x", "true"], "-x"),
        (["--bogus"], "--bogus"),
        (["-t"], "needs a value"),
        (["-t", "soon", "true"], "soon"),
        (["-t", "0", "true"], "positive"),
        (["-t", "nan", "true"], "positive"),
        (["-e", "1A=x", "true"], "1A"),
        (["-e", "NOT_SET_HERE", "true"], "NOT_SET_HERE"),
        (["-c", "-l"], "needs a value"),
    ]:
        assert_own_failure(mounter.run("islofs-exec", *argv), cause)
    assert b"-T" in output_of(mounter.run("islofs-exec", "--help"))
    assert output_of(mounter.run("islofs-exec", "--version")).startswith(b"islofs-exec ")
    assert not sandbox.calls()


def test_nothing_runs_after_a_failed_barrier_or_on_a_dead_mount(mounter, sandbox):
    locked = sandbox.mkdir("locked")
    mount = mounter("ttl=600")
    assert os.listdir(mount.path / "locked") == []
    locked.chmod(0o555)
    (mount.path / "locked/held").write_text("x")
    assert_own_failure(mount.exec("touch", "ran"), "locked/held", "Permission denied")
    locked.chmod(0o755)
    mount.sync()
    mount.kill(unmount=False)
    assert_own_failure(mount.exec("-m", mount.path, "touch", "ran", cwd="/"), "dead")
    assert not (sandbox.path / "ran").exists()


def test_reports_the_clis_error(mounter, sandbox):
    mount = mounter("timeout=4")
    sandbox.configure(logged_out=True)
    assert_own_failure(mount.exec("-m", mount.path, "touch", "ran", cwd="/"), "log")
    assert not (sandbox.path / "ran").exists()


def test_only_the_owner_may_use_a_mount_that_others_can_read(mounter, sandbox):
    sandbox.write("readable", "x")
    mount = mounter("allow_other")
    program = sandbox.local / "islofs-exec"
    program.write_bytes(mounter.program("islofs-exec").read_bytes())
    program.chmod(0o755)
    other = {"user": ORDINARY_USER, "group": ORDINARY_USER, "env": mounter.env, "cwd": mount.path}
    assert processes.run(["cat", "readable"], **other).stdout == b"x"
    assert_own_failure(processes.run([program, "touch", "ran"], **other), "owner")
    assert not (sandbox.path / "ran").exists()


def test_short_command_is_one_call_with_the_refresh(mounter, sandbox):
    sandbox.write("sub/old")
    mount = mounter("ttl=600")
    assert os.listdir(mount.path / "sub") == ["old"]
    before = len(sandbox.calls())
    idle_pipe, never_closed = os.pipe()
    assert output_of(mount.exec("-c", "mv sub/old sub/new; echo hi", stdin=idle_pipe)) == b"hi\n"
    os.close(idle_pipe)
    os.close(never_closed)
    assert os.listdir(mount.path / "sub") == ["new"]
    assert [call["verb"] for call in sandbox.calls()[before:] if call["verb"] != "ls"] == ["use"]


def test_a_command_that_outlasts_the_timeout_and_the_ttl_still_refreshes(mounter, sandbox):
    mount = mounter("ttl=6", "timeout=5")
    strike(sandbox, "fail", "scan")
    assert mount.exec("-c", "sleep 6; touch new", cwd="/").returncode == 0
    assert os.listdir(mount.path) == ["new"]


@pytest.mark.heavy
def test_a_few_unsent_files_add_at_most_two_rounds(mounter, sandbox):
    mount = mounter("ttl=600")
    assert os.listdir(mount.path) == []
    sandbox.configure(latency=1)
    before = len(sandbox.calls())
    for name in "abc":
        (mount.path / name).write_text(name)
    assert output_of(mount.exec("cat", "a", "b", "c")) == b"abc"
    # A round is a call that had to wait for the end of one in the round before.
    rounds, ended = 0, 0
    for call in sorted(sandbox.calls()[before:], key=lambda call: call["end"]):
        if call["time"] >= ended:
            rounds, ended = rounds + 1, call["end"]
    assert rounds <= 3


@pytest.mark.heavy
def test_many_quiet_commands_leave_the_mount_room_for_its_calls(mounter, sandbox):
    mount = mounter()
    script = 'touch "up-$0"; until [ -e go ]; do sleep 0.5; done; echo "$0"'
    began = time.time()
    jobs = [mount.spawn_exec("sh", "-c", script, str(i), stdout=subprocess.PIPE) for i in range(14)]
    eventually(lambda: len(list(sandbox.path.glob("up-*"))) == len(jobs), 50)
    (mount.path / "go").write_text("go")
    assert [job.communicate()[0] for job in jobs] == [b"%d\n" % i for i in range(len(jobs))]
    assert {job.returncode for job in jobs} == {0}
    polls = [call for call in sandbox.calls("use") if "answer_poll" in call["argv"][-1]]
    ended = {}
    for poll in sorted(polls, key=lambda poll: poll["time"]):
        spool = re.search(r"exec-[0-9a-f]{16}", poll["argv"][-1])[0]
        if poll["time"] - ended.get(spool, began) >= LONGEST_TURN_WAIT:
            polls.remove(poll)
        ended[spool] = poll["end"]
    busiest = max(sum(p["time"] <= poll["time"] < p["end"] for p in polls) for poll in polls)
    assert busiest <= 6


def test_a_working_directory_that_the_sandbox_made_anew_still_serves(sandbox, mounter):
    sandbox.mkdir("dist")
    mount = mounter("ttl=0")
    run = mounter.program("islofs-exec")
    script = f"cd dist; {run} rmdir ../dist; ls ../dist; (cd /; {run} mkdir dist); {run} pwd"
    assert mount.run(script).stdout == "/workspace/dist\n"


def test_paths_are_translated_as_a_symlink_spells_them(sandbox, mounter):
    sandbox.mkdir("app")
    mount = mounter()
    run, links = mounter.program("islofs-exec"), sandbox.local
    script = f"""ln -s $PWD {links}/root; ln -s $PWD/app {links}/project
        cd {links}/project; {run} echo $PWD/f
        cd /; {run} -m {links}/root/ echo {links}/root/f"""
    assert mount.run(script).stdout == "/workspace/app/f\n/workspace/f\n"


def test_ctrl_c_in_a_terminal_also_stops_the_calling_script(sandbox, mounter):
    mount = mounter()
    script = f"{mounter.program('islofs-exec')} -c 'touch began; sleep 60'; touch went-on"
    ours, theirs = pty.openpty()
    shell = subprocess.Popen(["setsid", "-c", "env", "--default-signal", "bash", "-c", script],
                             cwd=mount.path, env=mounter.env, stdin=theirs, stderr=theirs)
    eventually((sandbox.path / "began").exists)
    os.write(ours, b"\x03")
    assert shell.wait(30) == -signal.SIGINT
    assert os.listdir(mount.path) == ["began"]
    os.close(ours)
    os.close(theirs)
