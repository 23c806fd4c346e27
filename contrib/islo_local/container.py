"""What a sandbox is made of on this host: its directories, and the bubblewrap command line."""

from __future__ import annotations

import os
import time

from . import CliError
from .home import Switches

SIGKILL = 9  # The signal module is slow to import.
_NOBODY = 65534
_BINDS = {"workspace": "/workspace", "tmp": "/tmp", "var-tmp": "/var/tmp", "home": "/home/islo"}
# A second view of /usr, which stays whole when tools are hidden from /usr/bin.
_WHOLE_USR = "/run/host/usr"
HOST_PATH = "/usr/local/bin:/usr/bin:/bin"
SSHD = "/usr/sbin/sshd"
# Where a sandbox's sshd finds its keys and configuration.
SSHD_FILES = "/run/islo-ssh"


def user() -> tuple[int, int]:
    """The uid and gid that commands run as."""
    return (_NOBODY, _NOBODY) if os.geteuid() == 0 else (os.geteuid(), os.getegid())


def create(path: str) -> None:
    uid, gid = user()
    for name in _BINDS:
        os.makedirs(f"{path}/{name}", exist_ok=True)
        if name.endswith("tmp"):
            os.chmod(f"{path}/{name}", 0o1777)
        else:
            os.chown(f"{path}/{name}", uid, gid)
    with open(f"{path}/passwd", "w") as file:
        file.write(f"root:x:0:0::/root:/bin/bash\nislo:x:{uid}:{gid}::/home/islo:/bin/bash\n")
    with open(f"{path}/group", "w") as file:
        file.write(f"root:x:0:\nislo:x:{gid}:\n")
    boot(path)


def boot(path: str) -> None:
    """Gives the sandbox a new boot id, as a kernel of its own gets when it starts."""
    with open("/proc/sys/kernel/random/uuid") as fresh, open(f"{path}/boot_id", "w") as file:
        file.write(fresh.read())


def _bubblewrap(path: str, root: str = "") -> list[str]:
    found = [d for d in HOST_PATH.split(":") if os.access(f"{d}/bwrap", os.X_OK)]
    if not found:
        raise CliError("bwrap is missing: install the package bubblewrap")
    argv = [f"{found[0]}/bwrap"]
    is_overlay = os.path.ismount(f"{path}/overlay")
    if is_overlay:
        argv += ["--bind", f"{path}/overlay", "/", "--tmpfs", "/run"]
    argv += ["--ro-bind", f"{root}/usr", "/usr", "--ro-bind", f"{root}/etc", "/etc"]
    for top in ("/bin", "/sbin", "/lib", "/lib64"):
        if os.path.islink(root + top) and not is_overlay:
            argv += ["--symlink", os.readlink(root + top), top]
        else:
            argv += ["--ro-bind-try", root + top, top]
    # bubblewrap would make these parents private to root.
    argv += ["--dev", "/dev", "--dir", "/var", "--dir", "/home", "--dir", "/run"]
    for name, place in _BINDS.items():
        if not (is_overlay and name == "workspace"):
            argv += ["--bind", f"{path}/{name}", place]
    return argv + ["--chdir", "/workspace", "--clearenv", "--setenv", "PATH", HOST_PATH]


def _bin_without(path: str, root: str, hidden: list[str]) -> str:
    """A directory of links to all of /usr/bin but the hidden tools, made once for each set."""
    links = f"{path}/bin-without-{'-'.join(sorted(hidden))}"
    if not os.path.isdir(links):
        draft = f"{links}.{os.getpid()}"
        os.mkdir(draft)
        for tool in set(os.listdir(f"{root}/usr/bin")) - set(hidden):
            os.symlink(f"{_WHOLE_USR}/bin/{tool}", f"{draft}/{tool}")
        try:
            os.rename(draft, links)
        except OSError:  # A concurrent call made it first.
            return draft
    return links


def _faketime_library(root: str) -> str:
    import glob

    found = glob.glob(f"{glob.escape(root)}/usr/lib/*/faketime/libfaketime.so.1")
    if not found:
        raise CliError("clock_skew needs libfaketime: install the package libfaketime")
    return found[0].removeprefix(root)


def _as_user(path: str, switches: Switches, mounts: list[str]) -> list[str]:
    argv = _bubblewrap(path, switches.root)
    argv += ["--proc", "/proc", "--perms", "1777", "--tmpfs", "/dev/shm", *mounts]
    argv += ["--ro-bind-try", f"{path}/boot_id", "/proc/sys/kernel/random/boot_id"]
    argv += ["--ro-bind", f"{path}/passwd", "/etc/passwd"]
    argv += ["--ro-bind", f"{path}/group", "/etc/group"]
    env = {"HOME": "/home/islo", "USER": "islo", "LOGNAME": "islo", "SHELL": "/bin/bash"}
    env["LANG"] = switches.locale or "C.UTF-8"
    setpriv = "/usr/bin/setpriv"
    if switches.hidden_tools:
        argv += ["--dir", os.path.dirname(_WHOLE_USR), "--ro-bind", f"{switches.root}/usr"]
        argv += [_WHOLE_USR, "--ro-bind", _bin_without(path, switches.root, switches.hidden_tools)]
        argv += ["/usr/bin"]
        setpriv = f"{_WHOLE_USR}/bin/setpriv"
    if switches.locale:
        # Messages are chosen by the locale's name, so C.UTF-8 under that name will do, and the
        # host need not have generated it.
        argv += ["--dir", "/run/locale"]
        argv += ["--symlink", "/usr/lib/locale/C.utf8", f"/run/locale/{switches.locale}"]
        env["LOCPATH"] = "/run/locale"
    for name, value in env.items():
        argv += ["--setenv", name, value]
    argv += ["--", setpriv, "--no-new-privs"]
    if os.geteuid() == 0:
        argv += [f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"]
    return argv + ["--"]


def _skewed_clock(switches: Switches) -> list[str]:
    """Set after the change of user: the library makes shared memory that later programs open."""
    if not switches.clock_skew:
        return []
    library = _faketime_library(switches.root)
    return [f"LD_PRELOAD={library}", f"FAKETIME={switches.clock_skew:+f}",
            "NO_FAKE_STAT=1", "FAKE_UTIME=0", "FAKETIME_DONT_FAKE_MONOTONIC=1"]


def user_command(path: str, switches: Switches, command: list[str]) -> list[str]:
    """The host command line that runs `command` in the sandbox, as its user."""
    env = _skewed_clock(switches) + [f"{name}={text}" for name, text in switches.variables.items()]
    return _as_user(path, switches, []) + (["env", *env] if env else []) + command


def sshd_command(path: str, switches: Switches, files: str, options: list[str]) -> list[str]:
    """The host command line for an sshd in the sandbox, which serves its stdin and stdout."""
    # sshd passes none of its own environment on.
    env = _skewed_clock(switches)
    if switches.locale:
        env += [f"LANG={switches.locale}", "LOCPATH=/run/locale"]
    if env:
        options = [*options, f"SetEnv={' '.join(env)}"]
    argv = _as_user(path, switches, ["--ro-bind", files, SSHD_FILES])
    return argv + [SSHD, "-i", "-e", "-f", f"{SSHD_FILES}/config", *(f"-o{o}" for o in options)]


def file_service_command(path: str, script: str, remote: str) -> list[str]:
    """The host command line for the sandbox's side of `cp`: root, but only over its files."""
    argv = _bubblewrap(path)
    if os.geteuid() == 0:
        argv += ["--cap-drop", "ALL"]
        for capability in ("CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_CHOWN"):
            argv += ["--cap-add", capability]
    return argv + ["--", "/bin/sh", "-c", script, "cp", remote]


def spawn(argv: list[str], stdin: int, stdout: int, stderr: int) -> int:
    """Starts a command in a session of its own, where no signal for the CLI reaches it."""
    moves = [(os.POSIX_SPAWN_DUP2, fd, place) for place, fd in enumerate((stdin, stdout, stderr))]
    env: dict[str, str] = {}
    return os.posix_spawn(
        argv[0], argv, env, file_actions=moves, setsid=True, setsigmask=(), setsigdef=range(1, 32)
    )


def wait(pid: int) -> int:
    """The exit status as a shell gives it."""
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return code if code >= 0 else 128 - code


def processes(path: str) -> list[int]:
    """The processes of one sandbox, which are those that see its own directory as /var/tmp."""
    mark = os.stat(f"{path}/var-tmp")
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if os.path.samestat(os.stat(f"/proc/{pid}/root/var/tmp"), mark):
                found.append(int(pid))
        except OSError:  # It has ended, or is another user's.
            pass
    return found


def kill_processes(path: str) -> None:
    # A process may fork between the scan and the signal.
    for _ in range(100):
        found = processes(path)
        if not found:
            return
        for pid in found:
            try:
                os.kill(pid, SIGKILL)
            except ProcessLookupError:
                pass
        time.sleep(0.01)
