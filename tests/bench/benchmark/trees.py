"""Makes the trees that workloads run on, and describes a tree for comparison."""

import hashlib
import itertools
import math
import os
import random
import stat
from pathlib import Path

# Whole seconds, which is all that SFTP can carry.
SEED_TIME = 1_600_000_000
MEAN_FILE_BYTES = 8000
# In every source tree, whatever its size, and of the mean size.
SAMPLE = "src/pkg00/mod0/file00000.c"
FILES_PER_FOLDER = 10
_FOLDERS_PER_PACKAGE = 10
_SHAPES = (
    "    {0} = {1}({2}, {3});\n", "    if ({0} != {1}->{2}) {{\n", "        return {0}_{1};\n",
    "    }}\n", "\n", "/* {0} {1} {2} {3}. */\n", "static int {0}_{1}(struct {2} *{3})\n{{\n",
    "    for (int i = 0; i < {0}; i++)\n", "}}\n",
)


def _corpus(chance: random.Random) -> bytes:
    """Text that gzip shrinks about as much as it does source code."""
    words = ["".join(chance.choices("etaoinshrdlucmfp", k=chance.randint(3, 9)))
             for _ in range(2000)]
    sums = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    lines = (chance.choice(_SHAPES).format(*chance.choices(words, cum_weights=sums, k=4))
             for _ in range(80_000))
    return "".join(lines).encode()


def make_source(root: Path, files: int) -> None:
    """Fills root/src. 1,000 files make 8 MB in 110 folders, the same on every run."""
    chance = random.Random(1)
    corpus = _corpus(chance)
    weights = [min(chance.lognormvariate(0, 1), 20) for _ in range(files)]
    scale = MEAN_FILE_BYTES * files / sum(weights)
    for number, weight in enumerate(weights):
        package, module = divmod(number // FILES_PER_FOLDER, _FOLDERS_PER_PACKAGE)
        path = root / f"src/pkg{package:02}/mod{module}/file{number:05}.c"
        path.parent.mkdir(parents=True, exist_ok=True)
        size = int(weight * scale) if number else MEAN_FILE_BYTES
        start = chance.randrange(len(corpus) - size)
        path.write_bytes(corpus[start:start + size] + b"\n/* TODO %d */\n" % number)
        os.utime(path, (SEED_TIME, SEED_TIME))


def make_noise(path: Path, size: int) -> None:
    """A file that does not compress."""
    path.write_bytes(random.Random(size).randbytes(size))


def make_empty_files(folder: Path, count: int, size: int = 0) -> None:
    """With a size they are sparse."""
    folder.mkdir(parents=True)
    fd = os.open(folder, os.O_RDONLY)
    try:
        for number in range(count):
            name = f"file-{number:05}"
            os.mknod(name, stat.S_IFREG | 0o644, dir_fd=fd)
            if size:
                os.truncate(folder / name, size)
    finally:
        os.close(fd)


def make_empty_tree(root: Path, entries: int, per_folder: int) -> int:
    """Makes about this many entries, two folders deep. Returns their number, with the root."""
    folders = entries // per_folder
    width = math.isqrt(folders - 1) + 1
    for number in range(folders):
        make_empty_files(root / f"d{number // width}/d{number % width}", per_folder - 1)
    return 1 + math.ceil(folders / width) + folders * per_folder


def describe(root: Path) -> dict[str, str]:
    """Each path outside .git, with its mode, its bytes, and whether it kept the seed's mtime."""
    found = {}
    for directory, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for name in folders + files:
            path = Path(directory, name)
            info = path.lstat()
            text = stat.filemode(info.st_mode)
            if stat.S_ISREG(info.st_mode):
                digest = hashlib.sha256(path.read_bytes()).hexdigest()
                text += f" {digest} {info.st_mtime == SEED_TIME}"
            found[str(path.relative_to(root))] = text
    return found
