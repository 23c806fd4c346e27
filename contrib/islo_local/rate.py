"""One direction of a link of limited rate, which all calls and SSH connections share."""

from __future__ import annotations

import fcntl
import os
import time

from .home import Home

# Senders take turns of this many seconds, and each books at most one turn ahead.
TURN = 0.004
# A booking further ahead than this was made before the machine restarted.
_STALE = 60


class Rate:
    """The shared state is one number in a file: the moment at which the link is next free."""

    def __init__(self, home: Home, direction: str, bytes_a_second: float) -> None:
        self._path = f"{home.path}/link-{direction}"
        self._bytes_a_second = bytes_a_second
        self.turn_bytes = max(1, int(bytes_a_second * TURN))

    def book(self, size: int) -> float:
        """Returns the time.monotonic() at which the last of these bytes will have left."""
        fd = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o644)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            now = time.monotonic()
            free = int.from_bytes(os.pread(fd, 8, 0), "little") / 1e9
            left = (free if now < free < now + _STALE else now) + size / self._bytes_a_second
            os.pwrite(fd, int(left * 1e9).to_bytes(8, "little"), 0)
            return left
        finally:
            os.close(fd)

    def carry(self, size: int) -> None:
        """Waits for as long as these bytes take."""
        while size:
            turn = min(size, self.turn_bytes)
            size -= turn
            time.sleep(max(0, self.book(turn) - (TURN if size else 0) - time.monotonic()))
