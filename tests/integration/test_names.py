"""Any name that Linux allows crosses the link byte for byte, and is never run as shell."""

import errno
import os

import pytest

from harness import assert_same_tree, fails_with, snapshot

AWKWARD = [
    b" ", b" padded ", b"new\nline", b"newline at the end\n", b"\n", b"tab\t", b"return\r",
    b"'", b'"', b"it's", b"back\\slash", b"ends in\\", b"\\n", b"\\101", b"$HOME", b"${x}",
    b"$(touch ran)", b"`touch ran`", b"'; touch ran; '", b"a;b", b"a&b", b"a|b", b">out", b"#x",
    b"*", b"?", b"[a]", b"{a,b}", b"~", b"!", b"(", b"-", b"--", b"-rf", b"--help", b"-delete",
    b"%s%n", b"%p", b"a=b", b"box:path", b"...", b"..a", b".hidden", b"\x1b[31mred",
    b"\xff\xfe", b"\xc3", b"\xed\xa0\x80", "\ufffd".encode(), "日本語🙂".encode(),
    "\u00e9".encode(), "e\u0301".encode(), b"case", b"CASE",
    b"x" * 255, b"\xff" * 255, b"'" * 255,
    bytes(byte for byte in range(1, 256) if byte != ord("/")),
]
# With 200-byte names this is 3,600 bytes: near PATH_MAX, with room for the test's own prefix.
DEEP = b"/".join(b"%03d" % level + b"\xff'" * 98 for level in range(18))

transports = pytest.mark.parametrize("options", [(), ("inline",)], ids=["cp", "inline"])


def populate(root):
    """Uses each name for a file, a directory, a symlink and a symlink's target."""
    root = bytes(root)
    for kind in (b"files", b"directories", b"links"):
        os.mkdir(root + b"/" + kind)
    for name in AWKWARD:
        os.mkdir(root + b"/directories/" + name)
        for path in (b"/files/" + name, b"/directories/" + name + b"/" + name):
            with open(root + path, "wb") as file:
                file.write(b"named " + name)
        os.symlink(b"../files/" + name, root + b"/links/" + name)


def rearrange(root):
    """Puts each name through every other operation."""
    root = bytes(root)
    for number, name in enumerate(AWKWARD):
        file, directory = root + b"/files/" + name, root + b"/directories/" + name
        os.chmod(file, 0o640)
        with open(file, "ab") as stream:
            stream.write(b" and more")
        os.unlink(root + b"/links/" + name)
        os.link(file, root + b"/links/" + name)
        os.truncate(directory + b"/" + name, 3)
        if number % 2:
            os.rename(directory, root + b"/" + name)
        else:
            os.rename(directory + b"/" + name, root + b"/" + name)
            os.rmdir(directory)


@transports
def test_names_made_through_the_mount_arrive_exactly(mounter, sandbox, options):
    mount = mounter(*options)
    populate(mount.path)
    populate(sandbox.local)
    mount.sync()
    assert_same_tree(sandbox.path, sandbox.local, mtimes=False)
    assert not list(sandbox.root.glob("islo/sandboxes/*/*/ran"))


@transports
def test_names_made_in_the_sandbox_show_exactly(mounter, sandbox, options):
    populate(sandbox.path)
    sandbox.adopt()
    before = snapshot(sandbox.path)
    assert_same_tree(mounter(*options).path, before)
    assert_same_tree(sandbox.path, before)


def test_every_operation_takes_any_name(mounter, sandbox):
    populate(sandbox.path)
    populate(sandbox.local)
    sandbox.adopt()
    mount = mounter()
    rearrange(mount.path)
    rearrange(sandbox.local)
    mount.sync()
    assert_same_tree(sandbox.path, sandbox.local, mtimes=False)
    assert_same_tree(mount.path, sandbox.local, mtimes=False)
    mount.run("find . -mindepth 1 -delete")
    mount.sync()
    assert os.listdir(sandbox.path) == []


def test_a_name_that_looks_like_a_pattern_removes_only_itself(mounter, sandbox):
    for name in ("*", "[ab]", "a", "b"):
        sandbox.write(name)
    mount = mounter()
    (mount.path / "*").unlink()
    (mount.path / "[ab]").unlink()
    mount.sync()
    assert sorted(os.listdir(sandbox.path)) == ["a", "b"]


def test_a_name_of_256_bytes_is_too_long(mount, sandbox):
    path = mount.path / ("x" * 256)
    (mount.path / "f").touch()
    for operation in (path.touch, path.mkdir, path.stat, lambda: (mount.path / "f").rename(path)):
        with fails_with(errno.ENAMETOOLONG):
            operation()
    mount.sync()
    assert os.listdir(sandbox.path) == ["f"]


def test_a_link_target_is_kept_as_written(mount, sandbox):
    targets = [b"-n", b"a//b/./c/", b"ends in a newline\n", b"\xff/" * 2000]
    for number, target in enumerate(targets):
        os.symlink(target, mount.path / str(number))
    mount.remount()
    for root in (sandbox.path, mount.path):
        assert [os.readlink(bytes(root / str(n))) for n in range(len(targets))] == targets


@pytest.mark.parametrize("path", [DEEP, b"d/" * 199 + b"d"], ids=["long", "many-levels"])
def test_a_deep_path_works_in_both_directions(mount, sandbox, path):
    directory = os.fsdecode(path)
    (mount.path / directory).mkdir(parents=True)
    (mount.path / directory / "ours").write_text("up")
    mount.unmount()
    assert sandbox.read(f"{directory}/ours") == b"up"
    sandbox.write(f"{directory}/theirs", "down")
    mount.remount()
    assert (mount.path / directory / "theirs").read_text() == "down"
    mount.run("rm -r -- *")
    mount.sync()
    assert os.listdir(sandbox.path) == []


def test_names_that_outgrow_one_reply_are_all_listed(mounter, sandbox):
    # Random names do not compress, so these need several replies of 1 MiB.
    names = {os.urandom(255).replace(b"/", b"_").replace(b"\0", b"_") for _ in range(8000)}
    directory = bytes(sandbox.mkdir("d"))
    for name in names:
        os.mknod(directory + b"/" + name)
    sandbox.adopt()
    listed = os.listdir(bytes(mounter().path / "d"))
    assert len(listed) == len(names) and set(listed) == names


def test_names_that_outgrow_one_command_line_are_all_sent(mount, sandbox):
    names = [b"%03d" % number + b"\xfe" * 252 for number in range(400)]
    for name in names:
        os.mkdir(bytes(mount.path) + b"/" + name)
    mount.sync()
    assert sorted(os.listdir(bytes(sandbox.path))) == names


def test_a_write_whose_path_is_too_long_fails_and_stops_nothing_else(sandbox, mounter):
    sandbox.run("mkdir -p a/b; echo old > a/b/f")
    mount = mounter("ttl=600")
    fd = os.open(mount.path / "a/b/f", os.O_WRONLY | os.O_APPEND)
    deep = "/".join(["d" * 250] * 16)
    mount.run(f"mkdir -p {deep}; mv a/b a/{'b' * 250}; mv a {deep}")
    mount.sync()
    with fails_with(errno.ENAMETOOLONG):
        try:
            os.write(fd, b"more\n")
        finally:
            os.close(fd)
    mount.run("echo later > later")
    mount.sync()
    assert sandbox.run(f"cat later; cd {deep}; cat a/*/f; rm -r a").stdout == "later\nold\n"
