"""The rows of the table: what each runs, on what, and its target."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from . import EXPIRY
from .trees import SAMPLE

# A warm run may take this many times as long as on bindfs.
WARM_FACTOR = 1.5


def _sorted_lines(output: str) -> list[str]:
    return sorted(output.splitlines())


def _listed_files(output: str) -> list[str]:
    """Of `find -ls`, what does not depend on the filesystem."""
    rows = [line.split() for line in output.splitlines()]
    return sorted(f"{row[2]} {row[6] if row[2][0] == '-' else ''} {row[-1]}" for row in rows)


@dataclass(frozen=True)
class Workload:
    """`script` runs in the mount. By creating $SCRATCH/started it restarts the clock."""

    name: str
    title: str
    script: str
    # In rounds. For a warm workload, the calls that it may wait for.
    target: float
    by_hand: str = ""
    seed: tuple[str, ...] = ("src",)
    prepare: str = ""
    essence: Callable[[str], list[str]] = _sorted_lines
    times_mount: bool = False
    # Seconds between mounting and the script.
    pause: float = 0
    is_warm: bool = False
    warm_up: str = ""
    # Its cost grows with the number of files.
    covers_tree: bool = True
    uses_big_file: bool = False


_USE = "islo --output json use box --no-config --"
_COMMIT = f"""
git init -q -b main
git add .
git -c user.name=bench -c user.email=bench@example.invalid -c gc.auto=0 commit -qm seed
echo changed >>{SAMPLE}
echo new >src/untracked
"""
_SEND_TREE = f"""
tar -C "$INPUTS" -cf - src | gzip -1 >tree.tgz
islo cp tree.tgz box:/tmp/tree.tgz >&2
{_USE} tar -xzf /tmp/tree.tgz
"""
_STAMPS = r"find src -type f -printf '%p %s %Ts\n'"
# By default vim makes no backup under /tmp, and so saves there in a simpler way.
_VIM = (
    "vim --clean --not-a-term -c 'set backupskip=' -c 'normal Oedited'"
    """ -c 'call writefile([], $SCRATCH . "/started")' -c write -c quit >/dev/null"""
)

_FIND = Workload("find", "Cold `find -ls`", "find src -ls", 2, f"{_USE} find src -ls",
                 essence=_listed_files)
_GREP = Workload("grep", "Cold `grep -r`", "grep -r TODO src", 10, f"{_USE} grep -r TODO src")
_GIT = Workload("git", "Cold `git status`", "git status --short", 16,
                f"{_USE} git status --short", prepare=_COMMIT)
_FSYNC = Workload("fsync", "Write one file and fsync",
                  f'dd if="$INPUTS/{SAMPLE}" of=src/new.c bs=64K conv=fsync status=none', 2,
                  f'islo cp "$INPUTS/{SAMPLE}" box:/workspace/src/new.c >&2', covers_tree=False)
_CAT = Workload("cat", "Read one small cold file", f"cat {SAMPLE}", 2.5, f"{_USE} cat {SAMPLE}",
                covers_tree=False)


def _later(fresh: Workload, title: str) -> Workload:
    """Without the help of the listing that comes with mounting. There is no target."""
    return replace(fresh, name=f"{fresh.name}-later", title=f"Later: {title}", target=math.inf,
                   pause=EXPIRY, by_hand="")


def _warm(cold: Workload, name: str, title: str, waits: int = 0, script: str = "") -> Workload:
    return replace(cold, name=name, title=title, target=waits, script=script or cold.script,
                   by_hand="", is_warm=True, warm_up=cold.script)


WORKLOADS = (
    Workload("mount", "Mount until usable", "ls", 3, f"{_USE} ls", times_mount=True,
             covers_tree=False),
    _FIND,
    _GREP,
    _GIT,
    Workload("rsync", "`rsync -a` in", 'rsync -a "$INPUTS/src" .', 10, _SEND_TREE, seed=()),
    Workload("cp", "`cp -a` in", 'cp -a "$INPUTS/src" .', 10, _SEND_TREE, seed=()),
    Workload("rsync-again", "`rsync -a`, nothing to do", 'rsync -a "$INPUTS/src" .', 3,
             f'{_USE} {_STAMPS} | sort | cmp - <(cd "$INPUTS"; {_STAMPS} | sort)'),
    Workload("rm", "`rm -r`", "rm -r src", 5, f"{_USE} rm -r src"),
    _FSYNC,
    Workload("vim", "vim `:w`", f"{_VIM} {SAMPLE}", 4,
             f'cp "$INPUTS/{SAMPLE}" copy; {_VIM} copy; islo cp copy box:/workspace/{SAMPLE} >&2',
             covers_tree=False),
    _CAT,
    Workload("write-big", "Write 64 MiB", 'cp "$INPUTS/big" .', 10,
             'islo cp "$INPUTS/big" box:/workspace/big >&2', seed=(), covers_tree=False,
             uses_big_file=True),
    Workload("read-big", "Read 64 MiB", 'cmp big "$INPUTS/big"', 10,
             'islo cp box:/workspace/big copy >&2; cmp copy "$INPUTS/big"', seed=("big",),
             covers_tree=False, uses_big_file=True),
    _later(_FIND, "`find -ls`"),
    _later(_FSYNC, "write and fsync"),
    _later(_CAT, "read one file"),
    _warm(_FIND, "warm-find", "Warm `find -ls`"),
    _warm(_GREP, "warm-grep", "Warm `grep -r`"),
    _warm(_GIT, "warm-git", "Warm `git status`", waits=1),
    _warm(_GIT, "warm-git-unlocked", "Warm `git status`, no lock",
          script="git --no-optional-locks status --short"),
)
