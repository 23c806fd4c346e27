"""Runs the commands of a workload, each within a time limit."""

import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from . import BenchError

# Far beyond any step that works.
PATIENCE = 300.0
_STOP, _STOPPER = os.pipe()


class OutOfTime(BenchError):
    pass


def stop() -> None:
    """Fails every stoppable script from now on, in all threads."""
    os.write(_STOPPER, b"\n")


def is_stopped() -> bool:
    return bool(select.select([_STOP], [], [], 0)[0])


def bash(script: str, where: Path, env: Mapping[str, str], limit: float = PATIENCE,
         is_stoppable: bool = False) -> str:
    """Returns the output of `script`, run in `where`."""
    # The shell changes directory, since nothing would limit a wait in Popen's own chdir.
    argv = ["bash", "-ec", f'set -o pipefail; cd -- "$1"\n{script}', "bash", str(where)]
    # Files, because a daemon that the script leaves would hold a pipe open.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            argv, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=errors,
            start_new_session=True,
        )
        try:
            if not _ends_within(process.pid, limit, is_stoppable):
                raise OutOfTime(f"`{script}` was still running after {limit:.0f} s")
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
        if process.wait():
            errors.seek(0)
            said = errors.read()[-2000:].decode(errors="replace")
            raise BenchError(f"`{script}` exited with {process.returncode}: {said}")
        output.seek(0)
        return output.read().decode(errors="replace")


def _ends_within(pid: int, seconds: float, is_stoppable: bool) -> bool:
    """Popen.wait polls when it has a timeout, which would add up to 50 ms to a measurement."""
    fd = os.pidfd_open(pid)
    try:
        ready = select.select([fd, _STOP] if is_stoppable else [fd], [], [], max(seconds, 0))[0]
        if _STOP in ready:
            raise BenchError("stopped")
        return bool(ready)
    finally:
        os.close(fd)
