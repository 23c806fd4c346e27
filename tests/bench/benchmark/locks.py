"""The cases of locks that nobody in the sandbox competes for."""

import shlex
import statistics
from collections.abc import Iterator

from . import ROUND_TRIP, require
from .results import Finding
from .sites import Islofs
from .trial import Trial
from .verdict import seconds

_SAMPLES = 7
# A call takes a little longer than its round trip, so times count to the nearest whole one.
_LOCK_TRIPS = 1
_TRANSACTION_TRIPS = 8

# Each sample prints its times. The first one warms the cache and uploads the helper.
_PROGRAM = """
import fcntl, os, sqlite3, time
def timed(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began
def sync():
    os.fsync(os.open(".", os.O_RDONLY))
{setup}
for _ in range({samples} + 1):
    print({sample})
    sync()
"""


def _medians(trial: Trial, site: Islofs, setup: str, sample: str) -> list[float]:
    program = _PROGRAM.format(setup=setup, samples=_SAMPLES, sample=sample)
    lines = trial.timed(site, f"python3 -c {shlex.quote(program)}")[0].splitlines()[1:]
    require(len(lines) == _SAMPLES, f"wrong output: {lines!r}")
    return [statistics.median(map(float, column)) for column in zip(*map(str.split, lines))]


def _finding(trial: Trial, case: str, taken: float, most_trips: int) -> Finding:
    trip, unit = ROUND_TRIP, "round trip"
    if trial.carrier == "cli":
        trip, unit = trial.bench.call_seconds(), "round"
    target = f"{most_trips} {unit}{'s' * (most_trips > 1)}" if most_trips else "no wait"
    return Finding(case, f"{seconds(taken)}, {taken / trip:.1f} {unit}s", target,
                   round(taken / trip) <= most_trips)


def uncontended(trial: Trial) -> Iterator[Finding]:
    with trial.site() as site:
        site.prepare("echo text >guarded")
        site.mount()
        taking, releasing = _medians(
            trial, site, 'file = open("guarded")',
            "*(timed(lambda: fcntl.flock(file, how)) for how in (fcntl.LOCK_EX, fcntl.LOCK_UN))")
    yield _finding(trial, "Take a `flock`", taking, _LOCK_TRIPS)
    yield _finding(trial, "Release it", releasing, 0)


def transactions(trial: Trial) -> Iterator[Finding]:
    with trial.site() as site:
        site.prepare("sqlite3 app.db 'CREATE TABLE t (n)'")
        site.mount()
        taken, = _medians(trial, site, 'db = sqlite3.connect("app.db", isolation_level=None)',
                          'timed(lambda: db.execute("INSERT INTO t VALUES (1)"))')
        rows = int(site.prepare("sqlite3 app.db 'SELECT count(*) FROM t'"))
    require(rows == _SAMPLES + 1, f"the sandbox's database has {rows} rows")
    yield _finding(trial, "A SQLite transaction", taken, _TRANSACTION_TRIPS)
