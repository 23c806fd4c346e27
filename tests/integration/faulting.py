"""What the tests of faults share: aiming a fault at one kind of call, and judging the aftermath."""

import contextlib
import errno
import os
import subprocess
import time

from harness import eventually, processes
from leasing import is_of_lease

# Short enough to wait for, and still many times what a call takes on a busy machine.
SHORT_TIMEOUT = "timeout=3"
# The mount goes on showing what it has cached, so a test decides when it has last looked.
LONG_TTL = "ttl=600"
# For tests of something else, which the calls of a lease would disturb.
NO_LEASE = "linger=0"
_KERNEL_CACHE = 0.3

# A change of each kind, most of which give another result if they are applied twice.
SEED = "mkdir d empty; for f in log a b d/f gone patched; do echo $f > $f; done"
CHANGES = """
    echo once >> log; mv a t; mv b a; mv t b; echo new > d/f; mv d e; rm gone; rmdir empty
    mkdir m; echo made > m/made; mv m n; ln n/made hard; ln -s a link; chmod 600 a
    printf P 1<> patched
"""


def aim(step):
    """The fields of a fault rule for a verb of the CLI, or for one function of fs/remote."""
    if step in ("ls", "upload", "download"):
        return {"verb": step}
    return {"verb": "use", "match": rf"\ncall [^\n]* {step}( [^\n]*)?$"}


def strike(sandbox, action, step, **rule):
    return sandbox.fault(action, **aim(step), **rule)


@contextlib.contextmanager
def striking(sandbox, action, step, **rule):
    """The rule holds for the block, and must have struck by its end."""
    before = sandbox.faults_struck().count(action)
    strike(sandbox, action, step, **rule)
    yield
    await_strike(sandbox, action, before + 1)
    sandbox.clear_faults()


def await_strike(sandbox, action, times=1):
    eventually(lambda: sandbox.faults_struck().count(action) >= times)


def await_quiet(mount):
    """Waits until no call is left running on either side, late ones included, but a lease's."""
    sandbox = mount.sandbox
    eventually(lambda: all(map(is_of_lease, {*sandbox.local_processes(), *sandbox.processes()}
                               - {mount.pid} - holders(sandbox))))


def holders(sandbox):
    """The pids of the processes that keep locks and open files in the sandbox."""
    pids = set()
    for marker in sandbox.var_tmp.glob("islofs-*/held.*"):
        with contextlib.suppress(OSError):
            pids.update(map(int, marker.read_text().split()))
    return pids


def await_request(mount, client):
    """Waits until the daemon has heard a client that was spawned."""
    eventually(lambda: processes.sockets(client.pid))
    mount.status()


def outwait(ttl=0):
    time.sleep(ttl + _KERNEL_CACHE)


def outwait_ttl(mount, ttl):
    """The ttl runs from a reply, and a scan that has looked already may still be under way."""
    await_quiet(mount)
    # Once it has answered this, the daemon has taken that reply.
    mount.status()
    outwait(ttl)


def settle(mount):
    """Syncs, however many short timeouts that takes. Any other failure fails the test."""
    results = []
    eventually(lambda: results.append(mount.sync(check=False))
               or "timed out" not in results[-1].stderr, 40)
    assert results[-1].returncode == 0, results[-1].stderr


def patiently(action):
    """Repeats `action` while it gives ETIMEDOUT, as a short timeout may on a busy machine.

    After one timeout the rest fail at once, until the mount has heard from the sandbox again.
    """
    for _ in range(40):
        try:
            return action()
        except OSError as error:
            if error.errno != errno.ETIMEDOUT:
                raise
        time.sleep(0.2)
    return action()


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


@contextlib.contextmanager
def opened(path, flags=os.O_RDONLY):
    fd = os.open(path, flags, 0o644)
    try:
        yield fd
    finally:
        os.close(fd)


def fsync(path):
    with opened(path) as fd:
        os.fsync(fd)


def files(root):
    """Maps the relative path of each regular file under `root` to its bytes."""
    return {
        str(path.relative_to(root)): path.read_bytes()
        for path in root.rglob("*") if path.is_file() and not path.is_symlink()
    }


def held(mount):
    """Maps the path of each held change to the name of its errno."""
    return {row["path"]: row["errno"] for row in mount.status()["held"]}


def leftovers(sandbox):
    """What islofs has left in the sandbox."""
    return [*sandbox.var_tmp.iterdir(), *sandbox.tmp.iterdir(), *sandbox.path.rglob(".islofs-*")]


def pieces(sandbox):
    """The hidden files in which large saves are arriving."""
    return list(sandbox.path.glob(".islofs-*/.git/own/.islofs-*"))


def journal(sandbox):
    """The directory of the test's only journal."""
    (database,) = sandbox.root.glob("state/islofs/*/journal.db")
    return database.parent


def start(mount, *argv, **popen):
    """Starts a local program beside the test. It ends with the sandbox at the latest."""
    return subprocess.Popen(argv, env=mount.sandbox.env, stdin=subprocess.DEVNULL, **popen)


def small_disk(path, size):
    """Covers `path` with a tmpfs, which Sandbox.close removes."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "small", path], check=True)


def fill(path):
    """Writes to `path` until its disk is full."""
    with open(path, "wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(1 << 16))
        except OSError as error:
            assert error.errno == errno.ENOSPC


@contextlib.contextmanager
def looping(sandbox, script):
    sandbox.run(f"touch /tmp/go; (while [ -e /tmp/go ]; do {script}; done; touch /tmp/done)"
                " </dev/null &>/dev/null &")
    try:
        yield
    finally:
        (sandbox.tmp / "go").unlink()
        eventually((sandbox.tmp / "done").exists)


@contextlib.contextmanager
def other_terminal(mount, script):
    """Runs `script` in a session of its own, which stays open until the block ends."""
    with subprocess.Popen(["bash", "-ec", f"cd {mount.path}; {script}; cd /; echo done; cat"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          start_new_session=True) as shell:
        assert shell.stdout.readline() == b"done\n"
        yield
