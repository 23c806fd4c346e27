"""The timed rows: what each runs, on what, and its targets."""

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
    """`script` runs in the mount. By creating $SCRATCH/started it restarts the clock.

    Before it come `seed`, `prepare` on the far side, the mount, `warm_up` in the mount,
    `meanwhile` on the far side, and `pause`. After it, `verify` runs on the far side.
    """

    name: str
    title: str
    script: str
    # The most rounds by the CLI.
    target: float = math.inf
    by_hand: str = ""
    # The most time over SSH, as a share of that of sshfs.
    share: float = 0
    # The most bytes sent on the limited link.
    most_sent: int = 0
    seed: tuple[str, ...] = ("src",)
    prepare: str = ""
    warm_up: str = ""
    meanwhile: str = ""
    pause: float = 0
    verify: str = ""
    essence: Callable[[str], list[str]] = _sorted_lines
    times_mount: bool = False
    # It is run again and again, and held against bindfs.
    is_warm: bool = False
    # Its cost grows with the number of files.
    covers_tree: bool = False
    uses_big_file: bool = False


_USE = "islo --output json use box --no-config --"
_REPOSITORY = """
git init -q -b main
git config user.name bench
git config user.email bench@example.invalid
git config gc.auto 0
git add .
git commit -qm seed
"""
_CHANGES = f"""
echo changed >>{SAMPLE}
echo new >src/untracked
"""
_BRANCHES = """
change() { echo "$1" >>"src/pkg00/mod0/file0000$1.c"; git commit -qam "change $1"; }
change 1
git checkout -qb topic HEAD^
change 2
change 3
"""
_HISTORY = "git fsck --no-dangling; git log --format='%s %T'; git status --short --branch"
_STATUS = "git status --short"
_SEND_TREE = f"""
tar -C "$INPUTS" -cf - src | gzip -1 >tree.tgz
islo cp tree.tgz box:/tmp/tree.tgz >&2
{_USE} tar -xzf /tmp/tree.tgz
"""
_STAMPS = r"find src -type f -printf '%p %s %Ts\n'"
# By default vim makes no backup under /tmp, and so saves there in a simpler way.
_VIM = "vim --clean --not-a-term -c 'set backupskip=' -c 'normal Oedited' >/dev/null"
_SAVE = f"""{_VIM} -c 'call writefile([], $SCRATCH . "/started")' -c write -c quit"""
# As an editor saves: the whole file anew, in which the second half has moved.
_INSERT = """
{ head -c $(($(stat -c %s big) / 2)); echo edited; cat; } <big >big.new
mv big.new big
"""

_FIND = Workload("find", "Cold `find -ls`", "find src -ls", 2, f"{_USE} find src -ls",
                 essence=_listed_files, covers_tree=True)
_GREP = Workload("grep", "Cold `grep -r`", "grep -r TODO src", 4, f"{_USE} grep -r TODO src",
                 covers_tree=True)
_GIT = Workload("git", "Cold `git status`", _STATUS, 16, f"{_USE} {_STATUS}",
                prepare=_REPOSITORY + _CHANGES, covers_tree=True)
_FSYNC = Workload("fsync", "Write one file and fsync",
                  f'dd if="$INPUTS/{SAMPLE}" of=src/new.c bs=64K conv=fsync status=none', 2,
                  f'islo cp "$INPUTS/{SAMPLE}" box:/workspace/src/new.c >&2')
_CAT = Workload("cat", "Read one small cold file", f"cat {SAMPLE}", 2.5, f"{_USE} cat {SAMPLE}")
_READ_BIG = 'cmp big "$INPUTS/big"'


def _warm(cold: Workload, name: str, title: str) -> Workload:
    return replace(cold, name=name, title=title, target=math.inf, by_hand="", is_warm=True,
                   warm_up=cold.script)


SIDE_BY_SIDE = (
    Workload("cat-later", "Read one small file", _CAT.script, share=0.75, pause=EXPIRY),
    Workload("fsync-later", "Write and fsync", _FSYNC.script, share=0.75, pause=EXPIRY),
    Workload("vim-later", "vim: open, edit, save, quit", f"{_VIM} -c write -c quit {SAMPLE}",
             share=0.5, pause=EXPIRY),
    Workload("git-later", "Warm `git status`, after a pause", _STATUS, share=0.1, pause=EXPIRY,
             prepare=_GIT.prepare, warm_up=_STATUS),
    Workload("write-big", "Write 64 MiB", 'cp "$INPUTS/big" .', 4,
             'islo cp "$INPUTS/big" box:/workspace/big >&2', share=1, pause=EXPIRY, seed=(),
             uses_big_file=True),
    Workload("read-big", "Read 64 MiB", _READ_BIG, 4,
             'islo cp box:/workspace/big copy >&2; cmp copy "$INPUTS/big"', share=0.5,
             pause=EXPIRY, seed=("big",), uses_big_file=True),
)
COLD = (
    Workload("mount", "Mount until usable", "ls", 3, f"{_USE} ls", times_mount=True),
    _FIND,
    replace(_FIND, name="find-later", title="`find -ls`, after a pause", target=math.inf,
            by_hand="", pause=EXPIRY),
    _GREP,
    _GIT,
    Workload("rsync", "`rsync -a` in", 'rsync -a "$INPUTS/src" .', 4, _SEND_TREE, seed=(),
             covers_tree=True),
    Workload("cp", "`cp -a` in", 'cp -a "$INPUTS/src" .', 4, _SEND_TREE, seed=(),
             covers_tree=True),
    Workload("rsync-again", "`rsync -a`, nothing to do", 'rsync -a "$INPUTS/src" .', 3,
             f'{_USE} {_STAMPS} | sort | cmp - <(cd "$INPUTS"; {_STAMPS} | sort)',
             covers_tree=True),
    Workload("rm", "`rm -r`", "rm -r src", 4, f"{_USE} rm -r src", covers_tree=True),
    _FSYNC,
    Workload("vim", "vim `:w`", f"{_SAVE} {SAMPLE}", 4,
             f'cp "$INPUTS/{SAMPLE}" copy; {_SAVE} copy; islo cp copy box:/workspace/{SAMPLE} >&2'),
    _CAT,
)
_WARM_GIT = _warm(_GIT, "warm-git", "Warm `git status`")
WARM = (_warm(_FIND, "warm-find", "Warm `find -ls`"), _warm(_GREP, "warm-grep", "Warm `grep -r`"),
        _WARM_GIT)
GIT = (
    _WARM_GIT,
    Workload("git-commit", "`git commit -a` of one file", "git commit -qam edit", 4,
             prepare=_GIT.prepare, warm_up=_STATUS, verify=_HISTORY),
    Workload("git-rebase", "`git rebase` of two commits", "git rebase -q main", 25,
             prepare=_REPOSITORY + _BRANCHES, warm_up=_STATUS, verify=_HISTORY),
    Workload("git-behind", "`git status` after a commit in the sandbox", _STATUS, 4,
             prepare=_GIT.prepare, warm_up=_STATUS, meanwhile="git commit -qam edit", pause=EXPIRY,
             verify=_HISTORY),
)
EDIT = Workload("edit-big", "Save 64 MiB with one line added", _INSERT, most_sent=1_000_000,
                seed=("big",), warm_up=_READ_BIG, uses_big_file=True)
WORKLOADS = tuple(dict.fromkeys((*SIDE_BY_SIDE, *COLD, *WARM, *GIT, EDIT)))
