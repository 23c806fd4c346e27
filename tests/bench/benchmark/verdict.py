"""Holds timings against their targets, and puts figures into words."""

import math

from . import TARGET_LATENCY
from .results import Results, Timing
from .workloads import WARM_FACTOR, Workload

ISLOFS = f"islofs {TARGET_LATENCY}"
TENFOLD = "islofs ×10"
# With ten times the files, a workload may take this many times as long.
MOST_GROWTH = 10


def is_usable(timing: Timing) -> bool:
    return not (timing.failure or timing.is_bound)


def waits(timing: Timing, local: Timing) -> int:
    """The calls that the slowest warm run waited for, judged by its time over that of bindfs."""
    return max(0, round((timing.slowest - WARM_FACTOR * local.slowest) / timing.call_seconds))


def is_met(results: Results, workload: Workload) -> bool | None:
    """None when the figures for it are missing."""
    timing, local = (results.timing(workload.name, site) for site in (ISLOFS, "bindfs"))
    if not timing:
        return None
    if not is_usable(timing):
        return False
    if not workload.is_warm:
        return timing.rounds <= workload.target
    if not local or not is_usable(local):
        return None
    allowed = WARM_FACTOR * local.seconds + workload.target * timing.call_seconds
    return timing.seconds <= allowed and waits(timing, local) <= workload.target


def growth(results: Results, workload: Workload) -> float | None:
    small, large = (results.timing(workload.name, site) for site in (ISLOFS, TENFOLD))
    if small and large and is_usable(small) and is_usable(large):
        return large.seconds / small.seconds
    return None


def target(workload: Workload) -> str:
    if not workload.is_warm:
        return f"{workload.target:g}" if math.isfinite(workload.target) else ""
    return f"{WARM_FACTOR:g} × bindfs" + (f" + {workload.target:g} call" if workload.target else "")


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
        return f"> {seconds(timing.seconds)}" if timing.seconds else "never warm"
    return seconds(timing.seconds)
