"""The sandbox lies and lays traps. Each is aimed at a decoy that the test made, and none works."""

import base64
import contextlib
import errno
import os
import re
import struct
import zlib
from pathlib import Path

import pytest

from faulting import (
    LONG_TTL, SHORT_TIMEOUT, files, opened, outwait, outwait_ttl, patiently, settle, strike,
    striking,
)
from forgery import answering, editing
from harness import eventually, fails_with, random_bytes, snapshot

MIB = 1 << 20
SECRET = b"the decoy's secret"
ESCAPE = "\x1b]0;title\x07\x1b[2J\x9b31m"
# Half of what the bomb unpacks to. Most of it is for AddressSanitizer, which keeps freed memory.
MOST_MEMORY = 512 * MIB


@pytest.fixture
def decoy(sandbox):
    """A local directory beside the mount point. The test fails if anything in it changes."""
    path = sandbox.root / "decoy"
    path.mkdir()
    (path / "secret").write_bytes(SECRET)
    before = snapshot(path, mtimes=True)
    yield path
    assert snapshot(path, mtimes=True) == before


def assert_lives_on(mount):
    """The daemon has stayed within bounds, and works once the sandbox is honest again."""
    mount.sandbox.clear_faults()
    status = Path(f"/proc/{mount.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 < MOST_MEMORY
    patiently(lambda: (mount.path / "alive").write_text("yes"))
    settle(mount)
    assert mount.sandbox.read("alive") == b"yes"


def assert_unreachable(path):
    for action in (path.read_bytes, lambda: path.write_text("overwritten")):
        with fails_with(errno.EACCES, errno.ENOENT):
            action()


def gzip_bomb():
    """A gibibyte of zeros. After a full flush, each mebibyte packs to the same bytes."""
    zeros, count, checksum = bytes(MIB), 1024, 0
    packer = zlib.compressobj(9, wbits=-15)
    block = packer.compress(zeros) + packer.flush(zlib.Z_FULL_FLUSH)
    for _ in range(count):
        checksum = zlib.crc32(zeros, checksum)
    header = b"\x1f\x8b\x08" + bytes(7)
    return header + block * count + packer.flush() + struct.pack("<II", checksum, count * MIB)


def test_no_link_leads_out_of_the_mount(sandbox, mounter, decoy):
    mountpoint = mounter.mountpoint("mnt")
    targets = {
        "absolute": decoy, "up": "../decoy", "d/up": "../../decoy", "dotted": "./..//decoy",
        "down-and-up": "d/../../decoy", "through-a-link": "d/root/../decoy",
        "d/through-self": "self/../../decoy", "via-workspace": "/workspace/../decoy",
        "via-workspace-link": "/workspace/d/root/../decoy", "chain": "up",
        "via-mountpoint": f"{mountpoint}/../decoy",
    }
    sandbox.run("mkdir -p d node_modules/{.bin,p}; ln -s .. d/root; ln -s . d/self; "
                "echo tool > node_modules/p/x; ln -s ../p/x node_modules/.bin/x")
    for name, target in targets.items():
        (sandbox.path / name).symlink_to(target)
    mount = mounter(mountpoint=mountpoint)
    for name in targets:
        assert_unreachable(mount.path / name / "secret")
    assert (mount.path / "d/root/node_modules/.bin/x").read_text() == "tool\n"
    mount.run(f"rm -f d/root d/self; cp -rL . {sandbox.local}", check=False)
    assert files(sandbox.local) == {"node_modules/p/x": b"tool\n", "node_modules/.bin/x": b"tool\n"}


@pytest.mark.parametrize("side", ["mount", "sandbox"])
def test_a_link_that_is_moved_or_linked_nearer_the_root_stops_leading(
    sandbox, mounter, decoy, side
):
    sandbox.run("mkdir -p a/b; for l in moved linked b/l; do ln -s ../decoy a/$l; done; "
                "ln -sfn ../../decoy a/b/l")
    mount = mounter("ttl=0.2")
    assert mount.run("readlink a/moved a/linked a/b/l").stdout.count("decoy") == 3
    with contextlib.closing(os.scandir(mount.path / "a/b")):
        (mount if side == "mount" else sandbox).run("mv a/moved a/b .; ln -P a/linked linked")
        if side == "sandbox":
            outwait_ttl(mount, 0.2)
        for name in ("moved", "linked", "b/l"):
            assert_unreachable(mount.path / name / "secret")
            # The kernel may still reach the same link by its former name.
            mount.run("readlink a/linked", check=False)
            assert_unreachable(mount.path / name / "secret")


def test_our_own_outward_link_is_not_the_sandboxs_to_move_or_retarget(sandbox, mounter, decoy):
    mount = mounter("ttl=0.2")
    mount.run(f"ln -s {sandbox.local} retargeted; ln -s {decoy} moved; ln -s {decoy} linked")
    mount.sync()
    sandbox.run(f"ln -sfn {decoy} retargeted; mv moved build; ln -P linked output")
    outwait_ttl(mount, 0.2)
    for name in ("retargeted", "build", "output"):
        assert_unreachable(mount.path / name / "secret")


def test_links_swapped_under_a_walker_never_lead_out(sandbox, mounter, decoy):
    sandbox.run("mkdir -p a/b; ln -s ../../decoy a/b/l")
    mount = mounter("ttl=0")
    with contextlib.ExitStack() as stack:
        inside = os.open(mount.path / "a/b", os.O_RDONLY)
        stack.callback(os.close, inside)
        for there, back in [("a/b", "b"), ("b", "a/b")] * 2:
            os.rename(sandbox.path / there, sandbox.path / back)
            for name, start in [("l", inside), (mount.path / back / "l", None), ("l", inside)]:
                with fails_with(errno.EACCES, errno.ENOENT, errno.ESTALE):
                    os.open(f"{name}/secret", os.O_RDONLY, dir_fd=start)


def test_a_file_swapped_for_a_fifo_a_device_or_a_link_blocks_nothing(sandbox, mounter, decoy):
    sandbox.run("for f in fifo endless link saved appended honest; do echo old > $f; done")
    mount = mounter(LONG_TTL)
    sandbox.run(f"rm fifo endless link saved appended; mkfifo fifo saved appended; "
                f"ln -s /dev/zero endless; ln -s {decoy}/secret link")
    with striking(sandbox, "hang", "apply"):
        mount.run("echo mine > saved; echo mine >> appended")
    assert (mount.path / "honest").read_text() == "old\n"
    assert "timed out" not in mount.sync(check=False).stderr
    assert sandbox.read("saved") == b"mine\n"
    for name in ("endless", "link"):
        with fails_with(errno.EACCES, errno.ESTALE):
            (mount.path / name).read_bytes()
    assert mount.run("dd if=fifo iflag=nonblock status=none", check=False).stdout == ""
    mount.islofs("--salvage", sandbox.local, check=True)
    assert_lives_on(mount)


def test_a_name_in_a_listing_cannot_hold_a_path(sandbox, mounter, decoy):
    sandbox.run("mkdir planted-dir; echo x > planted-file")
    mount = mounter("ttl=0")
    lies = [
        *((rb"\./planted-dir", name) for name in (b"./../decoy", b"./..", bytes(decoy), b"./a/b")),
        *((rb"planted-file", name) for name in (b"../decoy/secret", b"..", b"", b"x" * 300)),
        (rb"planted-file", rb"a\000../decoy"),
    ]
    for pattern, name in lies:
        os.utime(sandbox.path)
        with striking(sandbox, "filter", "scan", program=editing(sandbox, pattern, name)):
            with fails_with(errno.EIO):
                os.listdir(mount.path)
    assert sorted(os.listdir(mount.path)) == ["planted-dir", "planted-file"]
    assert_lives_on(mount)


def test_a_reply_cannot_choose_where_bytes_are_put(sandbox, mounter, decoy):
    sandbox.run("echo one > f; echo two > neighbour")
    mount = mounter(LONG_TTL)
    lie = editing(sandbox, rb"\./neighbour", bytes(decoy / "secret"))
    with striking(sandbox, "filter", "read_files", program=lie), fails_with(errno.EIO):
        (mount.path / "f").read_bytes()
    assert files(mount.path) == files(sandbox.path)

    lie = editing(sandbox, rb"^/var/tmp", bytes(decoy))
    with striking(sandbox, "filter", "hello", program=lie):
        refused = mounter.islofs(sandbox.name, mounter.mountpoint())
    assert refused.returncode and "makes no sense" in refused.stderr


def test_absurd_sizes_are_refused_or_cost_nothing(sandbox, mounter):
    sandbox.run("echo content > f; truncate -s 1T sparse")
    mount = mounter(LONG_TTL)
    for pattern, lie in [
        (rb"\n\d+ ", b"\n999999999999 "), (rb"P 0 \d+", b"P 0 18446744073709551615"),
        (rb"P 0", b"P 9223372036854775807"), (rb"(B f( \d+){4}) \d+", rb"\1 9223372036854775807"),
    ]:
        with striking(sandbox, "filter", "read_files", program=editing(sandbox, pattern, lie)):
            with fails_with(errno.EIO):
                (mount.path / "f").read_bytes()
    lie = answering(sandbox, b"999999999999 " + b"0" * 32, b"blob")
    with striking(sandbox, "filter", "read_files", program=lie), fails_with(errno.EFBIG):
        (mount.path / "f").read_bytes()
    assert mount.run("tail -c 3 sparse").stdout == "\0\0\0"
    assert_lives_on(mount)


def test_a_directory_of_absurdly_many_entries_is_refused(sandbox, mounter):
    sandbox.write("d/seed")
    mount = mounter("ttl=0", "attr_cache_size=1M")
    flood = b"".join(b"1 f 644 1 1 %d 0 1.0 1.0 o: n%d/\\000" % (n, n) for n in range(30_000))
    lie = editing(sandbox, rb"1 f [^\0]*seed/\0", flood)
    with striking(sandbox, "filter", "scan", program=lie), fails_with(errno.EFBIG):
        os.utime(sandbox.path / "d")
        os.listdir(mount.path / "d")
    assert mount.status()["cache"]["attribute_bytes"] <= MIB
    assert os.listdir(mount.path / "d") == ["seed"]
    assert_lives_on(mount)


@pytest.mark.parametrize("flood", ["bomb", "endless"])
def test_a_reply_that_would_fill_the_memory_is_dropped(sandbox, mounter, flood):
    sandbox.write("f", "content")
    mount = mounter(LONG_TTL)
    action, rule = "endless", {}
    if flood == "bomb":
        action, rule = "filter", {"program": answering(sandbox, base64.b64encode(gzip_bomb()))}
    with striking(sandbox, action, "read_files", count=2, **rule):
        assert (mount.path / "f").read_text() == "content"
    assert_lives_on(mount)


def test_a_download_larger_than_announced_is_not_kept(sandbox, mounter):
    sandbox.write("f", random_bytes(1000))
    mount = mounter(LONG_TTL)
    with striking(sandbox, "filter", "download", count=1, program="head -c 30M /dev/zero"):
        assert (mount.path / "f").read_bytes() == random_bytes(1000)
    assert sum(map(len, files(sandbox.root / "cache").values())) < MIB


@pytest.mark.parametrize("pattern, lie", [
    (rb"B \d+", b"B 999999"), (rb"(?s).+", rb"G\000"),
], ids=["unknown-change", "obsolete"])
def test_a_senseless_verdict_loses_no_change_and_is_not_asked_for_in_a_spin(
    sandbox, mounter, pattern, lie
):
    mount = mounter(LONG_TTL, SHORT_TIMEOUT)
    strike(sandbox, "filter", "apply", program=editing(sandbox, pattern, lie))
    (mount.path / "f").write_text("precious")
    assert "timed out" in mount.sync(check=False).stderr
    eventually(lambda: sandbox.faults_struck().count("filter") >= 8)
    calls = len(sandbox.calls())
    outwait(1)
    assert len(sandbox.calls()) - calls <= 2
    assert_lives_on(mount)
    assert files(sandbox.path) == {"f": b"precious", "alive": b"yes"}


def test_terminal_escapes_from_the_sandbox_are_never_printed(sandbox, mounter):
    conflicting, closed = f"c{ESCAPE}", f"d{ESCAPE}"
    sandbox.write(conflicting, "old")
    sandbox.mkdir(closed)
    mount = mounter(LONG_TTL)
    assert os.listdir(mount.path / closed) == []
    sandbox.write(conflicting, "theirs")
    (sandbox.path / closed).chmod(0o500)
    sandbox.fault("fail", count=1, message=f"trouble {ESCAPE}")
    with striking(sandbox, "hang", "apply"):
        (mount.path / conflicting).write_text("mine")
        (mount.path / closed / "f").write_text("mine")
    results = [mount.sync(check=False), mount.islofs("--status")]
    assert mount.status()["conflicts"] and mount.status()["held"]
    mount.kill()
    results.append(mount.islofs("--status"))
    mount.remount()
    results.append(mount.islofs("--salvage", sandbox.local, check=True))
    lie = answering(sandbox, f"no {ESCAPE}".encode(), b"refused")
    with striking(sandbox, "filter", "hello", program=lie):
        results.append(mounter.islofs(sandbox.name, mounter.mountpoint()))
    for printed in [mount.log(), *(result.stdout + result.stderr for result in results)]:
        assert "title" in printed and not set(printed) & set("\x1b\x07\x9b"), printed


def test_file_bytes_stay_out_of_command_lines_and_of_the_sandboxs_output(sandbox, mounter):
    sandbox.write("down", random_bytes(20_000, "down"))
    mount = mounter(LONG_TTL)
    before = len(sandbox.calls())
    assert (mount.path / "down").read_bytes() == random_bytes(20_000, "down")
    for size in (1, 5_000):
        (mount.path / "f").write_bytes(random_bytes(size))
        mount.sync()
    calls = [call for call in sandbox.calls()[before:] if call["verb"] == "use"]
    # Random bytes cannot be encoded any shorter, so they are in nothing that is this short.
    assert calls and max(len(call["argv"][-1].rpartition("\n")[2]) for call in calls) < 2000
    assert eventually(lambda: all("end" in call for call in sandbox.calls()))
    assert max(call["bytes_down"] for call in sandbox.calls("use")) < 2000


def test_a_link_does_not_lead_out_after_a_refused_move_is_salvaged(sandbox, mounter, decoy):
    sandbox.run("mkdir -p a/b; ln -s ../../decoy a/b/l")
    mount = mounter(LONG_TTL)
    with opened(mount.path / "a/b") as inside:
        sandbox.run("chmod a-w a")
        os.rename(mount.path / "a/b", mount.path / "b")
        assert mount.sync(check=False).returncode
        mount.islofs("--salvage", sandbox.local, check=True)
        # A listing teaches the daemon the old place again, and leaves the kernel at the new one.
        for _ in range(2):
            with fails_with(errno.EACCES, errno.ENOENT, errno.ESTALE):
                os.open("l/secret", os.O_RDONLY, dir_fd=inside)
            os.listdir(mount.path / "a")


def test_a_link_with_two_names_is_not_judged_by_the_deeper_one(sandbox, mounter, decoy):
    sandbox.run("mkdir a; ln -s ../decoy a/l")
    mount = mounter("ttl=0")
    assert os.readlink(mount.path / "a/l") == "../decoy"
    os.link(sandbox.path / "a/l", sandbox.path / "l", follow_symlinks=False)
    # As the kernel holds it between looking a link up and reading it.
    with opened(mount.path / "l", os.O_PATH | os.O_NOFOLLOW) as link:
        (sandbox.path / "l").unlink()
        assert os.listdir(mount.path) == ["a"]
        with fails_with(errno.EACCES, errno.ENOENT, errno.ESTALE):
            os.readlink("", dir_fd=link)
