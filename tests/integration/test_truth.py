"""A slow link is no outage, and what only the user can cure is said at once, with the cure."""

import errno
import os
import pty
import re

import pytest

from faulting import LONG_TTL, NO_LEASE, await_strike, files, strike
from harness import eventually, fails_with, random_bytes

MIB = 1 << 20
# No wait that runs its course ends within a test's own time limit.
ENDLESS = "timeout=3000"


@pytest.fixture
def screen():
    """A terminal. Calling it returns all that has been written to its `fd`."""
    reader, terminal = pty.openpty()
    os.set_blocking(reader, False)
    shown = bytearray()
    with open(reader, "rb", buffering=0) as file, open(terminal, "wb"):
        def read():
            while chunk := file.read(4096):
                shown.extend(chunk)
            return shown.decode(errors="replace")
        read.fd = terminal
        yield read


def await_carrier(mount, name):
    eventually(lambda: mount.status()["carrier"] == name)


@pytest.mark.parametrize("action", ["--sync", "--fetch"])
def test_a_transfer_that_outlasts_the_timeout_succeeds_and_shows_its_progress(
        carrier, sandbox, mounter, screen, action):
    # One part of the stream is a MiB, and takes longer than a call may when three share the link.
    data, rate = random_bytes(4 * MIB), 500_000
    if action == "--fetch":
        sandbox.write("f", data)
    mount = mounter(LONG_TTL, NO_LEASE, "timeout=8")
    sandbox.configure(rate_up=rate, rate_down=rate)
    if action == "--sync":
        (mount.path / "f").write_bytes(data)
    waiting = mounter.spawn("islofs", action, mount.path, stderr=screen.fd)
    eventually(lambda: screen() and waiting.poll() is not None, 60)
    assert waiting.returncode == 0, screen()
    assert sandbox.read("f") == (mount.path / "f").read_bytes() == data
    steps = re.findall(r"\[(#+) +\] [^,]+ of [^,]+, [^,]+/s, \d+ (?:s|min) left", screen())
    assert len(set(steps)) >= 2, screen()
    assert mount.status()["link"]["last_error"] is None


def test_an_upload_that_times_out_is_sent_again_in_small_parts(sandbox, mounter):
    mount = mounter(LONG_TTL, NO_LEASE, "timeout=8")
    (mount.path / "quick").write_bytes(random_bytes(8 * MIB))
    mount.sync()
    before = len(sandbox.calls("upload"))
    strike(sandbox, "hang", "upload", count=1)
    (mount.path / "f").write_bytes(random_bytes(MIB, "f"))
    eventually(lambda: sandbox.read("f") == random_bytes(MIB, "f"), 40)
    assert len(sandbox.calls("upload")) - before > 2


def test_a_command_says_on_a_terminal_what_it_waits_for(sandbox, mounter, screen):
    mount = mounter(LONG_TTL, NO_LEASE)
    strike(sandbox, "fail", "exec_start", message="the wire is cut")
    rule = strike(sandbox, "hang", "apply")
    (mount.path / "f").write_text("x")
    await_strike(sandbox, "hang")
    job = mount.spawn_exec("true", stderr=screen.fd)
    eventually(lambda: "first sending 1 change" in screen())
    sandbox.configure(faults=[each for each in sandbox.suspend_faults() if each != rule])
    eventually(lambda: "waiting for sandbox box to start the command" in screen())
    sandbox.clear_faults()
    assert job.wait(30) == 0


@pytest.mark.parametrize("state, cure", [
    ("retrying", "islo login"), ("stopped", "islo resume box"), ("failed", "islo status box")])
def test_a_refusal_ends_every_wait_with_its_cure(carrier, sandbox, mounter, state, cure):
    sandbox.write("unread", "x")
    mount, other = (mounter(LONG_TTL, NO_LEASE, ENDLESS) for _ in range(2))
    if state == "retrying":
        sandbox.fault("fail", message="401 Unauthorized")
    else:
        sandbox.stop() if state == "stopped" else sandbox.fail()
    await_carrier(mount, "cli")
    await_carrier(other, "cli")
    refused = other.exec("touch", "ran", text=True)
    assert refused.returncode == 125 and cure in refused.stderr
    assert "may have started" not in refused.stderr
    assert mounter.islofs("--list").stdout.count(f"  {state}  ") == 2
    uses = len(sandbox.calls("use"))

    with fails_with(errno.ETIMEDOUT):
        (mount.path / "unread").read_bytes()
    (mount.path / "f").write_text("precious")
    refused = mount.sync(check=False)
    assert refused.returncode and cure in refused.stderr and "timed out" not in refused.stderr
    assert mount.status()["link"]["state"] == state and mount.status()["needs_attention"]
    assert len(sandbox.calls("use")) == uses

    sandbox.clear_faults()
    sandbox.resume()
    mount.sync()
    assert files(sandbox.path) == {"unread": b"x", "f": b"precious"}
    assert mount.status()["link"]["state"] == "up"


def test_a_stopped_sandbox_is_neither_mounted_nor_checked(sandbox, mounter):
    sandbox.stop()
    assert "islo resume box" in mounter.islofs("box", sandbox.local).stderr
    assert "islo resume box" in mounter.islofs("--check", "box").stdout
    assert sandbox.calls("use") == []


@pytest.mark.parametrize("page", [None, 1], ids=["listed", "beyond-the-page"])
def test_a_failed_row_of_the_same_name_is_passed_over(sandbox, mounter, page):
    sandbox.configure(failed_rows=["box"], list_page=page)
    mount = mounter()
    sandbox.configure(failed_rows=None)
    assert " up " in mounter.islofs("--list").stdout
    (mount.path / "f").write_text("x")
    mount.sync()
    assert sandbox.read("f") == b"x"


@pytest.mark.parametrize("noticed_by", ["list", "call"])
def test_the_mount_resumes_after_a_switch_to_another_organisation_and_back(
        sandbox, mounter, noticed_by):
    mount = mounter(LONG_TTL, NO_LEASE)
    sandbox.islo("switch", "other", check=True)
    sandbox.islo("use", "box", "--", "true", check=True)
    if noticed_by == "list":
        assert " gone " in mounter.islofs("--list").stdout
    (mount.path / "f").write_text("precious")
    refused = mount.sync(check=False)
    assert refused.returncode and "islo switch" in refused.stderr
    assert sandbox.islo("--output", "json", "use", "box", "--", "ls", "-A").stdout == b""
    sandbox.islo("switch", "default", check=True)
    eventually(lambda: mount.sync(check=False).returncode == 0)
    assert files(sandbox.path) == {"f": b"precious"}


def test_a_new_host_key_is_cured_by_the_command_that_is_shown(sandbox, mounter):
    sandbox.configure(new_host_key=True)
    sandbox.setup_ssh()
    mount = mounter()
    cure = eventually(lambda: re.search("host key; run `(.*)`", mount.islofs("--status").stdout))
    assert cure[0] in mounter.islofs("--check", "-o", "inline,carrier=ssh", "box").stdout
    mount.run(cure[1])
    eventually(lambda: mount.exec("true") and mount.status()["carrier"] == "ssh", 40)


def test_options_that_would_keep_ssh_from_running_a_shell_are_overridden(sandbox, mounter):
    sandbox.setup_ssh()
    with open(sandbox.ssh_config, "a") as config:
        config.write("Host *\nStdinNull yes\nSessionType none\nForkAfterAuthentication yes\n")
    mount = mounter()
    await_carrier(mount, "ssh")
    assert mount.exec("echo", "hello").stdout == b"hello\n"


def test_a_proxy_for_all_hosts_is_not_taken_for_islos(sandbox, mounter):
    sandbox.ssh_config.write_text(f"Host *\nProxyCommand touch {sandbox.local}/%h\n")
    mount = mounter()
    eventually(lambda: "islo ssh --setup" in mount.status()["carrier_note"])
    assert os.listdir(sandbox.local) == []
