"""contrib/try, on the programs that are already built."""

import os
import pty
import shutil

import pytest

from harness import REPOSITORY, eventually, mount_table, processes, snapshot


def run_try(mounter, *argv, **options):
    """Checks on the way that no file, mount or process is left."""
    sandbox = mounter.sandbox
    mounter.program("islofs-exec")
    # A copy, since the checkout may be closed to the ordinary user.
    contrib = shutil.copytree(REPOSITORY / "contrib", sandbox.root / "checkout/contrib")
    env = {
        **mounter.env,
        "ISLOFS_BUILD": str(mounter.program("islofs").parent),
        "ISLO_LOCAL_LATENCY": "0",
        "TMPDIR": str(sandbox.local),
        "SHELL": "/bin/sh",
    }
    result = processes.run(
        [contrib / "try", *argv], env=env, cwd="/", text=True, **sandbox.as_user, **options
    )
    assert not list(mount_table.fuse_mounts_under(sandbox.root))
    assert not os.listdir(sandbox.local)
    eventually(lambda: not processes.started_with("TMPDIR", sandbox.local))
    return result


@pytest.mark.heavy
@pytest.mark.parametrize("user", ["root", "ordinary"])
def test_tour_shows_real_output_and_leaves_nothing_behind(mounter, sandbox, user):
    if user == "ordinary":
        sandbox.hand_to_ordinary_user()
    result = run_try(mounter)
    assert (result.returncode, result.stderr) == (0, "")
    assert "stand-in" in result.stdout and "not the islo service" in result.stdout
    assert "\nislo\n/workspace/app\n" in result.stdout
    assert "\napple\ncherry\nfig\npear\n" in result.stdout
    assert "\nPIPED THROUGH THE SANDBOX\n" in result.stdout
    assert "\n/workspace/app/fruit.txt\n" in result.stdout
    assert not sandbox.calls(), "the islo on PATH is for real sandboxes"
    for private in ("home", "state", "cache"):
        assert not os.listdir(sandbox.root / private)


@pytest.mark.heavy
def test_named_sandbox_gets_a_shell_in_a_terminal_and_is_left_unchanged(mounter, sandbox):
    sandbox.write("precious", "kept")
    before = snapshot(sandbox.path)
    master, terminal = pty.openpty()
    os.write(master, b"cat precious >&2; exit\n")
    result = run_try(mounter, sandbox.name, stdin=terminal, stdout=terminal)
    os.close(terminal)
    os.close(master)
    assert result.returncode == 0 and "kept" in result.stderr
    assert snapshot(sandbox.path) == before


def test_where_bubblewrap_is_denied_the_tour_goes_by_sudo(mounter, sandbox):
    sandbox.hand_to_ordinary_user()
    for name, script in {
        "bwrap": '[ "$BY_SUDO" ] || { echo "setting up uid map: Permission denied" >&2; exit 1; }',
        "sudo": 'BY_SUDO=1 exec "$@"',
    }.items():
        (sandbox.cli.parent / name).write_text(f"#!/bin/sh\n{script}\n")
        (sandbox.cli.parent / name).chmod(0o755)
    result = run_try(mounter)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("by sudo") == result.stdout.count("PIPED THROUGH THE SANDBOX") == 1


def test_missing_sandbox_is_refused_and_not_created(mounter, sandbox):
    result = run_try(mounter, "absent")
    assert result.returncode != 0 and "absent" in result.stderr
    assert len(sandbox.rows()) == 1
