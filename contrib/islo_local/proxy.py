"""`islo ssh --proxy`: what ssh runs to reach a real sshd inside the sandbox."""

from __future__ import annotations

import os
import signal

from . import CliError, container, sandboxes, ssh_setup
from .call import NOISE_BEFORE, STDERR, STDOUT, Call, detach, write_all
from .lane import Lane
from .relay import Relay

# Its last line has no end, so the command's first line does not start one.
_PROFILE = "\x1b[1mWelcome to islo\x1b[0m\nLast login: never\n0 updates \u2192 none"


def _quoted(text: str) -> str:
    """For bash, in a form that sshd's own parser leaves alone."""
    return "$'" + "".join(f"\\x{byte:02x}" for byte in text.encode()) + "'"


def _session_options(call: Call) -> list[str]:
    """What the rules and switches do inside the encryption, to each command of the connection."""
    options = []
    command = plain = 'eval "${SSH_ORIGINAL_COMMAND:-exec bash -l}"'
    noises = [_PROFILE] if call.switches.noise else []
    for fault in call.faults:
        if fault.action == "filter":
            command = f"{command} | eval {_quoted(fault.program)}"
        elif fault.action == "noise":
            noises.append(fault.rule.get("text", _PROFILE))
        else:
            continue
        call.log_strike(fault)
    if command != plain:
        command += '; exit "${PIPESTATUS[0]}"'
    if noises:
        text = _quoted("".join(noises))
        command = f"printf %s {text}; printf %s {text} >&2; {command}"
        options.append(f"Banner={container.SSHD_FILES}/banner")
    if command != plain:
        options.append(f"ForceCommand={command}")
    return options


def _start_sshd(call: Call, path: str) -> tuple[Lane, Lane]:
    files = ssh_setup.server_directory(call.home)
    argv = container.sshd_command(path, call.switches, files, _session_options(call))
    its_input, to_server = os.pipe()
    from_server, its_output = os.pipe()
    log = os.open(f"{call.home.path}/sshd.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    container.spawn(argv, its_input, its_output, log)
    for fd in (its_input, its_output, log):
        os.close(fd)
    return Lane("up", 0, to_server), Lane("down", from_server, STDOUT)


def connect(call: Call, host: str) -> None:
    name = host.removesuffix(ssh_setup.SUFFIX)
    path = sandboxes.directory(call.home, name)
    if not os.path.isdir(ssh_setup.server_directory(call.home)):
        raise CliError("SSH is not set up. Run `islo ssh --setup`")
    sandboxes.start(call.home, name)
    sandboxes.fit_disk(call.home, name, call.switches.disk_size)
    if call.switches.no_sshd:
        raise CliError(f"sandbox '{name}' has no SSH server")
    if call.switches.noise:
        write_all(STDERR, NOISE_BEFORE)
    # ssh sends this as it exits, when its last bytes are still on their way.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    relay = Relay(call, name, *_start_sshd(call, path))
    relay.run()
    if relay.owes_the_server() and detach():
        try:
            relay.finish()
        finally:
            os._exit(0)
