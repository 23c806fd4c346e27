"""Running programs under a deadline, and finding the ones that a test left behind."""

import contextlib
import os
import signal
import subprocess
import tempfile
from pathlib import Path

DEADLINE = 100


def run(argv, check=False, input=None, text=False, timeout=DEADLINE, **popen):
    """subprocess.run with both streams captured, which a hung mount cannot block for ever.

    The streams are files, since a daemon that is left running would keep a pipe open.
    """
    __tracebackhide__ = True
    argv = [a if isinstance(a, bytes) else str(a) for a in argv]
    with tempfile.TemporaryFile("a+b") as stdout, tempfile.TemporaryFile("a+b") as stderr:
        stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        process = subprocess.Popen(argv, **{**streams, **popen})
        try:
            process.communicate(input.encode() if isinstance(input, str) else input, timeout)
        finally:
            # No wait: a process that is in a FUSE request ends only when the daemon does.
            process.kill()
        output = []
        for stream in (stdout, stderr):
            stream.seek(0)
            output.append(os.fsdecode(stream.read()) if text else stream.read())
    if check and process.returncode:
        raise AssertionError(f"{argv} exited with {process.returncode}: {output[1][-4000:]}")
    return subprocess.CompletedProcess(argv, process.returncode, *output)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] not in b"ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def started_with(name, value):
    """The pids in this mount namespace that were started with the given variable."""
    namespace = os.readlink("/proc/thread-self/ns/mnt")
    setting = os.fsencode(f"{name}={value}")
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/ns/mnt") != namespace:
                continue
            if setting in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                found.append(int(pid))
    return found


def sockets(pid):
    """The addresses of its Unix sockets, with "" for each that has none."""
    links = set()
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with contextlib.suppress(OSError):
            links.add(os.readlink(descriptor))
    rows = [line.split() for line in Path("/proc/net/unix").read_text("latin-1").splitlines()]
    return ["".join(row[7:]) for row in rows if row[6:] and f"socket:[{row[6]}]" in links]


def send(pid, number=signal.SIGKILL):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


class Watchdog:
    """Kills a daemon when the test is out of time, or when pytest dies.

    Nothing else frees a test that is stuck in a FUSE request. It is a process because such a test
    may be holding the interpreter's lock.
    """

    def __init__(self, pid, seconds):
        script = 'read -r -t "$1"; kill -KILL "$2"'
        self._process = subprocess.Popen(
            ["bash", "-c", script, "watchdog", f"{seconds:.0f}", str(pid)],
            stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
            cwd="/", start_new_session=True,
        )

    def dismiss(self):
        self._process.kill()
        self._process.wait()
        self._process.stdin.close()
