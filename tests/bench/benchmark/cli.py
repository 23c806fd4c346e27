"""The command line: which parts to run, and where their results go."""

import argparse
import compileall
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from . import REPOSITORY, TARGET_LATENCY, table
from .measure import Bench, Settings
from .results import Results
from .workloads import WORKLOADS

_PARTS = ("table", "hand")
_LATENCIES = (TARGET_LATENCY, 100, 2000)


def _parse() -> argparse.Namespace:
    names = [workload.name for workload in WORKLOADS]
    parser = argparse.ArgumentParser(prog="tests/bench/run")
    add = parser.add_argument
    add("--build", type=Path, metavar="DIR", help="use this build, and make none")
    add("-p", "--parts", nargs="+", choices=_PARTS, help="run only these parts")
    add("-w", "--workloads", nargs="+", choices=names, metavar="NAME",
        help=f"run only these: {', '.join(names)}")
    add("-l", "--latencies", nargs="+", type=int, metavar="MS", help="default: 400 100 2000")
    add("--trace", action="store_true", help="print each call")
    add("--small", action="store_true", help="small inputs, to check the benchmark itself")
    add("--pause", type=float, default=0, metavar="SECONDS", help="wait after mounting")
    add("-o", dest="options", action="append", default=[], metavar="OPTION", help="for islofs")
    return parser.parse_args()


def _release_build() -> Path:
    build = REPOSITORY / "build/release"
    if not (build / "build.ninja").exists():
        subprocess.run(["meson", "setup", "--buildtype=release", build, REPOSITORY], check=True)
    subprocess.run(["meson", "compile", "-C", build], check=True)
    return build


def main() -> int:
    arguments = _parse()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    os.umask(0o022)
    subprocess.run([REPOSITORY / "contrib/install-packages", "bench"], check=True)
    # Otherwise each call of the stand-in might compile it anew.
    compileall.compile_dir(REPOSITORY / "contrib/islo_local", quiet=1)
    settings = Settings(
        build=arguments.build.resolve() if arguments.build else _release_build(),
        options=arguments.options, pause=arguments.pause, traces=arguments.trace,
        files=20 if arguments.small else 1000, big_bytes=(2 if arguments.small else 64) << 20,
    )
    workloads = [w for w in WORKLOADS if w.name in (arguments.workloads or [w.name])]
    results = Results()
    with tempfile.TemporaryDirectory(prefix="islofs-bench-", dir="/var/tmp") as scratch:
        bench = Bench(Path(scratch), settings)
        if "table" in (arguments.parts or _PARTS):
            for latency in arguments.latencies or _LATENCIES:
                table.run(bench, results, workloads, latency)
        if "hand" in (arguments.parts or _PARTS):
            table.run_by_hand(bench, results, workloads)
    return 0
