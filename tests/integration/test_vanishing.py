"""The sandbox cleans, removes and rewrites files while saves are on their way."""

import errno
import os

import pytest

from faulting import LONG_TTL, append, files, held, leftovers, looping, opened, pieces, striking
from harness import eventually, fails_with, random_bytes
from hooks import hooked

MIB = 1 << 20
COMMIT = "git init -q; git add -A; git -c user.name=a -c user.email=a@b commit -qm x --allow-empty"


def test_saves_arrive_while_git_cleans(sandbox, mounter, executor):
    sandbox.run(f"for n in {{1..200}}; do echo old > f$n; done; {COMMIT}")
    mount = mounter(LONG_TTL)
    with looping(sandbox, "git clean -fdxq"):
        mount.run("for n in {1..200}; do echo new > f$n; done")
        mount.sync()
    assert {path.read_text() for path in sandbox.path.glob("f*")} == {"new\n"}
    assert len(list(sandbox.path.glob("f*"))) == 200


@pytest.mark.parametrize("flags", [0, os.O_APPEND], ids=["plain", "appending"])
def test_a_large_save_arrives_whole_while_git_cleans_and_adds(sandbox, mounter, flags):
    sandbox.run(f"echo old > big; {COMMIT}")
    mount = mounter(LONG_TTL, "cache_size=8M")
    data = random_bytes(12 * MIB)
    with looping(sandbox, "git clean -fdxq; git add -An >> /tmp/added"):
        with opened(mount.path / "big", os.O_WRONLY | os.O_TRUNC | flags) as fd:
            assert os.write(fd, data) == len(data)
        mount.sync()
    assert sandbox.read("big") == data
    assert "islofs" not in (sandbox.tmp / "added").read_text()


def test_a_large_save_is_sent_again_when_its_pieces_are_removed(sandbox, mounter):
    sandbox.write("big", "old")
    mount = mounter(LONG_TTL, "cache_size=16M")
    data = random_bytes(6 * MIB)
    with opened(mount.path / "big", os.O_WRONLY | os.O_TRUNC) as fd:
        os.write(fd, data[:3 * MIB])
        eventually(lambda: pieces(sandbox) and mount.status()["unsent"]["bytes"] <= MIB)
        sandbox.run("rm -rf .islofs-*")
        os.write(fd, data[3 * MIB:])
    mount.unmount()
    assert files(sandbox.path) == {"big": data} and leftovers(sandbox) == []


def test_a_save_too_large_to_send_again_fails_and_leaves_the_old_file(sandbox, mounter):
    sandbox.write("big", "old")
    mount = mounter(LONG_TTL, "cache_size=4M")
    with fails_with(errno.EIO), open(mount.path / "big", "wb", buffering=0) as file:
        file.write(random_bytes(8 * MIB))
        sandbox.run("rm -rf .islofs-*")
        file.write(bytes(MIB))
    mount.sync()
    assert files(sandbox.path) == {"big": b"old"} == files(mount.path)


def test_an_append_that_fails_on_a_full_disk_leaves_the_sandboxs_lines(sandbox, mounter):
    sandbox.configure(disk_size=2 * MIB)
    sandbox.run("echo start > log; head -c 1M /dev/zero > spare")
    ours = b"ours\n" * 100_000
    # The disk fills after the check for room, and the sandbox appends behind what fitted.
    hook = ('dd() { [[ $* == *oflag=append* ]] && mkdir /tmp/raced 2>/dev/null || '
            '{ command dd "$@"; return; }; head -c 800K /dev/zero > filler; command dd "$@";'
            'rm filler; echo theirs >> log; return 1; }')
    mount = mounter(LONG_TTL, hooked(sandbox, hook))
    append(mount.path / "log", ours)
    eventually(lambda: mount.sync(check=False).returncode == 0)
    log = sandbox.read("log")
    assert not log.endswith(b"theirs\n") and log.replace(b"theirs\n", b"") == b"start\n" + ours
    assert b"theirs\n" in log and mount.status()["conflicts"] == []


def test_salvage_gives_only_the_part_of_an_append_that_has_not_arrived(sandbox, mounter):
    sandbox.configure(disk_size=2 * MIB)
    sandbox.write("log", "start\n")
    ours = random_bytes(500_000)
    hook = ('dd() { [[ $* == *oflag=append* && ! -e filler ]] && '
            'head -c 1400K /dev/zero > filler; command dd "$@"; }')
    mount = mounter(LONG_TTL, hooked(sandbox, hook))
    append(mount.path / "log", ours)
    eventually(lambda: held(mount))
    mount.islofs("--salvage", sandbox.local, check=True)
    rest = (sandbox.local / "log.appended").read_bytes()
    assert len(rest) < len(ours) and sandbox.read("log") + rest == b"start\n" + ours


def test_a_full_sandbox_makes_no_conflict_with_our_own_bytes(sandbox, mounter, executor):
    sandbox.configure(disk_size=MIB)
    sandbox.run("for f in a b c; do echo old > $f; done; ln a twin")
    mount = mounter(LONG_TTL)
    sandbox.run("head -c 700K /dev/zero > filler")
    expected = {name: random_bytes(200_000, name) for name in "abc"}
    # Once the mount has heard how little room there is, it refuses the writes themselves.
    with striking(sandbox, "hang", "apply"):
        (mount.path / "a").write_bytes(expected["a"])
        with open(mount.path / "b", "r+b") as file:
            file.write(expected["b"])
        (mount.path / "c").write_bytes(expected["c"])
    assert mount.sync(check=False).returncode and set(held(mount).values()) == {"ENOSPC"}
    sandbox.run("rm filler")
    mount.sync()
    assert files(sandbox.path) == {**expected, "twin": expected["a"]}


@pytest.mark.parametrize("below", ["", "/x"], ids=["file", "folder"])
@pytest.mark.parametrize("change", ["save", "remove"])
def test_a_change_does_not_follow_a_rename_that_was_shown(sandbox, mounter, below, change):
    names = [f"f{number}" for number in range(4)]
    for name in names:
        sandbox.write(name + below, "precious")
    mount = mounter("ttl=0.4")
    for name in names:
        path = mount.path / (name + below)
        path.stat()
        sandbox.run(f"mv {name} {name}.bak; mkdir -p $(dirname {name}{below}); "
                    f"echo second > {name}{below}; touch {name}.done")
        # Each look keeps the old name in the kernel.
        done = mount.path / f"{name}.done"
        eventually(lambda: [path.exists(), done.exists()][1], interval=0.005)
        if change == "save":
            path.write_text("mine")
        else:
            path.unlink()
        mount.sync()
        assert sandbox.read(f"{name}.bak{below}") == b"precious"


def test_a_save_does_not_follow_a_folder_that_its_own_lookup_finds_moved(sandbox, mounter):
    sandbox.write("d/x", "precious")
    sandbox.run("mkdir {1..30}")
    mount = mounter("ttl=3")
    # Once d is out of use, a look at the root leaves its listing expired.
    mount.run("cat d/x; ls {1..30}; sleep 10; ls -f; sleep 0.8")
    sandbox.run("mv d d.bak; mkdir d; echo second > d/x")
    mount.run("echo mine > d/x")
    mount.sync()
    assert sandbox.read("d.bak/x") == b"precious"


def test_a_tool_that_is_killed_is_named_as_the_cause(sandbox, mounter):
    sandbox.write("f", "old")
    hook = 'dd() { [[ -e /tmp/cured ]] || kill -KILL $BASHPID; command dd "$@"; }'
    mount = mounter(LONG_TTL, hooked(sandbox, hook))
    append(mount.path / "f", b" mine")
    assert "dd ended with status 137" in mount.sync(check=False).stderr
    sandbox.run("touch /tmp/cured")
    mount.sync()
    assert files(sandbox.path) == {"f": b"old mine"}


def test_what_a_killed_tar_has_half_unpacked_is_sent_again(sandbox, mounter):
    sandbox.write("f", "old")
    mount = mounter(LONG_TTL, hooked(sandbox, """tar() {
        [[ $1 == -xp ]] && mkdir /tmp/raced 2>/dev/null || { command tar "$@"; return; }
        head -c 50000 | command tar "$@" 2>/dev/null
        return 137
    }"""))
    (mount.path / "f").write_bytes(random_bytes(100_000))
    mount.sync()
    assert (sandbox.tmp / "raced").exists() and files(sandbox.path) == {"f": random_bytes(100_000)}
