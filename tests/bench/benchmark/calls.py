"""Reads the stand-in's log of calls."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Call:
    start: float
    end: float
    what: str
    bytes_up: int
    bytes_down: int


def _records(path: Path) -> list[dict[str, Any]]:
    # A line that is still being written has no newline yet.
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def _what(record: dict[str, Any]) -> str:
    """For a command of islofs, the shell function that it runs."""
    scripts, _, last_line = record["argv"][-1].rpartition("\n")
    functions = set(re.findall(r"^(\w+)\(\)", scripts, re.MULTILINE)) - {"call", "unpacked"}
    named = [word for word in last_line.split() if word in functions]
    return " ".join([record["direction"] or record["verb"], *named[:1]])


def read(home: Path, since: float, until: float) -> list[Call]:
    """The calls that began between two times. One that has not ended has moved no bytes."""
    results = {result["id"]: result for result in _records(home / "results.jsonl")}
    found = []
    for record in _records(home / "calls.jsonl"):
        if since <= record["time"] <= until:
            result = results.get(record["id"], {"end": until, "bytes_up": 0, "bytes_down": 0})
            found.append(Call(
                record["time"], result["end"], _what(record),
                result["bytes_up"], result["bytes_down"],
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
        f"{call.bytes_up:>11,} up {call.bytes_down:>11,} down\n"
        for call in calls
    )
