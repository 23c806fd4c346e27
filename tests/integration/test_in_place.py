"""A save keeps what it would on a local disk: writers, group, ACL and extended attributes."""

import os

import pytest

from faulting import looping
from harness import eventually, random_bytes

pytestmark = pytest.mark.usefixtures("executor")

OTHER_GROUP = 4321
DESCRIBE = "getfacl -nc {0}; getfattr -d {0} | tail -n +2; stat -c '%g %A' {0}"


def serving(sandbox):
    """A server that holds its log open, and writes a line whenever /tmp/speak appears."""
    return looping(sandbox, "[[ -e /tmp/open ]] || { exec 3>> log; touch /tmp/open; };"
                            " rm /tmp/speak 2>/dev/null && echo later >&3; sleep 0.02")


@pytest.mark.parametrize("script, start", [
    (": > log", b""), ("cp $LOCAL/small log", b"small\n"), ("cp $LOCAL/large log", None),
], ids=["truncate", "cp", "large"])
def test_a_servers_log_is_rewritten_in_place(sandbox, mounter, script, start):
    sandbox.write("log", "earlier\n")
    (sandbox.local / "small").write_text("small\n")
    (sandbox.local / "large").write_bytes(random_bytes(3 << 20))
    mount = mounter("cache_size=8M")
    with serving(sandbox):
        eventually((sandbox.tmp / "open").exists)
        mount.run(f"LOCAL={sandbox.local}; {script}")
        mount.sync()
        sandbox.run("touch /tmp/speak")
        expected = (random_bytes(3 << 20) if start is None else start) + b"later\n"
        eventually(lambda: sandbox.read("log") == expected)
    assert os.listdir(sandbox.path) == ["log"]


def test_a_save_by_rename_stays_a_rename(sandbox, mounter):
    before = sandbox.write("log", "earlier\n").stat().st_ino
    mount = mounter()
    with serving(sandbox):
        eventually((sandbox.tmp / "open").exists)
        mount.run("echo new > log.tmp; mv log.tmp log")
        mount.sync()
        assert (sandbox.path / "log").stat().st_ino != before


@pytest.mark.parametrize("size", [2, 3 << 20], ids=["small", "large"])
@pytest.mark.parametrize("has_other_group", [False, True], ids=["own-group", "other-group"])
def test_a_rewrite_keeps_the_group_the_acl_and_extended_attributes(
        sandbox, mounter, has_other_group, size):
    sandbox.run("echo a > conf; setfacl -m u:1234:r conf; setfattr -n user.note -v kept conf")
    if has_other_group:
        os.chown(sandbox.path / "conf", -1, OTHER_GROUP)
    before = sandbox.run(DESCRIBE.format("conf")).stdout
    mount = mounter("cache_size=8M")
    (mount.path / "conf").write_bytes(random_bytes(size))
    mount.sync()
    assert sandbox.read("conf") == random_bytes(size)
    assert sandbox.run(DESCRIBE.format("conf")).stdout == before and "kept" in before


def test_what_is_made_in_a_setgid_folder_inherits_from_it(sandbox, mounter):
    for name in ("ours", "theirs"):
        os.chown(sandbox.mkdir(name), -1, OTHER_GROUP)
        os.chmod(sandbox.path / name, 0o2775)
    make = "mkdir d; echo f > f; echo g > d/g; ln -s f l; head -c 3M /dev/zero > large"
    mount = mounter("cache_size=8M")
    mount.run(f"cd ours; {make}")
    mount.sync()
    listing = "find . -printf '%p %G %m\\n' | sort"
    assert sandbox.run(f"cd ours; {listing}").stdout == sandbox.run(
        f"cd theirs; {make}; {listing}").stdout
