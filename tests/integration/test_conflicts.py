"""When both sides change a file, both versions survive. When one side does, no copy appears."""

import errno
import os
import threading

import pytest

from faulting import LONG_TTL, await_strike, files, held, opened, start, striking
from harness import assert_same_tree, eventually, fails_with, random_bytes

GIT = "git -c safe.directory='*' -c user.name=a -c user.email=a@example.com -c gc.auto=0"
# Each script changes the file $f, which starts as "old".
THEIRS = {
    "rewrite": "echo theirs > $f",
    "replace": "echo theirs > $f.tmp; mv $f.tmp $f",
}


def copies_of(sandbox, name):
    return [path.read_bytes() for path in sandbox.path.glob(f"{name}*.conflict-*")]


def test_a_conflict_is_reported_until_its_copy_is_removed(sandbox, mounter):
    mount = mounter(LONG_TTL)
    sandbox.write("f", "theirs")
    (mount.path / "f").write_text("mine")
    mount.sync()
    (conflict,) = mount.status()["conflicts"]
    assert files(sandbox.path) == {"f": b"mine", conflict["copy"]: b"theirs"}
    status = mount.islofs("--status")
    assert status.returncode and conflict["copy"] in status.stdout
    assert conflict["copy"] in mount.log()
    (mount.path / conflict["copy"]).unlink()
    mount.sync()
    assert mount.islofs("--status").returncode == 0
    assert files(sandbox.path) == {"f": b"mine"}


@pytest.mark.parametrize("theirs", THEIRS)
def test_a_descriptor_carries_the_version_that_it_opened(sandbox, mounter, theirs):
    sandbox.write("f", "old\n")
    mount = mounter("ttl=0.2")
    with opened(mount.path / "f", os.O_RDWR) as fd:
        assert os.read(fd, 100) == b"old\n"
        sandbox.run(f"f=f; {THEIRS[theirs]}")
        eventually(lambda: (mount.path / "f").read_bytes() == b"theirs\n")
        os.ftruncate(fd, 0)
        os.pwrite(fd, b"mine\n", 0)
    mount.sync()
    assert sandbox.read("f") == b"mine\n" and copies_of(sandbox, "f") == [b"theirs\n"]


def test_one_side_alone_never_makes_a_copy(sandbox, mounter):
    sandbox.write("f", "old\n")
    mount = mounter("ttl=0.2")
    steps = [
        "echo 1 > f", "chmod 600 f", "echo 2 >> f", "ln f hard", "printf 3 1<> f", "rm hard",
        "mv f g", "touch -d 2001-02-03 g", "mv g f", "echo 4 > t; mv t f", "mv f f~; echo 5 > f",
        "rm f~", "echo 6 > f",
    ]
    mount.run("; sync .; ".join(steps))
    mount.run("; sleep 0.05; ".join(steps))
    mount.sync()
    assert files(sandbox.path) == {"f": b"6\n"}


def test_a_lock_holds_across_both_sides_and_refreshes_what_it_guards(sandbox, mounter):
    sandbox.write("index", "old\n")
    mount = mounter(LONG_TTL)
    assert_same_tree(mount.path, sandbox.path)
    exclusive = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    sandbox.write("index.lock", "theirs\n")
    with fails_with(errno.EEXIST):
        os.open(mount.path / "index.lock", exclusive)
    mount.sync()
    assert sandbox.read("index.lock") == b"theirs\n"

    sandbox.run("mv index.lock index")
    with opened(mount.path / "index.lock", exclusive) as fd:
        assert sandbox.run("set -C; > index.lock", check=False).returncode
        os.write(fd, (mount.path / "index").read_bytes() + b"mine\n")
    os.rename(mount.path / "index.lock", mount.path / "index")
    mount.sync()
    assert files(sandbox.path) == {"index": b"theirs\nmine\n"}


def test_a_lock_whose_reply_is_lost_is_still_ours(sandbox, mounter):
    mount = mounter(LONG_TTL)
    with striking(sandbox, "lose_reply", "apply", count=1):
        mount.run("set -C; echo mine > a.lock")
    mount.run("mv a.lock a")
    mount.sync()
    assert files(sandbox.path) == {"a": b"mine\n"}


@pytest.mark.heavy
def test_git_used_on_both_sides_at_once_loses_no_commit(sandbox, mounter):
    commits = 2
    sandbox.run(f"git init -q --template= -b main; {GIT} commit -q --allow-empty -m first")
    mount = mounter()

    def script(side, pause):
        return f"""
            for n in $(seq {commits}); do
                echo $n > {side}$n
                for try in $(seq 200); do
                    {GIT} add {side}$n && {GIT} commit -q --allow-empty -m {side}$n && continue 2
                    sleep 0.$((RANDOM % 3 + 1))
                done
                exit 1
            done
        """.replace("echo $n", f"sleep {pause}; echo $n")

    remote = threading.Thread(target=sandbox.run, args=[script("theirs", 1)])
    remote.start()
    try:
        mount.run(script("mine", 0.3))
    finally:
        remote.join()
    mount.sync()
    assert sandbox.run("git fsck --strict --no-dangling 2>&1").stdout == ""
    assert sorted(sandbox.run("git log --format=%s").stdout.split()) == sorted(
        ["first", *(f"{side}{n + 1}" for side in ("mine", "theirs") for n in range(commits))])
    assert list(sandbox.path.rglob("*.lock")) == []


def test_a_save_that_is_sent_in_pieces_keeps_the_sandboxs_version(sandbox, mounter):
    sandbox.write("f", "old")
    mount = mounter(LONG_TTL, "cache_size=2M")
    data = random_bytes(2 << 20)
    with opened(mount.path / "f", os.O_WRONLY | os.O_TRUNC) as fd:
        os.write(fd, data)
        sandbox.write("f", "theirs")
    mount.sync()
    assert sandbox.read("f") == data and copies_of(sandbox, "f") == [b"theirs"]


def test_removing_a_large_open_file_keeps_what_the_sandbox_added(sandbox, mounter):
    data = random_bytes(1 << 20)
    sandbox.write("f", data)
    mount = mounter(LONG_TTL, "cache_size=2M")
    with opened(mount.path / "f"):
        sandbox.run("echo theirs >> f")
        (mount.path / "f").unlink()
        mount.sync()
    mount.unmount()
    assert list(files(sandbox.path).values()) == [data + b"theirs\n"]


@pytest.mark.parametrize("victim", ["caller", "daemon"])
@pytest.mark.parametrize("theirs", [{}, {"d/f.lock": b"theirs"}], ids=["free", "taken"])
def test_a_wait_for_a_lock_that_is_cut_short_leaves_nothing(sandbox, mounter, victim, theirs):
    sandbox.mkdir("d")
    mount = mounter(LONG_TTL)
    for name, data in theirs.items():
        sandbox.write(name, data)
    with striking(sandbox, "hang", "apply"):
        caller = start(mount, "dd", "conv=excl", f"of={mount.path}/d/f.lock")
        await_strike(sandbox, "hang")
        caller.kill() if victim == "caller" else mount.kill()
        caller.wait(30)
    if victim == "daemon":
        mount.remount()
    mount.sync()
    assert files(sandbox.path) == theirs


def test_one_write_in_the_sandbox_makes_one_copy_however_long_we_write_on(sandbox, mounter):
    sandbox.write("f", "old old old")
    mount = mounter(LONG_TTL)
    assert (mount.path / "f").read_text() == "old old old"
    with opened(mount.path / "f", os.O_WRONLY) as fd:
        sandbox.run("echo theirs >> f")
        for _ in range(3):
            os.write(fd, b"new")
            os.fsync(fd)
    assert sandbox.read("f") == b"newnewnewld"
    assert copies_of(sandbox, "f") == [b"old old oldtheirs\n"]


def test_a_patch_over_their_rewrite_is_held_once_our_version_has_left_the_cache(sandbox, mounter):
    sandbox.write("f", "aaaa bbbb")
    mount = mounter("ttl=0.2")
    with opened(mount.path / "f", os.O_RDWR) as fd:
        assert os.read(fd, 100) == b"aaaa bbbb"
        sandbox.run("printf 'entirely different' > f")
        eventually(lambda: (mount.path / "f").stat().st_size == 18)
        os.pwrite(fd, b"XXXX", 5)
    assert mount.sync(check=False).returncode and held(mount) == {"f": "ESTALE"}
    mount.islofs("--salvage", sandbox.local, check=True)
    assert b"XXXX" in b"".join(files(sandbox.local).values())
    assert files(sandbox.path) == {"f": b"entirely different"}


@pytest.mark.parametrize("teller", ["exec", "sync", "unmount"])
def test_conflicts_are_told_once_in_one_line(sandbox, mounter, teller):
    sandbox.run("echo old | tee f g")
    mount = mounter(LONG_TTL)
    sandbox.run("echo theirs | tee f g")
    mount.run("echo mine > f; echo mine > g")
    told = mount.exec("true", text=True) if teller == "exec" else getattr(mount, teller)()
    [line] = told.stderr.splitlines()
    assert "f also changed in the sandbox" in line and "lists 1 more" in line
    mount.remount()
    assert mount.sync().stderr == ""


@pytest.mark.parametrize("side", ["mount", "sandbox"])
def test_status_lists_a_copy_across_mounts_until_it_is_removed(sandbox, mounter, side):
    sandbox.write("d/it's", "old\n")
    mount = mounter(LONG_TTL)
    sandbox.write("d/it's", "theirs\n")
    (mount.path / "d/it's").write_text("mine\n")
    mount.remount("ttl=0.2")
    [conflict] = mount.status()["conflicts"]
    assert conflict["compare"] in mount.islofs("--status").stdout
    assert "-theirs\n+mine\n" in mount.run(conflict["compare"], check=False).stdout
    (mount if side == "mount" else sandbox).run("rm d/*.conflict-*")
    eventually(lambda: not mount.status()["needs_attention"])
    assert mount.remount().status()["conflicts"] == []


@pytest.mark.parametrize("side", ["mount", "sandbox"])
def test_a_conflict_stays_listed_when_its_folder_is_renamed(sandbox, mounter, side):
    sandbox.write("d/f", "old")
    mount = mounter(LONG_TTL)
    mount.run("cat d/f")
    sandbox.write("d/f", "theirs")
    if side == "mount":
        mount.run("echo mine > d/f; mv d e")
    else:
        mount.run("echo mine > d/f; sync .; ls d")
        mount.exec("mv", "d", "e", check=True)
    mount.sync()
    [conflict] = mount.status()["conflicts"]
    assert "theirs" in mount.run(conflict["compare"], check=False).stdout


def test_a_conflict_is_told_although_another_change_is_held(sandbox, mounter):
    sandbox.run("echo old > f; mkdir d")
    mount = mounter(LONG_TTL)
    mount.run("cat f")
    sandbox.run("echo theirs > f; chmod 555 d")
    mount.run("echo held > d/f; echo mine > f")
    told, refusal = mount.sync(check=False).stderr.splitlines()
    assert told.startswith("islofs: conflict: f ") and "d/f is held" in refusal
    sandbox.run("chmod 755 d")
    assert mount.sync().stderr == ""
