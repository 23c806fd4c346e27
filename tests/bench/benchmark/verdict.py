"""Holds timings against their targets, and puts figures into words."""

import math

from . import MIB, ROUND_TRIP
from .results import Results, Timing
from .workloads import WARM_FACTOR, Workload

# With ten times the files, a workload may take this many times as long.
_MOST_GROWTH = 10


def is_usable(timing: Timing) -> bool:
    return not (timing.failure or timing.is_bound)


def ratio(results: Results, workload: Workload, site: str, other: str) -> float | None:
    """The time on one site over that on another."""
    first, second = (results.timing(workload.name, name) for name in (site, other))
    if first and second and is_usable(first) and is_usable(second):
        return first.seconds / second.seconds
    return None


def target(results: Results, workload: Workload, site: str) -> tuple[str, bool]:
    """The target in words, if there is one, and whether the figures at hand miss it."""
    ours = results.timing(workload.name, site)
    if not ours:
        return "", False

    def seconds_on(name: str) -> float:
        theirs = results.timing(workload.name, name)
        return theirs.seconds if theirs and is_usable(theirs) else math.inf

    if site in ("cli", "ssh") and workload.is_warm:
        local = results.timing(workload.name, "bindfs")
        # A slowest run that is half a round too slow has waited for a call.
        has_waited = bool(local and is_usable(local) and
                          ours.slowest > WARM_FACTOR * local.slowest + ours.call_seconds / 2)
        words = f"{WARM_FACTOR:g} × bindfs"
        is_over = has_waited or ours.seconds > WARM_FACTOR * seconds_on("bindfs")
    elif site == "cli" and math.isfinite(workload.target):
        words, is_over = f"{workload.target:g} rounds", ours.rounds > workload.target
    elif site == "ssh" and workload.share:
        words = f"{workload.share:g} of sshfs"
        is_over = ours.seconds > workload.share * seconds_on("sshfs")
    elif site == "ssh" and workload.covers_tree:
        # The margin is for rows that make no call, and differ by noise alone.
        words, is_over = "as by CLI", ours.seconds > seconds_on("cli") + ROUND_TRIP
    elif site in ("cli-limited", "ssh-limited") and workload.most_sent:
        words, is_over = f"{size(workload.most_sent)} sent", ours.bytes_up > workload.most_sent
    elif site == "cli-tenfold":
        words, is_over = f"{_MOST_GROWTH} ×", ours.seconds > _MOST_GROWTH * seconds_on("cli")
    else:
        return "", False
    return words, is_over or not is_usable(ours)


def count(value: float) -> str:
    return f"{round(value, 1):g}"


def memory(value: float) -> str:
    return f"{value / MIB:.0f} MiB"


def seconds(value: float) -> str:
    if value < 0.9995:
        return f"{value * 1000:.0f} ms"
    return f"{value:.1f} s" if value < 99.95 else f"{value:.0f} s"


def size(value: float) -> str:
    for unit in ("B", "kB", "MB"):
        if value < 999.5:
            return f"{value:.3g} {unit}"
        value /= 1000
    return f"{value:.3g} GB"


def duration(timing: Timing | None) -> str:
    if not timing:
        return ""
    if timing.failure:
        return "failed"
    if timing.is_bound:
        return f"> {seconds(timing.seconds)}"
    return seconds(timing.seconds)
