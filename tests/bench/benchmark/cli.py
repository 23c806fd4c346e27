"""The command line: which rows to run on which sites, and where their results go."""

import argparse
import compileall
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from . import MIB, REPOSITORY, cases, plan, report
from .measure import Bench, Settings
from .results import Results
from .table import Table
from .workloads import WORKLOADS

_RESULTS = REPOSITORY / "build/bench.json"
# sshfs needs more than ten minutes for some workloads.
_PEER_CAP = 60
_SMALL_SHRINK = 50


def _parse() -> argparse.Namespace:
    rows = [*(workload.name for workload in WORKLOADS), *cases.CASES]
    parser = argparse.ArgumentParser(
        prog="tests/bench/run",
        description="Measures islofs, and adds the results to build/bench.json. A run that names"
        " no rows or sites also rewrites the figures in docs/internals/performance.md. One that"
        " names both also runs the pairs that a full run leaves out.",
    )
    add = parser.add_argument
    add("-r", "--rows", nargs="*", choices=rows, metavar="ROW",
        help=f"run only these, or none: {', '.join(rows)}")
    add("-s", "--sites", nargs="+", choices=plan.PLACES, metavar="SITE",
        help=f"run only on these: {', '.join(plan.PLACES)}")
    add("-n", "--repetitions", type=int, default=1, metavar="N",
        help="run each timed row this often, on fresh mounts, and keep the median")
    add("--build", type=Path, metavar="DIR", help="use this build, and make no release build")
    add("--cap", type=float, default=_PEER_CAP, metavar="SECONDS",
        help="stop a peer's workload after this long (default: %(default)s)")
    add("--trace", action="store_true", help="print each call")
    add("--write", action="store_true", help="rewrite the page after a partial run too")
    add = parser.add_argument_group("trials, whose results are not kept").add_argument
    add("--small", action="store_true", help="use small inputs, to check the benchmark itself")
    add("-o", dest="options", action="append", default=[], metavar="OPTION", help="for islofs")
    arguments = parser.parse_args()
    arguments.is_trial = bool(arguments.small or arguments.options)
    arguments.jobs = plan.jobs(arguments.rows, arguments.sites)
    arguments.cases = cases.choose(arguments.rows, arguments.sites)
    if arguments.rows != [] and not (arguments.jobs or arguments.cases):
        parser.error("those rows do not run on those sites")
    if arguments.repetitions < 1:
        parser.error("-n must be at least 1")
    if arguments.is_trial and arguments.write:
        parser.error("a trial's results cannot go in the page")
    if arguments.build and not (arguments.build / "islofs").is_file():
        parser.error(f"there is no islofs in {arguments.build}")
    return arguments


def _release_build() -> Path:
    build = REPOSITORY / "build/release"
    if not (build / "build.ninja").exists():
        subprocess.run(["meson", "setup", "--buildtype=release", build, REPOSITORY], check=True)
    subprocess.run(["meson", "compile", "-C", build], check=True)
    return build


def _measure(arguments: argparse.Namespace, results: Results) -> bool:
    """Returns whether islofs gave no error and no wrong result."""
    subprocess.run([REPOSITORY / "contrib/install-packages", "bench"], check=True)
    # Otherwise each call of the stand-in might compile it anew.
    compileall.compile_dir(REPOSITORY / "contrib/islo_local", quiet=1)
    shrink = _SMALL_SHRINK if arguments.small else 1
    settings = Settings(
        build=arguments.build.resolve() if arguments.build else _release_build(),
        options=arguments.options, shrink=shrink, traces=arguments.trace,
        files=1000 // shrink, big_bytes=64 * MIB // shrink,
    )
    # Not /tmp, which is often in memory.
    with tempfile.TemporaryDirectory(prefix="islofs-bench-", dir="/var/tmp") as name:
        scratch = Path(name)
        results.machine = report.describe_machine(scratch)
        bench = Bench(scratch, settings)
        table = Table(bench, results, arguments.repetitions, arguments.cap)
        table.run(arguments.jobs)
        worked = [cases.run(bench, results, case, carrier) for case, carrier in arguments.cases]
        return all(worked) and not table.has_failure


def main() -> int:
    """Fails if islofs gave an error or a wrong result. A missed target is only reported."""
    arguments = _parse()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    os.umask(0o022)
    # Earlier figures are what a row is held against, when its peer is not run again.
    results = Results() if arguments.small else Results.load(_RESULTS)
    try:
        has_worked = arguments.rows == [] or _measure(arguments, results)
    finally:
        if not arguments.is_trial:
            results.save(_RESULTS)
    if not arguments.rows:
        print(f"\n{report.tables(results)}", end="")
    if arguments.write and not (results.timings or results.findings):
        sys.exit(f"{_RESULTS} holds no results yet; run the benchmark first")
    is_whole = arguments.rows is None and arguments.sites is None
    if arguments.write or (is_whole and not arguments.is_trial):
        report.write_page(results)
    return int(not has_worked)
