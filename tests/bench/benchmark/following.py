"""The cases of a mount that follows its sandbox: events, and a cache that outlasts the mount."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from . import require, trees
from .results import Finding
from .trial import Trial
from .verdict import seconds, size

_WATCHER = Path(__file__).parent.parent / "watcher"
_FOLDERS = 1000
_FOLDER_ENTRIES = 10
_CHANGES = 5
_EVENT_PATIENCE = 5


def events(trial: Trial) -> Iterator[Finding]:
    folders = _FOLDERS // trial.shrink
    most, target = 0.5, "0.5 s"
    if trial.carrier == "cli":
        most, target = 1 + trial.bench.call_seconds(), "1 s and a call"
    with trial.site() as site:
        trees.make_empty_tree(site.back, folders * _FOLDER_ENTRIES, _FOLDER_ENTRIES)
        site.mount()
        output = trial.timed(site, f"find . >/dev/null; '{_WATCHER}' '{site.back}' {_CHANGES}"
                             f" {_EVENT_PATIENCE}")[0]
    delays = [float(word) for word in output.split()]
    case = f"From a change to its inotify event, with {folders:,} watched folders"
    if len(delays) < _CHANGES:
        yield Finding(case, f"no event within {_EVENT_PATIENCE} s", target, False)
    else:
        yield Finding(case, f"{seconds(statistics.median(delays))}; slowest {seconds(max(delays))}",
                      target, max(delays) <= most)


def remount(trial: Trial) -> Iterator[Finding]:
    with trial.site() as site:
        site.seed(["src"])

        def downloaded(script: str) -> float:
            """By a new mount that runs the script."""
            expected = site.prepare(f"{script} | sort")
            began = time.time()
            site.mount()
            require(site.run(f"{script} | sort") == expected, f"wrong output of `{script}`")
            total = trial.bench.account(site, began, time.time()).bytes_down
            site.unmount()
            return total

        listing, first, second = map(downloaded, ("find src", *["grep -r TODO src"] * 2))
    # The link shows only a total, and the listing may be revalidated once during the search.
    yield Finding(
        f"A second `grep -r` of {trial.bench.settings.files:,} files, after a remount",
        f"{size(max(second - listing, 0))} downloaded beyond the {size(listing)} of a listing;"
        f" the first took {size(max(first - listing, 0))}",
        "no file bytes", second <= 2 * listing,
    )
