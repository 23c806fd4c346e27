"""The state directory that concurrent calls share: its lock, JSON files, logs and switches."""

from __future__ import annotations

import fcntl
import os

from . import CliError, fastjson

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LOGIN = "organisation.json"


class Switches:
    """switches.json, with its defaults. docs/internals/stand-in.md explains each one."""

    latency: float = 0.0
    output_limit: int = 1 << 20
    argv_limit: int = 1 << 16
    stream: bool = False
    mangle: bool = False
    noise: bool = False
    empty_ls_silent: bool = False
    atomic_cp: bool = False
    cp_limit: int | None = None
    concurrency_limit: int | None = None
    list_lag: float = 0.0
    list_page: int | None = None
    error_status: int = 1
    logged_out: bool = False
    no_credit: bool = False
    root: str = ""
    hidden_tools: list[str] = []
    locale: str | None = None
    variables: dict[str, str] = {}
    clock_skew: float = 0.0
    disk_size: int | None = None
    rate_up: float | None = None
    rate_down: float | None = None
    ssh_round_trip: float = 0.0
    no_sshd: bool = False
    new_host_key: bool = False
    failed_rows: list[str] = []
    faults: list[dict[str, Any]] = []

    def __init__(self, values: dict[str, Any]) -> None:
        self.latency = float(os.environ.get("ISLO_LOCAL_LATENCY") or 0)
        self.root = os.environ.get("ISLO_LOCAL_ROOT", "")
        for name, value in values.items():
            if name not in Switches.__annotations__:
                raise CliError(f"switches.json: unknown switch '{name}'")
            setattr(self, name, value)

    def rate(self, direction: str) -> float | None:
        return self.rate_up if direction == "up" else self.rate_down


class Lock:
    """Holds an exclusive lock on a directory for the length of a with block."""

    def __init__(self, path: str) -> None:
        self._fd = os.open(path, os.O_RDONLY)

    def __enter__(self) -> None:
        fcntl.flock(self._fd, fcntl.LOCK_EX)

    def __exit__(self, *exception: object) -> None:
        os.close(self._fd)


class Home:
    def __init__(self, path: str | None = None) -> None:
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        self.path = os.path.abspath(
            path or os.environ.get("ISLO_LOCAL_HOME") or f"{state}/islo-local"
        )
        os.makedirs(self.path, 0o700, exist_ok=True)
        self._slot: int | None = None
        # Read once, so that a call that is under way stays with its organisation.
        self.organisation: str = self.read(LOGIN, "")

    def lock(self) -> Lock:
        return Lock(self.path)

    def read(self, name: str, default: Any) -> Any:
        try:
            with open(f"{self.path}/{name}", "rb") as file:
                return fastjson.loads(file.read().decode())
        except FileNotFoundError:
            return default
        except ValueError as error:
            raise CliError(f"{self.path}/{name}: {error}") from error

    def write(self, name: str, value: object) -> None:
        """Replaces a file in one step, so that readers need no lock. Writers hold it."""
        path = f"{self.path}/{name}"
        with open(f"{path}.new", "wb") as file:
            file.write(fastjson.dumps(value).encode())
        os.rename(f"{path}.new", path)

    def append(self, name: str, record: object) -> None:
        """Adds a line in one write, so that the lines of concurrent calls do not mix."""
        with open(f"{self.path}/{name}", "ab", buffering=0) as file:
            file.write(fastjson.dumps(record).encode() + b"\n")

    def switches(self) -> Switches:
        return Switches(self.read("switches.json", {}))

    def take_slot(self, limit: int) -> bool:
        """Claims one of `limit` places until this process ends, or gives it up."""
        for slot in range(limit):
            fd = os.open(f"{self.path}/slot-{slot}", os.O_RDONLY | os.O_CREAT, 0o644)
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._slot = fd
                return True
            except BlockingIOError:
                os.close(fd)
        return False

    def give_up_slot(self) -> None:
        if self._slot is not None:
            os.close(self._slot)
            self._slot = None
