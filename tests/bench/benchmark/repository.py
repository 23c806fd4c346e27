"""Everyday commands in a real repository, cold and after a pause, beside the local disk."""

import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from . import MIB, ROUND_TRIP, real_tree, require
from .peers import Sshfs
from .results import Finding
from .shell import PATIENCE, OutOfTime, bash
from .sites import Islofs, Link, Site
from .trial import Trial
from .verdict import memory, seconds

_SAMPLES = 3
_COMMIT = """git init -q; git add -A
    git -c user.name=bench -c user.email=bench@example.com -c gc.auto=0 commit -qm tree
    git gc -q"""
_SETTLE = "git status >/dev/null; sleep 1; git status >/dev/null"
_STATUS = "git status --short"
_SEARCH = "rg -c deadline . | sort | cksum"
_FIND = "find . -name .git -prune -o -print | wc -l"
_FIRST_STATUS_SECONDS = {"ssh": 1.5, "cli": 3}
_MOST_MEMORY_MIB = 90
_MOST_CORE_SHARE = 0.01
_MOST_CALLS = 8
_SSHFS_SECONDS = 60


def _make_repository(trial: Trial) -> Path:
    root = trial.bench.inputs / "repository"
    if not root.exists():
        real_tree.make_tree(root, real_tree.FILES // trial.shrink)
        with Site(trial.bench.inputs) as site:
            bash(f"{_COMMIT}; {_SETTLE}", root, site.env)
    return root


def _timed(site: Site, folder: Path, script: str, limit: float = PATIENCE) -> tuple[str, float]:
    """Leaves out the start of the shell."""
    output = bash(f'a=$EPOCHREALTIME; {script}; echo "$a $EPOCHREALTIME"', folder, site.env, limit)
    *lines, times = output.splitlines()
    start, end = map(float, times.split())
    return "\n".join(lines), end - start


def _by_hand(site: Islofs) -> float:
    began = time.monotonic()
    pack = "tar -c --exclude=.git -C /workspace/repository . | gzip -1"
    fetch = (f"ssh -n box.islo '{pack}' >tree.gz" if site.carrier == "ssh" else
             f"islo use box --no-config -- sh -c '{pack} >/tmp/t'; islo cp box:/tmp/t tree.gz")
    bash(f"{fetch}; mkdir tree; tar -xzf tree.gz -C tree", site.scratch, site.env)
    return time.monotonic() - began


def _processor_seconds(pids: list[int]) -> float:
    ticks = 0
    for pid in pids:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
        ticks += int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK")


def _quiet_cost(trial: Trial, site: Islofs, duration: float) -> Iterator[Finding]:
    watchers = bash("pgrep -of '^/var/tmp/islofs-.*/helper add'", site.scratch, site.env)
    sides = [[site.status()["pid"]], [int(pid) for pid in watchers.split()]]
    began, before = time.time(), [_processor_seconds(pids) for pids in sides]
    time.sleep(duration)
    here, there = ((_processor_seconds(pids) - was) / duration for pids, was in zip(sides, before))
    yield Finding("A quiet lease",
                  f"{here:.1%} of a core in the daemon, {there:.1%} in the watcher",
                  "1% each", max(here, there) < _MOST_CORE_SHARE)
    if trial.carrier == "cli":
        rate = trial.bench.account(site, began, time.time()).calls * 60 / duration
        yield Finding("Its calls", f"{rate:.1f} a minute", f"{_MOST_CALLS}", rate <= _MOST_CALLS)


def everyday(trial: Trial) -> Iterator[Finding]:
    local = _make_repository(trial)
    with trial.site() as site:
        site.seed(["repository"])
        site.prepare(f"cd repository; {_SETTLE}")
        by_hand = _by_hand(site)
        site.mount()
        mounted = site.front / "repository"

        def run(script: str) -> float:
            output, taken = _timed(site, mounted, script)
            require(output == _timed(site, local, script)[0], f"wrong output of `{script}`")
            return taken

        def warm(name: str, script: str, factor: float) -> Finding:
            taken = run(script)
            disk = statistics.median(_timed(site, local, script)[1] for _ in range(_SAMPLES))
            return Finding(name, f"{seconds(taken)}, {taken / disk:.1f} × the {seconds(disk)} of"
                           " the local disk", f"{factor:g} × local", taken <= factor * disk)

        taken, most = run(_STATUS), _FIRST_STATUS_SECONDS[trial.carrier]
        yield Finding("The first `git status`", seconds(taken), seconds(most), taken <= most)
        time.sleep(trial.wait(5))
        sample = min(path for path in local.glob("include/*/*") if path.is_file())
        taken = run(f"cksum <{sample.relative_to(local)}")
        if trial.carrier == "ssh":
            yield Finding("One small file that is not cached, after 5 s",
                          f"{seconds(taken)}, {taken / ROUND_TRIP:.1f} round trips",
                          "1.5 round trips", taken <= 1.5 * ROUND_TRIP)
        taken = run(_SEARCH)
        yield Finding("The first `rg`", f"{seconds(taken)}, {taken / by_hand:.1f} × the"
                      f" {seconds(by_hand)} of fetching by hand", "2 × by hand",
                      taken <= 2 * by_hand)
        run(_FIND)
        time.sleep(trial.wait(5))
        yield warm("`find`, after 5 s", _FIND, 2)
        time.sleep(trial.wait(5))
        yield warm("`rg`, after 5 s", _SEARCH, 7)
        yield from _quiet_cost(trial, site, trial.wait(40))
        yield warm("`cat` of a cached file, after 40 s", f"cksum <{sample.relative_to(local)}", 2)
        yield warm("`git status`, after 40 s", _STATUS, 2)
        resident = site.peak_memory()
        yield Finding("The daemon's memory", f"{memory(resident)} resident at most",
                      f"{_MOST_MEMORY_MIB} MiB", resident <= _MOST_MEMORY_MIB * MIB)


def on_sshfs(trial: Trial) -> Iterator[Finding]:
    local = _make_repository(trial)
    with Sshfs(trial.bench.inputs, Link()) as site:
        site.seed(["repository"])
        site.prepare(f"cd repository; {_SETTLE}")
        site.mount()
        for name, script in (("find", _FIND), ("rg", _SEARCH), ("git status", _STATUS)):
            site.warm_up(f"cd repository; {script}")
            pause = 40 if script == _STATUS else 5
            time.sleep(trial.wait(pause))
            try:
                output, taken = _timed(site, site.front / "repository", script, _SSHFS_SECONDS)
                require(output == _timed(site, local, script)[0], f"wrong output of `{script}`")
                measured = seconds(taken)
            except OutOfTime:
                measured = f"over {_SSHFS_SECONDS} s"
            yield Finding(f"`{name}`, after {pause} s", measured)
