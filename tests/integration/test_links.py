"""Hard links share an inode on both sides, and symlinks resolve within the mount."""

import errno
import os

import pytest

from harness import assert_same_tree, fails_with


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


def test_a_virtual_environment_can_be_listed_copied_and_run(sandbox, mounter):
    sandbox.run("""/usr/bin/python3 -m venv --without-pip theirs
        ln -s /no/such/folder/python3.99 theirs/bin/far; ln -s /usr/bin/python3.99 theirs/bin/near
        ln -s ../../../no-such-folder/x theirs/bin/up""")
    mount = mounter(ordinary_user=True)
    mount.run(f"""set -e; ls -lR; theirs/bin/python -c pass; to={sandbox.local}
        cp -a theirs $to/cp; rsync -a theirs/ $to/rsync; tar c theirs | tar -C $to -x""")
    for copy in ("cp", "rsync", "theirs"):
        assert_same_tree(sandbox.path / "theirs", sandbox.local / copy, mtimes=False)
    assert mount.status()["refused_links"] == []


def test_our_own_links_are_remembered_across_mounts_and_renames(sandbox, mounter):
    mount = mounter()
    mount.run("/usr/bin/python3 -m venv --without-pip first; ln -s /etc gone; mv first venv")
    mount.remount()
    mount.run("venv/bin/python -c pass && readlink gone && rm gone")
    mount.sync()
    sandbox.run("ln -s /etc gone")
    mount.remount()
    with fails_with(errno.EACCES):
        os.readlink(mount.path / "gone")


@pytest.mark.parametrize("ordinary_user", [False, True], ids=["root", "user"])
def test_a_link_to_a_private_or_writable_file_is_refused_and_named(sandbox, mounter, ordinary_user):
    local = sandbox.local
    (local / "secret").write_text("secret")
    (local / "hop").symlink_to("secret")
    (local / "dangling").symlink_to("missing")
    targets = {
        "private": local / "secret", "folder": local, "software-folder": "/usr/share",
        "new": local / "missing", "new-folder": f"{local}/missing/.", "hop": local / "hop",
        "dangling": local / "dangling", "dots": f"/usr/bin/../..{local}/secret",
        "proc": f"/proc/self/root{local}/secret", "proc-missing": "/proc/1/no/such",
        "device": "/dev/null", "relative": "../local/secret", "mount": sandbox.root / "m0/no/such",
    }
    if not ordinary_user:
        targets["software"] = "/usr/bin/env"
    for name, target in targets.items():
        os.symlink(target, sandbox.path / name)
    mount = mounter(ordinary_user=ordinary_user)
    for name in targets:
        assert mount.run(f"readlink {name}", check=False).returncode, name
    status = mount.status()
    refused = {row["path"]: row["reason"] for row in status["refused_links"]}
    assert set(refused) == set(targets) and not status["needs_attention"]
    assert f"folder -> {local}: it leads to a local folder" in mount.islofs("--status").stdout


def test_a_link_into_a_folder_that_we_cannot_enter_is_shown(sandbox, mounter):
    mount = mounter(ordinary_user=True)
    home = sandbox.local / "home"
    home.mkdir(0o700)
    target = f"{home}/.local/bin/python3"
    mount.exec("ln", "-s", target, "python", check=True)
    assert mount.run("readlink python").stdout == f"{target}\n"


@pytest.mark.parametrize("ordinary_user", [False, True])
def test_the_sandboxs_link_cannot_lead_out_through_one_of_ours(sandbox, mounter, ordinary_user):
    (sandbox.local / "private").write_text("secret")
    mount = mounter(ordinary_user=ordinary_user)
    mount.run(f"ln -s {sandbox.local} data; ln -s data/private ours; ln -s ours second")
    targets = ["data/private", "self/data/private", "/workspace/data/private", "data", "ours"]
    mount.exec("-c", "ln -s . self; " + "; ".join(
        f"ln -s {target} l{number}" for number, target in enumerate(targets)), check=True)
    assert mount.run("cat ours second data/private").stdout == "secret" * 3
    for number in range(len(targets)):
        assert "Permission denied" in mount.run(f"cat l{number}", check=False).stderr


def test_a_link_that_stays_inside_is_shown_whatever_it_passes(sandbox, mounter):
    sandbox.run("mkdir a b; echo text > b/f; ln -s mine/f theirs; ln -s b/f plain")
    mount = mounter("ttl=600")
    mount.run("ln -s a/../b mine")
    assert mount.run("cat theirs plain").stdout == "text\n" * 2
