"""The cases of islofs-exec, whose targets of time hold over SSH only, and of --run."""

import shlex
import statistics
import time
from collections.abc import Iterator

from . import MIB, ROUND_TRIP, require
from .results import Finding
from .sites import Site, peak_resident
from .trial import Trial
from .verdict import memory, seconds, size

_SAMPLES = 7
_TRUE_ROUND_TRIPS = 2
_RUN_SECONDS = 0.1
_BULK_FACTOR = 2
_MOST_MEMORY_MIB = 29
# The sandbox has this machine's clock. The gaps differ, so that no poll keeps in step with them.
_CLOCK = f'for i in {{1..{_SAMPLES}}}; do sleep "0.3$i"; echo "$EPOCHREALTIME"; done; sleep 0.3'


def _finding(trial: Trial, case: str, measured: str, target: str, is_met: bool) -> Finding:
    if trial.carrier == "ssh":
        return Finding(case, measured, target, is_met)
    return Finding(case, measured)


def true(trial: Trial) -> Iterator[Finding]:
    with trial.site() as site:
        site.seed(["src"])
        site.mount()
        script = 'a=$EPOCHREALTIME; islofs-exec true; echo "$a $EPOCHREALTIME"\n'
        taken = statistics.median(_gaps(trial.timed(site, script * _SAMPLES)[0]))
    in_units = (f"{taken / ROUND_TRIP:.1f} round trips" if trial.carrier == "ssh"
                else f"{taken / trial.bench.call_seconds():.1f} rounds")
    yield _finding(trial, "`islofs-exec true`", f"{seconds(taken)}, {in_units}",
                   f"{_TRUE_ROUND_TRIPS} round trips", taken <= _TRUE_ROUND_TRIPS * ROUND_TRIP)


def run_overhead(trial: Trial) -> Iterator[Finding]:
    """On a mount that is there already, all of its time is what it adds."""
    with trial.site() as site:
        site.seed(["src"])
        site.mount()
        script = """a=$EPOCHREALTIME; echo "$a $(islofs --run box -- bash -c 'echo $EPOCHREALTIME')"
        """
        taken = statistics.median(_gaps(trial.timed(site, script * _SAMPLES)[0]))
    yield Finding("From `islofs --run` to its command's start", seconds(taken),
                  seconds(_RUN_SECONDS), taken <= _RUN_SECONDS)


def delay(trial: Trial) -> Iterator[Finding]:
    with trial.site() as site:
        site.mount()
        delays = _gaps(trial.timed(
            site, f"islofs-exec -n -c {shlex.quote(_CLOCK)} |"
            ' while read -r written; do echo "$written $EPOCHREALTIME"; done')[0])
    yield _finding(trial, "From writing a line to its arrival",
                   f"{seconds(statistics.median(delays))}; slowest {seconds(max(delays))}",
                   "1 round trip", max(delays) <= ROUND_TRIP)


def _gaps(output: str) -> list[float]:
    """The seconds between the two times on each line."""
    lines = [line.split() for line in output.splitlines()]
    require([len(line) for line in lines] == [2] * _SAMPLES, f"wrong output: {output[:200]!r}")
    return [float(end) - float(start) for start, end in lines]


def _drain(site: Site, runner: str, length: int) -> tuple[float, int]:
    """The time that a command takes to deliver noise, and its memory near the end."""
    source = f"cd /workspace; while cat big; do :; done | head -c {length}"
    tail = length // 5
    began = time.monotonic()
    rest = site.run(f"""
        {{ echo $BASHPID >"$SCRATCH/pid"; exec {runner} {shlex.quote(source)}; }} | {{
            dd of=/dev/null bs=1M count={length - tail} iflag=count_bytes,fullblock status=none
            cat "/proc/$(<"$SCRATCH/pid")/status" >"$SCRATCH/status"
            wc -c
        }}""")
    taken = time.monotonic() - began
    require(int(rest) == tail, f"`{runner}` delivered a wrong number of bytes")
    return taken, peak_resident(site.scratch / "status")


def bulk(trial: Trial) -> Iterator[Finding]:
    # By the CLI a gigabyte takes minutes.
    length = (10**9 if trial.carrier == "ssh" else 10**8) // trial.shrink
    with trial.site() as site:
        site.seed(["big"])
        began = time.monotonic()
        site.run("ssh -n box.islo true")
        connecting = time.monotonic() - began
        plain = _drain(site, "ssh -n box.islo", length)[0] - connecting
        site.mount()
        taken, resident = _drain(site, "islofs-exec -n -c", length)
    yield _finding(trial, f"{size(length)} of output",
                   f"{seconds(taken)}, {taken / plain:.1f} × the {seconds(plain)} of plain `ssh`",
                   f"{_BULK_FACTOR} × `ssh`", taken <= _BULK_FACTOR * plain)
    yield Finding("Its memory meanwhile", f"{memory(resident)} resident at most",
                  f"{_MOST_MEMORY_MIB} MiB", round(resident / MIB) <= _MOST_MEMORY_MIB)
