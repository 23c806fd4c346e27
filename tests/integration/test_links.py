"""Hard links share an inode on both sides, and symlinks resolve within the mount."""

import errno
import os

import pytest

from harness import fails_with


@pytest.fixture
def tree(sandbox, mounter):
    sandbox.write("file", "content")
    sandbox.mkdir("dir")
    return mounter()


def test_a_hard_link_is_one_inode_on_both_sides(tree, sandbox):
    os.link(tree.path / "file", tree.path / "dir/twin")
    (tree.path / "dir/twin").write_text("shared")
    tree.sync()
    for root in (tree.path, sandbox.path):
        assert (root / "file").samefile(root / "dir/twin")
        assert ((root / "file").stat().st_nlink, (root / "file").read_text()) == (2, "shared")
    (tree.path / "file").unlink()
    tree.sync()
    for root in (tree.path, sandbox.path):
        assert (root / "dir/twin").stat().st_nlink == 1
        assert (root / "dir/twin").read_text() == "shared"


def test_hard_links_made_in_the_sandbox_stay_linked_when_one_is_rewritten(sandbox, mounter):
    sandbox.run("echo old > a; ln a b")
    mount = mounter()
    assert (mount.path / "a").samefile(mount.path / "b")
    (mount.path / "a").write_text("rewritten")
    assert (mount.path / "b").read_text() == "rewritten"
    mount.sync()
    assert sandbox.read("b") == b"rewritten"


def test_linking_a_new_file_and_removing_its_first_name_keeps_it(mount, sandbox):
    mount.run("echo object > draft; ln draft final; rm draft")
    mount.sync()
    assert (os.listdir(sandbox.path), sandbox.read("final")) == (["final"], b"object\n")


def test_symlinks_within_the_mount_resolve_and_may_dangle(tree, sandbox):
    tree.run("ln -s ../file dir/up; ln -s user@host.123:456 .#lock")
    assert (tree.path / "dir/up").read_text() == "content"
    tree.remount()
    for root in (tree.path, sandbox.path):
        assert os.readlink(root / "dir/up") == "../file"
        assert os.readlink(root / ".#lock") == "user@host.123:456"


def test_absolute_symlinks_are_translated_both_ways(sandbox, mounter):
    sandbox.run("echo x > f; ln -s /workspace/f theirs")
    mount = mounter()
    assert os.readlink(mount.path / "theirs") == str(mount.path / "f")
    os.symlink(mount.path / "f", mount.path / "ours")
    mount.sync()
    assert os.readlink(sandbox.path / "ours") == "/workspace/f"
    assert (mount.path / "ours").read_text() == "x\n"


def test_a_link_that_leaves_the_mount_shows_only_if_it_is_ours_or_allowed(sandbox, mounter):
    decoy = sandbox.local / "decoy"
    decoy.write_text("local")
    sandbox.run(f"ln -s {decoy} absolute; ln -s ../local/decoy relative")
    mount = mounter()
    for name in ("absolute", "relative"):
        with fails_with(errno.EACCES):
            os.readlink(mount.path / name)
    os.symlink(decoy, mount.path / "ours")
    mount.sync()
    assert os.readlink(mount.path / "ours") == os.readlink(sandbox.path / "ours") == str(decoy)
    mount.remount("unsafe_links")
    assert (mount.path / "relative").read_text() == "local"


@pytest.mark.parametrize("is_sent", [True, False], ids=["sent", "unsent"])
def test_a_symlink_can_be_renamed_over_its_own_target(sandbox, mount, is_sent):
    (mount.path / "f").write_text("old")
    mount.sync()
    (mount.path / "link").symlink_to(mount.path / "f")
    if is_sent:
        mount.sync()
    (mount.path / "link").rename(mount.path / "f")
    mount.sync()
    assert os.listdir(sandbox.path) == ["f"] and (sandbox.path / "f").is_symlink()
