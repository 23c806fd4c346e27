"""One direction of an SSH connection: bytes leave at the link's rate, and arrive after a delay."""

from __future__ import annotations

import math
import os
import time
from collections import deque

from .home import Home, Switches
from .rate import TURN, Rate

_CHUNK = 1 << 16
# More than SSH's windows let a few channels have on their way, so it limits nothing.
_MOST_HELD = 32 << 20


class Lane:
    """`taken` counts the bytes read from `source`, and `delivered` those written to `sink`."""

    def __init__(self, direction: str, source: int, sink: int) -> None:
        self.direction = direction
        self.source = source
        self.sink = sink
        self.taken = self.delivered = 0
        self.source_ended = False
        # The end has arrived, or the receiver has gone.
        self.is_over = False
        self.is_frozen = False
        self.is_blocked = False
        self._delay = 0.0
        self._rate: Rate | None = None
        self._next_turn = 0.0
        # Each piece with its time of arrival. An empty one is the end.
        self._pieces: deque[tuple[float, memoryview]] = deque()
        os.set_blocking(source, False)
        os.set_blocking(sink, False)

    def configure(self, home: Home, switches: Switches) -> None:
        self._delay = switches.ssh_round_trip / 2
        rate = switches.rate(self.direction)
        self._rate = Rate(home, self.direction, rate) if rate else None

    def takes_at(self) -> float:
        is_full = self.taken - self.delivered >= _MOST_HELD
        return math.inf if self.source_ended or is_full else self._next_turn

    def delivers_at(self) -> float:
        return self._pieces[0][0] if self._pieces and not self.is_frozen else math.inf

    def take(self) -> None:
        try:
            data = os.read(self.source, self._rate.turn_bytes if self._rate else _CHUNK)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        left = self._rate.book(len(data)) if self._rate else time.monotonic()
        self._next_turn = left - TURN
        self._pieces.append((left + self._delay, memoryview(data)))
        self.taken += len(data)
        self.source_ended = not data

    def deliver(self, most: int | None, corrupts: bool) -> bool:
        """Writes some of the first piece, if it is due. Returns whether it wrote."""
        self.is_blocked = False
        if self.delivers_at() > time.monotonic():
            return False
        due, piece = self._pieces[0]
        try:
            part = bytes([piece[0] ^ 1]) if corrupts and piece else piece[:most]
            written = os.write(self.sink, part) if piece else 0
        except BlockingIOError:
            self.is_blocked = True
            return False
        except ConnectionError:
            written = 0
        self.delivered += written
        if not written:
            self.is_over = True
            self._pieces.clear()
        elif written < len(piece):
            self._pieces[0] = due, piece[written:]
        else:
            self._pieces.popleft()
        return bool(written)
