"""Each operation does through the mount what it does on a local disk, and reaches the sandbox."""

import ctypes
import errno
import mmap
import os
import shutil
import stat

import pytest

from harness import assert_same_tree, fails_with, random_bytes

pytestmark = [
    pytest.mark.usefixtures("carrier", "executor"),
    pytest.mark.parametrize("carrier, executor", [
        ("cli", "helper"), ("ssh", "helper"), ("ssh", "shell"),
    ], indirect=True),
]

MIB = 1 << 20
AT_FDCWD = -100
RENAME_NOREPLACE, RENAME_EXCHANGE, RENAME_WHITEOUT = 1, 2, 4
SOME_TIME_NS = 1_234_567_890_123_456_789


def renameat2(source, target, flags):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(AT_FDCWD, bytes(source), AT_FDCWD, bytes(target), flags):
        raise OSError(ctypes.get_errno(), "renameat2")


def mode_of(path):
    return stat.S_IMODE(path.lstat().st_mode)


def names(path):
    return sorted(os.listdir(path))


@pytest.fixture
def tree(sandbox, mounter):
    """A mount of a small tree that was made in the sandbox."""
    sandbox.write("file", "content")
    sandbox.write("other", "other content")
    sandbox.write("full/child", "child")
    sandbox.mkdir("empty")
    return mounter()


def test_the_sandboxs_files_show_with_their_types_modes_and_times(sandbox, mounter):
    sandbox.run("mkdir -m 710 d; echo a > d/f; chmod 4751 d/f; ln -s d/f l; mkfifo -m 640 p; >e")
    mount = mounter()
    assert_same_tree(mount.path, sandbox.path, mtimes=True)


def test_everything_belongs_to_the_mounting_user_and_chown_is_ignored(tree, sandbox):
    owner = (sandbox.path / "file").stat().st_uid
    os.chown(tree.path / "file", 1234, 1234)
    tree.sync()
    shown = (tree.path / "file").stat()
    assert (shown.st_uid, shown.st_gid) == (os.getuid(), os.getgid())
    assert (sandbox.path / "file").stat().st_uid == owner


def test_new_entries_arrive_with_their_modes_and_belong_to_the_sandboxs_user(mount, sandbox):
    mount.run("umask 027; mkdir -p a/b; echo x > a/b/f; umask 0; >open; mkfifo p; ln -s a/b/f l")
    mount.sync()
    assert sandbox.run("stat -c '%A %U %n' a a/b a/b/f open p l").stdout.splitlines() == [
        "drwxr-x--- islo a",
        "drwxr-x--- islo a/b",
        "-rw-r----- islo a/b/f",
        "-rw-rw-rw- islo open",
        "prw-rw-rw- islo p",
        "lrwxrwxrwx islo l",
    ]
    assert names(sandbox.path) == ["a", "l", "open", "p"]
    assert_same_tree(mount.path, sandbox.path)


def test_a_file_created_read_only_is_written_through_its_descriptor(mount, sandbox):
    with open(os.open(mount.path / "f", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444), "wb") as file:
        file.write(b"first")
        file.flush()
        os.fsync(file.fileno())
        file.write(b" second")
    mount.sync()
    assert (sandbox.read("f"), mode_of(sandbox.path / "f")) == (b"first second", 0o444)


def test_a_directory_made_read_only_after_it_was_filled_arrives_whole(mount, sandbox):
    mount.run("mkdir -p d/e; echo x > d/e/f; chmod 555 d/e d")
    mount.sync()
    assert (sandbox.read("d/e/f"), mode_of(sandbox.path / "d/e")) == (b"x\n", 0o555)


def test_chmod_changes_the_mode_and_nothing_else(tree, sandbox):
    before = (sandbox.path / "file").stat().st_mtime_ns
    (tree.path / "file").chmod(0o4710)
    (tree.path / "full").chmod(0o2770)
    tree.sync()
    assert (mode_of(sandbox.path / "file"), mode_of(sandbox.path / "full")) == (0o4710, 0o2770)
    (tree.path / "full").chmod(0o700)
    tree.sync()
    assert mode_of(sandbox.path / "full") == 0o700
    assert (sandbox.read("file"), (sandbox.path / "file").stat().st_mtime_ns) == (
        b"content", before
    )


def test_rewriting_a_file_keeps_its_mode(sandbox, mounter):
    script = sandbox.write("f", "old", mode=0o750)
    mount = mounter()
    (mount.path / "f").write_text("new")
    mount.sync()
    assert (script.read_text(), mode_of(script)) == ("new", 0o750)


@pytest.mark.parametrize("moment", [SOME_TIME_NS, 0, -1_500_000_000, 4_200_000_000_000_000_001])
def test_mtimes_keep_their_nanoseconds(tree, sandbox, moment):
    tree.run("echo new > new; ln -s file link; mkdir dir; >dir/inside")
    touched = ("file", "full", "new", "link", "dir")
    for name in touched:
        os.utime(tree.path / name, ns=(moment, moment), follow_symlinks=False)
    tree.remount()
    for root in (sandbox.path, tree.path):
        assert {name: (root / name).lstat().st_mtime_ns for name in touched} == dict.fromkeys(
            touched, moment
        )


def test_a_write_moves_the_mtime_and_setting_only_the_atime_does_not(tree, sandbox):
    os.utime(tree.path / "file", ns=(SOME_TIME_NS, SOME_TIME_NS))
    tree.run("touch -a file")
    tree.sync()
    assert (sandbox.path / "file").stat().st_mtime_ns == SOME_TIME_NS
    tree.run("echo more >> file")
    assert (tree.path / "file").stat().st_mtime_ns > SOME_TIME_NS
    tree.sync()
    assert (sandbox.path / "file").stat().st_mtime_ns > SOME_TIME_NS


def test_inode_number_and_mtime_do_not_move_when_the_upload_ends(sandbox, mounter):
    mount = mounter("ttl=0.2")
    sandbox.fault("hang", verb="upload")
    (mount.path / "f").write_text("content")
    before = (mount.path / "f").stat()
    sandbox.clear_faults()
    mount.sync()
    # Once a change made in the sandbox shows, the cache has been revalidated.
    sandbox.write("marker")
    mount.run("until [ -e marker ]; do sleep .05; done")
    after = (mount.path / "f").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert (sandbox.path / "f").stat().st_mtime_ns == before.st_mtime_ns


def test_readdir_agrees_with_stat_and_inode_numbers_are_distinct(tree):
    tree.run("echo x > new; ln -s new link")
    entries = list(os.scandir(tree.path))
    assert len({entry.inode() for entry in entries}) == 6
    for entry in entries:
        info = os.lstat(entry.path)
        assert entry.inode() == info.st_ino
        assert entry.is_dir(follow_symlinks=False) == stat.S_ISDIR(info.st_mode)
    assert tree.run("ls -a empty").stdout == ".\n..\n"


def test_removing_entries_while_listing_misses_none(sandbox, mounter):
    for number in range(1500):
        sandbox.write(f"d/a-fairly-long-name-to-fill-several-buffers-{number}")
    mount = mounter()
    for entry in os.scandir(mount.path / "d"):
        os.unlink(entry.path)
    (mount.path / "d").rmdir()
    mount.sync()
    assert names(sandbox.path) == []


def test_unlink_and_rmdir_remove_just_their_entry(tree, sandbox):
    tree.run("rm file full/child; rmdir empty")
    assert names(tree.path) == ["full", "other"]
    tree.sync()
    assert (names(sandbox.path), names(sandbox.path / "full")) == (["full", "other"], [])


def test_a_name_can_change_its_type(tree, sandbox):
    tree.run("rm file; mkdir file; echo a > file/f; rm -r full; echo b > full; ln -sf full other")
    tree.sync()
    assert (sandbox.read("file/f"), sandbox.read("other")) == (b"a\n", b"b\n")
    assert_same_tree(tree.path, sandbox.path)


def test_foreseeable_errors_have_their_errno_and_change_nothing(tree, sandbox):
    os.symlink("loop", tree.path / "loop")
    at = tree.path.joinpath
    cases = [
        (errno.ENOENT, os.stat, at("missing")),
        (errno.ENOENT, os.unlink, at("missing")),
        (errno.ENOENT, os.rmdir, at("missing")),
        (errno.ENOENT, os.mkdir, at("missing/d")),
        (errno.ENOENT, os.rename, at("missing"), at("new")),
        (errno.EEXIST, os.mkdir, at("file")),
        (errno.EEXIST, os.mkfifo, at("empty")),
        (errno.EEXIST, os.symlink, "target", at("file")),
        (errno.EEXIST, os.link, at("other"), at("file")),
        (errno.EEXIST, os.open, at("file"), os.O_CREAT | os.O_EXCL | os.O_WRONLY),
        (errno.ENOTEMPTY, os.rmdir, at("full")),
        (errno.ENOTEMPTY, os.rename, at("empty"), at("full")),
        (errno.ENOTDIR, os.rmdir, at("file")),
        (errno.ENOTDIR, os.stat, at("file/child")),
        (errno.ENOTDIR, os.rename, at("empty"), at("file")),
        (errno.EISDIR, os.unlink, at("empty")),
        (errno.EISDIR, os.rename, at("file"), at("empty")),
        (errno.EISDIR, os.open, at("empty"), os.O_WRONLY),
        (errno.EINVAL, os.rename, at("full"), at("full/inner")),
        (errno.EINVAL, os.readlink, at("file")),
        (errno.EPERM, os.link, at("empty"), at("new")),
        (errno.ELOOP, os.stat, at("loop")),
        (errno.EXDEV, os.rename, at("file"), sandbox.local / "file"),
    ]
    for expected, operation, *arguments in cases:
        with fails_with(expected):
            operation(*arguments)
    tree.sync()
    assert names(sandbox.path) == ["empty", "file", "full", "loop", "other"]
    assert (sandbox.read("file"), sandbox.read("full/child")) == (b"content", b"child")


def test_rmdir_sees_entries_that_have_not_been_sent_or_listed(sandbox, mounter):
    sandbox.write("a/b/c/d/e/f")
    mount = mounter()
    mount.run("mkdir new; >new/f")
    for directory in ("new", "a/b/c/d/e"):
        with fails_with(errno.ENOTEMPTY):
            (mount.path / directory).rmdir()
    mount.sync()
    assert (names(sandbox.path / "new"), names(sandbox.path / "a/b/c/d/e")) == (["f"], ["f"])


def test_what_the_sandboxs_user_may_not_touch_gives_eacces(sandbox, mounter):
    # Made by the test, so they are root's.
    for name, mode in (("closed", 0o700), ("fixed", 0o755)):
        (sandbox.path / name).mkdir(mode)
        (sandbox.path / name / "f").write_text("root's")
    (sandbox.path / "secret").touch(0o600)
    (sandbox.path / "secret").write_text("root's")
    mount = mounter()
    at = mount.path.joinpath
    for operation, *arguments in [
        (os.open, at("secret"), os.O_RDONLY),
        (os.listdir, at("closed")),
        (os.stat, at("closed/f")),
        (os.open, at("fixed/f"), os.O_WRONLY),
        (os.truncate, at("fixed/f"), 0),
        (os.open, at("fixed/new"), os.O_WRONLY | os.O_CREAT),
        (os.mkdir, at("fixed/new")),
        (os.unlink, at("fixed/f")),
        (os.rename, at("fixed/f"), at("moved")),
    ]:
        with fails_with(errno.EACCES):
            operation(*arguments)
    with fails_with(errno.EPERM):
        at("fixed/f").chmod(0o777)
    assert at("fixed/f").read_text() == "root's"
    assert os.access(at("fixed/f"), os.R_OK) and not os.access(at("fixed/f"), os.W_OK)
    assert not os.access(at("secret"), os.R_OK)
    mount.sync()
    assert (names(sandbox.path / "fixed"), sandbox.read("fixed/f")) == (["f"], b"root's")


def test_a_writable_file_in_a_read_only_directory_can_be_saved(sandbox, mounter):
    sandbox.run("mkdir d; echo old content > d/f; chmod 555 d")
    mount = mounter()
    (mount.path / "d/f").write_text("new")
    mount.sync()
    assert (sandbox.read("d/f"), mode_of(sandbox.path / "d")) == (b"new", 0o555)


def test_rename_moves_files_and_trees_and_replaces_its_target(tree, sandbox):
    inode = (tree.path / "file").stat().st_ino
    (tree.path / "file").rename(tree.path / "other")
    (tree.path / "full").rename(tree.path / "empty")
    (tree.path / "other").rename(tree.path / "empty/moved")
    assert (tree.path / "empty/moved").stat().st_ino == inode
    assert (tree.path / "empty/child").read_text() == "child"
    tree.sync()
    assert names(sandbox.path) == ["empty"]
    assert (sandbox.read("empty/moved"), sandbox.read("empty/child")) == (b"content", b"child")


def test_files_that_swap_names_before_they_are_read_keep_their_bytes(tree, sandbox):
    tree.run("mv file spare; mv other file; mv spare other")
    assert tree.run("cat file other").stdout == "other contentcontent"
    tree.sync()
    assert (sandbox.read("file"), sandbox.read("other")) == (b"other content", b"content")
    assert names(sandbox.path) == ["empty", "file", "full", "other"]


def test_unsent_files_follow_their_renamed_directory(mount, sandbox):
    mount.run("mkdir -p a/b; echo 1 > a/b/f; mv a z; echo 2 > z/b/g; mkdir a; echo 3 > a/h")
    mount.sync()
    assert sandbox.run("grep -r . | sort").stdout == "a/h:3\nz/b/f:1\nz/b/g:2\n"


def test_rename_noreplace_refuses_only_an_existing_target(tree, sandbox):
    with fails_with(errno.EEXIST):
        renameat2(tree.path / "file", tree.path / "other", RENAME_NOREPLACE)
    renameat2(tree.path / "file", tree.path / "new", RENAME_NOREPLACE)
    tree.sync()
    assert (sandbox.read("new"), sandbox.read("other")) == (b"content", b"other content")
    assert not (sandbox.path / "file").exists()


@pytest.mark.parametrize("is_sent", [True, False], ids=["sent", "unsent"])
def test_rename_exchange_swaps_names_of_any_kind(sandbox, mounter, is_sent):
    seed = "mkdir -p d/e o; echo a > a; echo b > b; echo f > d/f; ln -s a l"
    if is_sent:
        sandbox.run(seed)
    mount = mounter()
    mount.run(f"{'' if is_sent else seed}\ncd {sandbox.local}; {seed}")
    for root in (sandbox.local, mount.path):
        for one, other in [("a", "b"), ("d", "o"), ("o/e", "a"), ("l", "o/f"), ("b", "l")]:
            renameat2(root / one, root / other, RENAME_EXCHANGE)
        with fails_with(errno.ENOENT):
            renameat2(root / "a", root / "missing", RENAME_EXCHANGE)
    mount.sync()
    assert_same_tree(sandbox.local, mount.path, mtimes=False)
    assert_same_tree(sandbox.local, sandbox.path, mtimes=False)


def test_rename_exchange_fails_at_the_call_if_the_sandbox_has_removed_a_name(sandbox, mounter):
    sandbox.run("echo a > a; echo b > b")
    mount = mounter("ttl=600")
    sandbox.run("rm a")
    with fails_with(errno.ENOENT):
        renameat2(mount.path / "a", mount.path / "b", RENAME_EXCHANGE)
    mount.sync()
    assert names(sandbox.path) == ["b"]


def test_other_rename_flags_are_refused_rather_than_ignored(tree, sandbox):
    with fails_with(errno.EINVAL):
        renameat2(tree.path / "file", tree.path / "other", RENAME_WHITEOUT)
    tree.sync()
    assert (sandbox.read("file"), sandbox.read("other")) == (b"content", b"other content")


def test_a_file_renamed_while_open_is_written_under_its_new_name(tree, sandbox):
    with open(tree.path / "full/child", "r+b", buffering=0) as file:
        file.write(b"C")
        tree.run("mv full/child full/renamed; mv full moved")
        file.write(b"H")
    tree.sync()
    assert (names(sandbox.path / "moved"), sandbox.read("moved/renamed")) == (["renamed"], b"CHild")


def test_an_open_file_can_be_renamed_over_an_open_file(tree, sandbox):
    with open(tree.path / "file") as old, open(tree.path / "draft", "w") as new:
        new.write("new")
        (tree.path / "draft").rename(tree.path / "file")
        tree.sync()
        assert old.read() == "content"
    tree.sync()
    assert (sandbox.read("file"), names(sandbox.path)) == (
        b"new", ["empty", "file", "full", "other"]
    )


def test_an_unlinked_file_lives_until_it_is_closed_and_leaves_no_trace(sandbox, mounter):
    content = random_bytes(3 * MIB)
    sandbox.write("f", content)
    mount = mounter()
    with open(mount.path / "f", "r+b") as file:
        (mount.path / "f").unlink()
        mount.sync()
        assert names(mount.path) == names(sandbox.path) == []
        assert file.read() == content
        file.write(b"more")
        file.flush()
        os.fsync(file.fileno())
        info = os.fstat(file.fileno())
        assert (info.st_nlink, info.st_size) == (0, len(content) + 4)
    mount.sync()
    assert names(sandbox.path) == []


def test_writes_to_an_unlinked_file_do_not_reach_its_successor(mount, sandbox):
    with open(mount.path / "f", "w") as old:
        (mount.path / "f").unlink()
        (mount.path / "f").write_text("successor")
        old.write("predecessor")
    mount.sync()
    assert (names(sandbox.path), sandbox.read("f")) == (["f"], b"successor")


def test_a_fifo_carries_data_between_local_processes(mount, sandbox):
    assert mount.run("mkfifo p; echo through > p & cat p").stdout == "through\n"
    mount.sync()
    assert (sandbox.path / "p").is_fifo()


def test_a_device_cannot_be_made(mount, sandbox):
    with fails_with(errno.EPERM):
        os.mknod(mount.path / "null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    mount.sync()
    assert names(sandbox.path) == []


def test_stores_through_a_mapping_arrive_even_after_close(sandbox, mounter):
    content = bytearray(random_bytes(MIB + 100))
    sandbox.write("f", content)
    mount = mounter()
    with open(mount.path / "f", "r+b") as file:
        mapping = mmap.mmap(file.fileno(), 0)
    with mapping:
        assert mapping[:] == content
        for place in (0, 70000, MIB + 96):
            mapping[place:place + 4] = content[place:place + 4] = b"MARK"
    mount.sync()
    assert sandbox.read("f") == content


def test_scripts_and_binaries_run_from_the_mount(sandbox, mounter):
    sandbox.run("cp /bin/echo theirs; echo 'echo no' > plain")
    mount = mounter()
    shutil.copy("/bin/echo", mount.path / "ours")
    mount.run(r"printf '#!/bin/sh\necho 3\n' > script; chmod +x script")
    assert mount.run("./theirs 1; ./ours 2; ./script").stdout == "1\n2\n3\n"
    assert mount.run("./plain", check=False).returncode == 126
    mount.sync()
    assert sandbox.run("./ours 2; ./script").stdout == "2\n3\n"


def test_a_sparse_file_reads_as_zeros_and_stays_sparse(mount, sandbox):
    size = 5 << 30
    with open(mount.path / "f", "w+b", buffering=0) as file:
        file.truncate(size)
        os.pwrite(file.fileno(), b"island", size - MIB)
        assert os.pread(file.fileno(), 10, size - MIB - 2) == b"\0\0island\0\0"
    mount.sync()
    with open(sandbox.path / "f", "rb") as file:
        info = os.fstat(file.fileno())
        assert info.st_size == size and info.st_blocks * 512 < 64 * MIB
        assert os.pread(file.fileno(), 10, size - MIB - 2) == b"\0\0island\0\0"


def test_locks_exclude_local_processes(tree):
    assert tree.run("flock file flock -n -E 9 file true", check=False).returncode == 9
    assert tree.run("flock -n file echo free").stdout == "free\n"


def test_extended_attributes_are_unsupported(tree):
    # The kernel turns the daemon's ENOSYS into this.
    with fails_with(errno.ENOTSUP):
        os.setxattr(tree.path / "file", "user.key", b"value")
    with fails_with(errno.ENOTSUP):
        os.getxattr(tree.path / "file", "user.key")


def test_statfs_gives_the_sandboxs_figures(sandbox, mounter):
    sandbox.configure(disk_size=48 * MIB)
    sandbox.write("f", random_bytes(16 * MIB))
    shown = os.statvfs(mounter().path)
    assert shown.f_blocks * shown.f_frsize == 48 * MIB
    assert shown.f_bavail * shown.f_frsize == pytest.approx(32 * MIB, abs=MIB)
    assert shown.f_namemax == 255


def test_fsync_of_a_file_puts_it_in_the_sandbox_under_its_name(mount, sandbox):
    sandbox.configure(latency=0.2)
    (mount.path / "d").mkdir()
    with open(mount.path / "d/f", "wb", buffering=0) as file:
        file.write(b"durable")
        os.fsync(file.fileno())
        assert sandbox.read("d/f") == b"durable"


def test_fsync_of_a_directory_sends_every_earlier_change(tree, sandbox):
    sandbox.configure(latency=0.2)
    tree.run("echo new > full/new; rm file; sync empty")
    assert sandbox.read("full/new") == b"new\n"
    assert not (sandbox.path / "file").exists()
