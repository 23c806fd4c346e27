"""A small edit to a large file sends about the edit."""

import os

import pytest

from harness import random_bytes

SIZE = 20 << 20


def sent(sandbox):
    return sum(call["bytes_up"] for call in sandbox.calls())


def by_rename(path, data):
    path.with_suffix(".tmp").write_bytes(data)
    os.rename(path.with_suffix(".tmp"), path)


@pytest.mark.parametrize("save", [by_rename, lambda path, data: path.write_bytes(data)],
                         ids=["rename", "in-place"])
def test_edits_at_several_places_send_little(sandbox, mounter, carrier, save):
    sandbox.write("big", random_bytes(SIZE))
    mount = mounter()
    old = (mount.path / "big").read_bytes()
    new = b"start" + old[:9_000_000] + b"middle" + old[9_000_100:18_000_000] + old[18_500_000:]
    # The first batch also brings the helper.
    mount.run("touch .")
    mount.sync()
    before = sent(sandbox)
    save(mount.path / "big", new)
    mount.sync()
    assert sandbox.read("big") == new and os.listdir(sandbox.path) == ["big"]
    assert sent(sandbox) - before < 200_000


def test_a_copy_is_right_although_the_sandbox_has_changed_the_original(sandbox, mounter):
    old = random_bytes(1 << 20)
    sandbox.write("big", old)
    mount = mounter("ttl=600")
    assert (mount.path / "big").read_bytes() == old
    sandbox.run("printf X | dd of=big bs=1 seek=500000 conv=notrunc status=none")
    (mount.path / "copy").write_bytes(old)
    mount.sync()
    assert sandbox.read("copy") == old
