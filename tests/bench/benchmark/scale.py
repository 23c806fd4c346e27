"""The cases that show whether cost follows the work or the size of the sandbox."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from . import EXPIRY, MIB, require, trees
from .results import Finding, Timing
from .sites import Islofs
from .trial import Trial
from .verdict import memory, seconds, size

_MOST_MEMORY_MIB = 52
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


def _walk(trial: Trial, site: Islofs, script: str, entries: int) -> Timing:
    output, timing = trial.timed(site, f"{script} | wc -l")
    require(int(output) == entries, f"the walk showed {int(output)} of {entries} entries")
    return timing


def _poll(site: Islofs, name: str, interval: float, duration: float) -> None:
    """Does what an editor does to notice changes to an open file."""
    with open(site.front / name, "rb"):
        for _ in range(round(duration / interval)):
            time.sleep(interval)
            os.stat(site.front / name)


def resident(trial: Trial) -> Iterator[Finding]:
    half = 50_000 // trial.shrink
    with trial.site() as site:
        trees.make_empty_files(site.back / "wide", half)
        entries = 1 + half + trees.make_empty_tree(site.back / "tree", half, _FOLDER_ENTRIES)
        site.mount()
        timing = _walk(trial, site, "find . -mindepth 1 -ls", entries)
        yield Finding(
            f"`find -ls` of {2 * half:,} entries, {half:,} in one directory",
            f"{memory(timing.memory)} resident at most; {seconds(timing.seconds)}",
            f"{_MOST_MEMORY_MIB} MiB", round(timing.memory / MIB) <= _MOST_MEMORY_MIB,
        )
        # What a request names cannot be seen inside SSH.
        if trial.carrier != "cli":
            return

        began, duration = time.time(), trial.wait(20)
        _poll(site, "tree/d0/d0/file-00000", 1, duration)
        late = [call for call in site.calls(time.time() - 2 * EXPIRY, time.time())
                if call.directories]
        trial.bench.account(site, began, time.time())
        require(bool(late) or site.status()["lease"]["active"],
                "the editor's file was not revalidated, and no lease covers it")
        checked, folders = late[-1].directories if late else 0, half // _FOLDER_ENTRIES
        yield Finding(
            f"Revalidation for one open file, {duration:.0f} s after that walk",
            f"{checked:,} of about {folders:,} directories a call",
            "at most the 4 on its path", checked <= 4,
        )


def million(trial: Trial) -> Iterator[Finding]:
    count = 1_000_000 // trial.shrink
    with trial.site() as site:
        entries = trees.make_empty_tree(site.back, count, 10 * _FOLDER_ENTRIES) - 1
        names = sorted(os.listdir(site.back))

        def list_root(when: str) -> Finding:
            time.sleep(EXPIRY)
            output, timing = trial.timed(site, "ls")
            require(sorted(output.split()) == names, "wrong listing of the root")
            return Finding(f"`ls` of the root of {count:,} entries, {when}",
                           f"{timing.rounds:.1f} rounds", f"{_LS_ROUNDS} rounds",
                           timing.rounds <= _LS_ROUNDS)

        site.mount()
        yield list_root("once the ttl has passed")
        with ThreadPoolExecutor() as pool:
            walk = pool.submit(_walk, trial, site, "find . -mindepth 1", entries)
            samples = [site.status()["cache"]]
            while not walk.done():
                time.sleep(0.5)
                samples.append(site.status()["cache"])
        most = max(sample["attribute_bytes"] for sample in samples)
        cap = samples[0]["attribute_bytes_limit"]
        yield Finding(
            f"`find` of {count:,} entries",
            f"{most / MIB:.1f} MiB of attributes and {site.peak_memory() / MIB:.0f} MiB resident"
            f" at most; {seconds(walk.result().seconds)}",
            f"{cap / MIB:.0f} MiB of attributes", most <= cap,
        )
        yield list_root("after that walk")


def huge_file(trial: Trial) -> Iterator[Finding]:
    length = 20 * 10**9
    with trial.site() as site:
        # Its end is noise, so that compression cannot hide what is moved.
        site.prepare(f"truncate -s {length - 8 * MIB} huge; head -c 8M /dev/urandom >>huge")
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
            timing = trial.timed(site, script)[1]
            site.unmount()
            with open(huge, "rb") as file:
                is_right = os.pread(file.fileno(), 1008, length - 1000) == end + added
            require(is_right and (site.scratch / "tail").read_bytes() == end, f"wrong: {script}")
            moved = timing.bytes_up + timing.bytes_down
            yield Finding(f"{title} a 20 GB file",
                          f"{size(moved)} moved; {timing.rounds:.1f} rounds",
                          size(_MOST_MOVED), moved <= _MOST_MOVED)
        info = huge.stat()
        require(info.st_size == length + 5 + (10 << 30), "wrong size after truncate")
        require(info.st_blocks * 512 < 16 * MIB, "the file is no longer sparse")


def one_open(trial: Trial) -> Iterator[Finding]:
    file_bytes, per_folder, folders = 250_000, 100, 200 // trial.shrink
    with trial.site("linger=0") as site:
        for folder in range(folders):
            trees.make_empty_files(site.back / f"d{folder}", per_folder, file_bytes)
        # Its neighbours are noise, so that compression cannot hide what is moved.
        for path in (site.back / "d0").iterdir():
            path.write_bytes(os.urandom(file_bytes))
        began = time.time()
        site.mount()
        site.run(f"cmp d0/file-00000 {site.back}/d0/file-00000")
        time.sleep(EXPIRY)
        moved = trial.bench.account(site, began, time.time()).bytes_down
        yield Finding(
            f"Mount a {size(file_bytes * per_folder * folders)} tree, and read one file",
            f"{size(moved)} downloaded", size(_MOST_FOR_ONE_OPEN), moved <= _MOST_FOR_ONE_OPEN,
        )


def _save_during(trial: Trial, site: Islofs, title: str, load: str) -> Finding:
    def run_load() -> None:
        try:
            # One shell stands for the other terminal, which stays open until all has arrived.
            site.run(f'until [[ -e $SCRATCH/started ]]; do sleep 0.02; done\n{load}\n'
                     'islofs --sync "$PWD"')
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
    trial.bench.account(site, began, time.time())
    times = [float(word) for word in (site.scratch / "times").read_text().split()]
    worst = max(times) / trial.bench.call_seconds()
    return Finding(f"vim `:w` during {title}", f"{worst:.1f} rounds, the slowest of {len(times)}",
                   f"{_SAVE_ROUNDS} rounds", worst <= _SAVE_ROUNDS)


def busy_save(trial: Trial) -> Iterator[Finding]:
    bench = trial.bench.tenfold
    files, big = bench.settings.files, bench.settings.big_bytes
    with bench.islofs(trial.carrier) as site:
        site.seed(["src"])
        finding = _save_during(
            trial, site, f"a search of {files:,} files by 8 processes",
            f"find src -name '*.c' ! -path '{os.path.dirname(trees.SAMPLE)}/*' -print0 |"
            ' xargs -0 -P 8 -n 100 grep -l TODO >"$SCRATCH/found"',
        )
        found = len((site.scratch / "found").read_text().split())
        require(found == files - trees.FILES_PER_FOLDER, f"the search found {found} files")
        yield finding
    with bench.islofs(trial.carrier) as site:
        site.seed(["src"])
        finding = _save_during(trial, site, f"`cp -a` of {files:,} files and {big // MIB} MiB",
                               'cp -a "$INPUTS" copy')
        require(trees.describe(site.back / "copy") == trees.describe(bench.inputs), "wrong copy")
        yield finding


def call_rate(trial: Trial) -> Iterator[Finding]:
    duration = trial.wait(30)

    def calls_a_minute(interval: float | None) -> float:
        with trial.site() if interval else trial.site("linger=3") as site:
            site.seed(["src"])
            site.mount()
            site.run(f"cat {trees.SAMPLE}")
            time.sleep(EXPIRY if interval else 2 * EXPIRY)
            began = time.time()
            if interval:
                _poll(site, trees.SAMPLE, interval, duration)
            else:
                time.sleep(duration)
            timing = trial.bench.account(site, began, time.time())
            return timing.calls * 60 / timing.seconds

    intervals = (1, 5)
    with ThreadPoolExecutor() as pool:
        idle, *polling = pool.map(calls_a_minute, (None, *intervals))
    yield Finding("An idle mount, after `linger`", f"{idle:.0f} CLI calls a minute", "none",
                  idle == 0)
    for interval, rate in zip(intervals, polling):
        yield Finding(f"An editor that polls its file every {interval} s",
                      f"{rate:.0f} CLI calls a minute")
