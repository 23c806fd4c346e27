"""Runs the timed rows on their sites, and keeps and prints each timing."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from . import shell, verdict
from .measure import Bench
from .plan import Job
from .results import Results, Timing

# Long enough for one job to seed and mount before the next wants the processor.
_STAGGER_SECONDS = 1.0


class Table:
    def __init__(self, bench: Bench, results: Results, repetitions: int, peer_cap: float) -> None:
        # Of islofs, that is.
        self.has_failure = False
        self._bench = bench
        self._results = results
        self._repetitions = repetitions
        self._peer_cap = peer_cap
        self._recording = threading.Lock()

    def run(self, jobs: Sequence[Job]) -> None:
        # These want a quiet machine.
        for job in jobs:
            self._round(job)
        for job in jobs:
            if not job.only_waits:
                self._run(job)
        waiting = [job for job in jobs if job.only_waits]
        with ThreadPoolExecutor(len(waiting) or 1) as pool:
            try:
                running = []
                for job in waiting:
                    running.append(pool.submit(self._run, job))
                    time.sleep(_STAGGER_SECONDS)
                for future in running:
                    future.result()
            except BaseException:
                shell.stop()
                raise

    def _round(self, job: Job) -> float:
        has_rounds = job.place.is_islofs or job.place.kind == "hand"
        return self._bench.call_seconds(job.place.link.latency) if has_rounds else 0

    def _run(self, job: Job) -> None:
        workload, place = job.workload, job.place
        bench = self._bench.tenfold if place.is_tenfold else self._bench
        bench.answer(workload)
        if place.kind == "hand":
            workload = replace(workload, script=workload.by_hand, pause=0)
        limit = self._peer_cap if place.is_peer else shell.PATIENCE
        timings = []
        for _ in range(self._repetitions):
            timings.append(bench.measure(place.site(bench), workload, limit))
            if not verdict.is_usable(timings[-1]):
                timings = timings[-1:]
                break
        if shell.is_stopped():
            return
        timings.sort(key=lambda timing: timing.seconds)
        with self._recording:
            self._record(job, replace(timings[len(timings) // 2], call_seconds=self._round(job)))
            if len(timings) > 1:
                print("    of", ", ".join(map(verdict.duration, timings)), flush=True)

    def _record(self, job: Job, timing: Timing) -> None:
        workload, place = job.workload, job.place
        self._results.add(workload.name, place.name, timing)
        self.has_failure |= place.is_islofs and not verdict.is_usable(timing)
        notes = timing.failure.splitlines()[:None if place.is_islofs else 1]
        peer = "sshfs-limited" if place.link.is_limited else "sshfs"
        if place.is_islofs and (share := verdict.ratio(self._results, workload, place.name, peer)):
            notes.append(f"{share:.2f} of sshfs")
        if timing.slowest:
            notes.append(f"slowest {verdict.seconds(timing.slowest)}")
        if verdict.is_usable(timing) and place.kind != "bindfs":
            if place.kind in ("cli", "hand"):
                notes.append(f"{timing.rounds:.1f} rounds")
            if not place.is_peer:
                notes.append(f"{verdict.count(timing.calls)} CLI calls"
                             f" ({verdict.count(timing.in_sequence)} in sequence)")
            notes += [f"{verdict.size(timing.bytes_up)} up",
                      f"{verdict.size(timing.bytes_down)} down"]
        words, is_missed = verdict.target(self._results, workload, place.name)
        print(f"{workload.name:<12}{place.name:<14}{verdict.duration(timing):>8}  "
              + ", ".join(notes) + f"  MISSES {words}" * is_missed, flush=True)
