"""What everyday tools expect of a local disk: root's rights, sockets, space and swaps."""

import errno
import os
import socket
import stat

import pytest

from faulting import LONG_TTL, files, held, opened, outwait_ttl
from harness import assert_same_tree, fails_with
from hooks import before_moves, hooked


@pytest.mark.parametrize("copy", [
    "tar -C $from --no-recursion -c d d/e d/e/f d/g d/l | tar -xp", "rsync -a $from/d .",
    "cp -a $from/d .",
], ids=["tar", "rsync", "cp"])
def test_root_fills_read_only_folders(sandbox, executor, mount, copy):
    mount.run(f"""set -e; from={sandbox.local}
        (cd $from; mkdir -p d/e; echo f > d/e/f; echo g > d/g; ln -s g d/l; chmod -R a-w d)
        {copy}""")
    mount.sync()
    assert_same_tree(sandbox.local, sandbox.path, mtimes=False)


def test_root_changes_what_is_read_only_and_the_modes_stay(sandbox, mounter, executor):
    seed = "mkdir -p d/e o; echo old | tee d/f d/g d/gone d/cut; chmod -R a-w d o"
    change = """set -e; test -w d; echo new > d/f; echo more >> d/g; truncate -s 1 d/cut; rm d/gone
        for n in {1..20}; do echo $n > d/$n; done; ln d/1 o/1; mv d/e d/2 o; mkdir o/e/n"""
    sandbox.run(seed)
    mount = mounter(LONG_TTL)
    mount.run(f"{change}; cd {sandbox.local}; {seed}; {change}")
    mount.sync()
    assert_same_tree(sandbox.local, sandbox.path, mtimes=False)
    assert_same_tree(sandbox.local, mount.path, mtimes=False)


@pytest.mark.parametrize("is_meanwhile", [False, True], ids=["before", "meanwhile"])
def test_roots_write_does_not_undo_the_sandboxs_chmod(sandbox, mounter, is_meanwhile):
    sandbox.run("mkdir d; chmod 555 d")
    mount = mounter(LONG_TTL, before_moves(sandbox, "chmod 755 d" if is_meanwhile else ":"))
    if not is_meanwhile:
        sandbox.run("chmod 755 d")
    mount.run("echo new > d/f")
    mount.sync()
    assert sandbox.run("stat -c %a d; cat d/f").stdout == "755\nnew\n"


def test_root_saves_a_large_file_whole_in_a_read_only_folder(sandbox, mounter, executor):
    sandbox.run("mkdir d; echo old > d/f; chmod 555 d .")
    mount = mounter("cache_size=8M")
    before = (sandbox.path / "d/f").stat().st_ino
    data = os.urandom(5 << 20)
    (mount.path / "d/f").write_bytes(data)
    mount.sync()
    assert files(sandbox.path) == {"d/f": data}
    assert (sandbox.path / "d/f").stat().st_ino != before
    assert sandbox.run("stat -c %a . d").stdout.split() == ["555", "555"]


CLOSED = """mkdir -p d/e; echo f > d/e/f; seq 900000 > d/long; ln -s long d/l
    chmod 0 d/e/f d/long d/e; chmod 200 d"""


def test_root_reads_and_searches_what_is_closed_and_leaves_no_trace(sandbox, mounter, carrier):
    sandbox.run(CLOSED)
    before = [path.lstat().st_ctime_ns for path in sorted(sandbox.path.rglob("*"))]
    mount = mounter()
    assert_same_tree(mount.path, sandbox.path)
    assert [path.lstat().st_ctime_ns for path in sorted(sandbox.path.rglob("*"))] == before
    mount.exec("-c", "chmod 300 d d/e; echo new > d/e/new; chmod 0 d/e d", check=True)
    assert mount.run("cat d/e/new; rm -r d").stdout == "new\n"
    mount.sync()
    assert os.listdir(sandbox.path) == []


def test_root_changes_what_is_closed_and_the_modes_stay(sandbox, mounter, executor):
    mount = mounter(LONG_TTL)
    change = f"""set -e; {CLOSED}; mkdir -m 0 o; echo more >> d/e/f; echo g > d/e/g; ln d/e/g o
        mv d/e o; chmod 400 o/e/g; rm d/l"""
    mount.run(f"{change}; cd {sandbox.local}; {change}")
    mount.sync()
    assert_same_tree(sandbox.local, sandbox.path, mtimes=False)
    assert_same_tree(sandbox.local, mount.path, mtimes=False)


def test_without_namespaces_a_closed_folder_is_refused_and_not_shown_empty(sandbox, mounter):
    sandbox.run(f"{CLOSED}; echo f > f; chmod 0 f")
    sandbox.configure(hidden_tools=["unshare"])
    mount = mounter()
    for look in ("ls d", "cat f"):
        assert "Permission denied" in mount.run(look, check=False).stderr


def test_without_namespaces_roots_write_in_a_read_only_folder_is_held(sandbox, mounter):
    sandbox.run("mkdir -m 555 d")
    sandbox.configure(hidden_tools=["unshare"])
    mount = mounter()
    mount.run("echo new > d/f")
    assert mount.sync(check=False).returncode and held(mount) == {"d/f": "EACCES"}
    mount.run("chmod u+w d")
    mount.sync()
    assert sandbox.read("d/f") == b"new\n"


def test_an_ordinary_user_is_still_stopped_by_modes(sandbox, mounter):
    sandbox.run("mkdir d o; echo old | tee d/f f; chmod -R a-w d; chmod 0 f o")
    mount = mounter(ordinary_user=True)
    for change in ("echo > d/f", "echo > d/new", "rm -f d/f", "cat f", "ls o"):
        assert "Permission denied" in mount.run(change, check=False).stderr


def test_a_socket_joins_local_processes_and_stays_here(sandbox, mounter):
    sandbox.write("run/sock", "old")
    mount = mounter("ttl=0.2")
    run = mount.path / "run"
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind(bytes(run / "new"))
        server.listen()
        mount.run("cd run; chmod 600 new; ln new twin; rm new; mv twin sock")
        mount.sync()
        sandbox.write("run/other")
        outwait_ttl(mount, 0.2)
        assert sorted(os.listdir(run)) == ["other", "sock"]
        assert (run / "sock").stat().st_mode == stat.S_IFSOCK | 0o600
        client.connect(bytes(run / "sock"))
        client.send(b"hello")
        with server.accept()[0] as connection:
            assert connection.recv(5) == b"hello"
    assert os.listdir(sandbox.path / "run") == ["other"]
    mount.run("echo file > f; mv f run/sock")
    mount.sync()
    assert files(sandbox.path) == {"run/other": b"", "run/sock": b"file\n"}


def test_a_socket_goes_with_a_folder_that_the_sandbox_removes(sandbox, mounter):
    sandbox.mkdir("run")
    mount = mounter("ttl=0.2")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(bytes(mount.path / "run/sock"))
        sandbox.run("rmdir run")
        outwait_ttl(mount, 0.2)
        assert os.listdir(mount.path) == []


def test_fallocate_grows_a_file_unless_it_keeps_the_size(sandbox, mounter):
    sandbox.run("echo old | tee grown kept within")
    mount = mounter()
    mount.run("""set -e; fallocate -l 1000 grown; fallocate -n -l 1000 kept; fallocate -l 2 within
        fallocate -l 5 new""")
    with opened(mount.path / "kept", os.O_WRONLY) as fd, fails_with(errno.ENOSPC):
        os.posix_fallocate(fd, 0, 1 << 43)
    assert mount.run("fallocate --punch-hole -l 2 kept", check=False).returncode
    mount.sync()
    assert files(sandbox.path) == {
        "grown": b"old\n".ljust(1000, b"\0"), "kept": b"old\n", "within": b"old\n", "new": bytes(5),
    }


def test_a_sticky_folder_takes_an_ordinary_user_into_no_namespace(sandbox, mounter):
    sandbox.run("mkdir -m 1777 d; echo old > d/f")
    mount = mounter(hooked(sandbox, "unshare() { touch /tmp/unshared; return 1; }"),
                    ordinary_user=True)
    mount.run("echo new > d/g; rm d/f")
    mount.sync()
    assert files(sandbox.path) == {"d/g": b"new\n"} and not (sandbox.tmp / "unshared").exists()
