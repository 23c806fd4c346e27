"""No acknowledged write of either side is lost, whatever the sandbox, the disk and the journal do.

Each write is a token that occurs nowhere else. A token may go only with a file that was replaced or
removed by someone who had seen it there. The rest must end up in the workspace or in the salvage.
ISLOFS_MODEL_SEEDS and ISLOFS_MODEL_OPERATIONS make a longer run.
"""

import collections
import contextlib
import errno
import itertools
import os
import random
import re
import subprocess
import time

import pytest

from faulting import files, fill, held, journal, small_disk
from model import LINK_FAULTS, OPERATIONS, SEEDS, as_sandbox_user, rename_without_replacing

TOKEN = re.compile(rb"<[ms]\d+>")
FOLDERS = [".", "d", "e"]
NAMES = [f"{folder}/{name}" for folder in FOLDERS for name in "abc"]
# What a program may be told while an opponent is at work.
HONEST_ERRORS = {errno.ENOENT, errno.EACCES, errno.ENOSPC, errno.ESTALE}
DISK = 24 << 20


def tokens_in(data):
    return set(TOKEN.findall(data))


class Writer:
    """Edits the way careful programs do: it reads what it is about to destroy."""

    def __init__(self, game, root, mark):
        self.game, self.root, self.mark = game, root, mark

    def text(self):
        rng = self.game.rng
        token = b"<%s%d>" % (self.mark, next(self.game.numbers))
        size = rng.choices([0, 3000, 200_000, 1_500_000], [60, 30, 4, 1])[0]
        return token, token + b"." * rng.randint(size // 2, size) + b"\n"

    def read(self, name):
        with contextlib.suppress(FileNotFoundError), open(f"{self.root}/{name}", "rb") as file:
            return tokens_in(file.read())
        return set()

    def write(self, name, mode):
        token, text = self.text()
        with open(f"{self.root}/{name}", mode) as file:
            file.write(text)
        self.game.owe(token)

    def append(self, name, other):
        self.write(name, "ab")

    def save(self, name, other):
        self.release(name)
        self.write(name, "wb")

    def replace(self, name, other):
        temporary = f"{name}.{self.mark.decode()}"
        self.release(temporary)
        self.write(temporary, "wb")
        self.move(temporary, name)

    def move(self, name, other):
        if name != other:
            self.release(other)
            os.rename(f"{self.root}/{name}", f"{self.root}/{other}")

    def remove(self, name, other):
        self.release(name)
        os.unlink(f"{self.root}/{name}")

    def release(self, name):
        self.game.excuse(self.read(name))

    def act(self):
        rng = self.game.rng
        action = rng.choices([self.append, self.save, self.replace, self.move, self.remove],
                             [6, 3, 3, 1, 1])[0]
        name, other = rng.choice(NAMES), rng.choice(NAMES)
        self.game.note(f"{self.mark.decode()}: {action.__name__} {name} {other}")
        try:
            action(name, other)
        except OSError as error:
            self.game.note(f"    {error}")
            assert error.errno in HONEST_ERRORS


class SandboxWriter(Writer):
    """Its files go to a graveyard, so that no save can slip in between its look and its removal."""

    def release(self, name):
        grave = f"{self.root}/graves/{next(self.game.numbers)}"
        with contextlib.suppress(FileNotFoundError):
            os.rename(f"{self.root}/{name}", grave)

    def write(self, name, mode):
        # The name is free, unless a save has just taken it. Then that save stays.
        token, text = self.text()
        with open(f"{self.root}/{name}", "ab", buffering=0) as file:
            if file.write(text) == len(text) and os.fstat(file.fileno()).st_nlink:
                self.game.owe(token)

    def move(self, name, other):
        if name != other:
            self.release(other)
            if rename_without_replacing(f"{self.root}/{name}", f"{self.root}/{other}"):
                raise OSError(errno.ENOENT, "not moved")

    def remove(self, name, other):
        self.release(name)

    def act(self):
        with as_sandbox_user():
            super().act()


class Game:
    def __init__(self, sandbox, mounter, seed):
        self.sandbox, self.mounter = sandbox, mounter
        self.rng = random.Random(seed)
        self.numbers = itertools.count()
        self.owed, self.history = set(), []
        self.counts = collections.Counter()
        sandbox.configure(disk_size=DISK)
        sandbox.run("mkdir d e graves; git init -q; touch {d,e,graves}/.keep; git add .")
        small_disk(sandbox.root / "state", DISK)
        self.mount = mounter("ttl=600", "cache_size=8M", "debug")
        self.workspace = os.open(sandbox.path, os.O_PATH)
        self.ours = Writer(self, self.mount.path, b"m")
        self.theirs = SandboxWriter(self, f"/proc/self/fd/{self.workspace}", b"s")
        self.fillers = [sandbox.path / "graves/filler", sandbox.root / "state/filler"]

    def note(self, text):
        self.history.append(text)

    def owe(self, token):
        self.note(f"    {token}")
        self.owed.add(token)

    def excuse(self, tokens):
        self.owed -= tokens

    def toggle_disk(self, which):
        filler = self.fillers[which]
        if filler.exists():
            filler.unlink()
            return
        with contextlib.suppress(OSError):
            fill(filler)
            os.truncate(filler, max(0, filler.stat().st_size - self.rng.choice([0, 8192, 300_000])))

    def fill_sandbox(self):
        self.toggle_disk(0)

    def fill_local_disk(self):
        self.toggle_disk(1)

    def close_folder(self):
        (self.sandbox.path / self.rng.choice(FOLDERS[1:])).chmod(self.rng.choice([0o555, 0o755]))

    def clean(self):
        """Kills leftovers as `git clean -ffdx` does, and spares what the oracle counts on."""
        subprocess.run(["rm", "-rf", *self.sandbox.path.glob(".islofs-*"), "--"],
                       capture_output=True)

    def refresh(self):
        self.mount.exec("--no-sync", "true", cwd="/")

    def pause(self):
        time.sleep(self.rng.random() * 0.1)

    def crash(self):
        self.pause()
        self.mount.kill()
        self.fillers[1].unlink(missing_ok=True)
        if self.rng.random() < 0.5:
            self.damage()
        faults = self.sandbox.suspend_faults()
        if '"problem":\t"' in self.mounter.islofs("--status", "--json").stdout:
            self.salvage()
        self.mount.remount()
        self.sandbox.configure(faults=faults)

    def damage(self):
        path = journal(self.sandbox) / self.rng.choice(["journal.db", "journal.db-wal"])
        data = bytearray(path.read_bytes() if path.exists() else b"")
        how = self.rng.choice(["remove", "cut", "flip", "flip"])
        self.note(f"    {how} {path.name}")
        self.counts["damage"] += 1
        if how == "remove" or not data:
            path.unlink(missing_ok=True)
            return
        place = self.rng.randrange(len(data))
        data[place] ^= 1
        path.write_bytes(data[:place] if how == "cut" else data)

    def salvage(self):
        self.mount.islofs("--salvage", self.sandbox.local, check=True)

    def judge(self):
        """Takes every cause away, and checks that all is sent and nothing is lost."""
        faults = self.sandbox.suspend_faults()
        for filler in self.fillers:
            filler.unlink(missing_ok=True)
        for folder in FOLDERS:
            (self.sandbox.path / folder).chmod(0o755)
        if self.mount.sync(check=False).returncode:
            self.note(f"    held: {self.mount.status()['held']}")
            self.counts.update(f"held {cause}" for cause in held(self.mount).values())
            # A file that the sandbox has removed, or an outcome that is unknown, has no cure.
            for row in self.mount.status()["held"]:
                assert re.search("No such file|may have been|incomplete|the start of", row["cause"])
        self.salvage()
        self.mount.sync()
        assert self.mount.status()["unsent"]["changes"] == 0
        found = tokens_in(b" ".join([*files(self.sandbox.path).values(),
                                     *files(self.sandbox.local).values()]))
        assert self.owed - found == set()
        self.refresh()
        shown = files(self.mount.path)
        there = {path: data for path, data in files(self.sandbox.path).items()
                 if ".islofs-" not in path}
        # The mount shows a git index with this side's stat data.
        assert len(shown.pop(".git/index", b"")) == len(there.pop(".git/index", b""))
        assert shown == there
        self.counts["conflicts"] += sum(".conflict-" in path for path in shown)
        self.owed.clear()
        self.sandbox.run("find . -name '*.conflict-*' -delete; rm -f graves/*")
        subprocess.run(["find", self.sandbox.local, "-mindepth", "1", "-delete"], check=True)
        self.refresh()
        self.sandbox.configure(faults=faults)

    def play(self, moves):
        for _ in range(OPERATIONS):
            move = self.rng.choices(list(moves), list(moves.values()))[0]
            if move in ("ours", "theirs"):
                getattr(self, move).act()
            else:
                self.note(move)
                getattr(self, move)()
        self.judge()


CALM = {"ours": 100, "pause": 6, "judge": 0.5}
OPPONENTS = {
    "sandbox": {"theirs": 30, "refresh": 1, "clean": 3, "fill_sandbox": 2, "close_folder": 2},
    "local-disk": {"fill_local_disk": 4},
    "journal": {"crash": 2},
}
OPPONENTS["all"] = {move: weight / 2 for each in OPPONENTS.values()
                    for move, weight in each.items()}


@pytest.mark.timeout(120 + OPERATIONS // 5)
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("opponent", OPPONENTS)
def test_no_acknowledged_write_is_lost_and_nothing_stays_held(sandbox, mounter, opponent, seed):
    game = Game(sandbox, mounter, f"{opponent} {seed}")
    for number, fault in enumerate(LINK_FAULTS if opponent == "all" else []):
        sandbox.fault(**fault, probability=0.01, seed=seed * 100 + number)
    try:
        game.play({**CALM, **OPPONENTS[opponent]})
    finally:
        os.close(game.workspace)
        print("\n".join(game.history[-int(os.environ.get("ISLOFS_MODEL_HISTORY", 300)):]))
        print(dict(game.counts))
