"""Bytes of any kind and number cross the link unchanged, by `islo cp` and inline."""

import concurrent.futures
import os
import random
import shutil

import pytest

from harness import assert_same_tree, eventually, random_bytes

KIB, MIB = 1 << 10, 1 << 20
# Around a page, the cap on arguments, the cap on output, and each cap after base64.
SIZES = sorted(
    {0, 1, 2, 3, 3 * MIB + 17}
    | {edge + step for edge in (4 * KIB, 48 * KIB, 64 * KIB, 768 * KIB, MIB) for step in (-1, 0, 1)}
)
AWKWARD = {
    "every-byte": bytes(range(256)) * 3,
    "not-utf-8": b"\xff\xfe\xc3\x28\xed\xa0\x80",
    "line-ends": b"a\r\nb\rc\n\n\n",
    "no-final-newline": b"text",
    "zeros": bytes(2 * MIB),
    "ends-in-zeros": b"x" + bytes(200 * KIB),
    "trailer": b"\nExit code: 1\n",
    "shell": b"'\"$(touch ran)`touch ran`\nEOF\n",
}


@pytest.fixture(params=[(), ("inline",)], ids=["cp", "inline"])
def options(request):
    return request.param


def samples():
    return {**{f"size-{size}": random_bytes(size) for size in SIZES}, **AWKWARD}


def differing(root, expected):
    """Names only, since a diff of megabytes would take pytest minutes."""
    return [name for name, content in expected.items() if (root / name).read_bytes() != content]


def test_files_of_every_size_and_kind_arrive(mounter, sandbox, options):
    mount = mounter(*options)
    expected = samples()
    for name, content in expected.items():
        (mount.path / name).write_bytes(content)
    assert differing(mount.path, expected) == []
    mount.sync()
    assert differing(sandbox.path, expected) == []
    assert sorted(os.listdir(sandbox.path)) == sorted(expected)


def test_files_of_every_size_and_kind_are_read(mounter, sandbox, options):
    expected = samples()
    for name, content in expected.items():
        sandbox.write(name, content)
    assert differing(mounter(*options).path, expected) == []


def test_inline_needs_only_islo_use(mounter, sandbox):
    sandbox.write("theirs", random_bytes(2 * MIB))
    mount = mounter("create", "inline")
    mount.run("head -c 200000 theirs > ours")
    mount.unmount()
    assert differing(sandbox.path, {"ours": random_bytes(2 * MIB)[:200000]}) == []
    assert {call["verb"] for call in sandbox.calls()} == {"use"}


def test_reads_at_any_offset_give_the_right_bytes(mounter, sandbox, options):
    content = random_bytes(9 * MIB + 5)
    sandbox.write("f", content)
    end = len(content)
    with open(mounter(*options).path / "f", "rb") as file:
        for offset, size in [(end - 3, 10), (end, 10), (end + MIB, 10), (4 * MIB - 1, 2), (0, 1)]:
            assert os.pread(file.fileno(), size, offset) == content[offset:offset + size]


def test_a_range_write_leaves_the_rest_of_an_unread_file(mounter, sandbox, options):
    content = bytearray(random_bytes(5 * MIB))
    sandbox.write("f", content)
    mount = mounter(*options)
    with open(mount.path / "f", "r+b") as file:
        for offset in (0, 4095, MIB - 2, 3 * MIB, 5 * MIB - 2):
            os.pwrite(file.fileno(), b"PATCH", offset)
            content[offset:offset + 5] = b"PATCH"
    assert differing(mount.path, {"f": content}) == []
    mount.sync()
    assert differing(sandbox.path, {"f": content}) == []


def test_appends_arrive_once_and_in_order(mounter, sandbox, options):
    sandbox.write("log", "0\n")
    mount = mounter(*options)
    mount.run("for n in {1..40}; do echo $n >> log; ((n % 10)) || sync log; done; echo x >> new")
    mount.sync()
    assert sandbox.read("log").split() == [b"%d" % n for n in range(41)]
    assert sandbox.read("new") == b"x\n"
    assert_same_tree(mount.path, sandbox.path, mtimes=False)


def test_truncation_cuts_and_extends_with_zeros(mounter, sandbox, options):
    content = random_bytes(2 * MIB)
    for name in ("emptied", "cut", "grown", "cut-then-grown", "rewritten"):
        sandbox.write(name, content)
    mount = mounter(*options)
    mount.run("""
        >emptied; truncate -s 1000001 cut; truncate -s 3M grown; printf short > rewritten
        truncate -s 10 cut-then-grown; truncate -s 1M cut-then-grown
    """)
    expected = {
        "emptied": b"",
        "cut": content[:1000001],
        "grown": content + bytes(MIB),
        "cut-then-grown": content[:10] + bytes(MIB - 10),
        "rewritten": b"short",
    }
    assert differing(mount.path, expected) == []
    mount.sync()
    assert differing(sandbox.path, expected) == []


@pytest.mark.parametrize("seed", range(2))
def test_random_edits_match_a_local_file(mounter, sandbox, options, seed):
    dice = random.Random(seed)
    sandbox.write("f", random_bytes(2 * MIB))
    (sandbox.local / "f").write_bytes(random_bytes(2 * MIB))
    mount = mounter(*options)
    with open(mount.path / "f", "r+b") as ours, open(sandbox.local / "f", "r+b") as model:
        both = (ours.fileno(), model.fileno())
        for step in range(60):
            offset, size = dice.randrange(3 * MIB), dice.choice([1, 100, 4096, 70000])
            action = dice.choice(["write", "write", "read", "read", "truncate"])
            data = dice.randbytes(size)
            for fd in both:
                if action == "write":
                    os.pwrite(fd, data, offset)
                elif action == "truncate":
                    os.ftruncate(fd, offset)
            same = os.pread(both[0], size, offset) == os.pread(both[1], size, offset)
            assert same, f"step {step}: {action} of {size} at {offset}"
            if step % 20 == 10:
                os.fsync(ours.fileno())
                assert_same_tree(sandbox.path, sandbox.local, mtimes=False)
    mount.sync()
    assert_same_tree(sandbox.path, sandbox.local, mtimes=False)


def test_the_last_of_many_saves_wins_and_leaves_no_conflict(mount, sandbox):
    sandbox.configure(latency=0.1)
    mount.run("for n in {1..30}; do echo $n > f; echo $n > g.new; mv g.new g; sleep .02; done")
    mount.sync()
    assert sandbox.run("grep -r . | sort").stdout == "f:30\ng:30\n"


def test_a_change_reaches_the_sandbox_unasked(mount, sandbox):
    (mount.path / "closed").write_text("sent")
    eventually(lambda: sandbox.read("closed") == b"sent")
    with open(mount.path / "open", "wb", buffering=0) as file:
        file.write(b"as it stands")
        eventually(lambda: sandbox.read("open") == b"as it stands")


def test_parallel_readers_and_writers_do_not_mix_their_bytes(mounter, sandbox):
    expected = {f"copy-{n}": random_bytes(n * 9001, seed=n) for n in range(40)}
    for name, content in expected.items():
        sandbox.write(f"originals/{name}", content)
    mount = mounter()

    def copy(name):
        (mount.path / name).write_bytes((mount.path / "originals" / name).read_bytes())

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(copy, expected))
    mount.sync()
    assert differing(sandbox.path, expected) == []


def test_the_byte_cache_stays_within_its_cap(mounter, sandbox):
    expected = {f"f{n}": random_bytes(MIB, seed=n) for n in range(24)}
    for name, content in expected.items():
        sandbox.write(name, content)
    mount = mounter("cache_size=4M")
    assert differing(mount.path, expected) == []

    def used():
        return int(mount.run('du -sB1 "$XDG_CACHE_HOME"', check=False).stdout.split()[0])

    # Beyond the cap is room for directories and an index.
    eventually(lambda: used() <= 5 * MIB)
    assert differing(mount.path, expected) == []


@pytest.mark.heavy
def test_a_100_mb_file_survives_both_directions(mounter, sandbox):
    sandbox.configure(latency=0.4)
    (sandbox.local / "f").write_bytes(random_bytes(100_000_000))
    mount = mounter()
    mount.run(f"cp -p {sandbox.local}/f .")
    mount.unmount()
    assert_same_tree(sandbox.path, sandbox.local)
    shutil.rmtree(sandbox.env["XDG_CACHE_HOME"])
    assert_same_tree(mount.remount().path, sandbox.local)


@pytest.mark.heavy
def test_a_real_tree_goes_in_comes_back_and_is_removed(mounter, sandbox):
    sandbox.configure(latency=0.4)
    mount = mounter()
    mount.run("cp -a /usr/include/linux .")
    mount.sync()
    assert_same_tree(sandbox.path / "linux", "/usr/include/linux", mtimes=True)
    mount.unmount()
    shutil.rmtree(sandbox.env["XDG_CACHE_HOME"])
    mount.remount()
    mount.run("diff -r /usr/include/linux linux && rm -r linux")
    mount.sync()
    assert os.listdir(sandbox.path) == []


def test_files_that_were_copied_in_count_against_the_cache_size(sandbox, mounter):
    mount = mounter("cache_size=8M")
    mount.run("for n in {1..13}; do head -c 2M /dev/urandom > f$n; done")
    mount.sync()
    cached = [path for path in (sandbox.root / "cache").rglob("*") if path.is_file()]
    assert 0 < sum(path.stat().st_blocks * 512 for path in cached) <= 8 << 20
    assert_same_tree(mount.path, sandbox.path)


def test_an_open_file_that_has_left_the_cache_is_followed_to_its_new_name(sandbox, mounter):
    data = random_bytes(100_000)
    sandbox.write("d/f", data)
    sandbox.write("e/large", random_bytes(4 << 20))
    mount = mounter("ttl=600", "linger=0", "cache_size=1M")
    with open(mount.path / "d/f", "rb", buffering=0) as file:
        mount.run("cat e/large > /dev/null")
        sandbox.run("mv d moved")
        assert file.read() == data
