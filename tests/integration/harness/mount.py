"""One mount point and the daemon behind it."""

import json
import re
import signal
import subprocess
import time

from . import mount_table, processes
from .waiting import eventually

# Long enough for a sanitized daemon to send its last changes on a busy machine.
_PATIENCE = 40


class Mount:
    """Made by Mounter. `path` is the mount point, and `pid` the daemon."""

    def __init__(self, mounter, source, path, options, background):
        self.path = path
        self.source = source
        self.options = options
        self.sandbox = mounter.sandbox
        self.pid = None
        self.problems = []
        self._mounter = mounter
        self._background = background
        self._log = mounter.new_log()
        self._process = self._watchdog = None
        self._sent = set()

    def start(self):
        """Starts the daemon, and waits until it has mounted and listens."""
        __tracebackhide__ = True
        self._sent.clear()
        options = [f"cli={self.sandbox.cli}", *self._mounter.options, *self.options]
        argv = ["-o", ",".join(options), self.source, self.path]
        if self._background:
            self.adopt(*argv)
            return
        # A dead mount, which the new daemon has yet to clear, is in the table too.
        is_ready = self._answers if self.is_mounted() else self.is_mounted
        with open(self._log, "ab") as log:
            self._process = self._mounter.spawn("islofs", "-f", *argv, stdout=log, stderr=log,
                                                start_new_session=True)
        self._watch(self._process.pid)
        eventually(lambda: not self.is_running() or (is_ready() and self._listens()), 60, 0.01)
        assert self.is_running(), f"islofs exited with {self._process.returncode}:\n{self.log()}"

    def adopt(self, *argv, **popen):
        """Runs islofs with exactly these arguments, and takes charge of the daemon it leaves."""
        __tracebackhide__ = True
        before = set(self._mounter.daemons())
        result = self._mounter.islofs(*argv, **popen)
        with open(self._log, "a", errors="surrogateescape") as log:
            log.write(result.stderr)
        assert result.returncode == 0, result.stderr
        assert self.is_mounted(), "islofs returned before the mount was there"
        # A child that has not reached its exec yet looks like a second daemon for a moment.
        new = eventually(lambda: len(found := set(self._mounter.daemons()) - before) == 1 and found)
        self._process = None
        self._watch(new.pop())

    def _answers(self):
        result = processes.run(["stat", "-fc%T", self.path], text=True, **self.sandbox.as_user)
        return result.stdout.startswith("fuse")

    def _listens(self):
        sockets = processes.sockets(self.pid)
        return any(re.fullmatch(r"@islofs/\d+/[\d:]+", address) for address in sockets)

    def _watch(self, pid):
        self.pid = pid
        self._watchdog = processes.Watchdog(pid, self._mounter.time_left())

    def is_mounted(self):
        return mount_table.is_mounted(self.path)

    def is_running(self):
        if self._process:
            return self._process.poll() is None
        return self.pid is not None and processes.is_running(self.pid)

    def log(self):
        """What the daemons of this mount have written to stderr."""
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def islofs(self, *argv, check=False, **options):
        """Runs `islofs ARGV MOUNTPOINT`."""
        __tracebackhide__ = True
        return self._mounter.islofs(*argv, self.path, check=check, **options)

    def sync(self, check=True):
        __tracebackhide__ = True
        return self.islofs("--sync", check=check)

    def status(self):
        """The parsed `--status --json`, whatever its exit status."""
        result = self.islofs("--status", "--json")
        assert result.stdout, result.stderr
        return json.loads(result.stdout)

    def unmount(self, check=True):
        """Runs `--unmount`, and waits for the daemon to end if that worked."""
        __tracebackhide__ = True
        result = self.islofs("--unmount", check=check)
        if result.returncode == 0:
            assert not self.is_mounted(), "--unmount succeeded, but the mount is still there"
            self.wait()
        return result

    def detach(self):
        """Unmounts lazily, behind the daemon's back."""
        mount_table.detach(self.path)

    def send_signal(self, number):
        """Unlike os.kill, this tells teardown that a death by this signal is no crash."""
        self._sent.add(number)
        if self.is_running():
            processes.send(self.pid, number)

    def wait(self, timeout=_PATIENCE):
        """Waits for the daemon to end. Returns its exit status, or None in background mode."""
        __tracebackhide__ = True
        deadline = time.monotonic() + timeout
        while self.is_running():
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("islofs", timeout)
            time.sleep(0.01)
        status = self._process.returncode if self._process else None
        if self._watchdog:
            self._watchdog.dismiss()
            self._watchdog = None
            if status and status < 0 and -status not in self._sent:
                self.problems.append(f"the daemon died of {signal.Signals(-status).name}")
        return status

    def kill(self, unmount=True):
        """kill -9. With unmount=False the dead mount stays, as after a real crash."""
        self.send_signal(signal.SIGKILL)
        self.wait()
        if unmount:
            self.detach()

    def remount(self, *options):
        """Unmounts if need be, and mounts again. Any options replace the earlier ones."""
        __tracebackhide__ = True
        if self.is_running() and self.is_mounted():
            self.unmount()
        self.wait()
        self.options = list(options) or self.options
        self.start()
        return self

    def run(self, script, check=True, **options):
        """Runs local bash in the mount, as the user who mounted. The output is text."""
        __tracebackhide__ = True
        # The shell changes directory, since Popen would do so before it gives up root.
        argv = ["bash", "-c", f'cd -- "$1" || exit; shift\n{script}', "bash", self.path]
        defaults = {"env": self._mounter.env, "text": True, "cwd": "/", **self.sandbox.as_user}
        return processes.run(argv, check=check, **{**defaults, **options})

    def exec(self, *argv, **options):
        """Runs islofs-exec, by default in the mount's root. Its output is bytes."""
        __tracebackhide__ = True
        return self._mounter.run("islofs-exec", *argv, **{"cwd": self._cwd(), **options})

    def spawn_exec(self, *argv, **popen):
        """Starts islofs-exec like `exec`, and returns its Popen."""
        return self._mounter.spawn("islofs-exec", *argv, **{"cwd": self._cwd(), **popen})

    def _cwd(self):
        # Root may not enter an ordinary user's mount. There islofs-exec finds the only one.
        return "/" if self.sandbox.as_user else self.path

    def close(self):
        """Ends the daemon, by force if need be, and leaves nothing mounted."""
        was_running = self.is_running()
        if self._background and self._watchdog and not was_running and self.is_mounted():
            self.problems.append("the daemon died, and left its mount")
        self.send_signal(signal.SIGCONT)
        self.send_signal(signal.SIGTERM)
        try:
            self.wait()
            if was_running and self.is_mounted():
                self.problems.append(f"the daemon ended on SIGTERM, but left {self.path} mounted")
        except subprocess.TimeoutExpired:
            self.problems.append(f"the daemon was still running {_PATIENCE} s after SIGTERM")
            self.kill()
        self.detach()
