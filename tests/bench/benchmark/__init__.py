"""The benchmark behind docs/performance.md."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
# The targets hold at this many milliseconds a call.
TARGET_LATENCY = 400
LATENCIES = (TARGET_LATENCY, 100, 2000)


class BenchError(Exception):
    """A workload failed, or gave a wrong result."""
