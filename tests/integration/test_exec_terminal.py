"""islofs-exec on a real pseudo-terminal."""

import os
import pty
import re
import select
import signal
import subprocess
import termios

import pytest

from harness import eventually, processes


class Terminal:
    """Runs islofs-exec in the foreground of a terminal of 24 by 80."""

    def __init__(self, mounter, mount, *argv, **popen):
        self.ours, self.theirs = pty.openpty()
        termios.tcsetwinsize(self.ours, (24, 80))
        self.before = self.settings()
        self.shown = b""
        self._matched = 0
        # The shell stays, since the end of a session's leader hangs the terminal up.
        script = '"$@"; echo "status $?"; exec sleep 600'
        self.shell = subprocess.Popen(
            ["setsid", "-c", "env", "--default-signal", "bash", "-c", f"trap : INT; {script}", "-",
             mounter.program("islofs-exec"), *argv],
            **{"cwd": mount.path, "env": {**mounter.env, "TERM": "vt100"}, "stdin": self.theirs,
               "stdout": self.theirs, "stderr": self.theirs, **popen})

    def settings(self):
        return termios.tcgetattr(self.theirs)

    def type(self, keys):
        os.write(self.ours, keys)

    def expect(self, pattern):
        """Reads until `pattern` shows after the last match."""
        while not (found := re.compile(pattern).search(self.shown, self._matched)):
            assert select.select([self.ours], [], [], 60)[0], self.shown
            self.shown += os.read(self.ours, 4096)
        self._matched = found.end()
        return found

    def status(self):
        status = int(self.expect(rb"status (\d+)\r\n")[1])
        assert self.settings() == self.before
        return status

    def close(self):
        os.killpg(self.shell.pid, signal.SIGKILL)
        self.shell.wait()
        os.close(self.ours)
        os.close(self.theirs)


@pytest.fixture
def at_terminal(mounter):
    opened = []

    def start(*arguments, **popen):
        opened.append(Terminal(mounter, *arguments, **popen))
        return opened[-1]

    yield start
    for terminal in opened:
        terminal.close()


def test_a_shell_has_keys_size_ctrl_c_and_the_mounts_edits(carrier, sandbox, mounter, at_terminal):
    sandbox.mkdir("app")
    mount = mounter()
    terminal = at_terminal(mount, cwd=mount.path / "app")
    terminal.expect(rb"\$ ")
    terminal.type(b'echo "$PWD $TERM $(stty size)"\r')
    terminal.expect(rb"/workspace/app vt100 24 80\r\n")
    terminal.type(b'until [ "$(stty size)" = "50 132" ]; do sleep 0.1; done; echo re""sized\r')
    termios.tcsetwinsize(terminal.ours, (50, 132))
    terminal.expect(rb"resized")
    terminal.type(b"sh -c 'echo as\"\"leep; exec sleep 600'\r")
    terminal.expect(rb"asleep")
    terminal.type(b"\x03")
    terminal.expect(rb"\$ ")
    (mount.path / "app/edit").write_text("meanwhile")
    terminal.type(b"until cat edit; do sleep 0.1; done; touch made; exit 7\r")
    terminal.expect(rb"meanwhile")
    assert terminal.status() == 7
    assert (mount.path / "app/made").exists()
    assert terminal.shown.count(b"islo ssh --setup") == (carrier == "cli")
    assert b"\r\r\n" not in terminal.shown


def test_a_password_is_neither_shown_nor_logged(mount, sandbox, at_terminal):
    terminal = at_terminal(mount, "-c", 'read -rsp "word? " word; echo "$word" > got')
    terminal.expect(rb"word\? ")
    terminal.type(b"sesame\r")
    assert terminal.status() == 0 and sandbox.read("got") == b"sesame\n"
    assert b"sesame" not in terminal.shown
    assert not [call for call in sandbox.calls("use") if " holding " in call["argv"][-1][-2000:]]


def test_the_option_gives_no_terminal_and_a_redirected_stderr_stays_apart(
    mount, sandbox, at_terminal
):
    script = "for fd in 0 1 2; do [ -t $fd ] && printf $fd; done; echo .; echo apart >&2"
    terminal = at_terminal(mount, "-T", "-c", script)
    assert terminal.status() == 0 and terminal.shown.startswith(b".\r\napart\r\n")
    with open(sandbox.local / "log", "wb") as log:
        terminal = at_terminal(mount, "-c", script, stderr=log)
    assert terminal.status() == 0 and terminal.shown == b"01.\r\nstatus 0\r\n"
    assert (sandbox.local / "log").read_bytes().endswith(b"apart\n")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1], ids=["passed-on", "fatal"])
def test_a_signal_leaves_the_terminal_as_it_was(mount, at_terminal, number):
    terminal = at_terminal(mount, "-c", "echo pid $$.; exec sleep 600")
    pid = int(terminal.expect(rb"pid (\d+)\.")[1])
    assert not terminal.settings()[3] & termios.ICANON
    os.kill(mount.status()["commands"][0]["pid"], number)
    assert terminal.status() == 128 + number
    (mount.path / "anything").touch()
    mount.sync()
    eventually(lambda: not processes.is_running(pid))


def test_ctrl_c_ends_the_wait_when_keys_do_not_get_through(mounter, sandbox, at_terminal):
    terminal = at_terminal(mounter("timeout=4"), "-c", "echo up; exec sleep 600")
    terminal.expect(rb"up\r\n")
    sandbox.fault("fail")
    eventually(lambda: terminal.settings()[3] & termios.ISIG)
    terminal.type(b"\x03")
    assert terminal.status() == 130 and b"may still be running" in terminal.shown


def test_a_sandbox_without_script_names_the_package(mount, sandbox, at_terminal):
    sandbox.configure(hidden_tools=["script"])
    terminal = at_terminal(mount, "touch", "ran")
    assert terminal.status() == 125 and b"util-linux" in terminal.shown
    assert not (sandbox.path / "ran").exists()


def test_the_last_lines_arrive_through_a_slow_filter(mount, at_terminal):
    terminal = at_terminal(mount, "-c", "exec > >(sleep 0.6; cat) 2>&1; echo FAILED; exit 3")
    assert terminal.status() == 3 and b"FAILED" in terminal.shown


def test_the_time_limit_ends_an_interactive_shell(mount, at_terminal):
    assert at_terminal(mount, "-t", "1").status() == 124
