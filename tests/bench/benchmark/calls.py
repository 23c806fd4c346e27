"""Reads the stand-in's log of calls and SSH connections."""

import base64
import gzip
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# The functions of fs/remote that run another, and how many arguments they take before it.
_WRAPPERS = {"receiving": 4, "holding": 1, "sending": 0}


@dataclass(frozen=True)
class Call:
    start: float
    end: float
    what: str
    bytes_up: int
    bytes_down: int
    # How many directories a scan names.
    directories: int

    @property
    def is_connection(self) -> bool:
        return self.what == "ssh"


def _lines(path: Path) -> list[bytes]:
    # A line that is still being written has no newline yet.
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def _records(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in _lines(path)]


def remote_words(argv: list[str]) -> list[str]:
    """The shell function that a command of islofs runs, and its arguments, split at spaces."""
    context = re.match(r"call (?:(?:\$'[^']*'|\S+) ){4}", line := argv[-1].rpartition("\n")[2])
    words = line[context.end():].split() if context else []
    while words and words[0] in _WRAPPERS:
        del words[:1 + _WRAPPERS[words[0]]]
    if words[:1] == ["unpacked"]:
        return [words[1], *gzip.decompress(base64.b64decode(words[2])).decode().split()]
    return words


def scanned_directories(argv: list[str]) -> list[str]:
    """The directories that a scan names, as quoted for the shell. None for any other call."""
    words = remote_words(argv)
    if words[:1] != ["scan"]:
        return []
    found = (re.fullmatch(r"(\$')?[wkg](\..*)", word) for word in words)
    return ["".join(match.groups("")) for match in found if match]


def _connection(log: Path, since: float, until: float) -> Call | None:
    """The part of an SSH connection between two times, if it moved any bytes."""
    rows = [line.split() for line in _lines(log)]
    before = [row for row in rows if float(row[0]) < since] or [[b"0"] * 3]
    during = [row for row in rows if since <= float(row[0]) <= until]
    if not during:
        return None
    up, down = (int(during[-1][column]) - int(before[-1][column]) for column in (1, 2))
    return Call(float(during[0][0]), float(during[-1][0]), "ssh", up, down, 0)


def read(home: Path, since: float, until: float) -> list[Call]:
    """The calls that began between two times, and the connections that were used.

    A call that has not ended has moved no bytes.
    """
    results = {result["id"]: result for result in _records(home / "results.jsonl")}
    found = []
    for record in _records(home / "calls.jsonl"):
        if record["verb"] == "ssh":
            if connection := _connection(home / "traffic" / record["id"], since, until):
                found.append(connection)
        elif since <= record["time"] <= until:
            result = results.get(record["id"], {"end": until, "bytes_up": 0, "bytes_down": 0})
            what = [record["direction"] or record["verb"], *remote_words(record["argv"])[:1]]
            found.append(Call(
                record["time"], result["end"], " ".join(what), result["bytes_up"],
                result["bytes_down"], len(scanned_directories(record["argv"])),
            ))
    return found


def in_sequence(calls: list[Call]) -> int:
    """The longest run of calls in which each began after the one before had ended."""
    count, free_at = 0, 0.0
    for call in sorted(calls, key=lambda call: call.end):
        if call.start >= free_at:
            count, free_at = count + 1, call.end
    return count


def trace(calls: list[Call], origin: float) -> str:
    return "".join(
        f"    {call.start - origin:6.2f} to {call.end - origin:6.2f} s  {call.what:<18}"
        f"{call.bytes_up:>11,} up {call.bytes_down:>11,} down"
        + (f", {call.directories:,} directories\n" if call.directories else "\n")
        for call in calls
    )
