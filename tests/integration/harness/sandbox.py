"""A sandbox in a private stand-in, and a test's direct access to it."""

import itertools
import json
import os
import shlex
import shutil
import tempfile
from pathlib import Path

from islo_local import container, sandboxes, ssh_setup
from islo_local.home import Home, Switches

from . import mount_table, processes

REPOSITORY = Path(__file__).resolve().parents[3]
ORDINARY_USER = 65534
_ROOT = os.environ.get("ISLO_LOCAL_ROOT", "")
_INHERITED = ("TERM", "TZ", "ASAN_SYMBOLIZER_PATH")


class Sandbox:
    """Only what goes through `cli` counts as a call, or meets the switches and faults.

    root     a short private directory that holds everything of this test
    local    an empty directory in it, for the test's own files
    path     the host directory that is the sandbox's /workspace; also tmp, var_tmp and home
    cli      the stand-in, needing no environment; it is also `islo` on the PATH of `env`
    ssh      the system's client, also on that PATH, which reads no configuration but `ssh_config`
    env      the environment for islofs, with private HOME and XDG directories
    as_user  the Popen arguments that make a program run as the test's user
    """

    def __init__(self, name="box"):
        self.name = name
        # Not TMPDIR: it may be too long for a socket's path, or closed to the ordinary user.
        self.root = Path(tempfile.mkdtemp(prefix="islofs-", dir="/tmp")).resolve()
        self.root.chmod(0o755)
        for private in ("bin", "local", "home", "state", "cache", "run"):
            (self.root / private).mkdir(0o700 if private == "run" else 0o755)
        self.local = self.root / "local"
        self.state = self.root / "islo"
        self._home = Home(str(self.state))
        self._directory = Path(sandboxes.directory(self._home, name))
        self.path, self.tmp, self.var_tmp, self.home = (
            self._directory / part for part in ("workspace", "tmp", "var-tmp", "home")
        )
        self.cli = self.root / "bin/islo"
        self.ssh = self.root / "bin/ssh"
        self.ssh_config = Path(ssh_setup.config_path(self._home))
        self.host = name + ssh_setup.SUFFIX
        self.env = {
            **{key: os.environ[key] for key in _INHERITED if key in os.environ},
            "PATH": f"{self.cli.parent}:{container.HOST_PATH}:/usr/sbin:/sbin",
            "LANG": "C.UTF-8",
            "HOME": str(self.root / "home"),
            "XDG_STATE_HOME": str(self.root / "state"),
            "XDG_CACHE_HOME": str(self.root / "cache"),
            "XDG_RUNTIME_DIR": str(self.root / "run"),
            "ISLO_LOCAL_HOME": str(self.state),
        }
        self.as_user = {}
        self._switches = {}
        self._rule_ids = itertools.count()
        self._wrap(REPOSITORY / "contrib/islo-local")
        self._wrap_ssh()
        self.create()

    def _wrap(self, program):
        settings = f"ISLO_LOCAL_HOME='{self.state}' ISLO_LOCAL_ROOT={shlex.quote(_ROOT)}"
        self.cli.write_text(f"#!/bin/sh\n{settings} exec '{program}' \"$@\"\n")
        self.cli.chmod(0o755)

    def _wrap_ssh(self):
        """OpenSSH finds ~/.ssh through the passwd entry, so a private HOME does not hide it."""
        self.ssh_config.parent.mkdir()
        self.ssh_config.touch()
        self.ssh.write_text(f"#!/bin/sh\nexec /usr/bin/ssh -F '{self.ssh_config}' \"$@\"\n")
        self.ssh.chmod(0o755)

    def setup_ssh(self):
        """Does what `islo ssh --setup` does, but is no call. `ssh NAME.islo` then works."""
        ssh_setup.set_up(self._home, str(self.cli))
        if self.as_user:
            for path in self.ssh_config.parent.rglob("*"):
                os.chown(path, ORDINARY_USER, ORDINARY_USER)

    def hand_to_ordinary_user(self):
        """From now on the CLI, islofs and Mount.run run without privileges."""
        if self.as_user or os.geteuid() != 0:
            return
        mount_table.open_fuse_to_users()
        # The checkout may be under a home directory that this user cannot enter.
        shutil.copy(REPOSITORY / "contrib/islo-local", self.cli.parent)
        shutil.copytree(REPOSITORY / "contrib/islo_local", self.cli.parent / "islo_local")
        self._wrap(self.cli.parent / "islo-local")
        for directory, children, files in os.walk(self.root):
            if Path(directory) == self._directory:
                children.clear()
            for name in (".", *files):
                os.lchown(f"{directory}/{name}", ORDINARY_USER, ORDINARY_USER)
        self.as_user = {"user": ORDINARY_USER, "group": ORDINARY_USER, "extra_groups": []}

    def run(self, script, check=True, **options):
        """Runs bash in /workspace as the sandbox's user. The output is text, unless text=False."""
        __tracebackhide__ = True
        argv = self.command("bash", "-c", script)
        return processes.run(argv, check=check, **{"text": True, **options})

    def command(self, *argv):
        """The host's command line that runs `argv` in the same way."""
        switches = Switches({"clock_skew": self._switches.get("clock_skew", 0)})
        return container.user_command(str(self._directory), switches, list(argv))

    def mkdir(self, relative):
        """Makes a directory and its parents, owned by the sandbox's user."""
        path = self.path / os.fsdecode(relative)
        for directory in (*reversed(path.parents), path):
            if not directory.is_dir():
                directory.mkdir()
                os.chown(directory, *container.user())
        return path

    def write(self, relative, data=b"", mode=None):
        """Writes a file in place, owned by the sandbox's user, and returns its host path."""
        path = self.path / os.fsdecode(relative)
        self.mkdir(path.parent)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        os.chown(path, *container.user())
        if mode is not None:
            path.chmod(mode)
        return path

    def read(self, relative):
        return (self.path / os.fsdecode(relative)).read_bytes()

    def adopt(self):
        """Gives the sandbox's user everything that the test has put under `path` directly."""
        processes.run(["chown", "-hR", "%d:%d" % container.user(), self.path], check=True)

    def islo(self, *argv, **options):
        """Makes one call of the CLI."""
        return processes.run([self.cli, *argv], **{"env": {}, **self.as_user, **options})

    def configure(self, **switches):
        """Sets switches of the stand-in, and keeps the others. None restores the default."""
        merged = {**self._switches, **switches}
        merged = {key: value for key, value in merged.items() if value is not None}
        size = Switches(merged).disk_size
        self._switches = merged
        self._home.write("switches.json", merged)
        if "disk_size" in switches:
            sandboxes.fit_disk(self._home, self.name, size)

    def reset_switches(self):
        self.configure(**dict.fromkeys(self._switches))

    def fault(self, action, **rule):
        """Adds a fault rule and returns it. Without `count` it strikes every matching call."""
        rule = {"id": next(self._rule_ids), "action": action, **rule}
        self.configure(faults=[*self._switches.get("faults", []), rule])
        return rule

    def clear_faults(self):
        """Removes every rule, which lets hung calls go on."""
        self.configure(faults=None)

    def suspend_faults(self):
        """Like clear_faults, but returns the rules, for `configure(faults=...)`."""
        rules = self._switches.get("faults")
        self.clear_faults()
        return rules

    def _log(self, name):
        path = self.state / name
        # A line that is still being written has no newline yet.
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        # A call that was killed as it wrote has left the start of a line.
        return [json.loads(line[line.rindex(b'{"id"'):]) for line in lines]

    def _bytes_so_far(self, call):
        path = self.state / "traffic" / call["id"]
        lines = path.read_text().split("\n")[:-1] if call["verb"] == "ssh" and path.exists() else []
        _, up, down = lines[-1].split() if lines else (0, 0, 0)
        return {"bytes_up": int(up), "bytes_down": int(down)}

    def calls(self, verb=None):
        """The calls so far, as dicts: verb, direction, argv, time, pid, fault.

        Those that have ended also have end and status; bytes_up and bytes_down are 0 until then.
        `verb` may also be "upload" or "download". An SSH connection is a call with the verb "ssh",
        and its bytes are counted as they pass.
        """
        results = {result["id"]: result for result in self._log("results.jsonl")}
        return [
            {**self._bytes_so_far(call), **call, **results.get(call["id"], {})}
            for call in self._log("calls.jsonl")
            if verb is None or verb in (call["verb"], call["direction"])
        ]

    def faults_struck(self):
        """The actions, in order. One on an SSH connection counts once it has taken effect."""
        calls = [call for call in self.calls() if call["fault"] and call["verb"] != "ssh"]
        struck = sorted(calls + self._log("strikes.jsonl"), key=lambda record: record["time"])
        return [record["fault"] for record in struck]

    def open_ssh_connections(self):
        """How many are open, or opening. A proxy that was killed has logged no end."""
        return sum("end" not in call and processes.is_running(call["pid"])
                   for call in self.calls("ssh"))

    def status(self):
        """The status in the list, or None when the sandbox does not exist."""
        return sandboxes.status(self._home, self.name)

    def rows(self):
        """Every sandbox that this stand-in ever made: id, name, status."""
        return sandboxes.listing(self._home, 0, True)

    def processes(self):
        """The pids that are running in the sandbox."""
        return container.processes(str(self._directory))

    def create(self, name=None):
        """Makes this sandbox, or another beside it. Returns the host path of its /workspace."""
        sandboxes.start(self._home, name or self.name)
        return Path(sandboxes.directory(self._home, name or self.name)) / "workspace"

    def pause(self):
        sandboxes.change(self._home, self.name, "paused")

    def stop(self):
        sandboxes.change(self._home, self.name, "stopped")

    def fail(self):
        sandboxes.change(self._home, self.name, "failed")

    def resume(self):
        sandboxes.change(self._home, self.name, "running")

    def remove(self):
        sandboxes.change(self._home, self.name, "deleted")

    def replace(self):
        """Deletes the sandbox, and makes an empty one with the same name and a new id."""
        self.remove()
        self.create()

    def local_processes(self):
        """What was started with `env` or through `cli`, and runs outside the sandbox."""
        return processes.started_with("ISLO_LOCAL_HOME", self.state)

    def close(self):
        for pid in self.local_processes():
            processes.send(pid)
        for row in self.rows():
            if row["status"] != "deleted":
                sandboxes.change(self._home, row["name"], "deleted")
        for row in reversed(mount_table.rows()):
            if row.path.startswith(f"{self.root}/"):
                mount_table.detach(row.path)
        if os.geteuid() != 0:
            processes.run(["chmod", "-R", "u+rwX", self.root])
        processes.run(["rm", "-rf", "--one-file-system", self.root])
