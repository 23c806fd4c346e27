"""The sandbox moves, removes or swaps what unsent changes count on."""

import pytest

from faulting import LONG_TTL, await_strike, files, held, strike
from harness import eventually, random_bytes

MIB = 1 << 20


@pytest.fixture
def cross(sandbox, mounter):
    """Runs a script on each side of a seed, of which ours arrives second. Returns the mount."""
    def run(seed, ours, theirs):
        sandbox.run(seed)
        mount = mounter(LONG_TTL)
        mount.run("ls -lR")
        # Two batches that hang keep all that follows unsent, so that it folds.
        strike(sandbox, "hang", "apply")
        for number in (1, 2):
            mount.run(f"mkdir plug{number}")
            await_strike(sandbox, "hang", number)
        mount.run(ours)
        sandbox.run(theirs)
        sandbox.clear_faults()
        mount.sync(check=False)
        return mount
    return run


@pytest.mark.parametrize("ours, theirs", ["ab", "ba"])
def test_a_write_goes_by_the_hard_link_that_was_opened(sandbox, cross, ours, theirs):
    cross("echo old > a; ln a b", f"echo mine >> {ours}", f"echo new > t; mv t {theirs}").sync()
    assert files(sandbox.path) == {ours: b"old\nmine\n", theirs: b"new\n"}


def test_what_is_held_in_a_folder_that_is_now_a_file_can_be_rescued(sandbox, cross):
    mount = cross("mkdir -p d/s; touch d/other", "echo mine > d/s/f", "rm -r d; echo file > d")
    assert held(mount) == {"d/s/f": "ENOTDIR"}
    mount.exec("--no-sync", "true", check=True)
    assert mount.run("find d").stdout.split() == ["d", "d/s", "d/s/f"]
    mount.run("set -e; cp d/s/f rescued; rm -r d")
    mount.sync()
    assert sandbox.read("rescued") == b"mine\n" and b"file\n" in files(sandbox.path).values()


def test_salvage_takes_a_large_file_whole_while_its_pieces_are_on_their_way(sandbox, cross):
    mount = cross("mkdir d", "mv d e", "rmdir d")
    data = random_bytes(20 * MIB)
    sandbox.configure(latency=1)
    (mount.path / "e/big").write_bytes(data)
    mount.islofs("--salvage", sandbox.local, check=True)
    assert (sandbox.local / "e/big").read_bytes() == data
    mount.sync()
    assert eventually(lambda: not files(sandbox.path))


def test_a_file_that_is_still_open_arrives_before_its_folder_is_closed(mount, sandbox):
    mount.run("mkdir -p d/e; exec 3> d/e/f; printf text >&3; chmod 0 d")
    mount.sync()
    assert sandbox.run("stat -c %a d; chmod 700 d; cat d/e/f").stdout == "0\ntext"
