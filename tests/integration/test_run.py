"""`islofs --run`: a local command that has the mount at the sandbox's own path."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from faulting import await_strike, striking
from harness import eventually, mount_table, processes

# Says that it is running, and ends with its input.
WAITS = "echo ready; read -r line"


class Runner:
    """Call it to run a bash script under `islofs --run`."""

    def __init__(self, mounter):
        self.mounter = mounter
        self.sandbox = mounter.sandbox

    def argv(self, script, *flags, source="box"):
        self.mounter.env["PATH"] += f":{self.mounter.program('islofs-exec').parent}"
        return ["--run", source, *flags, "--", "bash", "-ec", script]

    def __call__(self, script, *flags, source="box", check=True):
        return self.mounter.islofs(*self.argv(script, *flags, source=source), check=check)

    def spawn(self, script, *flags, source="box"):
        return self.mounter.spawn("islofs", *self.argv(script, *flags, source=source), text=True,
                                  stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                  stderr=subprocess.PIPE)

    def start(self, script=WAITS, *flags, source="box"):
        process = self.spawn(script, *flags, source=source)
        assert process.stdout.readline() == "ready\n", process.stderr.read()
        return process

    def mounts(self):
        return mount_table.fuse_mounts_under(self.sandbox.root)

    def await_end(self):
        eventually(lambda: not self.mounts() and not self.mounter.daemons(), 40)


def finish(process):
    output, errors = process.communicate("\n", timeout=60)
    assert process.returncode == 0, errors
    return output


@pytest.fixture
def run(mounter):
    runner = Runner(mounter)
    yield runner
    mounter.sandbox.reset_switches()
    for pid in mounter.daemons():
        processes.send(pid, signal.SIGTERM)
    runner.await_end()


@pytest.fixture(params=["root", "ordinary"])
def user(request, sandbox):
    if request.param == "ordinary":
        sandbox.hand_to_ordinary_user()
    return request.param


def test_the_command_has_the_sandboxs_path_and_its_changes_are_sent(run, sandbox, user):
    sandbox.write("app/theirs", "theirs")
    result = run(f"""
        pwd -P; echo $PWD; cat /workspace/app/theirs; echo; id -u
        echo ours > app/ours; cd app; islofs-exec -c "cat $PWD/ours; pwd"
        echo local > {sandbox.local}/file; echo last > last
    """)
    uid = sandbox.as_user.get("user", 0)
    assert result.stdout == f"/workspace\n/workspace\ntheirs\n{uid}\nours\n/workspace/app\n"
    assert result.stderr == ""
    assert sandbox.read("app/last") == b"last\n"
    assert (sandbox.local / "file").read_text() == "local\n"
    assert not run.mounts()


@pytest.mark.parametrize("place", ["/workspace/app/", "app", "/home/islo/app"])
def test_a_directory_is_shown_at_its_own_path(run, sandbox, place):
    sandbox.hand_to_ordinary_user()
    path = os.path.normpath(os.path.join("/workspace", place))
    sandbox.run(f"mkdir {path}; echo there > {path}/f")
    result = run(f"pwd -P; cat {path}/f", source=f"box:{place}")
    assert result.stdout == f"{path}\nthere\n"


def test_nothing_can_be_written_where_it_would_vanish(run):
    result = run("echo lost > /lost", check=False)
    assert "Read-only file system" in result.stderr


def test_a_directory_that_would_hide_local_files_is_refused(run):
    result = run("echo ran", source="box:/tmp", check=False)
    assert (result.returncode, result.stdout) == (125, "")
    assert "would hide" in result.stderr


def test_the_users_own_mount_is_used_and_stays(run, sandbox, mounter):
    sandbox.mkdir("app")
    mount = mounter()
    process = run.start(f"pwd > where; {WAITS}", source="box:app")
    assert [Path(path) for path in run.mounts()] == [mount.path]
    assert "busy" in mount.unmount(check=False).stderr
    finish(process)
    assert sandbox.read("app/where") == b"/workspace/app\n"
    mount.unmount()


def test_a_mount_without_the_given_options_is_not_used(run, sandbox, mount):
    result = run("echo x > f", "-o", "ro", check=False)
    assert "Read-only file system" in result.stderr
    assert not (sandbox.path / "f").exists()


def test_a_read_only_mount_is_not_used_unasked(run, sandbox, mounter):
    mounter("ro")
    run("echo x > f")
    assert sandbox.read("f") == b"x\n"


def test_a_run_inside_another_makes_no_folder_in_that_ones_sandbox(run, sandbox):
    (sandbox.create("other") / "app").mkdir()
    assert run("islofs --run other:app -- pwd").stdout == "/workspace/app\n"
    assert not os.listdir(sandbox.path)


def test_the_mount_of_a_run_that_was_killed_while_it_mounted_ends(run, sandbox):
    with striking(sandbox, "hang", "hello"):
        process = run.spawn("true")
        await_strike(sandbox, "hang")
        process.kill()
    eventually(run.mounts)
    run.await_end()


def test_runs_share_a_mount_for_each_sandbox_until_the_last_ends(run, sandbox):
    other = sandbox.create("other")
    script = f"echo $$ >> log; {WAITS}; wc -l < log"
    first, second, third = (run.spawn(script, source=name) for name in ("box", "box", "other"))
    assert [each.stdout.readline() for each in (first, second, third)] == ["ready\n"] * 3
    assert len(run.mounts()) == 2
    assert finish(first) == "2\n"
    assert len(run.mounts()) == 2
    assert (finish(second), finish(third)) == ("2\n", "1\n")
    assert not run.mounts()
    assert (other / "log").exists()


def test_the_status_is_the_commands(run, mounter):
    assert run("exit 7", check=False).returncode == 7
    missing = mounter.islofs("--run", "box", "--", "no-such-program", "-oops")
    assert missing.returncode == 127
    assert "cannot run no-such-program" in missing.stderr
    absent = run("true", source="absent", check=False)
    assert absent.returncode == 125
    assert "absent" in absent.stderr


def test_without_a_command_it_runs_the_shell(run, mounter):
    mounter.env["SHELL"] = "/bin/dash"
    result = mounter.islofs("--run", "box", input="echo $0 $PWD")
    assert result.stdout == "/bin/dash /workspace\n"


def test_signals_are_passed_on_in_both_directions(run, sandbox):
    process = run.start("trap 'echo caught > log; kill -USR1 $$' TERM; echo ready;"
                        " while :; do sleep .1; done")
    process.terminate()
    assert process.wait(60) == -signal.SIGUSR1
    assert sandbox.read("log") == b"caught\n"
    assert not run.mounts()


@pytest.mark.parametrize("how", ["returns", "is-killed", "unshares"])
def test_a_program_that_outlives_the_run_keeps_the_mount(run, sandbox, how):
    go = sandbox.local / "go"
    process = run.start(f"""
        {"unshare -m" * (how == "unshares")} sh -c '
            touch {go}.not; until [ -e {go} ]; do sleep .1; done; echo late > late
        ' </dev/null &>/dev/null &
        until [ -e {go}.not ]; do sleep .1; done; {WAITS}""")
    if how != "is-killed":
        assert "the mount stays until" in process.communicate("\n", timeout=60)[1]
    else:
        process.kill()
        process.communicate("\n", timeout=60)
    assert run.mounts()
    go.touch()
    run.await_end()
    assert sandbox.read("late") == b"late\n"


def test_a_run_that_cannot_send_everything_says_so_and_fails(run, sandbox):
    process = run.start(f"echo a > f; sync f; {WAITS}; echo unsent > f", "-o", "ttl=600,timeout=3")
    sandbox.fault("hang", verb="use")
    errors = process.communicate("\n", timeout=60)[1]
    assert process.returncode == 125
    assert "not everything was sent" in errors and "1 unsent change" in errors
    sandbox.clear_faults()
    run.await_end()
    assert sandbox.read("f") == b"unsent\n"


def test_where_user_namespaces_are_denied_the_message_gives_the_cure(sandbox, mounter):
    mounter(ordinary_user=True)
    limited = 'echo 1 > /proc/sys/user/max_user_namespaces; exec unshare -U --map-user=65534 "$@"'
    result = processes.run(["unshare", "-Ur", "sh", "-c", limited, "sh", mounter.program("islofs"),
                            "--run", "box", "--", "true"], env=mounter.env, text=True, cwd="/",
                           **sandbox.as_user)
    assert result.returncode == 125
    assert "apparmor_restrict_unprivileged_userns" in result.stderr


def test_symlinks_are_shown_and_judged_by_the_path_in_the_view(run, sandbox, mounter):
    secret = sandbox.local / "secret"
    secret.write_text("secret")
    sandbox.run(f"""
        echo f > f; mkdir d; ln -s /workspace/f inward; ln -s /usr/bin/python3 python
        ln -s {secret} out; ln -s ..{secret} up; ln -s /workspace/d/../..{secret} through
    """)
    mount = mounter(ordinary_user=True)
    result = run("""
        readlink inward; ./python -c 'print("python")'; ln -s /workspace/f made; readlink made
        for link in out up through; do cat $link || true; done
    """)
    assert result.stdout == "/workspace/f\npython\n/workspace/f\n"
    assert result.stderr.count("Permission denied") == 3
    assert mount.run("readlink inward made").stdout == f"{mount.path}/f\n" * 2


def test_a_git_worktree_has_one_path_on_both_sides(run, sandbox):
    sandbox.run("""git init -q app; cd app; git -c user.name=a -c user.email=a@example.com \\
        commit -q --allow-empty -m first; git worktree add -q ../side""")
    result = run("cat side/.git; git -C app worktree remove /workspace/side")
    assert result.stdout == "gitdir: /workspace/app/.git/worktrees/side\n"
    assert not (sandbox.path / "side").exists()


def test_events_and_locks_cross_into_the_view(run, sandbox):
    sandbox.write("f")
    sandbox.hand_to_ordinary_user()
    process = run.start("exec 3<f; flock 3; echo ready; inotifywait -e create --format %f .")
    assert sandbox.run("flock -n f true", check=False).returncode == 1
    names = map(str, range(1000))
    eventually(lambda: sandbox.write(next(names)) and process.poll() is not None, 60, 0.5)
    assert process.stdout.read().strip().isdigit()


def test_a_save_that_children_write_arrives_whole(run, sandbox):
    sandbox.write("f", "old")
    process = run.start("{ /bin/echo one; touch g; sync g; echo ready >&3; read -r line;"
                        " /bin/echo two; } 3>&1 > f")
    assert sandbox.read("f") == b"old"
    finish(process)
    assert sandbox.read("f") == b"one\ntwo\n"


def test_the_remote_shell_runs_in_the_sandbox_without_the_local_environment(
    run, sandbox, mounter, user, carrier
):
    sandbox.mkdir("app")
    mounter.env["AGENT_KEY"] = "secret-key"
    result = run("""
        cd app; echo 'echo "$(whoami) $PWD ${AGENT_KEY-unset}"' > build.sh; chmod +x build.sh
        "$SHELL" -lc ./build.sh; "$(getent passwd $UID | cut -d: -f7)" -c 'touch made'; ls made
        "$SHELL" -c 'exit 3' || echo $?; bash -euo pipefail -c whoami
        printf '#!/usr/bin/env bash\\necho $AGENT_KEY; $SHELL -c whoami' > launcher
        chmod +x launcher; ./launcher
    """, "--remote-shell")
    assert result.stdout == "islo /workspace/app unset\nmade\n3\nislo\nsecret-key\nislo\n"
    assert "secret-key" not in json.dumps(sandbox.calls())


def test_under_the_remote_shell_ssh_still_runs_its_proxy_here(run, sandbox):
    sandbox.setup_ssh()
    assert run("ssh box.islo whoami", "--remote-shell").stdout == "islo\n"


def test_ssh_accepts_the_settings_of_root_in_an_ordinary_users_view(run, sandbox):
    settings = Path("/etc/ssh/ssh_config.d")
    sandbox.hand_to_ordinary_user()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "settings", settings], check=True)
    try:
        (settings / "site.conf").write_text("Host example\n    Port 2022\n")
        assert "port 2022" in run("/usr/bin/ssh -G example").stdout.splitlines()
    finally:
        mount_table.detach(settings)


def test_clangd_finds_the_headers_of_a_project_that_was_configured_in_the_sandbox(run, sandbox):
    sandbox.write("include/answer.h", "#define ANSWER 42\n")
    sandbox.write("src/main.c", '#include "answer.h"\nint main(void) { return ANSWER; }\n')
    sandbox.write("configure", """#!/bin/sh
        printf '[{"directory": "%s", "file": "%s", "command": "cc -I%s src/main.c"}]' \\
            $PWD $PWD/src/main.c $PWD/include > compile_commands.json
    """, 0o755)
    result = run("islofs-exec ./configure; clangd --check=src/main.c")
    assert "All checks completed, 0 errors" in result.stderr
