"""The list of sandboxes, and the life of each: create, pause, resume, stop, remove."""

from __future__ import annotations

import os
import time

from . import CliError, container
from .home import LOGIN, Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A row is {"id", "name", "organisation", "history": [[time, status], ...]}.
# The history lets the list lag.
LIST = "sandboxes.json"


def directory(home: Home, name: str) -> str:
    if not (name.isascii() and name.replace("-", "").isalnum()):
        raise CliError(f"invalid sandbox name '{name}': use letters, digits and hyphens")
    return f"{home.path}/sandboxes/{name}" + (home.organisation and f"@{home.organisation}")


def switch(home: Home, organisation: str) -> None:
    if not (organisation.isascii() and organisation.isalnum()):
        raise CliError(f"organisation '{organisation}' not found")
    with home.lock():
        home.write(LOGIN, "" if organisation == "default" else organisation)


def _visible(home: Home, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [row for row in rows if row.get("organisation", "") == home.organisation]


def _live_row(rows: list[dict[str, Any]], name: str) -> dict[str, Any] | None:
    for row in rows:
        if row["name"] == name and row["history"][-1][1] != "deleted":
            return row
    return None


def status(home: Home, name: str) -> str | None:
    """Returns None for a sandbox that does not exist, or no longer does."""
    row = _live_row(_visible(home, home.read(LIST, [])), name)
    return row["history"][-1][1] if row else None


def listing(home: Home, lag: float, with_deleted: bool) -> list[dict[str, str]]:
    """The list as it stood `lag` seconds ago."""
    moment = time.time() - lag
    shown = []
    for row in _visible(home, home.read(LIST, [])):
        past = [state for since, state in row["history"] if since <= moment]
        if past and (with_deleted or past[-1] != "deleted"):
            shown.append(
                {"id": row["id"], "name": row["name"], "status": past[-1], "image": "local"}
            )
    return shown


def _new_id() -> str:
    digits = os.urandom(16).hex()
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


def start(home: Home, name: str) -> None:
    """Does what `islo use` does first: creates a missing sandbox, or resumes a paused one."""
    if status(home, name) == "running":
        return
    with home.lock():
        rows = home.read(LIST, [])
        row = _live_row(_visible(home, rows), name)
        if row is None:
            container.create(directory(home, name))
            row = {"id": _new_id(), "name": name, "organisation": home.organisation, "history": []}
            rows.append(row)
        elif row["history"][-1][1] in ("stopped", "failed"):
            raise CliError(f"sandbox '{name}' is {row['history'][-1][1]}")
        row["history"].append([time.time(), "running"])
        home.write(LIST, rows)


def change(home: Home, name: str, new_status: str) -> None:
    path = directory(home, name)
    with home.lock():
        rows = home.read(LIST, [])
        row = _live_row(_visible(home, rows), name)
        if row is None:
            raise CliError(f"sandbox '{name}' not found")
        row["history"].append([time.time(), new_status])
        home.write(LIST, rows)
        if new_status in ("stopped", "failed", "deleted"):
            container.kill_processes(path)
        if new_status == "deleted":
            from . import disk

            disk.remove(path)


def fit_disk(home: Home, name: str, size: int | None) -> None:
    """Gives /workspace the size that the switches ask for, unless it has it already."""
    if size is None:
        return
    path = directory(home, name)
    with home.lock():
        now = os.statvfs(f"{path}/workspace")
        if not 0 <= now.f_blocks * now.f_frsize - size < now.f_frsize:
            from . import disk

            disk.resize(path, size)
