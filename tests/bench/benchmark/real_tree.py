"""Copies a real source tree in, changes its modes and removes it, beside plain rsync over SSH."""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from . import MIB, require, trees
from .results import Finding
from .sites import Link, Sandbox
from .trial import Trial
from .verdict import memory, seconds

FILES = 20_000
# The sources of Go and the headers of Boost, from the packages golang-src and libboost-dev.
_SOURCES = ("share/go-*", "include/boost")
_COPY_FACTOR = 2.5


def make_tree(root: Path, count: int) -> int:
    """Copies the first `count` regular files of the sources. Returns their size in bytes."""
    found = [path for pattern in _SOURCES for top in sorted(Path("/usr").glob(pattern))
             for path in sorted(top.rglob("*")) if path.is_file() and not path.is_symlink()]
    require(len(found) >= count, f"the source packages hold only {len(found)} files")
    for path in found[:count]:
        copy = root / path.relative_to("/usr")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
        os.utime(copy, (trees.SEED_TIME, trees.SEED_TIME))
    return sum(path.stat().st_size for path in found[:count])


def _time_plain_rsync(trial: Trial) -> float:
    with Sandbox(trial.bench.inputs, Link()) as site:
        began = time.monotonic()
        site.run('rsync -az --no-owner --no-group "$INPUTS/real" box.islo:/workspace')
        return time.monotonic() - began


def bulk(trial: Trial) -> Iterator[Finding]:
    source, count = trial.bench.inputs / "real", FILES // trial.shrink
    size = make_tree(source, count)
    plain = _time_plain_rsync(trial)
    yield Finding(f"`rsync -az` of {count:,} real files, {size / MIB:.0f} MiB, without islofs",
                  seconds(plain))
    with trial.site() as site:
        site.mount()

        def run(name: str, script: str, factor: float) -> Finding:
            timing = trial.timed(site, f'{script}; islofs --sync "$PWD"')[1]
            return Finding(f"`{name}` of that tree",
                           f"{seconds(timing.seconds)} ({timing.seconds / plain:.1f} ×);"
                           f" {memory(timing.memory)} resident at most",
                           f"{factor:g} × plain rsync", timing.seconds <= factor * plain)

        yield run("rsync -a", 'rsync -a "$INPUTS/real" .', _COPY_FACTOR)
        require(trees.describe(site.back / "real") == trees.describe(source), "wrong files")
        yield run("chmod -R", "chmod -R g+w real", 1)
        require(all(path.stat().st_mode & 0o020 for path in site.back.rglob("*")), "wrong modes")
        yield run("rm -r", "rm -r real", 1)
        require(not os.listdir(site.back), "files are left")
