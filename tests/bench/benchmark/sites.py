"""The places where a workload can run: a plain directory, a stand-in sandbox, a mount of either."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from . import LATENCY, RATE_DOWN, RATE_UP, REPOSITORY, ROUND_TRIP, BenchError, calls, require
from .shell import PATIENCE, bash

_Site = TypeVar("_Site", bound="Site")
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_STREAM_PATIENCE = 10


@dataclass(frozen=True)
class Link:
    """What lies between a site and its sandbox."""

    latency: float = LATENCY
    round_trip: float = ROUND_TRIP
    is_limited: bool = False

    def switches(self) -> dict[str, float]:
        rates = {"rate_up": RATE_UP * 1e6 / 8, "rate_down": RATE_DOWN * 1e6 / 8}
        return {"ssh_round_trip": self.round_trip, **(rates if self.is_limited else {})}


def peak_resident(status: Path) -> int:
    """In bytes, from a process's status file or a copy of it."""
    fields = status.read_text().split()
    return int(fields[fields.index("VmHWM:") + 1]) * 1024


class Site:
    """A plain directory. Subclasses put a link between `front` and `back`.

    back     where the files really are
    front    where the workload runs
    scratch  holds these and all other state, until the site is closed
    """

    def __init__(self, inputs: Path) -> None:
        self.inputs = inputs
        self.scratch = Path(tempfile.mkdtemp(dir=inputs.parent))
        self.front = self.back = self.scratch / "back"
        self.back.mkdir()
        (self.scratch / "run").mkdir(0o700)
        self.env = {
            "PATH": f"{self.scratch}/bin:{_SYSTEM_PATH}",
            "LANG": "C.UTF-8",
            "HOME": str(self.scratch),
            "XDG_RUNTIME_DIR": str(self.scratch / "run"),
            "INPUTS": str(inputs),
            "SCRATCH": str(self.scratch),
        }

    def __enter__(self: _Site) -> _Site:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.close()
        finally:
            subprocess.run(["rm", "-rf", "--one-file-system", self.scratch], check=True)

    def run(self, script: str, limit: float = PATIENCE) -> str:
        return bash(script, self.front, self.env, limit, is_stoppable=True)

    def warm_up(self, script: str) -> None:
        """Fills the caches, off the clock."""
        self.run(script)
        self.settle()

    def seed(self, names: Sequence[str]) -> None:
        """Copies inputs to the far side."""
        for name in names:
            bash(f'cp -a "$INPUTS/{name}" .', self.back, self.env)

    def prepare(self, script: str) -> str:
        """Runs a script on the far side, and returns its output."""
        return bash(script, self.back, self.env)

    def start(self) -> None:
        """Returns when `front` is usable."""

    def mount(self) -> None:
        """Returns when `front` is usable, and at its full speed."""
        self.start()

    def settle(self, limit: float = PATIENCE) -> None:
        """Returns when `back` has every change."""

    def calls(self, since: float, until: float) -> list[calls.Call]:
        return []

    def peak_memory(self) -> int:
        """The most that the daemon of islofs has had resident, in bytes."""
        return 0

    def close(self) -> None:
        pass

    def _make_mountpoint(self) -> None:
        self.front = self.scratch / "mount"
        self.front.mkdir()

    def _detach(self) -> None:
        subprocess.run(["fusermount3", "-uzq", self.front], timeout=PATIENCE, capture_output=True)


class Sandbox(Site):
    """A sandbox named box in a stand-in of its own, with nothing mounted.

    `islo` is on PATH, and so is an `ssh` that knows box.islo and no other configuration.
    """

    def __init__(self, inputs: Path, link: Link) -> None:
        super().__init__(inputs)
        self.link = link
        self.front = self.scratch
        self._home = self.scratch / "islo"
        self.back = self._home / "sandboxes/box/workspace"
        (self.scratch / "bin").mkdir()
        (self.scratch / "bin/islo").symlink_to(REPOSITORY / "contrib/islo-local")
        ssh = self.scratch / "bin/ssh"
        ssh.write_text(f'#!/bin/sh\nexec /usr/bin/ssh -F {self._home}/ssh/config "$@"\n')
        ssh.chmod(0o755)
        self.env["ISLO_LOCAL_HOME"] = str(self._home)
        self.env["ISLO_LOCAL_LATENCY"] = str(link.latency)
        self._at_once("islo ssh --setup; islo use box --no-config -- true")
        self._switch(link.switches())

    def _switch(self, switches: dict[str, float]) -> None:
        draft = self._home / "switches.new"
        draft.write_text(json.dumps(switches))
        draft.rename(self._home / "switches.json")

    def _at_once(self, script: str) -> str:
        return bash(script, self.scratch, {**self.env, "ISLO_LOCAL_LATENCY": "0"})

    def seed(self, names: Sequence[str]) -> None:
        super().seed(names)
        bash("chown -hR --reference=. .", self.back, self.env)

    def prepare(self, script: str) -> str:
        return self._at_once(
            f"islo --output json use box --no-config -- bash -ec {shlex.quote(script)}")

    def calls(self, since: float, until: float) -> list[calls.Call]:
        return calls.read(self._home, since, until)

    def time_one_call(self) -> float:
        began = time.monotonic()
        bash("islo --output json use box --no-config -- true", self.scratch, self.env)
        return time.monotonic() - began

    def close(self) -> None:
        self._at_once("islo rm box")


class Islofs(Sandbox):
    def __init__(self, inputs: Path, link: Link, carrier: str, build: Path,
                 options: Sequence[str]) -> None:
        super().__init__(inputs, link)
        self.carrier = carrier
        self._make_mountpoint()
        self._options = shlex.quote(",".join([f"carrier={carrier}", *options]))
        self._is_mounted = False
        for program in ("islofs", "islofs-exec"):
            (self.scratch / "bin" / program).symlink_to(build / program)

    def _islofs(self, arguments: str, limit: float = PATIENCE) -> str:
        return bash(f"islofs {arguments} mount", self.scratch, self.env, limit)

    def start(self) -> None:
        self._islofs(f"-o {self._options} box")
        self._is_mounted = True

    def mount(self) -> None:
        """The stream opens beside a mount that already works by the CLI."""
        self.start()
        deadline = time.monotonic() + _STREAM_PATIENCE
        while (carrier := self.status().get("carrier")) != self.carrier:
            require(time.monotonic() < deadline, f"the carrier is {carrier}, not {self.carrier}")
            time.sleep(0.05)

    def settle(self, limit: float = PATIENCE) -> None:
        self._islofs("--sync", limit)

    def status(self) -> dict[str, Any]:
        status: dict[str, Any] = json.loads(self._islofs("--status --json"))
        return status

    def peak_memory(self) -> int:
        return peak_resident(Path(f"/proc/{self.status()['pid']}/status"))

    def unmount(self) -> None:
        if not self._is_mounted:
            return
        self._is_mounted = False
        try:
            self._islofs("--unmount", 60)
        except BenchError:
            self._kill()
            raise

    def _kill(self) -> None:
        with contextlib.suppress(BenchError):
            report = bash("islofs --status --json mount || true", self.scratch, self.env, 10)
            if pid := json.loads(report or "{}").get("pid"):
                os.kill(pid, signal.SIGKILL)
        self._detach()

    def close(self) -> None:
        try:
            self.unmount()
        finally:
            super().close()


class Bindfs(Site):
    """What FUSE itself costs: a local directory, mounted again."""

    def start(self) -> None:
        self._make_mountpoint()
        bash("bindfs --no-allow-other back mount", self.scratch, self.env)

    def close(self) -> None:
        self._detach()
