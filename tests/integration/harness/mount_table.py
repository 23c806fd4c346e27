"""The kernel's table of mounts, read and changed without touching a filesystem that may hang."""

import collections
import ctypes
import os
import re
import stat
import subprocess
import tempfile

ISLOFS = "fuse.islofs"
Row = collections.namedtuple("Row", "path type source options")

_CLONE_NEWNS = 0x20000
_MNT_DETACH = 2
_UMOUNT_NOFOLLOW = 8
_libc = ctypes.CDLL(None, use_errno=True)


def _unescape(field):
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), field))


def rows():
    # Not /proc/self: isolate() moves only the thread that runs the tests.
    with open("/proc/thread-self/mountinfo", "rb") as file:
        lines = [[_unescape(field) for field in line[:-1].split(b" ")] for line in file]
    return [Row(f[4], f[-3], f[-2], f"{f[5]},{f[-1]}".split(",")) for f in lines]


def is_mounted(path):
    return any(row.path == str(path) and row.type == ISLOFS for row in rows())


def fuse_mounts_under(root):
    return [r.path for r in rows() if r.path.startswith(f"{root}/") and r.type.startswith("fuse")]


def detach(path):
    """Unmounts lazily, if anything is mounted there."""
    if os.geteuid() == 0:
        _libc.umount2(os.fsencode(path), _MNT_DETACH | _UMOUNT_NOFOLLOW)
    else:
        subprocess.run(["fusermount3", "-uzq", path], timeout=30)


def isolate():
    """Gives this worker mounts of its own, so that "the user's only mount" is the test's."""
    if _libc.unshare(_CLONE_NEWNS):
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    # These are copies, which would also keep the daemons behind the originals from ending.
    for row in rows():
        if row.type == ISLOFS:
            detach(row.path)


def open_fuse_to_users():
    """Containers often keep /dev/fuse for root. Covers it, in this worker's namespace only."""
    device = os.stat("/dev/fuse")
    if stat.S_IMODE(device.st_mode) == 0o666:
        return
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=700", "fuse", scratch], check=True)
        try:
            os.mknod(f"{scratch}/fuse", stat.S_IFCHR, device.st_rdev)
            os.chmod(f"{scratch}/fuse", 0o666)
            subprocess.run(["mount", "--bind", f"{scratch}/fuse", "/dev/fuse"], check=True)
        finally:
            detach(scratch)
