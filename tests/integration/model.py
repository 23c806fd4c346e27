"""Seeded random operations, to be run alike on a mount and on a plain directory."""

import contextlib
import ctypes
import errno
import hashlib
import os
import stat
from pathlib import Path

from islo_local import container

SEEDS = range(*map(int, os.environ.get("ISLOFS_MODEL_SEEDS", "0:1").split(":")))
OPERATIONS = int(os.environ.get("ISLOFS_MODEL_OPERATIONS", 600))
LINK_FAULTS = [
    {"action": "fail"},
    {"action": "lose_reply"},
    {"action": "rate_limit"},
    {"action": "late", "seconds": 0.3},
    {"action": "cut", "verb": "use"},
    {"action": "corrupt", "verb": "use"},
    {"action": "corrupt", "verb": "download"},
    {"action": "half", "verb": "cp"},
    {"action": "kill", "verb": "use", "seconds": 0.03},
    {"action": "kill", "verb": "use", "seconds": 0.07},
]
NAMES = ["a", "b", "c", "a~", "x.lock", "sp ace", "\udcff$(x)\n"]
DIRECTORIES = ["d", "e", "-f"]
# Every file stays readable, so that any tree can be compared.
FILE_MODES = [0o644, 0o644, 0o600, 0o755, 0o444]
DIRECTORY_MODES = [0o755, 0o755, 0o755, 0o700, 0o555]
# Times that an operation sets lie before this, and times that a clock sets after it.
SET_TIMES_END = 10**18
MOST_HANDLES = 4

_libc = ctypes.CDLL(None)


@contextlib.contextmanager
def as_sandbox_user():
    """Root would pass permission checks that the sandbox's user does not."""
    user, group = container.user()
    _libc.setfsgid(group)
    _libc.setfsuid(user)
    try:
        yield
    finally:
        _libc.setfsuid(os.geteuid())
        _libc.setfsgid(os.getegid())


def rename_without_replacing(old, new):
    """Returns zero if it has worked."""
    return _libc.renameat2(-100, os.fsencode(old), -100, os.fsencode(new), 1)


def describe(info):
    is_file = stat.S_ISREG(info.st_mode)
    has_set_time = is_file and info.st_mtime_ns < SET_TIMES_END
    return (
        stat.filemode(info.st_mode),
        info.st_size if is_file else None,
        None if stat.S_ISDIR(info.st_mode) else info.st_nlink,
        info.st_mtime_ns if has_set_time else None,
    )


class Side:
    """One tree, and the descriptors that are open in it. Each public method is an operation."""

    def __init__(self, root, identity=contextlib.nullcontext):
        self._root = root
        self._identity = identity
        self._handles = {}

    def __call__(self, operation, *arguments):
        """The result, or the name of the errno."""
        try:
            with self._identity():
                return getattr(self, operation)(*arguments)
        except OSError as error:
            return errno.errorcode[error.errno]

    def _at(self, path):
        return f"{self._root}/{path}"

    def _open(self, path, flags, mode=0o644):
        # The kernel opens a FIFO by itself, without asking the filesystem for permission.
        if Path(self._at(path)).is_fifo():
            raise OSError(errno.EBADF, "a FIFO")
        fd = os.open(self._at(path), flags, mode)
        if stat.S_ISREG(os.fstat(fd).st_mode):
            return fd
        os.close(fd)
        raise OSError(errno.EBADF, "not a regular file")

    def put(self, path, flags, mode, offset, data):
        fd = self._open(path, os.O_WRONLY | flags, mode)
        try:
            return os.pwrite(fd, data, offset)
        finally:
            os.close(fd)

    def get(self, path):
        with open(self._open(path, os.O_RDONLY), "rb") as file:
            return hashlib.md5(file.read()).hexdigest()

    def open(self, slot, path, flags):
        self.close(slot)
        self._handles[slot] = self._open(path, flags)

    def close(self, slot):
        if slot in self._handles:
            os.close(self._handles.pop(slot))

    def close_all(self):
        for slot in list(self._handles):
            self.close(slot)

    def on_handle(self, slot, call, *arguments):
        if slot not in self._handles:
            return None
        fd = self._handles[slot]
        if call == "fstat":
            return describe(os.fstat(fd))
        if call == "close_copy":
            return os.close(os.dup(fd))
        result = getattr(os, call)(fd, *arguments)
        return hashlib.md5(result).hexdigest() if call == "pread" else result

    def on_path(self, call, path, *arguments):
        result = getattr(os, call)(self._at(path), *arguments)
        if call == "lstat":
            return describe(result)
        return sorted(result) if call == "listdir" else result

    def set_time(self, path, time):
        os.utime(self._at(path), ns=(time, time), follow_symlinks=False)

    def chmod(self, path, file_mode, directory_mode):
        os.chmod(self._at(path), directory_mode if os.path.isdir(self._at(path)) else file_mode)

    def rename(self, old, new):
        os.rename(self._at(old), self._at(new))

    def link(self, old, new):
        # On the mount, each name of a symlink has a link count of its own until the next listing.
        if not os.path.islink(self._at(old)):
            os.link(self._at(old), self._at(new))

    def symlink(self, target, path):
        os.symlink(target, self._at(path))


class Script:
    """Draws operations. Names are few, so that they collide."""

    def __init__(self, rng, largest):
        self._rng = rng
        self._largest = largest

    def _directory(self):
        return "/".join(self._rng.choices(DIRECTORIES, k=self._rng.choice([1, 1, 1, 2, 2, 3])))

    def _path(self):
        roll = self._rng.random()
        if roll < 0.06:
            return self._directory()
        name = self._rng.choice(NAMES)
        return name if roll < 0.6 else f"{self._directory()}/{name}"

    def _size(self):
        return self._rng.randrange(self._rng.choice([2, 100, 100, 100, 9000, 9000, self._largest]))

    def _data(self):
        return self._rng.randbytes(self._size())

    def _put(self, path, flags, offset=0):
        return ("put", path, flags, self._rng.choice(FILE_MODES), offset, self._data())

    def _save(self):
        """The ways in which editors and git replace a file."""
        path, other = self._path(), self._path()
        new = os.O_CREAT | os.O_TRUNC
        return self._rng.choice(
            [
                [self._put(other, new), ("rename", other, path)],
                [("rename", path, other), self._put(path, new), ("on_path", "unlink", other)],
                [("on_path", "unlink", path), self._put(path, os.O_CREAT | os.O_EXCL)],
                [self._put(other, new), ("link", other, path), ("on_path", "unlink", other)],
                [("on_path", "truncate", path, 0), self._put(path, 0)],
            ]
        )

    def _on_handle(self):
        rng = self._rng
        slot = rng.randrange(MOST_HANDLES)
        flags = os.O_RDWR | rng.choice([0, os.O_CREAT, os.O_CREAT | os.O_TRUNC, os.O_APPEND])
        choices = [
            (3, ("open", slot, self._path(), rng.choice([flags, flags, os.O_RDONLY]))),
            (1, ("close", slot)),
            (5, ("on_handle", slot, "pwrite", self._data(), self._size())),
            (4, ("on_handle", slot, "pread", self._size(), self._size())),
            (1, ("on_handle", slot, "ftruncate", self._size())),
            (1, ("on_handle", slot, "fchmod", rng.choice(FILE_MODES))),
            (2, ("on_handle", slot, "fstat")),
            (1, ("on_handle", slot, "close_copy")),
            (0.15, ("on_handle", slot, "fsync")),
        ]
        return rng.choices([choice for _, choice in choices], [weight for weight, _ in choices])

    def draw(self, with_handles=True):
        """A short list of operations."""
        rng, path, directory = self._rng, self._path(), self._directory()
        choices = [
            (8, lambda: [self._put(path, os.O_CREAT | rng.choice([os.O_TRUNC, os.O_EXCL, 0]))]),
            (4, lambda: [self._put(path, os.O_APPEND | rng.choice([0, os.O_CREAT]))]),
            (3, lambda: [self._put(path, 0, self._size())]),
            (5, self._save),
            (16 * with_handles, self._on_handle),
            (6, lambda: [("get", path)]),
            (4, lambda: [("on_path", "lstat", path)]),
            (2, lambda: [("on_path", "listdir", rng.choice([".", directory]))]),
            (1, lambda: [("on_path", "readlink", path)]),
            (2, lambda: [("on_path", "truncate", path, self._size())]),
            (6, lambda: [("on_path", "unlink", path)]),
            (4, lambda: [("on_path", "mkdir", directory, 0o755)]),
            (2, lambda: [("on_path", "rmdir", directory)]),
            (0.3, lambda: [("on_path", "mkfifo", path, 0o644)]),
            (5, lambda: [("rename", path, self._path())]),
            (2, lambda: [("rename", directory, self._directory())]),
            (2, lambda: [("link", path, self._path())]),
            (0.7, lambda: [("symlink", self._path(), path)]),
            (3, lambda: [("chmod", path, rng.choice(FILE_MODES), rng.choice(DIRECTORY_MODES))]),
            (2, lambda: [("set_time", path, rng.randrange(SET_TIMES_END))]),
        ]
        (choice,) = rng.choices([c for _, c in choices], [weight for weight, _ in choices])
        return choice()
