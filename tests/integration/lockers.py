"""Programs that take locks, on either side, under a test's control."""

import ast
import contextlib
import subprocess
import threading

PYTHON = "/usr/bin/python3"
# Evaluates a line at a time. An OSError gives the name of its errno.
_SERVER = """
import errno, fcntl, mmap, os, signal, sqlite3, struct, sys, threading
from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, LOCK_UN, flock, lockf

def opened(path, flags=os.O_RDWR | os.O_CREAT):
    return os.open(path, flags, 0o644)

def control(fd, command, kind, start=0, length=0):
    layout = "hhqqi4x"
    asked = struct.pack(layout, kind, 0, start, length, 0)
    return struct.unpack(layout, fcntl.fcntl(fd, command, asked))

os.chdir(sys.argv[1])
for line in sys.stdin:
    try:
        result = eval(line)
    except OSError as error:
        result = errno.errorcode[error.errno]
    except sqlite3.Error as error:
        result = str(error)
    print(repr(result if isinstance(result, (int, str, bytes, tuple, list)) else None), flush=True)
"""


class Locker:
    """A Python process. Calling it evaluates an expression there, and returns the result."""

    def __init__(self, argv):
        self.process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                        text=True)
        self.pid = self.process.pid

    def begin(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def result(self):
        return ast.literal_eval(self.process.stdout.readline())

    def __call__(self, expression):
        self.begin(expression)
        return self.result()

    def end(self):
        self.process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


class Lockers:
    """Starts them, and ends them all."""

    def __init__(self, sandbox):
        self._sandbox = sandbox
        self._started = []

    def here(self, mount):
        return self._start([PYTHON, "-c", _SERVER, mount.path])

    def there(self):
        return self._start(self._sandbox.command(PYTHON, "-c", _SERVER, "/workspace"))

    def _start(self, argv):
        self._started.append(Locker(argv))
        return self._started[-1]

    def end(self):
        for locker in self._started:
            locker.end()


def on_both_sides(mount, script, **options):
    """Runs `script` here and in the sandbox at once, with $side set. Returns both results."""
    theirs = []
    thread = threading.Thread(target=lambda: theirs.append(
        mount.sandbox.run(f"side=theirs\n{script}", check=False, **options)))
    thread.start()
    try:
        mine = mount.run(f"side=mine\n{script}", check=False, **options)
    finally:
        thread.join()
    assert (mine.returncode, theirs[0].returncode) == (0, 0), mine.stderr + theirs[0].stderr
    return mine, theirs[0]


def is_free(sandbox, path, option="-x"):
    return sandbox.run(f"flock -n {option} {path} true", check=False).returncode == 0


def copies(sandbox):
    return list(sandbox.path.rglob("*.conflict-*"))
