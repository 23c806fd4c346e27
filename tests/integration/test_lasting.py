"""What outlasts an upload, a remount or an outage: times, cached bytes, and -o offline."""

import errno
import os
import shutil

import pytest

from harness import eventually, fails_with

MIB = 1 << 20
TIMES = "find . -printf '%p %T@ %C@ %n\\n' | sort"


def downloaded(sandbox):
    return sum(call["bytes_down"] for call in sandbox.calls("download"))


def test_times_stay_when_changes_arrive_and_across_a_remount(sandbox, mounter):
    sandbox.write("old/f", "text")
    sandbox.write("old/g", "text")
    sandbox.write("old/h", "text")
    mount = mounter("ttl=0.2")
    before = mount.run("""mkdir -p t/a/b; echo 1 >t/a/f; ln -s f t/a/link; ln t/a/f t/twin
        echo 2 >old/f; chmod 600 old/g; mv old/h t/h; """ + TIMES).stdout
    mount.sync()
    assert mount.run("sleep 0.3; " + TIMES).stdout == before
    before = mount.run("echo 3 >t/a/b/last; rm t/twin; " + TIMES).stdout
    assert mount.remount().run(TIMES).stdout == before
    links = "find . -type d -printf '%p %n\\n' | sort"
    assert mount.run(links).stdout == sandbox.run(links).stdout


def test_ctime_moves_for_an_edit_that_keeps_size_and_mtime(sandbox, mounter):
    mount = mounter("ttl=0")
    edit = "echo {} >f; touch -d 2020-01-01 f; stat -c '%s %Y' f"
    seen = set()
    for side, text in ((mount, 1), (mount, 2), (sandbox, 3), (mount, 4)):
        side.run(edit.format(text))
        mount.sync()
        seen.add(mount.run("stat -c %.9Z f").stdout)
    assert len(seen) == 4


def test_a_directory_that_both_sides_change_shows_the_later_time(sandbox, mounter):
    mount = mounter("ttl=0")
    mount.run("mkdir d; : >d/ours")
    mount.sync()
    sandbox.run(": >d/theirs")
    show = "ls d; stat -c '%.9Y %.9Z' d"
    assert mount.run(show).stdout == sandbox.run(show).stdout


def test_bytes_outlast_a_remount_while_their_version_does(sandbox, mount):
    for name in "abc":
        sandbox.write(name, name * 10)
    read = "cat a b c mine"
    mount.remount().run("echo mine >mine; " + read)
    mount.remount()
    before = downloaded(sandbox)
    assert mount.run(read).stdout == sandbox.run(read).stdout
    assert downloaded(sandbox) == before
    mount.unmount()
    sandbox.run("touch -r b /tmp/time; printf BBBBBBBBBB 1<>b; touch -r /tmp/time b")
    assert mount.remount().run(read).stdout == sandbox.run(read).stdout


def test_the_holes_of_a_cached_file_are_not_read_to_check_it(sandbox, mount):
    mount.run("echo start > f; truncate -s 2G f; echo end >> f")
    mount.remount()
    before = downloaded(sandbox)
    assert mount.run("head -c 6 f; tail -c 4 f").stdout == "start\nend\n"
    assert downloaded(sandbox) == before
    with open(f"/proc/{mount.pid}/io") as counters:
        assert int(counters.readline().removeprefix("rchar:")) < 200 * MIB


@pytest.mark.parametrize("harm", ["altered", "cut", "removed", "removed-later"])
def test_a_harmed_cache_gives_no_wrong_byte(sandbox, mounter, harm):
    data = os.urandom(10000)
    sandbox.write("f", data)
    mount = mounter()
    assert (mount.path / "f").read_bytes() == data
    mount.unmount()
    [kept] = (sandbox.root / "cache/islofs/kept").glob("*/*")
    if harm == "removed-later":
        mount.remount()
    if harm.startswith("removed"):
        shutil.rmtree(sandbox.root / "cache/islofs")
    else:
        kept.write_bytes(data[:5000] + (bytes(5000) if harm == "altered" else b""))
    if harm != "removed-later":
        mount.remount()
    assert (mount.path / "f").read_bytes() == data


def test_a_smaller_cap_trims_what_was_kept(sandbox, mounter):
    for name in "abcd":
        sandbox.write(name, os.urandom(MIB // 2))
    mount = mounter()
    mount.run("cat a b c d >/dev/null")
    mount.remount("cache_size=1M")
    kept = (sandbox.root / "cache/islofs/kept").glob("*/*")
    assert 0 < sum(path.stat().st_size for path in kept) <= MIB


def test_a_grown_file_is_fetched_from_its_old_end_unless_its_start_changed(sandbox, mounter):
    sandbox.write("log", os.urandom(MIB))
    mount = mounter("ttl=0")
    assert (mount.path / "log").read_bytes() == sandbox.read("log")
    before = downloaded(sandbox)
    for remounts in (False, True):
        if remounts:
            mount.remount()
        sandbox.run("echo more >>log")
        assert (mount.path / "log").read_bytes() == sandbox.read("log")
    assert downloaded(sandbox) - before < MIB / 8
    sandbox.run("echo other 1<>log; echo more >>log")
    assert (mount.path / "log").read_bytes() == sandbox.read("log")


def test_offline_shows_what_it_knew_and_sends_changes_later(sandbox, mounter):
    sandbox.write("known", "old\n")
    sandbox.write("unread", os.urandom(MIB))
    mount = mounter("offline", "ttl=0", "timeout=600")
    assert mount.run("cat known").stdout == "old\n"
    sandbox.fault("fail")
    assert mount.run("ls; cat known").stdout == "known\nunread\nold\n"
    with fails_with(errno.EHOSTUNREACH):
        (mount.path / "unread").read_bytes()
    mount.run("echo ours >known; mkdir d; echo new >d/f")
    sandbox.write("known", "theirs\n")
    sandbox.clear_faults()
    eventually(lambda: sandbox.read("d/f") == b"new\n" and sandbox.read("known") == b"ours\n")
    assert [path.read_text() for path in sandbox.path.glob("known.conflict-*")] == ["theirs\n"]
    assert eventually((mount.path / "unread").read_bytes) == sandbox.read("unread")
