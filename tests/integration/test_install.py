"""An installed islofs works from fstab, systemd, a shell and a package.

Everything is installed over a copy-on-write view of the system that only this worker sees.
"""

import json
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import ORDINARY_USER, REPOSITORY, eventually, mount_table, processes

pytestmark = pytest.mark.heavy

BUILD_SECONDS = 900
AS_USER = {"user": ORDINARY_USER, "group": ORDINARY_USER, "extra_groups": []}


def run(*argv, check=True, **options):
    __tracebackhide__ = True
    return processes.run(argv, check=check, **{"text": True, "cwd": "/", **options})


@pytest.fixture
def system(sandbox):
    """Makes changes to the system vanish, and gives every account the test's home."""
    assert os.geteuid() == 0, "only root has a mount namespace of its own here"
    layers = sandbox.root / "layers"
    layers.mkdir()
    run("mount", "-t", "tmpfs", "layers", layers)
    covered = []
    try:
        for path in ("/usr", "/etc", "/var/lib/dpkg"):
            upper, work = (layers / f"{part}{len(covered)}" for part in ("upper", "work"))
            upper.mkdir()
            work.mkdir()
            options = f"lowerdir={path},upperdir={upper},workdir={work}"
            run("mount", "-t", "overlay", "-o", options, "overlay", path)
            covered.append(path)
        run("mount", "-t", "tmpfs", "run", "/run")
        covered.append("/run")
        run("sed", "-Ei", f"s,:[^:]*(:[^:]*)$,:{sandbox.env['HOME']}\\1,", "/etc/passwd")
        yield
    finally:
        for path in reversed(covered):
            mount_table.detach(path)


@pytest.fixture
def installed(system, build):
    run("meson", "install", "--no-rebuild", "-C", build)


def install_cli_for_one_user(sandbox):
    directory = Path(sandbox.env["HOME"], ".local/bin")
    run("install", "-D", "-t", directory, sandbox.cli, **sandbox.as_user)


def assert_usable(sandbox, point, **how):
    """The installed programs work on the mount at `point`, and then end it."""
    __tracebackhide__ = True
    token = os.urandom(8).hex()
    script = f"cd {point} && echo {token} > f && islofs-exec cat f && cd / && islofs -u {point}"
    assert run("bash", "-c", script, **how).stdout == f"{token}\n"
    assert sandbox.read("f").decode() == f"{token}\n"
    assert not mount_table.is_mounted(point)


def test_mount_works_with_no_environment_and_with_its_flags(installed, mounter, sandbox):
    install_cli_for_one_user(sandbox)
    point = mounter.mountpoint("with space")
    mount = [shutil.which("mount"), "-t", "fuse.islofs"]
    run(*mount, "-f", "box", point, env={})
    assert sandbox.calls() == []
    for argv, word in (
        (["missing"], "no sandbox is named missing"),
        (["-o", "setuid=no-such-user", "box"], "no user no-such-user"),
        (["-o", "ttl=soon", "box"], "ttl=soon"),
    ):
        refused = run(*mount, *argv, point, env={}, check=False)
        assert refused.returncode and word in refused.stderr
        assert not mount_table.is_mounted(point)

    run(*mount, "-nsv", "-o", "cache_size=2M,noatime", "box", point, env={})
    assert "cannot remount" in run(*mount, "-oremount,ro", "box", point, check=False).stderr
    status = json.loads(run("islofs", "--status", "--json", point).stdout)
    assert status["cache"]["bytes_limit"] == 2 << 20
    assert os.listdir(f"{sandbox.env['HOME']}/.local/state/islofs")
    assert_usable(sandbox, shlex.quote(str(point)), env={"PATH": sandbox.env["PATH"]})
    assert not mount_table.is_mounted(point)


@pytest.mark.parametrize("option", ["setuid=nobody", "noauto,user,exec"])
def test_an_fstab_line_mounts_with_a_users_own_login(installed, mounter, sandbox, option):
    sandbox.hand_to_ordinary_user()
    install_cli_for_one_user(sandbox)
    point = mounter.mountpoint()
    line = f"box:/workspace {point} fuse.islofs {option},_netdev,nofail 0 0\n"
    Path("/etc/fstab").write_text(line)
    if option.startswith("setuid"):
        # Root's settings must not reach the user's daemon. A second run finds the work done.
        for _ in range(2):
            run(shutil.which("mount"), "-a", env={"HOME": "/root", "XDG_STATE_HOME": "/root/s"})
    else:
        run(shutil.which("mount"), point, env={}, **AS_USER)
    [row] = [row for row in mount_table.rows() if row.path == str(point)]
    assert {f"user_id={ORDINARY_USER}", "nosuid", "nodev"} <= set(row.options)
    assert "noexec" not in row.options
    [daemon] = processes.started_with("DBUS_SESSION_BUS_ADDRESS",
                                      f"unix:path=/run/user/{ORDINARY_USER}/bus")[:1]
    assert os.stat(f"/proc/{daemon}").st_uid == ORDINARY_USER
    assert Path(sandbox.env["HOME"], ".local/state/islofs").stat().st_uid == ORDINARY_USER
    assert_usable(sandbox, point, env={"PATH": sandbox.env["PATH"]}, **AS_USER)


def test_the_units_commands_send_everything_even_from_a_mount_in_use(installed, mounter, sandbox):
    """systemd checks the unit. The test then takes its place, since a manager needs cgroups."""
    install_cli_for_one_user(sandbox)
    verdict = run("systemd-analyze", "--user", "verify", "islofs@box.service", env=mounter.env)
    assert "islofs" not in verdict.stderr
    home = sandbox.env["HOME"]
    text = Path("/usr/local/share/systemd/user/islofs@.service").read_text()
    text = text.replace("%h", home).replace("%i", "box")
    env = dict(word.split("=") for line in re.findall(r"(?m)^Environment=(.*)", text)
               for word in line.split())
    env.update(HOME=home, ISLO_LOCAL_HOME=str(sandbox.state))
    unit = dict(re.findall(r"(?m)^(\w+)=-?(.*)", text))
    assert (unit["Type"], unit["KillMode"], unit["TimeoutSec"]) == ("forking", "mixed", "infinity")
    run("sh", "-c", f"{unit['ExecStartPre']}; {unit['ExecStart']}", env=env)

    point = Path(home, "islo/box")
    daemon = json.loads(run("islofs", "--status", "--json", point).stdout)["pid"]
    sandbox.configure(latency=0.3)
    (point / "closed").write_text("one")
    with os.scandir(point):
        assert "busy" in run("sh", "-c", unit["ExecStop"], env=env, check=False).stderr
        assert sandbox.read("closed") == b"one"
        (point / "late").write_text("two")
        os.kill(daemon, signal.SIGTERM)
        eventually(lambda: not processes.is_running(daemon), 60)
    assert sandbox.read("late") == b"two" and not mount_table.is_mounted(point)


@pytest.mark.parametrize("shell, setup", [
    ("bash --norc", ". /usr/share/bash-completion/bash_completion"),
    ("zsh -f", "autoload compinit; compinit -uD"),
], ids=["bash", "zsh"])
def test_tab_completes_sandboxes_options_and_mounts(installed, mount, sandbox, shell, setup):
    sandbox.create("bygone")
    sandbox.islo("rm", "bygone", check=True)
    sandbox.configure(noise=True)
    completions = {
        "islofs b\t": "box",
        "islofs -o ttl=5,unsafe_l\t --check b\t": "-o ttl=5,unsafe_links --check box",
        f"islofs --unm\t{sandbox.root}/\t": f"--unmount {mount.path}",
        f"islofs-exec -m {sandbox.root}/\t": f"-m {mount.path}",
    }
    typed = sandbox.local / "typed"
    record = f'islofs() {{ echo "${{@%/}}" >> {typed}; }}; islofs-exec() {{ islofs "$@"; }}'
    keyboard, terminal = pty.openpty()
    os.set_blocking(keyboard, False)
    with open(keyboard, "r+b", buffering=0) as screen, open(terminal, "wb"):
        running = subprocess.Popen(
            ["setsid", "-c", *shell.split()], env={**sandbox.env, "TERM": "vt100"},
            cwd=sandbox.local, stdin=terminal, stdout=terminal, stderr=terminal,
        )
        typed.touch()
        for count, line in enumerate([f"{setup}; {record}; islofs ready", *completions], 1):
            screen.write(f"{line}\n".encode())
            eventually(lambda: not screen.read(65536) and typed.read_text().count("\n") == count)
        running.kill()
        running.wait()
    assert typed.read_text().splitlines() == ["ready", *completions.values()]


def test_the_man_pages_are_found_and_name_every_option(installed):
    for program in ("islofs", "islofs-exec"):
        page = run("man", "--warnings", program, env={"PATH": os.defpath + ":/usr/local/bin"})
        assert page.stderr == ""
        usage = run(program, "--help").stdout
        options = re.findall(r"(?<![\w-])--?[A-Za-z][\w-]*|(?m:(?<=^  )\w+=)", usage)
        assert options and [option for option in options if option not in page.stdout] == []


@pytest.mark.timeout(BUILD_SECONDS)
def test_the_package_and_a_clone_work_without_their_checkout(system, mounter, sandbox):
    """One test, so that one compilation serves both. It builds what is committed."""
    env = {**os.environ, "HOME": sandbox.env["HOME"]}
    clone, staged = sandbox.local / "clone", sandbox.local / "staged"
    run("git", "config", "--global", "safe.directory", "*", env=env)
    run("git", "clone", "--depth=1", REPOSITORY.as_uri(), clone, env=env)
    built = run(clone / "contrib/build-deb", env=env, timeout=BUILD_SECONDS).stdout.strip()
    package = shutil.copy(built, sandbox.local)
    run("meson", "configure", "--prefix=/usr/local", clone / "build/deb")
    run("meson", "compile", "-C", clone / "build/deb", "islofs", timeout=BUILD_SECONDS)
    run("meson", "install", "--no-rebuild", "-C", clone / "build/deb", "--destdir", staged)
    shutil.rmtree(clone)
    point = mounter.mountpoint()

    contents = run("dpkg-deb", "--contents", package).stdout
    for path in ("man1/islofs.1.gz", "man1/islofs-exec.1.gz", "systemd/user/islofs@.service",
                 "completions/islofs", "zsh/vendor-completions/_islofs", "sbin/mount.fuse.islofs"):
        assert f"/{path}\n" in contents
    assert "libfuse3" in run("dpkg-deb", "--field", package, "Depends").stdout
    dpkg = ["dpkg", "--no-triggers", "--log=/dev/null"]
    run(*dpkg, "--install", package, env=sandbox.env)
    run("mount", "-t", "fuse.islofs", "-o", f"cli={sandbox.cli}", "box", point, env=sandbox.env)
    assert_usable(sandbox, point, env=sandbox.env)
    run(*dpkg, "--purge", "islofs", env=sandbox.env)
    assert not os.path.exists("/usr/bin/islofs")

    run("cp", "-r", staged / "usr", "/")
    run("/usr/local/bin/islofs", "box", point, env=sandbox.env)
    assert_usable(sandbox, point, env=sandbox.env)
