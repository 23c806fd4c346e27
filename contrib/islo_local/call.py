"""One call: what it runs under, and the way its reply takes back to the caller."""

from __future__ import annotations

import codecs
import os
import time

from . import CliError
from .faults import Fault
from .home import Home, Switches

STDOUT, STDERR = 1, 2
_REPLY_FAULTS = ("lose_reply", "cut", "corrupt", "endless", "filter", "hang")
NOISE_BEFORE = b"\x1b[33mA new version of islo is available: 0.48.1 \xe2\x86\x92 0.49.0\x1b[0m\n"
_NOISE_AFTER = b"\nRun `islo update` to install it.\n"


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest):]


def detach() -> bool:
    """Forks a process that outlives the CLI and holds none of its streams. True in that one."""
    if os.fork():
        return False
    os.setsid()
    null = os.open(os.devnull, os.O_RDWR)
    for fd in (0, STDOUT, STDERR):
        os.dup2(null, fd)
    return True


class Call:
    def __init__(self, home: Home, switches: Switches, fault: Fault, json: bool) -> None:
        self.home = home
        self.switches = switches
        self.fault = fault
        self.json = json
        self.id = os.urandom(8).hex()
        self.argv: list[str] = []
        # Several rules can strike one SSH connection.
        self.faults: list[Fault] = []
        self.is_transfer = False
        self.bytes_up = 0
        self.bytes_down = 0
        # A fault in the reply needs all of it in hand.
        self._streamed = switches.stream and fault.action not in _REPLY_FAULTS
        self._said = b""
        self._pending = {STDOUT: bytearray(), STDERR: bytearray()}
        self._decoders = {fd: codecs.getincrementaldecoder("utf-8")("replace") for fd in (1, 2)}
        self._started: set[int] = set()

    def carry(self, direction: str, size: int) -> None:
        """Waits while this many bytes cross the link, "up" or "down"."""
        if rate := self.switches.rate(direction):
            from .rate import Rate

            Rate(self.home, direction, rate).carry(size)

    def log_strike(self, fault: Fault) -> None:
        """For an SSH connection, on which a rule may take effect long after it has opened."""
        record = {"id": self.id, "time": time.time(), "fault": fault.action}
        self.home.append("strikes.jsonl", record)

    def output(self, fd: int, data: bytes) -> None:
        """Takes output of the remote command, of which the service keeps only the end."""
        if self._streamed:
            self._send(fd, self._as_text(fd, data, False))
            return
        pending = self._pending[fd]
        pending += data
        del pending[:max(0, len(pending) - self.switches.output_limit)]

    def say(self, text: str) -> None:
        """Takes a message of the CLI's own, which goes ahead of any output."""
        if self._streamed:
            self._send(STDOUT, text.encode())
        else:
            self._said += text.encode()

    def reply(self, status: int) -> None:
        """Delivers all that has not been streamed."""
        stdout = self._said + self._as_text(STDOUT, bytes(self._pending[STDOUT]), True)
        stderr = self._as_text(STDERR, bytes(self._pending[STDERR]), True)
        if self.fault.action == "lose_reply":
            raise CliError(self.fault.message)
        if self.fault.action in ("cut", "corrupt", "filter") and not self.is_transfer:
            stdout = damage(stdout, self.fault)
        self._send(STDOUT, stdout)
        self._send(STDERR, stderr)
        while self.fault.action == "endless":
            self._send(STDOUT, b"A" * 65536)
        if self.switches.noise:
            self._send(STDOUT, _NOISE_AFTER)
            self._send(STDERR, _NOISE_AFTER)
        if status:
            self._send(STDERR, b"\nExit code: %d\n" % status)

    def _as_text(self, fd: int, data: bytes, final: bool) -> bytes:
        text = self._decoders[fd].decode(data, final).encode()
        if self.switches.mangle:
            text = text.translate(None, b"\0\r").replace(b"\n", b"\r\n")
        return text

    def _send(self, fd: int, data: bytes) -> None:
        if self.switches.noise and fd not in self._started:
            self._started.add(fd)
            write_all(fd, NOISE_BEFORE)
        self.carry("down", len(data))
        self.bytes_down += len(data)
        write_all(fd, data)


def damage(data: bytes, fault: Fault) -> bytes:
    """Applies a cut, half, corrupt or filter fault to a reply or to a copied file."""
    if fault.action == "filter":
        import subprocess

        return subprocess.run(fault.program, shell=True, input=data, stdout=subprocess.PIPE).stdout
    place = int(len(data) * fault.fraction)
    if fault.action != "corrupt":
        return data[:place]
    if not data:
        return data
    # A letter, so that base64 stays well formed and only a checksum can tell.
    place = min(place, len(data) - 1)
    return data[:place] + (b"B" if data[place] == ord("A") else b"A") + data[place + 1:]
