"""What was measured, kept in a file so that separate runs add up to one report."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import ClassVar


@dataclass
class Timing:
    """One workload on one site. For a warm workload, `seconds` is the median of its runs."""

    seconds: float = 0
    # The time ran out, so `seconds` is a lower bound.
    is_bound: bool = False
    failure: str = ""
    slowest: float = 0
    call_seconds: float = 0
    calls: int = 0
    in_sequence: int = 0
    bytes_up: int = 0
    bytes_down: int = 0

    @property
    def rounds(self) -> float:
        return self.seconds / self.call_seconds


@dataclass
class Finding:
    """One row of the scale table."""

    FAILED: ClassVar[str] = "failed"

    case: str
    measured: str
    target: str
    is_met: bool


@dataclass
class Results:
    # By workload, then by site: "islofs 400", "islofs ×10", "hand", "sshfs", "rclone", "bindfs".
    timings: dict[str, dict[str, Timing]] = field(default_factory=dict)
    findings: dict[str, list[Finding]] = field(default_factory=dict)
    machine: str = ""

    def timing(self, workload: str, site: str) -> Timing | None:
        return self.timings.get(workload, {}).get(site)

    def add(self, workload: str, site: str, timing: Timing) -> None:
        self.timings.setdefault(workload, {})[site] = timing

    def has_failure(self) -> bool:
        """Of islofs, that is."""
        return any(
            timing.failure or timing.is_bound for sites in self.timings.values()
            for site, timing in sites.items() if site.startswith("islofs")
        ) or any(row.measured == Finding.FAILED for rows in self.findings.values() for row in rows)

    def update(self, newer: "Results") -> None:
        for workload, sites in newer.timings.items():
            self.timings.setdefault(workload, {}).update(sites)
        self.findings.update(newer.findings)
        self.machine = newer.machine or self.machine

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
            {case: [Finding(**row) for row in rows] for case, rows in saved["findings"].items()},
            saved["machine"],
        )
