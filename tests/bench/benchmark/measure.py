"""Times one workload on one site, and checks that it did what it does in a plain directory."""

import functools
import statistics
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from . import LATENCY, BenchError, calls, require, trees
from .results import Timing
from .shell import PATIENCE, OutOfTime
from .sites import Islofs, Link, Sandbox, Site
from .workloads import Workload

# Warm runs repeat for longer than the default ttl, so that one of them meets an expiry.
_WARM_SECONDS = 3.0
_CALL_SAMPLES = 3


@dataclass(frozen=True)
class Settings:
    build: Path
    options: Sequence[str]
    # Divides the sizes of inputs and the lengths of waits.
    shrink: int
    traces: bool
    files: int
    big_bytes: int


@dataclass(frozen=True)
class _Answer:
    output: list[str]
    tree: dict[str, str]
    verified: str


class Bench:
    """A set of inputs under `scratch`, and the workloads' right answers for it."""

    def __init__(self, scratch: Path, settings: Settings) -> None:
        self.settings = settings
        self.inputs = scratch / f"inputs-{settings.files}"
        trees.make_source(self.inputs, settings.files)
        trees.make_noise(self.inputs / "big", settings.big_bytes)
        self._answers: dict[str, _Answer] = {}
        self._lock = threading.Lock()
        self._call_seconds: dict[float, float] = {}

    @functools.cached_property
    def tenfold(self) -> "Bench":
        return Bench(self.inputs.parent, replace(self.settings, files=10 * self.settings.files))

    def islofs(self, carrier: str, link: Link = Link(), *options: str) -> Islofs:
        return Islofs(self.inputs, link, carrier, self.settings.build,
                      [*self.settings.options, *options])

    def call_seconds(self, latency: float = LATENCY) -> float:
        """The length of a round."""
        if latency not in self._call_seconds:
            with Sandbox(self.inputs, Link(latency)) as site:
                samples = [site.time_one_call() for _ in range(_CALL_SAMPLES)]
            self._call_seconds[latency] = statistics.median(samples)
        return self._call_seconds[latency]

    def answer(self, workload: Workload) -> _Answer:
        """What the workload prints and leaves in a plain directory."""
        with self._lock:
            if workload.name not in self._answers:
                with Site(self.inputs) as site:
                    _set_up(site, workload)
                    output = workload.essence(site.run(workload.script))
                    self._answers[workload.name] = _Answer(
                        output, trees.describe(site.back), site.prepare(workload.verify))
            return self._answers[workload.name]

    def measure(self, site: Site, workload: Workload, limit: float = PATIENCE) -> Timing:
        """Uses up `site`. A failure is a result too, so that the other rows are still run."""
        try:
            with site:
                self.answer(workload)
                _set_up(site, workload)
                time.sleep(workload.pause)
                run = self._warm if workload.is_warm else self._cold
                return run(site, workload, time.time() + limit)
        except BenchError as error:
            return Timing(failure=str(error))

    def _cold(self, site: Site, workload: Workload, deadline: float) -> Timing:
        began = time.time()
        try:
            if workload.times_mount:
                site.start()
            output = site.run(workload.script, deadline - time.time())
            site.settle(deadline - time.time())
        except OutOfTime:
            return Timing(time.time() - began, is_bound=True)
        ended = time.time()
        self._check_tree(site, workload)
        self._check_output(output, workload)
        if (mark := site.scratch / "started").exists():
            began = mark.stat().st_mtime
        return self.account(site, began, ended)

    def _warm(self, site: Site, workload: Workload, deadline: float) -> Timing:
        began = time.time()
        runs: list[float] = []
        while not runs or time.time() < began + _WARM_SECONDS:
            start = time.time()
            try:
                output = site.run(workload.script, deadline - start)
            except OutOfTime:
                return Timing(time.time() - start, is_bound=True)
            runs.append(time.time() - start)
            self._check_output(output, workload)
            site.settle()
        timing = self.account(site, began, time.time(), len(runs))
        timing.seconds, timing.slowest = statistics.median(runs), max(runs)
        self._check_tree(site, workload)
        return timing

    def account(self, site: Site, began: float, ended: float, runs: int = 1) -> Timing:
        made = site.calls(began, ended)
        if self.settings.traces:
            print(calls.trace(made, began), end="")
        by_cli = [call for call in made if not call.is_connection]
        return Timing(
            ended - began, calls=len(by_cli) / runs, in_sequence=calls.in_sequence(by_cli) / runs,
            bytes_up=sum(call.bytes_up for call in made) / runs,
            bytes_down=sum(call.bytes_down for call in made) / runs, memory=site.peak_memory(),
        )

    def _check_output(self, output: str, workload: Workload) -> None:
        require(workload.essence(output) == self.answer(workload).output,
                f"wrong output, which begins {output[:200]!r}")

    def _check_tree(self, site: Site, workload: Workload) -> None:
        answer = self.answer(workload)
        wrong = sorted(trees.describe(site.back).items() ^ answer.tree.items())
        require(not wrong, f"wrong files on the far side, first {wrong[:2]}")
        if workload.verify:
            verified = site.prepare(workload.verify)
            require(verified == answer.verified, f"wrong state on the far side: {verified[:200]!r}")


def _set_up(site: Site, workload: Workload) -> None:
    site.seed(workload.seed)
    if workload.prepare:
        site.prepare(workload.prepare)
    if not workload.times_mount:
        site.mount()
    if workload.warm_up:
        site.warm_up(workload.warm_up)
    if workload.meanwhile:
        site.prepare(workload.meanwhile)
