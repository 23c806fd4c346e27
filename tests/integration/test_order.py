"""The sandbox sees changes in the order in which they were made."""

import pytest

from faulting import LONG_TTL, await_strike, looping, other_terminal, strike
from harness import eventually

GIT = "git -c user.name=a -c user.email=a@b"


def await_then(sandbox, condition, script):
    """Has the sandbox run `script` as soon as `condition` holds. Its output goes to /tmp/seen."""
    return looping(sandbox, f"[[ -e /tmp/seen ]] || ! {{ {condition}; }} ||"
                            f" {{ {{ {script}; }} > /tmp/s; mv /tmp/s /tmp/seen; }}")


def seen(sandbox):
    eventually((sandbox.tmp / "seen").exists)
    return (sandbox.tmp / "seen").read_text()


@pytest.mark.parametrize("size", [5, 40_000_000])
@pytest.mark.parametrize("marker", ["touch done", "dd if=/dev/null of=done conv=fsync"],
                         ids=["touch", "fsync"])
def test_data_arrives_before_its_marker(sandbox, mounter, carrier, executor, size, marker):
    mount = mounter()
    with await_then(sandbox, "[[ -e done ]]", "stat -c %s data"):
        mount.run(f"head -c {size} /dev/urandom > data && {marker}")
        assert seen(sandbox) == f"{size}\n"


def test_a_checkouts_files_are_there_before_head_moves(sandbox, mounter, carrier):
    sandbox.run(f"""git init -qb main; {GIT} commit -qm first --allow-empty; git checkout -qb more
        for n in {{1..1000}}; do echo $n > f$n; done; git add -A; {GIT} commit -qm more
        git repack -adq; git checkout -q main""")
    mount = mounter()
    with await_then(sandbox, "[[ $(<.git/HEAD) == *more ]]", "ls | wc -l"):
        mount.run("git checkout -q more")
        assert seen(sandbox) == "1000\n"


def test_a_later_change_waits_for_a_batch_that_is_stuck(sandbox, mounter, executor):
    mount = mounter(LONG_TTL)
    strike(sandbox, "hang", "apply", count=1)
    mount.run("echo first > first")
    await_strike(sandbox, "hang")
    mount.run("echo second > second")
    eventually(lambda: len(sandbox.calls("use")) >= 3 and sandbox.processes())
    with await_then(sandbox, "[[ -e second ]]", "cat first"):
        sandbox.clear_faults()
        assert seen(sandbox) == "first\n"


def test_an_fsync_follows_a_terminal_that_has_closed(sandbox, mounter):
    sandbox.configure(rate_up=4_000_000)
    mount = mounter()
    with other_terminal(mount, "head -c 3M /dev/urandom > data"):
        pass
    mount.run("dd if=/dev/null of=done conv=fsync")
    assert (sandbox.path / "data").stat().st_size == 3 << 20
