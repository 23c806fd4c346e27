"""Times one workload on one site, and checks that it did what it does in a plain directory."""

import statistics
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import BenchError, calls, trees
from .results import Timing
from .shell import PATIENCE, OutOfTime
from .sites import Islofs, Sandbox, Site
from .workloads import Workload

# Warm runs repeat for longer than the default ttl, so that one of them meets an expiry.
_WARM_SECONDS = 3.0
_CALL_SAMPLES = 3


@dataclass(frozen=True)
class Settings:
    build: Path
    options: Sequence[str]
    files: int
    big_bytes: int
    # Seconds between mounting and the workload.
    pause: float
    traces: bool


class Bench:
    """A set of inputs under `scratch`, and the workloads' right answers for it."""

    def __init__(self, scratch: Path, settings: Settings) -> None:
        self.settings = settings
        self.inputs = scratch / f"inputs-{settings.files}"
        trees.make_source(self.inputs, settings.files)
        trees.make_noise(self.inputs / "big", settings.big_bytes)
        self._answers: dict[str, tuple[list[str], dict[str, str]]] = {}
        self._lock = threading.Lock()
        self._call_seconds: dict[int, float] = {}

    def islofs(self, latency_ms: int, *options: str) -> Islofs:
        return Islofs(self.inputs, latency_ms, self.settings.build,
                      [*self.settings.options, *options])

    def call_seconds(self, latency_ms: int) -> float:
        """The length of a round."""
        if latency_ms not in self._call_seconds:
            with Sandbox(self.inputs, latency_ms) as site:
                samples = [site.time_one_call() for _ in range(_CALL_SAMPLES)]
            self._call_seconds[latency_ms] = statistics.median(samples)
            print(f"A round at {latency_ms} ms is {self._call_seconds[latency_ms]:.3f} s")
        return self._call_seconds[latency_ms]

    def answer(self, workload: Workload) -> tuple[list[str], dict[str, str]]:
        """The output and the tree that the workload leaves in a plain directory."""
        with self._lock:
            if workload.name not in self._answers:
                with Site(self.inputs) as site:
                    _set_up(site, workload)
                    output = workload.essence(site.run(workload.script))
                    self._answers[workload.name] = output, trees.describe(site.back)
            return self._answers[workload.name]

    def measure(self, site: Site, workload: Workload, limit: float = PATIENCE) -> Timing:
        """Uses up `site`. A failure is a result too, so that the other rows are still run."""
        try:
            with site:
                self.answer(workload)
                _set_up(site, workload)
                if not workload.times_mount:
                    site.mount()
                    time.sleep(max(self.settings.pause, workload.pause))
                run = self._warm if workload.is_warm else self._cold
                return run(site, workload, time.time() + limit)
        except BenchError as error:
            return Timing(failure=str(error))

    def _cold(self, site: Site, workload: Workload, deadline: float) -> Timing:
        began = time.time()
        try:
            if workload.times_mount:
                site.mount()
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
        try:
            site.run(workload.warm_up, deadline - time.time())
            site.settle(deadline - time.time())
        except OutOfTime:
            return Timing(is_bound=True)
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
        timing = self.account(site, began, time.time())
        timing.seconds, timing.slowest = statistics.median(runs), max(runs)
        self._check_tree(site, workload)
        return timing

    def account(self, site: Site, began: float, ended: float) -> Timing:
        made = site.calls(began, ended)
        if self.settings.traces:
            print(calls.trace(made, began), end="")
        return Timing(
            ended - began, calls=len(made), in_sequence=calls.in_sequence(made),
            bytes_up=sum(call.bytes_up for call in made),
            bytes_down=sum(call.bytes_down for call in made),
        )

    def _check_output(self, output: str, workload: Workload) -> None:
        if workload.essence(output) != self.answer(workload)[0]:
            raise BenchError(f"wrong output, which begins {output[:200]!r}")

    def _check_tree(self, site: Site, workload: Workload) -> None:
        wrong = sorted(trees.describe(site.back).items() ^ self.answer(workload)[1].items())
        if wrong:
            raise BenchError(f"wrong files on the far side, first {wrong[:2]}")


def _set_up(site: Site, workload: Workload) -> None:
    site.seed(workload.seed)
    if workload.prepare:
        site.prepare(workload.prepare)
