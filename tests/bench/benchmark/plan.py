"""The sites by name, and the timed rows that a full run takes on each."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from .measure import Bench
from .peers import Rclone, Sshfs
from .sites import Bindfs, Link, Sandbox, Site
from .workloads import COLD, EDIT, SIDE_BY_SIDE, WARM, WORKLOADS, Workload


@dataclass(frozen=True)
class Place:
    """How to make a site. `kind` is a carrier of islofs, a peer, "hand" or "bindfs"."""

    name: str
    kind: str
    rows: Collection[str]
    link: Link = Link()
    is_tenfold: bool = False

    @property
    def is_islofs(self) -> bool:
        return self.kind in ("cli", "ssh")

    @property
    def is_peer(self) -> bool:
        return self.kind in ("sshfs", "rclone")

    def site(self, bench: Bench) -> Site:
        if self.is_islofs:
            return bench.islofs(self.kind, self.link)
        if self.kind == "bindfs":
            return Bindfs(bench.inputs)
        kinds: dict[str, Callable[..., Site]] = {"sshfs": Sshfs, "rclone": Rclone, "hand": Sandbox}
        return kinds[self.kind](bench.inputs, self.link)


@dataclass(frozen=True)
class Job:
    workload: Workload
    place: Place

    @property
    def only_waits(self) -> bool:
        """It is long and leaves the processor idle, so others of its kind may run beside it."""
        link = self.place.link
        return (self.place.is_peer and self.workload.covers_tree
                or link.is_limited and self.workload.uses_big_file or link.latency > 1)


def _names(*workloads: Workload) -> list[str]:
    return [workload.name for workload in workloads]


_LIMITED = Link(is_limited=True)
_ALL = _names(*(workload for workload in WORKLOADS if workload != EDIT))
# The side-by-side rows cover what these leave out.
_PEER_ROWS = set(_names(*SIDE_BY_SIDE, *COLD, *WARM)) - {"cat", "fsync", "vim", "warm-git"}
_LIMITED_ROWS = _names(*SIDE_BY_SIDE, EDIT)
_LATENCY_ROWS = ("cat-later", "fsync-later", "mount", "grep", "rsync")
# A site comes after those that it is held against.
PLACES = {place.name: place for place in (
    Place("bindfs", "bindfs", _names(*WARM)),
    Place("sshfs", "sshfs", _PEER_ROWS),
    Place("rclone", "rclone", _PEER_ROWS),
    Place("hand", "hand", _ALL),
    Place("cli", "cli", _ALL),
    Place("ssh", "ssh", _ALL),
    Place("sshfs-limited", "sshfs", _LIMITED_ROWS, _LIMITED),
    Place("cli-limited", "cli", [*_LIMITED_ROWS, "grep", "rsync"], _LIMITED),
    Place("ssh-limited", "ssh", [*_LIMITED_ROWS, "grep", "rsync"], _LIMITED),
    Place("cli-100ms", "cli", _LATENCY_ROWS, Link(0.1)),
    Place("cli-2s", "cli", _LATENCY_ROWS, Link(2)),
    Place("cli-tenfold", "cli", ("mount", "find", "grep", "rsync", "cat-later"), is_tenfold=True),
)}


def jobs(rows: Collection[str] | None, sites: Collection[str] | None) -> list[Job]:
    """None stands for all that a full run has."""
    return [
        Job(workload, place) for workload in WORKLOADS for place in PLACES.values()
        if (rows is None or workload.name in rows) and (sites is None or place.name in sites)
        and (workload.name in place.rows or (rows and sites))
        and (workload.by_hand or place.kind != "hand")
    ]
