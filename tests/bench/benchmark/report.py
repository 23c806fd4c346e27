"""Turns results into the Markdown between the markers of docs/internals/performance.md."""

import os
import platform
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from . import RATE_DOWN, RATE_UP, REPOSITORY, cases, chart, verdict
from .results import Results, Timing
from .verdict import count, duration, is_usable, size
from .workloads import COLD, GIT, SIDE_BY_SIDE, WARM, WORKLOADS, Workload

PAGE = REPOSITORY / "docs/internals/performance.md"
CHART = PAGE.with_suffix(".svg")
_BEGIN = "<!-- tests/bench/run writes from here -->\n"
_END = "<!-- to here -->\n"
_MISS = " **miss**"
_CARRIERS = {"ssh": "SSH", "cli": "CLI"}

_Cell = Callable[[Results, Workload], str]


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


def _ratio(value: float) -> str:
    return f"{value:.1f} ×" if value < 9.95 else f"{value:.0f} ×"


def _time(site: str) -> _Cell:
    return lambda results, workload: duration(results.timing(workload.name, site))


def _figure(site: str, show: Callable[[Timing], str]) -> _Cell:
    def cell(results: Results, workload: Workload) -> str:
        timing = results.timing(workload.name, site)
        return show(timing) if timing and is_usable(timing) else duration(timing)
    return cell


def _rounds(site: str) -> _Cell:
    return _figure(site, lambda timing: f"{duration(timing)} ({timing.rounds:.1f})")


def _sent(site: str) -> _Cell:
    return _figure(site, lambda timing: size(timing.bytes_up))


def _share(site: str, other: str, show: Callable[[float], str] = "{:.2f}".format) -> _Cell:
    def cell(results: Results, workload: Workload) -> str:
        ratio = verdict.ratio(results, workload, site, other)
        return _time(site)(results, workload) + (f" ({show(ratio)})" if ratio else "")
    return cell


def _target(site: str) -> _Cell:
    def cell(results: Results, workload: Workload) -> str:
        words, is_missed = verdict.target(results, workload, site)
        return words + _MISS * is_missed
    return cell


def _peer(name: str) -> _Cell:
    def cell(results: Results, workload: Workload) -> str:
        ours, theirs = (results.timing(workload.name, site) for site in ("ssh", name))
        if not (ours and theirs and is_usable(ours) and theirs.seconds):
            return duration(theirs)
        if theirs.seconds < ours.seconds:
            return duration(theirs) + ("" if theirs.is_bound else " **wins**")
        bound = "> " if theirs.is_bound else ""
        return f"{duration(theirs)} ({bound}{_ratio(theirs.seconds / ours.seconds)})"
    return cell


_CALLS = _figure("cli", lambda timing: f"{count(timing.calls)} ({count(timing.in_sequence)})")
_BOTH = (("SSH", _time("ssh")), ("Target", _target("ssh")),
         ("CLI (rounds)", _rounds("cli")), ("Target", _target("cli")))
_PEERS = (("sshfs", _peer("sshfs")), ("rclone", _peer("rclone")))
_HAND = ("By hand (rounds)", _rounds("hand"))
# Each has a title, its rows, the sites of which one must have run a row, and its columns.
_TABLES: Sequence[tuple[str, Sequence[Workload], Sequence[str], Sequence[tuple[str, _Cell]]]] = (
    ("Side by side with sshfs", SIDE_BY_SIDE, (), (
        ("sshfs", _time("sshfs")), ("SSH (share)", _share("ssh", "sshfs")),
        ("Target", _target("ssh")), ("CLI (share)", _share("cli", "sshfs")),
        ("Rounds", _figure("cli", lambda timing: f"{timing.rounds:.1f}")),
        ("Target", _target("cli")), _HAND, ("rclone", _peer("rclone")))),
    ("Cold", COLD, (), (*_BOTH, _HAND, *_PEERS)),
    ("Warm", WARM, (), (
        ("bindfs", _time("bindfs")), *_BOTH,
        ("Slowest by CLI", _figure("cli", lambda timing: verdict.seconds(timing.slowest))),
        *_PEERS)),
    ("git", GIT, (), (
        ("SSH", _time("ssh")), ("CLI (rounds)", _rounds("cli")), ("Calls (in sequence)", _CALLS),
        ("Target", _target("cli")))),
    (f"At {RATE_UP} Mbit/s up and {RATE_DOWN} down", WORKLOADS, (), (
        ("sshfs", _time("sshfs-limited")),
        ("SSH (share)", _share("ssh-limited", "sshfs-limited")), ("Sent", _sent("ssh-limited")),
        ("Target", _target("ssh-limited")),
        ("CLI (share)", _share("cli-limited", "sshfs-limited")), ("Sent", _sent("cli-limited")),
        ("Target", _target("cli-limited")))),
    ("Traffic and memory", WORKLOADS, (), (
        ("CLI calls (in sequence)", _CALLS),
        *((f"{title} {what}", _figure(site, show)) for site, title in _CARRIERS.items()
          for what, show in (("up", lambda timing: size(timing.bytes_up)),
                             ("down", lambda timing: size(timing.bytes_down)),
                             ("resident", lambda timing: verdict.memory(timing.memory)))))),
    ("By CLI at other latencies: time (rounds)", WORKLOADS, ("cli-100ms", "cli-2s"), (
        ("100 ms", _rounds("cli-100ms")), ("400 ms", _rounds("cli")), ("2 s", _rounds("cli-2s")))),
    ("By CLI with ten times the files", WORKLOADS, ("cli-tenfold",), (
        ("1,000 files", _time("cli")), ("10,000 files", _share("cli-tenfold", "cli", _ratio)),
        ("Target", _target("cli-tenfold")))),
)


def tables(results: Results) -> str:
    text = ""
    for title, workloads, sites, columns in _TABLES:
        text += _table(title, ["Workload", *(head for head, _ in columns)], (
            [workload.title, *(cell(results, workload) for _, cell in columns)]
            for workload in workloads
            if not sites or any(results.timing(workload.name, site) for site in sites)
        ))
    for title, group in cases.GROUPS.items():
        text += _table(title, ["Case", "Carrier", "Measured", "Target"], (
            [row.case, carrier, row.measured, row.target + _MISS * (not row.is_met)]
            for case in group for site, carrier in {**_CARRIERS, "sshfs": "sshfs"}.items()
            for row in results.findings.get(case.name, {}).get(site, [])
        ))
    return text


def write_page(results: Results) -> None:
    page = PAGE.read_text()
    head, tail = page[:page.index(_BEGIN) + len(_BEGIN)], page[page.index(_END):]
    ours = next((sites["cli"] for sites in results.timings.values() if "cli" in sites), None)
    length = f" A round took {verdict.seconds(ours.call_seconds)}." if ours else ""
    CHART.write_text(chart.draw(results))
    PAGE.write_text(
        f"{head}\nMeasured on {results.machine}.{length}\n\n"
        f"![The time of each workload on islofs, by hand, sshfs and rclone]({CHART.name})\n\n"
        f"{tables(results)}{tail}"
    )
