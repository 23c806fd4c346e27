"""Changes in the sandbox raise inotify events, and renames there are followed."""

import errno
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from faulting import looping
from harness import eventually, fails_with

KINDS = "create,modify,close_write,attrib,delete,move"
CHOKIDAR = """require('/usr/share/nodejs/chokidar').watch('.', {ignoreInitial: true})
    .on('all', (kind, path) => console.log(kind, path))"""
POLLER = """exec python3 -c 'import ctypes, os, time
libc = ctypes.CDLL(None)
libc.inotify_add_watch(libc.inotify_init(), b".", 2)
while True: print(os.path.exists("missing"), os.stat("f").st_size, flush=True); time.sleep(0.3)'"""


class Watcher:
    """A program that runs in the mount, and the lines that it has printed."""

    def __init__(self, mount, script, folders):
        self._output = mount.sandbox.local / f"watcher-{time.monotonic_ns()}"
        with open(self._output, "w") as output:
            self.process = subprocess.Popen(
                ["bash", "-c", f'cd "$1" && {script}', "bash", mount.path],
                stdin=subprocess.DEVNULL, stdout=output, start_new_session=True, cwd="/",
                env={**mount.sandbox.env, "NODE_PATH": "/usr/share/nodejs"},
                **mount.sandbox.as_user)
        self._taken = 0
        eventually(lambda: mount.status()["watch"] == {"folders": folders, "active": True})

    def lines(self):
        return self._output.read_text().splitlines()[self._taken:]

    def until(self, line):
        """Takes what is new, once that includes `line`."""
        eventually(lambda: line in self.lines())
        lines = self.lines()
        self._taken += len(lines)
        return lines

    def end(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


@pytest.fixture
def watch(mounter):
    watchers = []

    def start(mount, script=f"inotifywait -qmr -e {KINDS} --format '%e %w%f' .", folders=1):
        watchers.append(Watcher(mount, script, folders))
        return watchers[-1]

    yield start
    for watcher in watchers:
        watcher.end()


def happen(sandbox, watcher, script, *expected):
    sandbox.run(script)
    assert watcher.until(expected[-1]) == list(expected)


@pytest.mark.parametrize("ordinary_user", [False, True], ids=["root", "user"])
def test_each_kind_of_change_raises_its_events(sandbox, mounter, watch, ordinary_user):
    sandbox.write("d/f", "one")
    sandbox.write("d/g", "other")
    mount = mounter(ordinary_user=ordinary_user)
    watcher = watch(mount, folders=2)
    closed = "CLOSE_WRITE,CLOSE"
    happen(sandbox, watcher, "echo more >>d/f", "MODIFY ./d/f", f"{closed} ./d/f")
    happen(sandbox, watcher, "chmod 600 d/f", "ATTRIB ./d/f")
    happen(sandbox, watcher, ": >new", "CREATE ./new", f"{closed} ./new")
    happen(sandbox, watcher, "ln -s new link", "CREATE ./link")
    happen(sandbox, watcher, "mv d/f f", "MOVED_FROM ./d/f", "MOVED_TO ./f")
    happen(sandbox, watcher, "mv f new", "MOVED_FROM ./f", "MOVED_TO ./new")
    happen(sandbox, watcher, "rm link", "DELETE ./link")
    happen(sandbox, watcher, "mv d e", "MOVED_FROM,ISDIR ./d", "MOVED_TO,ISDIR ./e")
    happen(sandbox, watcher, "mkdir e/sub; : >e/sub/h",
           "CREATE,ISDIR ./e/sub", "CREATE ./e/sub/h", f"{closed} ./e/sub/h")
    sandbox.run("rm -r e")
    assert sorted(watcher.until("DELETE,ISDIR ./e")) == [
        "DELETE ./e/g", "DELETE ./e/sub/h", "DELETE,ISDIR ./e", "DELETE,ISDIR ./e/sub"]
    assert mount.status()["unsent"]["changes"] == 0
    assert os.listdir(sandbox.path) == ["new"]
    assert mount.run("ls; cat new").stdout == "new\nonemore\n"


def test_entr_gio_and_chokidar_hear_of_a_save(sandbox, mounter, watch, carrier):
    for name in ("entr", "gio", "node"):
        sandbox.write(f"{name}/f", "old\n")
    mount = mounter()
    entr = watch(mount, "echo entr/f | entr -np cat entr/f")
    gio = watch(mount, "gio monitor -d gio | grep --line-buffered -o 'gio/f'", 2)
    node = watch(mount, f'cd node; node -e "{CHOKIDAR}"', 3)
    sandbox.run("for d in *; do echo saved >$d/tmp; mv $d/tmp $d/f; done")
    entr.until("saved")
    gio.until("gio/f")
    node.until("change f")
    sandbox.run("mkdir -p node/a/b; echo x >node/a/b/g; rm node/f")
    eventually(lambda: {"add a/b/g", "unlink f"} <= set(node.lines()))


def test_exec_returns_after_its_events(sandbox, mounter, watch, carrier):
    sandbox.write("d/f")
    mount = mounter()
    watcher = watch(mount, folders=2)
    assert mount.exec("rm", "d/f").returncode == 0
    (mount.path / "after").mkdir()
    assert watcher.until("CREATE,ISDIR ./after") == ["DELETE ./d/f", "CREATE,ISDIR ./after"]


def test_changes_made_here_are_raised_once(sandbox, mount, watch):
    watcher = watch(mount)
    for script in ("echo a >f; echo b >g; mkdir d", "echo c >f; mv g h; chmod 600 f",
                   "echo d >>f; ln h i", "echo e >t; mv t f; rm h; rmdir d"):
        mount.run(f"{script}; : >mark; rm mark")
        watcher.until("DELETE ./mark")
        mount.sync()
        happen(sandbox, watcher, "mkfifo end", "CREATE ./end")
        happen(sandbox, watcher, "rm end", "DELETE ./end")


def test_a_quiet_watch_ends_and_the_next_use_catches_up(sandbox, mounter, watch):
    mount = mounter("watch=2", "linger=2", "timeout=4")
    watcher = watch(mount)
    eventually(lambda: not mount.status()["watch"]["active"])
    eventually(lambda: all("end" in call for call in sandbox.calls()))
    calls = len(sandbox.calls())
    sandbox.run("mkfifo late")
    time.sleep(1.5)
    assert (len(sandbox.calls()), watcher.lines()) == (calls, [])
    os.statvfs(mount.path)
    assert watcher.until("CREATE ./late") == ["CREATE ./late"]


def test_a_watch_works_without_inotify_in_the_sandbox(sandbox):
    script = "".join((Path(__file__).parents[2] / "fs/remote" / name).read_text()
                     for name in ("records.sh", "read/watch.sh"))
    sandbox.run("mkdir a b")
    output = sandbox.run(f"""{script}
        work=/tmp nonce=n HOSTTYPE=other; enter_root() {{ :; }}
        sleep 0.1; since=$(date +%s.%N); (sleep 0.5; : >b/f) &
        watch_folders 30 "$since" ./a ./b""").stdout
    assert output.split("\0")[:2] == ["D 1", "A 2"]


def raisers(mounter):
    return [pid for pid in mounter.daemons()
            if Path(f"/proc/{pid}/comm").read_text() == "islofs-events\n"]


def test_a_replay_spares_the_files_under_a_mount_that_has_gone(sandbox, mounter, watch):
    sandbox.write("f")
    point = mounter.mountpoint()
    (point / "f").write_text("local")
    mount = mounter("nonempty", "debug", mountpoint=point)
    watcher = watch(mount)
    happen(sandbox, watcher, "mkfifo first", "CREATE ./first")
    [raiser] = raisers(mounter)
    os.kill(raiser, signal.SIGSTOP)
    sandbox.run("rm f")
    eventually(lambda: os.listdir(point) == ["first"])
    mount.detach()
    os.kill(raiser, signal.SIGCONT)
    eventually(lambda: "an event was not raised" in mount.log())
    assert (point / "f").read_text() == "local"


def test_a_late_replay_leaves_what_was_made_again_here(sandbox, mounter, watch):
    sandbox.write("f")
    mount = mounter()
    watcher = watch(mount, "inotifywait -qm -e create,delete --format '%e %f' .")
    happen(sandbox, watcher, "mkfifo first", "CREATE first")
    [raiser] = raisers(mounter)
    os.kill(raiser, signal.SIGSTOP)
    sandbox.run("rm f")
    eventually(lambda: os.listdir(mount.path) == ["first"])
    (mount.path / "f").write_text("mine")
    os.kill(raiser, signal.SIGCONT)
    happen(sandbox, watcher, "mkfifo last", "CREATE f", "CREATE last")
    mount.sync()
    assert sandbox.read("f") == b"mine"


@pytest.mark.parametrize("script, path", [
    ("mv a c", "c/b"),
    ("mkdir -p x/y; mv a x/y/c; touch x/y/c/new", "x/y/c/b"),
    ("mv a c; mkdir -p a/b", "c/b"),
])
def test_a_working_directory_follows_a_rename(sandbox, mounter, script, path):
    sandbox.write("a/b/f", "text")
    mount = mounter("ttl=0.2")
    with subprocess.Popen(["bash", "-c", "cd a/b; cat f; echo; read; cat f; cd -P ..; ls -d b"],
                          cwd=mount.path, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          text=True) as shell:
        assert shell.stdout.readline() == "text\n"
        downloads = len(sandbox.calls("download"))
        sandbox.run(script)
        cwd = Path(f"/proc/{shell.pid}/cwd")
        eventually(lambda: os.listdir(cwd) == ["f"] and cwd.readlink() == mount.path / path)
        assert shell.communicate("\n")[0] == "textb\n"
    assert len(sandbox.calls("download")) == downloads


def test_a_new_directory_with_a_reused_inode_is_not_a_rename(sandbox, mounter):
    sandbox.mkdir("a")
    mount = mounter("ttl=0")
    directory = os.open(mount.path / "a", os.O_RDONLY)
    sandbox.run("touch -r a /tmp/time; sleep 0.05; rmdir a; mkdir c; touch -r /tmp/time c")
    assert os.listdir(mount.path) == ["c"]
    with fails_with(errno.ESTALE):
        os.mkdir("lost", dir_fd=directory)
    os.close(directory)


def test_a_descriptor_follows_a_rename(sandbox, mounter):
    data = os.urandom(3 << 20)
    sandbox.write("a/large", data)
    sandbox.write("log", "one\n")
    mount = mounter()
    with open(mount.path / "a/large", "rb") as large, open(mount.path / "log", "rb", 0) as log:
        assert log.read() == b"one\n"
        sandbox.run("mkdir c; mv a/large c/moved; mv log log.1; echo two >>log.1; : >log")
        assert large.read() == data
        assert eventually(log.read) == b"two\n"


@pytest.mark.parametrize("options, is_told", [((), True), (("ro",), False)])
def test_a_link_in_a_moved_folder_is_judged_by_where_the_kernel_has_it(
        sandbox, mounter, options, is_told):
    (sandbox.root / "secret").write_text("local")
    sandbox.run("mkdir -p b a; echo inside >secret; ln -s ../../secret b/link")
    mount = mounter("ttl=0", *options)
    os.listdir(mount.path / "a")
    mount.run("cd b")
    inside = os.open(mount.path / "b", os.O_RDONLY)
    sandbox.run("mv b a/b")
    assert os.listdir(inside) == ["link"]
    link = Path(f"/proc/self/fd/{inside}/link")
    if is_told:
        assert eventually(link.read_text) == "inside\n"
    else:
        with fails_with(errno.EACCES):
            link.read_text()
    os.close(inside)


def test_a_flood_of_changes_is_raised_whole(sandbox, mount, watch):
    watcher = watch(mount, "inotifywait -qmr -e create,delete --format '%e %w%f' .")
    sandbox.run("mkdir -p p/{1..20}/lib; touch p/{1..20}/lib/{1..100}")
    eventually(lambda: len(set(watcher.lines())) == 2041, 60)
    sandbox.run("rm -r p")
    eventually(lambda: len(set(watcher.lines())) == 2 * 2041, 60)
    assert os.listdir(mount.path) == []


def test_exec_returns_while_changes_come_faster_than_their_events(sandbox, mounter, watch):
    sandbox.run("seq 3000 | xargs touch")
    mount = mounter("timeout=600")
    watcher = watch(mount, "inotifywait -qm -e attrib,modify --format %f .")
    with looping(sandbox, "seq 3000 | xargs touch; sleep 0.1"):
        watcher.until("3000")
        mount.exec("true", check=True)
    assert "too many" not in mount.log()


def test_the_repeats_of_a_program_that_watches_let_the_sandbox_rest(sandbox, mounter, watch):
    sandbox.write("f", "one")
    mount = mounter("watch=3", "linger=3", "timeout=4")
    poller = watch(mount, POLLER)
    eventually(lambda: not mount.status()["watch"]["active"])
    eventually(lambda: all("end" in call for call in sandbox.calls()))
    calls, lines = len(sandbox.calls()), len(poller.lines())
    eventually(lambda: len(poller.lines()) > lines + 15)
    assert len(sandbox.calls()) == calls and mount.status()["users"] == []

    # A program with no watch is a user, however often it asks the same.
    loop = f"until [ -e {mount.path}/done ]; do sleep 1; done"
    with subprocess.Popen(["timeout", "40", "bash", "-c", loop]) as script:
        time.sleep(8)
        eventually(lambda: "bash" in [user["command"] for user in mount.status()["users"]])
        sandbox.write("done")
        assert script.wait(20) == 0


@pytest.mark.parametrize("cookie_folder", ["", ".git"])
def test_watchman_hears_first_of_what_changed_during_a_rest(sandbox, mounter, cookie_folder):
    sandbox.mkdir(cookie_folder)
    sandbox.write("d/f", "one")
    sandbox.configure(latency=0.2)
    mount = mounter("watch=2", "linger=2", "timeout=4")
    state = sandbox.local / "watchman"

    def ask(*words):
        options = f"--sockname={state}.sock --logfile={state}.log --pidfile={state}.pid"
        result = mount.run(f"cd /; watchman {options} --no-save-state {' '.join(words)}")
        return json.loads(result.stdout)

    try:
        ask("watch", str(mount.path))
        eventually(lambda: mount.status()["watch"]["active"])
        clock = ask("clock", str(mount.path))["clock"]
        eventually(lambda: not mount.status()["watch"]["active"])
        eventually(lambda: all("end" in call for call in sandbox.calls()))
        sandbox.write("d/f", "changed")
        assert "d/f" in [file["name"] for file in ask("since", str(mount.path), clock)["files"]]
    finally:
        ask("shutdown-server")
