"""The benchmark behind docs/internals/performance.md."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
# The targets hold at these: seconds for a call of the CLI, and for a round trip over SSH.
LATENCY = 0.4
ROUND_TRIP = 0.04
# The limited link, in Mbit/s.
RATE_UP, RATE_DOWN = 20, 100
# Seconds after which what a mount knows has expired, with the default ttl.
EXPIRY = 3.0
MIB = 1 << 20


class BenchError(Exception):
    """A workload failed, or gave a wrong result."""


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise BenchError(problem)
