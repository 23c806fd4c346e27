"""A paged list, and images that differ from Debian's."""

import pytest

from harness import eventually
from hooks import hooked


@pytest.fixture
def second_page(sandbox):
    """The name and the workspace of a sandbox that the list leaves out."""
    sandbox.configure(list_page=1, noise=True)
    return "late", sandbox.create("late")


def test_a_sandbox_beyond_the_first_page_mounts_and_is_not_taken_for_deleted(
    sandbox, mounter, second_page
):
    name, path = second_page
    mount = mounter(name=name)
    sandbox.fault("fail", verb="use", count=1)
    sandbox.fault("fail", verb="status", count=2)
    (mount.path / "f").write_text("saved")
    mount.sync()
    assert (path / "f").read_text() == "saved" and len(sandbox.faults_struck()) == 3
    assert "deleted" not in mount.log()
    assert mount.status()["link"]["last_error_seconds"] >= 0
    assert "Error:" not in mount.status()["link"]["last_error"]


def test_its_deletion_is_still_noticed(sandbox, mounter, second_page):
    name, _ = second_page
    mount = mounter("ttl=0", name=name)
    sandbox.fault("fail", verb="use")
    sandbox.islo("rm", name)
    eventually(lambda: mount.run("ls", check=False) and mount.status()["link"]["state"] == "gone")
    assert [row["status"] for row in sandbox.rows()] == ["running", "deleted"]


def test_an_image_without_bash_is_refused_at_once(sandbox, mounter):
    sandbox.configure(hidden_tools=["bash"])
    result = mounter.islofs("box", sandbox.local)
    assert result.returncode and "install bash" in result.stderr
    assert len(sandbox.calls("use")) == 1


def test_busybox_is_refused_at_once_with_the_packages_to_install(sandbox, mounter):
    sandbox.run("mkdir ~/bin; for t in dd stat tar; do ln -s $(type -P busybox) ~/bin/$t; done")
    result = mounter.islofs("-o", hooked(sandbox, "PATH=~/bin:$PATH"), "box", sandbox.local)
    assert result.returncode and "BusyBox" in result.stderr
    assert "install coreutils tar there" in result.stderr
    assert len(sandbox.calls("use")) == 1


def test_an_action_without_its_dashes_suggests_the_flag(mount):
    result = mount.islofs("unmount")
    assert result.returncode == 2 and "`islofs --unmount`" in result.stderr


def test_a_long_last_line_survives_the_tools(carrier, sandbox, mounter):
    """The stdout of Rust's tools is buffered by lines."""
    data = b"first\n" + bytes(60_000)
    sandbox.write("small", data)
    sandbox.write("large", data * 20)
    mount = mounter()
    assert mount.exec("cat", "small").stdout == data
    assert (mount.path / "large").read_bytes() == data * 20
