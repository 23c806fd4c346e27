"""`islofs --offline`: real work with no calls, and what becomes of it on return."""

import contextlib
import errno
import fcntl
import os
import sqlite3

import pytest

from faulting import LONG_TTL, held
from harness import eventually, fails_with, random_bytes

GIT = "git -c user.name=a -c user.email=a@example.com"
INSERT = "sqlite3 app.db \"insert into t values ('{}')\""


def go_offline(mount):
    mount.islofs("--fetch", check=True)
    return mount.islofs("--offline", check=True)


@pytest.fixture(params=["chosen", "link-down"])
def leave(request, sandbox, mounter):
    """Mounts, caches everything and goes offline. Returns the mount, and a function to return."""
    def chosen():
        mount = mounter()
        go_offline(mount)
        return mount, lambda: mount.islofs("--online")

    def link_down():
        mount = mounter("offline", "ttl=0.1")
        mount.islofs("--fetch", check=True)
        sandbox.fault("fail")
        eventually(lambda: os.listdir(mount.path) and mount.status()["link"]["state"] == "retrying")
        return mount, lambda: sandbox.clear_faults() or mount.sync(check=False)

    return chosen if request.param == "chosen" else link_down


def rows(path):
    with sqlite3.connect(f"file:{path}?immutable=1", uri=True) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        return [row for row, in database.execute("select * from t")]


def test_an_offline_mount_makes_no_call_and_a_pause_holds(sandbox, mounter, carrier):
    sandbox.write("known", "known")
    mount = mounter()
    mount.run("cat known; echo before > before")
    assert go_offline(mount).stderr == ""
    assert sandbox.read("before") == b"before\n"
    eventually(lambda: not sandbox.open_ssh_connections())
    sandbox.write("later", "later")
    sandbox.pause()
    calls = mount.status()["link"]["calls"]

    assert mount.run("sleep 3; cat known; echo new > new; sync new .; ls").stdout == \
        "knownbefore\nknown\nnew\n"
    for refused in (mount.sync(check=False), mount.unmount(check=False),
                    mount.exec("--no-sync", "true", text=True)):
        assert refused.returncode and "islofs --online" in refused.stderr
    assert "offline" in mounter.islofs("--list").stdout
    assert (mount.status()["link"]["calls"], sandbox.status()) == (calls, "paused")

    mount.islofs("--online", check=True)
    assert sandbox.read("new") == b"new\n"
    assert (mount.path / "later").read_text() == "later"


def test_it_works_once_the_link_is_down_and_the_status_suggests_it(sandbox, mounter):
    sandbox.write("uncached", random_bytes(1 << 20))
    mount = mounter(LONG_TTL)
    sandbox.fault("fail")
    (mount.path / "f").write_text("ours")
    eventually(lambda: "islofs --offline" in mount.islofs("--status").stdout)
    assert "1 unsent change" in mount.islofs("--offline", check=True).stderr
    with fails_with(errno.EHOSTUNREACH):
        (mount.path / "uncached").read_bytes()
    sandbox.clear_faults()
    mount.islofs("--online", check=True)
    assert sandbox.read("f") == b"ours"
    assert (mount.path / "uncached").read_bytes() == sandbox.read("uncached")


def test_what_was_synced_offline_survives_the_end_of_the_daemon(sandbox, mount):
    go_offline(mount)
    mount.run("echo kept > f; sync f")
    mount.kill()
    mount.remount()
    assert sandbox.read("f") == b"kept\n"


def test_git_and_editors_work_and_their_results_arrive(sandbox, leave):
    sandbox.run(f"git init -qb main; echo one > f; git add f; {GIT} commit -qm first")
    mount, come_back = leave()
    edited = mount.run(f"""set -e; git status -s; git checkout -qb topic
        nvim --clean --headless --cmd 'set fsync' +'%s/one/two/' +wq f; {GIT} commit -qam second
        mkdir n.lock; rmdir n.lock; flock f true; echo new > g; git add g; {GIT} commit -qm third
        git checkout -q main; git merge -q topic""")
    assert "lost" not in edited.stderr
    result = come_back()
    assert (result.returncode, result.stderr) == (0, "")
    assert sandbox.run("git fsck --no-dangling; git status -s; git log --format=%s; cat f").stdout \
        == "third\nsecond\nfirst\ntwo\n"


@pytest.mark.parametrize("packing", ["", "git gc -q"], ids=["loose", "packed"])
def test_a_branch_that_moved_on_both_sides_loses_neither_commit(sandbox, mount, packing):
    sandbox.run(f"git init -qb main; {GIT} commit -q --allow-empty -m first")
    mount.exec("true")
    go_offline(mount)
    mount.run(f"echo ours > ours; git add ours; {GIT} commit -qm ours")
    sandbox.run(f"echo theirs > theirs; git add theirs; {GIT} commit -qm theirs; {packing}")
    mount.islofs("--online", check=True)
    where = "--reflog" if packing else "--branches"
    assert sandbox.run(f"git fsck --no-dangling; git log {where} --format=%s | sort").stdout \
        == "first\nours\ntheirs\n"


@pytest.mark.parametrize("mode", ["delete", "wal"])
@pytest.mark.parametrize("theirs", [False, True], ids=["alone", "both"])
def test_a_database_is_never_mixed(sandbox, leave, mode, theirs):
    sandbox.run(f"sqlite3 app.db 'pragma journal_mode={mode}; create table t (x)'")
    mount, come_back = leave()
    mount.run("set -e; " + "; ".join(INSERT.format(f"ours {n}") for n in range(3)))
    if theirs:
        sandbox.run(INSERT.format("theirs"))
    assert come_back().returncode == theirs
    ours = [f"ours {n}" for n in range(3)]
    assert rows(sandbox.path / "app.db") == (["theirs"] if theirs else ours)
    assert bool(held(mount)) == theirs
    assert [path.name for path in sandbox.path.iterdir()] == ["app.db"]
    sandbox.run(INSERT.format("last"))
    mount.islofs("--salvage", sandbox.local, check=True)


@pytest.mark.parametrize("crashes", [False, True])
def test_commits_that_the_sandbox_has_only_in_its_log_are_not_written_over(sandbox, mount, crashes):
    sandbox.run("sqlite3 app.db 'pragma journal_mode=wal; create table t (x)'")
    mount.exec("true")
    go_offline(mount)
    mount.run("sqlite3 app.db 'insert into t select hex(randomblob(9000))'")
    sandbox.run(INSERT.format("theirs") + " '.shell kill $PPID'", check=False)
    before = sandbox.read("app.db"), sandbox.read("app.db-wal")
    if crashes:
        mount.kill()
        mount.remount()
    for action in ("--online", "--sync"):
        assert "is held" in mount.islofs(action).stderr
    assert (sandbox.read("app.db"), sandbox.read("app.db-wal")) == before
    mount.islofs("--salvage", sandbox.local, check=True)


def test_a_transaction_that_began_offline_does_not_undo_the_sandboxs(sandbox, mount):
    sandbox.run("sqlite3 app.db 'create table t (x)'")
    mount.exec("true")
    go_offline(mount)
    with contextlib.closing(sqlite3.connect(mount.path / "app.db", isolation_level=None)) as ours:
        ours.execute("begin")
        ours.execute("select * from t").fetchall()
        sandbox.run(INSERT.format("theirs"))
        mount.islofs("--online", check=True)
        with pytest.raises(sqlite3.OperationalError):
            ours.execute("insert into t values ('ours')")
            ours.execute("commit")
    mount.islofs("--salvage", sandbox.local, check=True)
    assert sandbox.run("sqlite3 app.db 'select * from t'").stdout == "theirs\n"


def test_any_number_of_files_can_be_locked_one_after_another(sandbox, mounter):
    sandbox.run("seq 520 | xargs touch")
    mount = mounter()
    go_offline(mount)
    for path in mount.path.iterdir():
        with open(path) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
    assert mount.status()["unsent"]["changes"] == 0
    mount.kill()


def test_a_running_command_keeps_the_mount_from_going_offline(sandbox, mount):
    command = mount.spawn_exec("-c", "until [ -e done ]; do sleep .1; done")
    eventually(lambda: mount.status()["commands"])
    assert "islofs-exec is running" in mount.islofs("--offline").stderr
    sandbox.write("done")
    assert command.wait(60) == 0


def test_a_database_that_both_sides_made_is_kept_twice(sandbox, mount):
    go_offline(mount)
    for side, name in ((mount, "ours"), (sandbox, "theirs")):
        side.run("sqlite3 app.db 'create table t (x)'" + f"; {INSERT.format(name)}" * 2)
    mount.islofs("--online", check=True)
    assert sorted(map(rows, sandbox.path.iterdir())) == [["ours"] * 2, ["theirs"] * 2]


def test_a_lock_that_is_still_held_on_return_holds_in_the_sandbox(sandbox, mount):
    sandbox.write("old")
    mount.exec("true")
    go_offline(mount)
    with open(mount.path / "old", "a") as old, open(mount.path / "new", "a") as new:
        for file in (old, new):
            fcntl.flock(file, fcntl.LOCK_EX)
        mount.islofs("--online", check=True)
        eventually(lambda: [lock["state"] for lock in mount.status()["locks"]] == ["held"] * 2)
        assert sandbox.run("flock -n old true || flock -n new true", check=False).returncode == 1


@pytest.mark.heavy
def test_only_the_local_disk_limits_the_backlog(sandbox, mounter):
    mount = mounter("cache_size=4M")
    go_offline(mount)
    large = random_bytes(40 << 20)
    (mount.path / "large").write_bytes(large)
    mount.run("mkdir d; cd d; seq 41000 | xargs mkdir")
    mount.islofs("--online", check=True, timeout=200)
    assert len(os.listdir(sandbox.path / "d")) == 41000
    assert sandbox.read("large") == large
