"""Runs the programs under test, and afterwards looks for signs that they misbehaved."""

import contextlib
import itertools
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

from . import mount_table, processes
from .mount import Mount
from .waiting import eventually

_SUSPICIOUS = re.compile(
    r"^.*(?:(?:Address|Leak|UndefinedBehavior)Sanitizer|: runtime error: "
    r"|\b(?:WARNING|CRITICAL|ERROR) \*\*|Bail out!|[Aa]ssertion .*failed).*$",
    re.MULTILINE,
)
# pytest-timeout gets this long to fail a test by itself before the daemons are killed under it.
_GRACE = 5


class Mounter:
    """Call it to mount. `env` is the sandbox's, with the sanitizers' settings added."""

    def __init__(self, build, sandbox, time_limit):
        self.build = build
        self.sandbox = sandbox
        self.mounts = []
        self._deadline = time.monotonic() + time_limit + _GRACE
        self._numbers = itertools.count()
        self._problems = []
        self._spawned = []
        self._logs = sandbox.root / "logs"
        self._logs.mkdir(exist_ok=True)
        self._logs.chmod(0o1777)
        reports = f"log_path={self._logs}/sanitizer"
        sandbox.env.update(
            ASAN_OPTIONS=f"{reports}:detect_leaks=1:handle_abort=1",
            UBSAN_OPTIONS=f"{reports}:halt_on_error=1:abort_on_error=1:print_stacktrace=1",
            # A daemon in the background has no stderr, so a warning has to end it to be seen.
            G_DEBUG="fatal-warnings",
            G_SLICE="always-malloc",
        )
        self.env = sandbox.env
        self.awaits_stream = False
        # Those of every mount.
        self.options = os.environ.get("ISLOFS_TEST_OPTIONS", "").split()

    def __call__(
        self, *options, dir=None, name=None, mountpoint=None, ordinary_user=False, background=False
    ):
        """Mounts NAME[:DIR], by default the sandbox's /workspace, with `-o` for each option."""
        __tracebackhide__ = True
        if ordinary_user:
            self.sandbox.hand_to_ordinary_user()
        source = (name or self.sandbox.name) + (f":{dir}" if dir else "")
        mount = Mount(self, source, mountpoint or self.mountpoint(), list(options), background)
        self.mounts.append(mount)
        mount.start()
        if self.awaits_stream:
            eventually(lambda: mount.status()["carrier"] == "ssh")
        return mount

    def adopt(self, mountpoint, *argv, **popen):
        """Mounts in the background with exactly this command line, which names `mountpoint`."""
        __tracebackhide__ = True
        mount = Mount(self, self.sandbox.name, mountpoint, [], True)
        self.mounts.append(mount)
        mount.adopt(*argv, **popen)
        return mount

    def mountpoint(self, name=None):
        """A new empty directory that belongs to the test's user."""
        path = self.sandbox.root / (name or f"m{next(self._numbers)}")
        path.mkdir()
        if self.sandbox.as_user:
            os.chown(path, self.sandbox.as_user["user"], self.sandbox.as_user["group"])
        return path

    def program(self, name):
        """The path of islofs or islofs-exec, somewhere that the test's user can reach."""
        built = self.build / name
        assert built.exists(), f"{built} is not built: run tests/run"
        if not self.sandbox.as_user:
            return built
        copy = self.sandbox.cli.parent / name
        return copy if copy.exists() else Path(shutil.copy(built, copy))

    def _popen_defaults(self):
        return {"env": self.env, "cwd": "/", **self.sandbox.as_user}

    def run(self, program, *argv, **options):
        """Runs islofs or islofs-exec to its end. The options are those of processes.run."""
        __tracebackhide__ = True
        options = {**self._popen_defaults(), **options}
        result = processes.run([self.program(program), *argv], **options)
        self._problems += _SUSPICIOUS.findall(os.fsdecode(result.stderr))
        if result.returncode < 0:
            self._problems.append(f"{program} {argv} died of signal {-result.returncode}")
        return result

    def islofs(self, *argv, **options):
        """Runs islofs with exactly these arguments. Its output is text."""
        __tracebackhide__ = True
        return self.run("islofs", *argv, **{"text": True, **options})

    def spawn(self, program, *argv, **popen):
        """Starts islofs or islofs-exec. Teardown kills it if it is still running."""
        popen = {**self._popen_defaults(), "stdin": subprocess.DEVNULL, **popen}
        self._spawned.append(subprocess.Popen([self.program(program), *argv], **popen))
        return self._spawned[-1]

    def daemons(self):
        """The pids of this test's islofs processes."""
        found = []
        for pid in self.sandbox.local_processes():
            with contextlib.suppress(OSError):
                if os.path.basename(os.readlink(f"/proc/{pid}/exe")) == "islofs" and \
                        Path(f"/proc/{pid}/comm").read_text() != "islofs-notify\n":
                    found.append(pid)
        return found

    def new_log(self):
        return self._logs / f"daemon-{len(self.mounts)}"

    def time_left(self):
        return max(self._deadline - time.monotonic(), _GRACE)

    def close(self):
        """Ends every mount, and returns what went wrong."""
        # A daemon sends what it owes before it exits, so the link has to work again.
        self.sandbox.reset_switches()
        for mount in reversed(self.mounts):
            mount.close()
            self._problems += mount.problems + _SUSPICIOUS.findall(mount.log())
            if mount.log():
                print(f"--- the daemon of {mount.path}\n{mount.log()[-20000:]}")
        for process in self._spawned:
            process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE)
        for path in mount_table.fuse_mounts_under(self.sandbox.root):
            self._problems.append(f"{path} was left mounted")
            mount_table.detach(path)
        for report in self._logs.glob("sanitizer.*"):
            self._problems.append(report.read_text(errors="replace")[:20000])
        return self._problems
