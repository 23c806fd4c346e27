"""What islofs tells its user: --status, progress, the log, and a mount whose daemon died."""

import base64
import errno
import json
import os
import pty
import re
import socket
import subprocess

import pytest

from faulting import await_request
from harness import REPOSITORY, eventually, fails_with, mount_table, random_bytes


def report(mounter, *mountpoint, status):
    """The text and the JSON, which must agree on the exit status."""
    text = mounter.islofs("--status", *mountpoint)
    data = mounter.islofs("--status", "--json", *mountpoint)
    assert (text.returncode, text.stderr) == (data.returncode, data.stderr) == (status, "")
    parsed = json.loads(data.stdout)
    assert parsed["needs_attention"] is bool(status)
    manual = (REPOSITORY / "docs/man/islofs.1").read_text()
    documented = set(re.findall(r"\w+", " ".join(
        re.findall(r"\\fB(.+?)\\fR", manual.partition(".SH JSON")[2].partition(".SH")[0])
    )))
    assert set(re.findall(r'^\s*"(\w+)":', data.stdout, re.MULTILINE)) <= documented
    return text.stdout, parsed


def test_a_healthy_mount_shows_its_figures_without_a_call(mounter, sandbox):
    sandbox.write("src/f", random_bytes(200_000))
    sandbox.configure(latency=0.1)
    mount = mounter("cache_size=8M", "attr_cache_size=1M", "ttl=600", dir="src")
    (mount.path / "f").read_bytes()
    calls = len(sandbox.calls())
    text, status = report(mounter, mount.path, status=0)
    assert len(sandbox.calls()) == status["link"]["calls"] == calls
    assert (status["sandbox"], status["directory"]) == ("box", "/workspace/src")
    assert (status["mountpoint"], status["pid"]) == (str(mount.path), mount.pid)
    assert (status["link"]["state"], status["link"]["last_error"]) == ("up", None)
    assert status["link"]["latency_ms"] >= 100
    assert 200_000 <= status["cache"]["bytes"] <= status["cache"]["bytes_limit"] == 8 << 20
    assert 0 < status["cache"]["attribute_bytes"] <= status["cache"]["attribute_bytes_limit"]
    assert status["unsent"] == {"changes": 0, "bytes": 0, "oldest_seconds": 0, "held": 0}
    assert status["held"] == status["conflicts"] == status["journals"] == []
    for line in ("sandbox +box:/workspace/src", "state +up", f"calls +{calls},", "unsent +nothing"):
        assert re.search(f"^  {line}", text, re.MULTILINE), text
    # Finding that path is a use of the mount.
    inside = mounter.islofs("--status", mount.path / "f").stdout
    assert inside.partition("  used by")[0] == text.partition("  used by")[0]


def test_a_failing_link_shows_its_error_and_the_age_of_what_is_unsent(mounter, sandbox):
    mount = mounter("ttl=600")
    sandbox.fault("fail", message="the gateway is down")
    (mount.path / "f").write_bytes(random_bytes(5000))
    eventually(lambda: (now := mount.status())["unsent"]["oldest_seconds"] >= 1
               and now["link"]["state"] == "retrying", interval=0.3)
    text, status = report(mounter, mount.path, status=1)
    assert "the gateway is down" in status["link"]["last_error"]
    assert (status["unsent"]["changes"], status["unsent"]["bytes"]) == (1, 5000)
    assert re.search(r"state +retrying.*\n(.*\n){2} +last error .*the gateway is down", text)
    assert re.search(r"unsent +1 change, 4.9.KiB, the oldest \d+ s old", text)
    sandbox.clear_faults()
    mount.sync()
    report(mounter, mount.path, status=0)
    assert sandbox.read("f") == random_bytes(5000)


def test_held_changes_and_conflicts_are_named_in_printable_text(mounter, sandbox):
    locked = sandbox.mkdir("locked")
    sandbox.write("shared", "old")
    mount = mounter("ttl=600")
    mount.run("cat shared; ls locked")
    locked.chmod(0o555)
    sandbox.write("shared", "theirs")
    mount.run(r"echo mine > shared; echo held > $'locked/\e[2J'")
    assert mount.sync(check=False).returncode == 1
    text, status = report(mounter, mount.path, status=1)
    [held], [conflict] = status["held"], status["conflicts"]
    assert (held["path"], held["errno"]) == (r"locked/\x1b[2J", "EACCES")
    assert "Permission denied" in held["cause"] and status["unsent"]["held"] == 1
    assert conflict["path"] == "shared" and sandbox.read(conflict["copy"]) == b"theirs"
    assert "\x1b" not in text and held["path"] in text and conflict["copy"] in text

    locked.chmod(0o755)
    mount.sync()
    assert mount.status()["held"] == [] and sandbox.read("locked/\x1b[2J") == b"held\n"
    (mount.path / conflict["copy"]).unlink()
    mount.sync()
    report(mounter, mount.path, status=0)


def test_without_a_mount_point_every_mount_is_listed(mounter, sandbox):
    text, status = report(mounter, status=0)
    assert text == "No mounts, and nothing unsent.\n"
    assert status["mounts"] == status["journals"] == []
    assert mounter.islofs("--status", sandbox.local).returncode == 2

    sandbox.create("other")
    mounts = [mounter(), mounter(name="other")]
    text, status = report(mounter, status=0)
    assert [(row["mountpoint"], row["sandbox"]) for row in status["mounts"]] == [
        (str(mount.path), mount.source) for mount in mounts
    ]
    assert all(f"{mount.path}\n" in text for mount in mounts)


@pytest.mark.parametrize("ordinary_user", [False, True], ids=["root", "user"])
def test_a_dead_mount_and_its_journal_show_until_the_next_mount(mounter, sandbox, ordinary_user):
    mount = mounter("ttl=600", ordinary_user=ordinary_user)
    sandbox.fault("fail")
    mount.run("echo unsent > f")
    mount.kill(unmount=False)
    assert os.strerror(errno.ENOTCONN) in mount.run("ls", check=False).stderr
    text, status = report(mounter, status=1)
    [dead], [journal] = status["mounts"], status["journals"]
    assert (dead["mountpoint"], dead["link"]["state"]) == (str(mount.path), "dead")
    assert (journal["sandbox"], journal["mountpoint"]) == ("box", str(mount.path))
    assert (journal["changes"], journal["paths"]) == (1, ["f"])
    assert "mount it again" in text and journal["path"] in text

    sandbox.clear_faults()
    mount.start()
    assert "clearing the dead mount" in mount.log()
    assert [row.path for row in mount_table.rows()].count(str(mount.path)) == 1
    assert sandbox.read("f") == b"unsent\n"
    report(mounter, status=0)


def test_unmount_clears_a_dead_mount_and_says_what_it_left(mounter, sandbox):
    mount = mounter("ttl=600")
    sandbox.fault("fail")
    (mount.path / "f").write_text("unsent")
    mount.kill(unmount=False)
    with fails_with(errno.ENOTCONN):
        os.listdir(mount.path)
    result = mount.unmount(check=False)
    assert result.returncode == 1 and "unsent" in result.stderr and not mount.is_mounted()
    assert report(mounter, mount.path, status=1)[1]["journals"][0]["paths"] == ["f"]


@pytest.mark.parametrize("action", ["--sync", "--unmount"])
def test_progress_shows_on_a_terminal_and_nowhere_else(mounter, sandbox, action):
    mount = mounter("ttl=600")
    sandbox.fault("hang")
    (mount.path / "f").write_bytes(random_bytes(300_000))
    piped = mounter.spawn(
        "islofs", "--sync", mount.path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    await_request(mount, piped)
    reader, terminal = pty.openpty()
    os.set_blocking(reader, False)
    with open(reader, "rb", buffering=0) as screen, open(terminal, "wb") as stderr:
        waiting = mounter.spawn("islofs", action, mount.path, stderr=stderr)
        shown = bytearray()
        eventually(lambda: shown.extend(screen.read(4096) or b"") or shown.count(b" of ") >= 2)
        assert re.search(r"sending 1 change \[ +\] 0 bytes of 300.0.kB", shown.decode())
        sandbox.clear_faults()
        assert waiting.wait(40) == 0
        eventually(lambda: shown.extend(screen.read(4096) or b"") or shown.endswith(b"\r\x1b[K"))
    assert piped.communicate(timeout=40) == (b"", None) and piped.returncode == 0
    assert sandbox.read("f") == random_bytes(300_000)


@pytest.mark.parametrize("options", [[], ["inline"]], ids=["cp", "inline"])
def test_debug_logs_each_call_but_no_file_bytes_or_credentials(mounter, sandbox, options):
    secret = "the-secret-words"
    mounter.env["ISLO_API_KEY"] = "the-api-key"
    sandbox.write("theirs", secret)
    mount = mounter("debug", "ttl=600", *options)
    sandbox.fault("cut", verb="use", count=1)
    mount.run("cat theirs > mine")
    mount.unmount()
    log = mount.log()
    assert sandbox.read("mine") == secret.encode()
    timed = re.findall(r"^islofs: cli .* in \d+ ms$", log, re.MULTILINE)
    assert len(timed) == len(sandbox.calls())
    # H4sI is how base64 of gzip begins, which is the form in which bytes travel.
    for text in (secret, base64.b64encode(secret[:15].encode()).decode(), "H4sI", "the-api-key"):
        assert text not in log


def test_in_the_background_the_daemon_logs_to_syslog(mounter, sandbox):
    # A /dev of this test's own, in which the test is the syslog daemon.
    dev = sandbox.root / "dev"
    dev.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "dev", dev], check=True)
    subprocess.run(["cp", "-a", *(f"/dev/{name}" for name in (
        "fuse", "null", "zero", "full", "random", "urandom", "tty", "fd"
    )), dev], check=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog:
        syslog.bind(str(dev / "log"))
        syslog.settimeout(20)
        subprocess.run(["mount", "--bind", dev, "/dev"], check=True)
        try:
            mount = mounter(background=True)
            sandbox.fault("fail", count=1, message="the gateway is down")
            mount.run("echo sent > f && sync f")
            line = syslog.recv(4096).decode()
        finally:
            mount_table.detach("/dev")
    assert re.search(rf"islofs\[{mount.pid}\]: box: .*the gateway is down", line)
    assert sandbox.read("f") == b"sent\n"
