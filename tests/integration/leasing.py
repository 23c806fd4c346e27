"""What the tests of leases share."""

import contextlib
import os
import re
from pathlib import Path

from harness import eventually

# The call that waits for a report, the helper's watcher, and the daemon's notifier.
_STANDING = re.compile(rb" lease_wait [^\n]*$|/helper\0add\0|\0--notify-kernel\0")


def _command_line(pid):
    return Path(f"/proc/{pid}/cmdline").read_bytes()


def is_of_lease(pid):
    """Whether the process only keeps up a lease, or descends from one that does."""
    with contextlib.suppress(OSError):
        while pid > 1:
            if _STANDING.search(_command_line(pid)):
                return True
            pid = int(re.search(r"PPid:\s(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
    return False


def watchers(sandbox):
    """The pids of the helper's watchers."""
    found = []
    for pid in sandbox.processes():
        with contextlib.suppress(OSError):
            if b"/helper\0add\0" in _command_line(pid) and os.readlink(f"/proc/{pid}/cwd") == "/":
                found.append(pid)
    return found


def await_lease(mount, folders=None):
    """Waits until the lease covers that many folders, or by default all of the sandbox's."""
    folders = folders or sum(1 for _ in os.walk(mount.sandbox.path))
    os.listdir(mount.path)
    eventually(lambda: mount.status()["lease"]["folders"] == folders)


def is_lease_call(call):
    """Whether a command is a wait for a report, or a scan for the watcher."""
    return bool(re.search(r" lease_(wait|scan) [^\n]*$", call["argv"][-1]))


def own_calls(sandbox):
    """The commands that something else than the lease has asked for."""
    return [call for call in sandbox.calls("use") if not is_lease_call(call)]


def awaits_report(sandbox):
    """Whether the lease's call has arrived in the sandbox, and waits there."""
    for pid in sandbox.processes():
        with contextlib.suppress(OSError):
            if b"/helper\0report\0" in _command_line(pid):
                return True
    return False
