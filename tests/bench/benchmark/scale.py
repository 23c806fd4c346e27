"""The cases that show whether cost follows the work or the size of the sandbox."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from . import EXPIRY, TARGET_LATENCY, BenchError, trees
from .measure import Bench
from .results import Finding, Results, Timing
from .sites import Islofs
from .verdict import seconds, size

_MIB = 1 << 20
_MOST_MEMORY = 96 * _MIB
# For a few bytes of a huge file: one window of it, and the commands.
_MOST_MOVED = 1_000_000
_MOST_FOR_ONE_OPEN = 2_000_000
_LS_ROUNDS = 2
_SAVE_ROUNDS = 4
_FOLDER_ENTRIES = 50

# Saves until the load ends, and checks after each save that the sandbox has it.
_SAVER = """
set backupskip=
call writefile([], $SCRATCH . '/started')
sleep 300m
let times = []
while empty(times) || !filereadable($SCRATCH . '/ended')
    normal Oedited
    let start = reltime()
    write
    call add(times, reltimestr(reltime(start)))
    if readfile($SAVED) != getline(1, '$')
        cquit
    endif
    sleep 300m
endwhile
call writefile(times, $SCRATCH . '/times')
quit
"""


@dataclass(frozen=True)
class Scale:
    bench: Bench
    # Inputs with ten times the files. They take a while to make.
    tenfold: Callable[[], Bench]
    # Divides the counts of entries and the lengths of waits.
    shrink: int

    def site(self) -> Islofs:
        return self.bench.islofs(TARGET_LATENCY)

    def timed(self, site: Islofs, script: str) -> tuple[str, Timing]:
        began = time.time()
        output = site.run(script)
        site.settle()
        timing = self.bench.account(site, began, time.time())
        return output, replace(timing, call_seconds=self.bench.call_seconds(TARGET_LATENCY))

    def wait(self, full_seconds: float) -> float:
        return max(full_seconds / self.shrink, 4 * EXPIRY)


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise BenchError(problem)


def _walk(scale: Scale, site: Islofs, script: str, entries: int) -> Timing:
    output, timing = scale.timed(site, f"{script} | wc -l")
    _require(int(output) == entries, f"the walk showed {int(output)} of {entries} entries")
    return timing


def _poll(site: Islofs, name: str, interval: float, duration: float) -> None:
    """Does what an editor does to notice changes to an open file."""
    with open(site.front / name, "rb"):
        for _ in range(round(duration / interval)):
            time.sleep(interval)
            os.stat(site.front / name)


def wide(scale: Scale) -> Iterator[Finding]:
    half = 50_000 // scale.shrink
    with scale.site() as site:
        trees.make_empty_files(site.back / "wide", half)
        entries = 1 + half + trees.make_empty_tree(site.back / "tree", half, _FOLDER_ENTRIES)
        site.mount()
        timing = _walk(scale, site, "find . -mindepth 1 -ls", entries)
        memory = site.peak_memory()
        yield Finding(
            f"`find -ls` of {2 * half:,} entries, {half:,} in one directory",
            f"{memory / _MIB:.0f} MiB resident at most; {seconds(timing.seconds)}",
            f"{_MOST_MEMORY // _MIB} MiB", memory <= _MOST_MEMORY,
        )

        began, duration = time.time(), scale.wait(20)
        _poll(site, "tree/d0/d0/file-00000", 1, duration)
        late = [call for call in site.calls(time.time() - 2 * EXPIRY, time.time())
                if call.directories]
        scale.bench.account(site, began, time.time())
        _require(bool(late), "the editor's file was not revalidated")
        checked, folders = late[-1].directories, half // _FOLDER_ENTRIES
        yield Finding(
            f"Revalidation for one open file, {duration:.0f} s after that walk",
            f"{checked:,} of about {folders:,} directories a call",
            "the 4 on its path", checked <= 4,
        )


def million(scale: Scale) -> Iterator[Finding]:
    count = 1_000_000 // scale.shrink
    with scale.site() as site:
        entries = trees.make_empty_tree(site.back, count, 10 * _FOLDER_ENTRIES) - 1
        names = sorted(os.listdir(site.back))

        def list_root(when: str) -> Finding:
            time.sleep(EXPIRY)
            output, timing = scale.timed(site, "ls")
            _require(sorted(output.split()) == names, "wrong listing of the root")
            return Finding(f"`ls` of the root of {count:,} entries, {when}",
                           f"{timing.rounds:.1f} rounds", f"{_LS_ROUNDS} rounds",
                           timing.rounds <= _LS_ROUNDS)

        site.mount()
        yield list_root("once the ttl has passed")
        with ThreadPoolExecutor() as pool:
            walk = pool.submit(_walk, scale, site, "find . -mindepth 1", entries)
            samples = [site.status()["cache"]]
            while not walk.done():
                time.sleep(0.5)
                samples.append(site.status()["cache"])
        most = max(sample["attribute_bytes"] for sample in samples)
        cap = samples[0]["attribute_bytes_limit"]
        yield Finding(
            f"`find` of {count:,} entries",
            f"{most / _MIB:.1f} MiB of attributes and {site.peak_memory() / _MIB:.0f} MiB resident"
            f" at most; {seconds(walk.result().seconds)}",
            f"{cap / _MIB:.0f} MiB of attributes", most <= cap,
        )
        yield list_root("after that walk")


def huge_file(scale: Scale) -> Iterator[Finding]:
    length = 20 * 10**9
    with scale.site() as site:
        # Its end is noise, so that compression cannot hide what is moved.
        site.prepare(f"truncate -s {length - 8 * _MIB} huge; head -c 8M /dev/urandom >>huge")
        huge = site.back / "huge"
        with open(huge, "rb") as file:
            end = os.pread(file.fileno(), 1000, length - 1000)
        steps = (
            ("`tail -c 1000` of", 'tail -c 1000 huge >"$SCRATCH/tail"', b""),
            ("Append to", "echo more >>huge", b"more\n"),
            ("`truncate -s +10G` of", "truncate -s +10G huge", b"more\n\0\0\0"),
        )
        for title, script, added in steps:
            site.mount()
            timing = scale.timed(site, script)[1]
            site.unmount()
            with open(huge, "rb") as file:
                is_right = os.pread(file.fileno(), 1008, length - 1000) == end + added
            _require(is_right and (site.scratch / "tail").read_bytes() == end, f"wrong: {script}")
            moved = timing.bytes_up + timing.bytes_down
            yield Finding(f"{title} a 20 GB file",
                          f"{size(moved)} moved; {timing.rounds:.1f} rounds",
                          size(_MOST_MOVED), moved <= _MOST_MOVED)
        info = huge.stat()
        _require(info.st_size == length + 5 + (10 << 30), "wrong size after truncate")
        _require(info.st_blocks * 512 < 16 * _MIB, "the file is no longer sparse")


def one_open(scale: Scale) -> Iterator[Finding]:
    file_bytes, per_folder, folders = 250_000, 100, 200 // scale.shrink
    with scale.site() as site:
        for folder in range(folders):
            trees.make_empty_files(site.back / f"d{folder}", per_folder, file_bytes)
        # Its neighbours are noise, so that compression cannot hide what is moved.
        for path in (site.back / "d0").iterdir():
            path.write_bytes(os.urandom(file_bytes))
        began = time.time()
        site.mount()
        site.run(f"cmp d0/file-00000 {site.back}/d0/file-00000")
        time.sleep(EXPIRY)
        moved = scale.bench.account(site, began, time.time()).bytes_down
        yield Finding(
            f"Mount a {size(file_bytes * per_folder * folders)} tree, and read one file",
            f"{size(moved)} downloaded", size(_MOST_FOR_ONE_OPEN), moved <= _MOST_FOR_ONE_OPEN,
        )


def _save_during(scale: Scale, site: Islofs, title: str, load: str) -> Finding:
    def run_load() -> None:
        try:
            site.run(f'until [[ -e $SCRATCH/started ]]; do sleep 0.02; done\n{load}')
            site.settle()
        finally:
            (site.scratch / "ended").touch()

    (site.scratch / "saver.vim").write_text(_SAVER)
    site.env["SAVED"] = str(site.back / trees.SAMPLE)
    site.mount()
    began = time.time()
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(run_load)
        site.run(f'vim --clean --not-a-term -S "$SCRATCH/saver.vim" {trees.SAMPLE}')
        loading.result()
    scale.bench.account(site, began, time.time())
    times = [float(word) for word in (site.scratch / "times").read_text().split()]
    worst = max(times) / scale.bench.call_seconds(TARGET_LATENCY)
    return Finding(f"vim `:w` during {title}", f"{worst:.1f} rounds, the slowest of {len(times)}",
                   f"{_SAVE_ROUNDS} rounds", worst <= _SAVE_ROUNDS)


def busy_save(scale: Scale) -> Iterator[Finding]:
    bench = scale.tenfold()
    files, big = bench.settings.files, bench.settings.big_bytes
    with bench.islofs(TARGET_LATENCY) as site:
        site.seed(["src"])
        finding = _save_during(
            scale, site, f"a search of {files:,} files by 8 processes",
            f"find src -name '*.c' ! -path '{os.path.dirname(trees.SAMPLE)}/*' -print0 |"
            ' xargs -0 -P 8 -n 100 grep -l TODO >"$SCRATCH/found"',
        )
        found = len((site.scratch / "found").read_text().split())
        _require(found == files - trees.FILES_PER_FOLDER, f"the search found {found} files")
        yield finding
    with bench.islofs(TARGET_LATENCY) as site:
        site.seed(["src"])
        finding = _save_during(scale, site, f"`cp -a` of {files:,} files and {big // _MIB} MiB",
                               'cp -a "$INPUTS" copy')
        _require(trees.describe(site.back / "copy") == trees.describe(bench.inputs), "wrong copy")
        yield finding


def call_rate(scale: Scale) -> Iterator[Finding]:
    duration = scale.wait(30)

    def calls_a_minute(interval: float | None) -> float:
        with scale.site() as site:
            site.seed(["src"])
            site.mount()
            site.run(f"cat {trees.SAMPLE}")
            time.sleep(EXPIRY)
            began = time.time()
            if interval:
                _poll(site, trees.SAMPLE, interval, duration)
            else:
                time.sleep(duration)
            return len(site.calls(began, time.time())) * 60 / (time.time() - began)

    intervals = (1, 5)
    with ThreadPoolExecutor() as pool:
        idle, *polling = pool.map(calls_a_minute, (None, *intervals))
    yield Finding("An idle mount", f"{idle:.0f} calls a minute", "none", idle == 0)
    for interval, rate in zip(intervals, polling):
        yield Finding(f"An editor that polls its file every {interval} s",
                      f"{rate:.0f} calls a minute", "", True)


CASES: dict[str, Callable[[Scale], Iterator[Finding]]] = {
    "wide": wide, "million": million, "huge-file": huge_file, "one-open": one_open,
    "busy-save": busy_save, "call-rate": call_rate,
}


def run(scale: Scale, results: Results, name: str) -> None:
    print(f"== {name}", flush=True)
    scale.bench.call_seconds(TARGET_LATENCY)
    findings = results.findings[name] = []

    def record(finding: Finding) -> None:
        findings.append(finding)
        miss = "" if finding.is_met else f"  MISSES {finding.target}"
        print(f"{finding.case}: {finding.measured}{miss}", flush=True)

    try:
        for finding in CASES[name](scale):
            record(finding)
    except (BenchError, OSError) as error:
        print(error)
        record(Finding(name, Finding.FAILED, "", False))
