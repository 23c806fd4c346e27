"""What was measured, kept in a file so that separate runs add up to one report."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Timing:
    """One workload on one site.

    For a warm workload, `seconds` is the median of its runs, and the traffic is their mean.
    """

    seconds: float = 0
    # The time ran out, so `seconds` is a lower bound.
    is_bound: bool = False
    failure: str = ""
    slowest: float = 0
    call_seconds: float = 0
    # Of the CLI. An SSH connection adds only to the bytes.
    calls: float = 0
    in_sequence: float = 0
    bytes_up: float = 0
    bytes_down: float = 0
    memory: int = 0

    @property
    def rounds(self) -> float:
        return self.seconds / self.call_seconds


@dataclass
class Finding:
    """One figure that a case has measured."""

    case: str
    measured: str
    target: str = ""
    is_met: bool = True


@dataclass
class Results:
    # Both by row, then by site.
    timings: dict[str, dict[str, Timing]] = field(default_factory=dict)
    findings: dict[str, dict[str, list[Finding]]] = field(default_factory=dict)
    machine: str = ""

    def timing(self, workload: str, site: str) -> Timing | None:
        return self.timings.get(workload, {}).get(site)

    def add(self, workload: str, site: str, timing: Timing) -> None:
        self.timings.setdefault(workload, {})[site] = timing

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @staticmethod
    def load(path: Path) -> "Results":
        if not path.exists():
            return Results()
        saved = json.loads(path.read_text())
        return Results(
            {workload: {site: Timing(**timing) for site, timing in sites.items()}
             for workload, sites in saved["timings"].items()},
            {case: {site: [Finding(**row) for row in rows] for site, rows in sites.items()}
             for case, sites in saved["findings"].items()},
            saved["machine"],
        )
