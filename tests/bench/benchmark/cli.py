"""The command line: which parts to run, and where their results go."""

import argparse
import compileall
import functools
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from . import LATENCIES, REPOSITORY, peers, report, scale, table
from .measure import Bench, Settings
from .results import Results
from .workloads import WORKLOADS

_PARTS = ("table", "hand", "peers", "scale")
_RESULTS = REPOSITORY / "build/bench.json"
# sshfs needs more than ten minutes for some workloads.
_PEER_CAP = 240
_SMALL_SHRINK = 50


def _parse() -> argparse.Namespace:
    names = [*(workload.name for workload in WORKLOADS), *scale.CASES]
    parser = argparse.ArgumentParser(
        prog="tests/bench/run",
        description="Measures islofs, and adds the results to build/bench.json. A run of"
        " everything also rewrites the figures in docs/performance.md.",
    )
    add = parser.add_argument
    add("--build", type=Path, metavar="DIR", help="use this build, and make no release build")
    add("-p", "--parts", nargs="*", choices=_PARTS, metavar="PART",
        help=f"run only these, or none: {', '.join(_PARTS)}")
    add("--no-peers", action="store_true", help="leave out sshfs and rclone")
    add("-w", "--workloads", nargs="+", choices=names, metavar="NAME",
        help=f"run only these: {', '.join(names)}")
    add("-l", "--latencies", nargs="+", type=int, metavar="MS",
        help=f"of a call in the table (default: {' '.join(map(str, LATENCIES))})")
    add("--cap", type=float, default=_PEER_CAP, metavar="SECONDS",
        help="stop a peer's workload after this long (default: %(default)s)")
    add("--trace", action="store_true", help="print each call")
    add("--write", action="store_true", help="rewrite the page after a partial run too")
    add = parser.add_argument_group("trials, whose results are not kept").add_argument
    add("--small", action="store_true", help="use small inputs, to check the benchmark itself")
    add("--pause", type=float, default=0, metavar="SECONDS", help="wait after mounting")
    add("-o", dest="options", action="append", default=[], metavar="OPTION", help="for islofs")
    arguments = parser.parse_args()
    arguments.is_trial = bool(arguments.small or arguments.pause or arguments.options)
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


def _measure(arguments: argparse.Namespace, parts: set[str], results: Results) -> None:
    subprocess.run([REPOSITORY / "contrib/install-packages", "bench"], check=True)
    # Otherwise each call of the stand-in might compile it anew.
    compileall.compile_dir(REPOSITORY / "contrib/islo_local", quiet=1)
    shrink = _SMALL_SHRINK if arguments.small else 1
    settings = Settings(
        build=arguments.build.resolve() if arguments.build else _release_build(),
        options=arguments.options, pause=arguments.pause, traces=arguments.trace,
        files=1000 // shrink, big_bytes=(64 << 20) // shrink,
    )
    workloads = [w for w in WORKLOADS if w.name in (arguments.workloads or [w.name])]
    # Not /tmp, which is often in memory.
    with tempfile.TemporaryDirectory(prefix="islofs-bench-", dir="/var/tmp") as name:
        scratch = Path(name)
        results.machine = report.describe_machine(scratch)
        bench = Bench(scratch, settings)
        if "table" in parts and workloads:
            for latency in arguments.latencies or LATENCIES:
                table.run(bench, results, workloads, latency)
        if "hand" in parts and workloads:
            table.run_by_hand(bench, results, workloads)
        if "peers" in parts and workloads:
            peers.run(bench, results, workloads, arguments.cap)
        if "scale" in parts:
            tenfold = functools.cache(
                lambda: Bench(scratch, replace(settings, files=10 * settings.files)))
            if growing := [w for w in workloads if not w.uses_big_file]:
                table.run_tenfold(bench, tenfold(), results, growing)
            for case in scale.CASES:
                if case in (arguments.workloads or [case]):
                    scale.run(scale.Scale(bench, tenfold, shrink), results, case)


def main() -> int:
    """Fails if islofs gave an error or a wrong result. A missed target is only reported."""
    arguments = _parse()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    os.umask(0o022)
    parts = set(_PARTS if arguments.parts is None else arguments.parts)
    if arguments.no_peers:
        parts.discard("peers")
    results = Results()
    try:
        if parts:
            _measure(arguments, parts, results)
    finally:
        merged = Results() if arguments.is_trial else Results.load(_RESULTS)
        merged.update(results)
        if not arguments.is_trial:
            merged.save(_RESULTS)
    is_whole = len(parts) == len(_PARTS) and not (arguments.workloads or arguments.latencies)
    if not arguments.workloads:
        print(f"\n{report.tables(merged)}", end="")
    if arguments.write and not (merged.timings or merged.findings):
        sys.exit(f"{_RESULTS} holds no results yet; run the benchmark first")
    if arguments.write or (is_whole and not arguments.is_trial):
        report.write_page(merged)
    return int(results.has_failure())
