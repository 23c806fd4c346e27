"""Runs the table's workloads on sshfs and rclone, many at once since they mostly wait."""

import os
import secrets
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import REPOSITORY, BenchError, table
from .measure import Bench
from .results import Results
from .shell import PATIENCE, OutOfTime
from .sites import Site
from .workloads import Workload

ROUND_TRIP_MS = 40
_LINK = REPOSITORY / "tests/bench/sftp-link"
# rclone's default of 5 s would be most of the time of every small write.
_WRITE_BACK = "100ms"
# Long enough for one job to seed and mount before the next wants the processor.
_STAGGER_SECONDS = 0.5


class _Peer(Site):
    name: str

    def __init__(self, inputs: Path) -> None:
        super().__init__(inputs)
        self._make_mountpoint()
        self._processes: list[subprocess.Popen[bytes]] = []

    def _spawn(self, *argv: str | Path) -> "subprocess.Popen[bytes]":
        with open(self.scratch / "log", "ab") as log:
            self._processes.append(subprocess.Popen(
                argv, env=self.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log,
                start_new_session=True,
            ))
        return self._processes[-1]

    def _failure(self) -> BenchError:
        return BenchError(f"{self.name} did not mount: {(self.scratch / 'log').read_text()}")

    def _start_daemon(self, *argv: str | Path) -> None:
        daemon = self._spawn(*argv)
        deadline = time.monotonic() + PATIENCE
        while f" {self.front} " not in Path("/proc/self/mountinfo").read_text():
            if daemon.poll() is not None or time.monotonic() > deadline:
                raise self._failure()
            time.sleep(0.005)

    def close(self) -> None:
        self._detach()
        for process in reversed(self._processes):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


class Sshfs(_Peer):
    """Needs no settling: close() waits for the server."""

    name = "sshfs"

    def mount(self) -> None:
        (self.scratch / "ssh").symlink_to(_LINK)
        self._start_daemon(
            "sshfs", "-f", "-o", f"ssh_command={self.scratch}/ssh {ROUND_TRIP_MS} pipe",
            f"bench:{self.back}", self.front,
        )


class Rclone(_Peer):
    name = "rclone"

    def __init__(self, inputs: Path) -> None:
        super().__init__(inputs)
        self.env["SFTP_LINK_PASSWORD"] = secrets.token_hex()
        self.env["RCLONE_SFTP_PASS"] = self.run(
            'rclone obscure - <<<"$SFTP_LINK_PASSWORD"').strip()
        link = self._spawn(_LINK, str(ROUND_TRIP_MS), "ssh")
        assert link.stdout
        self._port = link.stdout.readline().decode().strip()

    def mount(self) -> None:
        if not self._port:
            raise self._failure()
        self._start_daemon(
            "rclone", "mount", "--vfs-cache-mode=full", f"--vfs-write-back={_WRITE_BACK}",
            f"--cache-dir={self.scratch}/cache", "--sftp-host=127.0.0.1", "--sftp-user=bench",
            f"--sftp-port={self._port}", "--sftp-shell-type=none", "--sftp-disable-hashcheck",
            f":sftp:{self.back}", self.front,
        )

    def _unsent(self) -> list[Path]:
        items = (self.scratch / "cache/vfsMeta").rglob("*")
        return [item for item in items if item.is_file() and _is_dirty(item)]

    def settle(self, limit: float = PATIENCE) -> None:
        """rclone's fsync does not wait for the upload, but its cache marks what it still owes."""
        deadline = time.monotonic() + limit
        while unsent := self._unsent():
            for item in unsent:
                while _is_dirty(item):
                    if time.monotonic() > deadline:
                        raise OutOfTime("rclone is still uploading")
                    time.sleep(0.02)


def _is_dirty(item: Path) -> bool:
    try:
        return b'"Dirty": false' not in item.read_bytes()
    except FileNotFoundError:
        return False


def run(bench: Bench, results: Results, workloads: Sequence[Workload], cap: float) -> None:
    print(f"== peers, each workload for at most {cap:.0f} s", flush=True)
    printing = threading.Lock()
    sites: list[_Peer] = []

    def job(peer: type[_Peer], workload: Workload) -> None:
        sites.append(site := peer(bench.inputs))
        timing = bench.measure(site, workload, cap)
        with printing:
            table.record(results, workload, peer.name, timing)

    jobs = [(peer, workload) for workload in workloads for peer in (Sshfs, Rclone)]
    # These are short or bound by the processor, so company would distort them.
    for peer, workload in jobs:
        if not workload.covers_tree:
            job(peer, workload)
    slow = [(peer, workload) for peer, workload in jobs if workload.covers_tree]
    with ThreadPoolExecutor(len(jobs)) as pool:
        running = []
        try:
            for peer, workload in slow:
                running.append(pool.submit(job, peer, workload))
                time.sleep(_STAGGER_SECONDS)
            for future in running:
                future.result()
        finally:
            # After Ctrl-C, this fails the workloads that the pool would wait for.
            for site in sites:
                site.close()
