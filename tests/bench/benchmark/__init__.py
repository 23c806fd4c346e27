"""The benchmark behind docs/performance.md."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
# The targets hold at this many milliseconds a call.
TARGET_LATENCY = 400
LATENCIES = (TARGET_LATENCY, 100, 2000)
# Seconds after which what a mount knows has expired, with the default ttl.
EXPIRY = 2.5


class BenchError(Exception):
    """A workload failed, or gave a wrong result."""
