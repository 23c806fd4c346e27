"""`islo use`: runs a command in a sandbox and collects its output."""

from __future__ import annotations

import os
import select
import time

from . import CliError, container, sandboxes
from .call import STDERR, STDOUT, Call, detach

_CHUNK = 1 << 16


def _check_arguments(command: list[str], limit: int) -> int:
    encoded = [os.fsencode(argument) for argument in command]
    try:
        for argument in encoded:
            argument.decode()
    except UnicodeDecodeError as error:
        raise CliError("invalid UTF-8 was detected in one or more arguments") from error
    size = sum(map(len, encoded))
    if size > limit:
        raise CliError(f"argument list too long: {size} bytes, and the limit is {limit}")
    return size


def _drain_if_cli_dies(pipes: list[int]) -> None:
    """The service goes on reading when the CLI is killed, so the command gets no SIGPIPE."""
    cli_gone, cli_alive = os.pipe()
    if not detach():
        os.close(cli_gone)
        return
    try:
        for fd in set(range(3, cli_alive + 1)) - {cli_gone, *pipes}:
            os.closerange(fd, fd + 1)
        os.read(cli_gone, 1)
        while pipes:
            for fd in select.select(pipes, [], [])[0]:
                if not os.read(fd, _CHUNK):
                    pipes.remove(fd)
    finally:
        os._exit(0)


def _run(call: Call, name: str, argv: list[str]) -> int:
    stdout, stdout_end = os.pipe()
    stderr, stderr_end = os.pipe()
    streams = {stdout: STDOUT, stderr: STDERR}
    _drain_if_cli_dies(list(streams))
    pid = container.spawn(argv, os.open(os.devnull, os.O_RDONLY), stdout_end, stderr_end)
    os.close(stdout_end)
    os.close(stderr_end)
    kill_at = time.monotonic() + call.fault.seconds if call.fault.action == "kill" else None
    while streams:
        patience = None if kill_at is None else max(0, kill_at - time.monotonic())
        if patience == 0:
            os.killpg(pid, container.SIGKILL)
            kill_at = patience = None
        for fd in select.select(list(streams), [], [], patience)[0]:
            data = os.read(fd, _CHUNK)
            if sandboxes.status(call.home, name) == "paused":
                # The real command would be frozen, and could not have got this far.
                raise CliError(f"sandbox '{name}' was paused while the command ran")
            if data:
                call.output(streams[fd], data)
            else:
                del streams[fd]
    return container.wait(pid)


def use(call: Call, name: str, command: list[str]) -> int:
    call.bytes_up = _check_arguments(command, call.switches.argv_limit)
    call.carry("up", call.bytes_up)
    path = sandboxes.directory(call.home, name)
    sandboxes.start(call.home, name)
    sandboxes.fit_disk(call.home, name, call.switches.disk_size)
    if not call.json:
        call.say(f"Connecting to sandbox '{name}'...\n")
    return _run(call, name, container.user_command(path, call.switches, command))
