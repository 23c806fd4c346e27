"""Snapshots of directory trees, for comparing a mount, a sandbox and an original."""

import collections
import hashlib
import os
import random
import stat

# `kind` is the first letter of `ls -l`. `content` is a file's SHA-256 or a link's target.
Entry = collections.namedtuple("Entry", "kind mode size content mtime_ns")


def random_bytes(size, seed=0):
    """Incompressible bytes, the same on every run."""
    return random.Random(f"{seed} {size}").randbytes(size)


def _digest(name, directory_fd):
    digest = hashlib.sha256()
    with open(os.open(name, os.O_RDONLY, dir_fd=directory_fd), "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def _walk(fd, prefix):
    """Goes by descriptor, so that a tree may be deeper than PATH_MAX."""
    for name in map(os.fsencode, os.listdir(fd)):
        info = os.lstat(name, dir_fd=fd)
        size = content = None
        if stat.S_ISREG(info.st_mode):
            size, content = info.st_size, _digest(name, fd)
        elif stat.S_ISLNK(info.st_mode):
            content = os.readlink(name, dir_fd=fd)
        kind, mode = stat.filemode(info.st_mode)[0], f"{stat.S_IMODE(info.st_mode):04o}"
        yield prefix + name, Entry(kind, mode, size, content, info.st_mtime_ns)
        if kind == "d":
            child = os.open(name, os.O_RDONLY | os.O_DIRECTORY, dir_fd=fd)
            try:
                yield from _walk(child, prefix + name + b"/")
            finally:
                os.close(child)


def snapshot(root, mtimes="-"):
    """Maps each path under `root`, relative and as bytes, to its Entry.

    `mtimes` names the kinds whose mtime counts: True for all, False for none, and by default
    regular files, since two sides date a directory's changes each by its own clock.
    """
    fd = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return {
            path: entry
            if mtimes is True or entry.kind in (mtimes or "") else entry._replace(mtime_ns=None)
            for path, entry in _walk(fd, b"")
        }
    finally:
        os.close(fd)


def assert_same_tree(left, right, mtimes="-"):
    """Compares two directories or snapshots, and lists the first differences."""
    __tracebackhide__ = True
    one, other = (s if isinstance(s, dict) else snapshot(s, mtimes) for s in (left, right))
    differences = [
        f"{path!r}\n   left: {one.get(path)}\n  right: {other.get(path)}"
        for path in sorted(one.keys() | other.keys())
        if one.get(path) != other.get(path)
    ]
    if differences:
        raise AssertionError(f"{len(differences)} entries differ\n" + "\n".join(differences[:10]))
