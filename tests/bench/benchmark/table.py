"""Runs the table's workloads on islofs, on bindfs and by hand, one at a time."""

from collections.abc import Sequence
from dataclasses import replace

from . import TARGET_LATENCY, verdict
from .measure import Bench
from .results import Results, Timing
from .sites import Bindfs, Sandbox
from .workloads import Workload


def record(results: Results, workload: Workload, site: str, timing: Timing) -> None:
    """Keeps a timing, and prints it."""
    results.add(workload.name, site, timing)
    line = f"{workload.name:<18}{site:<12}{verdict.duration(timing):>8} {timing.failure}"
    if timing.slowest:
        line += f" slowest {verdict.seconds(timing.slowest)},"
    if timing.call_seconds and verdict.is_usable(timing):
        line += (
            f" {timing.rounds:4.1f} rounds, {timing.calls} calls, {timing.in_sequence} in sequence,"
            f" {verdict.size(timing.bytes_up)} up, {verdict.size(timing.bytes_down)} down"
        )
    if site == verdict.ISLOFS and verdict.is_met(results, workload) is False:
        line += f"  MISSES {verdict.target(workload)}"
    if site == verdict.TENFOLD and (growth := verdict.growth(results, workload)):
        line += f", {growth:.1f} times as long{'  MISSES' * (growth > verdict.MOST_GROWTH)}"
    print(line, flush=True)


def time_islofs(bench: Bench, workload: Workload, latency_ms: int) -> Timing:
    call_seconds = bench.call_seconds(latency_ms)
    return replace(bench.measure(bench.islofs(latency_ms), workload), call_seconds=call_seconds)


def run(bench: Bench, results: Results, workloads: Sequence[Workload], latency_ms: int) -> None:
    for workload in workloads:
        if workload.is_warm and not results.timing(workload.name, "bindfs"):
            record(results, workload, "bindfs", bench.measure(Bindfs(bench.inputs), workload))
        record(results, workload, f"islofs {latency_ms}", time_islofs(bench, workload, latency_ms))


def run_by_hand(bench: Bench, results: Results, workloads: Sequence[Workload]) -> None:
    print("== by hand")
    call_seconds = bench.call_seconds(TARGET_LATENCY)
    for workload in workloads:
        if workload.by_hand:
            bench.answer(workload)
            site = Sandbox(bench.inputs, TARGET_LATENCY)
            timing = bench.measure(site, replace(workload, script=workload.by_hand))
            record(results, workload, "hand", replace(timing, call_seconds=call_seconds))


def run_tenfold(bench: Bench, tenfold: Bench, results: Results,
                workloads: Sequence[Workload]) -> None:
    print(f"== {tenfold.settings.files:,} files")
    for workload in workloads:
        if not results.timing(workload.name, verdict.ISLOFS):
            run(bench, results, [workload], TARGET_LATENCY)
        record(results, workload, verdict.TENFOLD, time_islofs(tenfold, workload, TARGET_LATENCY))
