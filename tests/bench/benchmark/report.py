"""Turns results into the Markdown between the markers of docs/performance.md."""

import os
import platform
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from . import LATENCIES, REPOSITORY, TARGET_LATENCY, chart, scale, verdict
from .results import Results, Timing
from .verdict import ISLOFS, TENFOLD, duration, is_usable
from .workloads import WORKLOADS, Workload

PAGE = REPOSITORY / "docs/performance.md"
CHART = PAGE.with_suffix(".svg")
_BEGIN = "<!-- tests/bench/run writes from here -->\n"
_END = "<!-- to here -->\n"
_PEERS = ("sshfs", "rclone")
_MISS = " **miss**"


def describe_machine(scratch: Path) -> str:
    def line(path: str, key: str) -> str:
        rows = [row for row in Path(path).read_text().splitlines() if row.startswith(key)]
        return rows[0][len(key):].strip('\t :="') if rows else platform.machine()

    def output(*argv: str | Path) -> str:
        return subprocess.run(argv, capture_output=True, text=True).stdout.strip()

    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    packages = output("dpkg-query", "-Wf", ", ${Package} ${source:Upstream-Version}",
                      "fuse3", "sshfs", "rclone", "bindfs")
    return (
        f"{len(os.sched_getaffinity(0))} cores of {line('/proc/cpuinfo', 'model name')},"
        f" {memory:.0f} GiB of memory, {output('findmnt', '-nfo', 'FSTYPE', '-T', scratch)},"
        f" Linux {platform.release().split('-')[0]}, {line('/etc/os-release', 'PRETTY_NAME')}"
        f"{packages}"
    )


def _table(title: str, head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Nothing, if no row has more than its name."""
    body = [row for row in rows if any(row[1:])]
    lines = "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *body))
    return f"### {title}\n\n{lines}\n" if body else ""


def _rounds(timing: Timing | None) -> str:
    return f"{timing.rounds:.1f}" if timing and is_usable(timing) else ""


def _ratio(value: float) -> str:
    return f"{value:.1f} ×" if value < 9.95 else f"{value:.0f} ×"


def _peer(results: Results, workload: Workload, name: str) -> str:
    ours, theirs = (results.timing(workload.name, site) for site in (ISLOFS, name))
    if not (ours and theirs and is_usable(ours) and theirs.seconds):
        return duration(theirs)
    if theirs.seconds < ours.seconds:
        return duration(theirs) + ("" if theirs.is_bound else " **wins**")
    bound = "> " if theirs.is_bound else ""
    return f"{duration(theirs)} ({bound}{_ratio(theirs.seconds / ours.seconds)})"


def _target(results: Results, workload: Workload) -> str:
    return verdict.target(workload) + (_MISS if verdict.is_met(results, workload) is False else "")


def _cold_rows(results: Results) -> Iterator[list[str]]:
    for workload in WORKLOADS:
        if not workload.is_warm and workload.name in results.timings:
            ours, hand = (results.timing(workload.name, site) for site in (ISLOFS, "hand"))
            yield [
                workload.title, duration(ours), _rounds(ours), _target(results, workload),
                _rounds(hand) or duration(hand), *(_peer(results, workload, p) for p in _PEERS),
            ]


def _warm_rows(results: Results) -> Iterator[list[str]]:
    for workload in WORKLOADS:
        if workload.is_warm and workload.name in results.timings:
            ours, local = (results.timing(workload.name, site) for site in (ISLOFS, "bindfs"))
            slowest = verdict.seconds(ours.slowest) if ours and ours.slowest else ""
            yield [
                workload.title, duration(ours), slowest, duration(local),
                _target(results, workload), *(_peer(results, workload, p) for p in _PEERS),
            ]


def _link_rows(results: Results) -> Iterator[list[str]]:
    for workload in WORKLOADS:
        timings = [results.timing(workload.name, f"islofs {ms}") for ms in sorted(LATENCIES)]
        cells = [duration(t) + (f" ({_rounds(t)})" if _rounds(t) else "") for t in timings]
        ours = results.timing(workload.name, ISLOFS)
        traffic = ["", "", ""]
        if ours and is_usable(ours) and not workload.is_warm:
            traffic = [f"{ours.calls} ({ours.in_sequence})", verdict.size(ours.bytes_up),
                       verdict.size(ours.bytes_down)]
        yield [workload.title, *cells, *traffic]


def _tenfold_rows(results: Results) -> Iterator[list[str]]:
    for workload in WORKLOADS:
        small, large = (results.timing(workload.name, site) for site in (ISLOFS, TENFOLD))
        if small and large:
            growth = verdict.growth(results, workload)
            miss = "" if growth and growth <= verdict.MOST_GROWTH else _MISS
            yield [workload.title, duration(small), duration(large),
                   (_ratio(growth) if growth else "") + miss]


def _scale_rows(results: Results) -> Iterator[list[str]]:
    for case in scale.CASES:
        for finding in results.findings.get(case, []):
            yield [finding.case, finding.measured,
                   finding.target + ("" if finding.is_met else _MISS)]


def tables(results: Results) -> str:
    at = f"at {TARGET_LATENCY} ms"
    latencies = [verdict.seconds(ms / 1000) for ms in sorted(LATENCIES)]
    return "".join((
        _table(f"Cold, {at}",
               ["Workload", "islofs", "Rounds", "Target", "Rounds by hand", *_PEERS],
               _cold_rows(results)),
        _table(f"Warm, {at}", ["Workload", "islofs", "Slowest run", "bindfs", "Target", *_PEERS],
               _warm_rows(results)),
        _table(f"Time (rounds) at each latency, and traffic {at}",
               ["Workload", *latencies, "Calls (in sequence)", "Up", "Down"], _link_rows(results)),
        _table(f"Ten times the files, {at}",
               ["Workload", "1,000 files", "10,000 files", f"Target: {verdict.MOST_GROWTH} ×"],
               _tenfold_rows(results)),
        _table(f"Scale, {at}", ["Case", "Measured", "Target"], _scale_rows(results)),
    ))


def write_page(results: Results) -> None:
    page = PAGE.read_text()
    head, tail = page[:page.index(_BEGIN) + len(_BEGIN)], page[page.index(_END):]
    ours = next((sites[ISLOFS] for sites in results.timings.values() if ISLOFS in sites), None)
    length = f" A round took {verdict.seconds(ours.call_seconds)}." if ours else ""
    CHART.write_text(chart.draw(results))
    PAGE.write_text(
        f"{head}\nMeasured on {results.machine}.{length}\n\n"
        f"![The time of each cold workload on islofs, by hand, sshfs and rclone]({CHART.name})\n\n"
        f"{tables(results)}{tail}"
    )
