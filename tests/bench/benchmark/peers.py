"""sshfs and rclone, as sites. They reach the sshd that the stream of islofs does."""

import contextlib
import os
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

from . import BenchError
from .shell import PATIENCE, OutOfTime
from .sites import Link, Sandbox

# rclone's default of 5 s would be most of the time of every small write.
_WRITE_BACK = "100ms"


class _Peer(Sandbox):
    name: str

    def __init__(self, inputs: Path, link: Link) -> None:
        super().__init__(inputs, link)
        self._make_mountpoint()
        self._processes: list[subprocess.Popen[bytes]] = []

    def warm_up(self, script: str) -> None:
        """Without the link's delay, at which one pass over the tree takes minutes."""
        self._switch({})
        super().warm_up(script)
        self._switch(self.link.switches())

    def _spawn(self, *argv: str | Path,
               stream: int = subprocess.DEVNULL) -> "subprocess.Popen[bytes]":
        with open(self.scratch / "log", "ab") as log:
            process = subprocess.Popen(argv, env=self.env, stdin=stream, stdout=stream, stderr=log,
                                       start_new_session=True)
        self._processes.append(process)
        return process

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
        super().close()


class Sshfs(_Peer):
    """Needs no settling: close() waits for the server."""

    name = "sshfs"

    def start(self) -> None:
        # Without idmap the files would be another user's, and git refuses such a repository.
        self._start_daemon("sshfs", "-f", "-o", "idmap=user", "box.islo:/workspace", self.front)


class Rclone(_Peer):
    """It has an SSH client of its own and runs no proxy, so a loopback port stands for that."""

    name = "rclone"

    def __init__(self, inputs: Path, link: Link) -> None:
        super().__init__(inputs, link)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._accepter = threading.Thread(target=self._accept, daemon=True)
        self._accepter.start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                with self._listener.accept()[0] as connection:
                    self._spawn("islo", "ssh", "--proxy", "box.islo", stream=connection.fileno())

    def start(self) -> None:
        self._start_daemon(
            "rclone", "mount", "--vfs-cache-mode=full", f"--vfs-write-back={_WRITE_BACK}",
            f"--cache-dir={self.scratch}/cache", "--sftp-host=127.0.0.1", "--sftp-user=islo",
            f"--sftp-port={self._listener.getsockname()[1]}",
            f"--sftp-key-file={self._home}/ssh/key",
            f"--sftp-pubkey-file={self._home}/ssh/key-cert.pub",
            "--sftp-shell-type=none", "--sftp-disable-hashcheck", ":sftp:/workspace", self.front,
        )

    def close(self) -> None:
        with self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._accepter.join()
        super().close()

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
