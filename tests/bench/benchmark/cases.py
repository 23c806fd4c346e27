"""The rows that measure something other than one workload's time, and how they are run."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from . import BenchError, commands, following, locks, real_tree, repository, scale
from .measure import Bench
from .results import Finding, Results
from .trial import Trial

_CARRIERS = ("cli", "ssh")


@dataclass(frozen=True)
class Case:
    name: str
    measure: Callable[[Trial], Iterator[Finding]]
    # Those of a full run. With none, the case runs only when it is named.
    carriers: tuple[str, ...] = _CARRIERS


GROUPS = {
    "A real repository": (
        Case("repository", repository.everyday),
        Case("sshfs-tree", repository.on_sshfs, ("sshfs",)),
    ),
    "islofs-exec and --run": (
        Case("exec-true", commands.true),
        Case("run", commands.run_overhead, ("cli",)),
        Case("exec-delay", commands.delay),
        Case("exec-bulk", commands.bulk, ("ssh",)),
    ),
    "Following the sandbox": (
        Case("events", following.events),
        Case("remount", following.remount),
    ),
    "Locks": (
        Case("flock", locks.uncontended),
        Case("sqlite", locks.transactions),
    ),
    "A real source tree": (
        Case("real-tree", real_tree.bulk, ("ssh",)),
    ),
    "Scale": (
        Case("memory", scale.resident),
        Case("million", scale.million, ()),
        Case("huge-file", scale.huge_file, ("cli",)),
        Case("one-open", scale.one_open, ("cli",)),
        Case("busy-save", scale.busy_save, ("cli",)),
        Case("call-rate", scale.call_rate, ("cli",)),
    ),
}
CASES = {case.name: case for group in GROUPS.values() for case in group}


def choose(rows: Collection[str] | None, sites: Collection[str] | None) -> list[tuple[Case, str]]:
    """Each case with a carrier. None stands for all that a full run has."""
    def usual(case: Case) -> tuple[str, ...]:
        if rows and sites and "sshfs" not in case.carriers:
            return _CARRIERS
        return case.carriers or (("cli",) if rows else ())

    return [
        (case, carrier) for case in CASES.values() if rows is None or case.name in rows
        for carrier in usual(case) if sites is None or carrier in sites
    ]


def run(bench: Bench, results: Results, case: Case, carrier: str) -> bool:
    """Returns whether islofs gave no error and no wrong result."""
    bench.call_seconds()
    findings: list[Finding] = []
    results.findings.setdefault(case.name, {})[carrier] = findings

    def record(finding: Finding) -> None:
        findings.append(finding)
        miss = "" if finding.is_met else f"  MISSES {finding.target}"
        print(f"{case.name:<12}{carrier:<14}{finding.case}: {finding.measured}{miss}", flush=True)

    try:
        for finding in case.measure(Trial(bench, carrier)):
            record(finding)
    except (BenchError, OSError) as error:
        print(error)
        record(Finding(case.name, "failed", is_met=False))
        return False
    return True
