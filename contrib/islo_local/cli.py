"""The command line, and the course of a call: log, latency, refusals, the verb, the reply."""

from __future__ import annotations

import os
import time

from . import CliError, fastjson, faults, sandboxes
from .call import STDERR, STDOUT, Call, detach, write_all
from .home import Home

VERSION = "islo 0.48.1\n"
USAGE = """\
islo-local, a local stand-in for the islo CLI

usage: islo-local [--output json] use NAME [--no-config] -- COMMAND [ARG]...
       islo-local [--output json] ls [--all]
       islo-local status NAME [--output json]
       islo-local cp LOCAL NAME:PATH | NAME:PATH LOCAL
       islo-local pause | resume | stop | fail | rm NAME
       islo-local switch ORGANISATION
       islo-local ssh --setup | --proxy NAME.islo
       islo-local --version
"""
_STATUS_AFTER = {
    "pause": "paused", "resume": "running", "stop": "stopped", "fail": "failed", "rm": "deleted",
}
# For each verb, how many operands it takes, and which flags.
_SYNTAX: dict[str, tuple[int, tuple[str, ...]]] = {
    "use": (1, ("--no-config",)),
    "ls": (0, ("--all",)),
    "status": (1, ()),
    "cp": (2, ()),
    "pause": (1, ()),
    "resume": (1, ()),
    "stop": (1, ()),
    "fail": (1, ()),
    "switch": (1, ()),
    "rm": (1, ("--force",)),
    "ssh": (1, ("--proxy",)),
}


class Request:
    """A parsed command line. Raises ValueError on bad usage."""

    def __init__(self, argv: list[str]) -> None:
        end = argv.index("--") if "--" in argv else len(argv)
        words, self.command = argv[:end], argv[end + 1:]
        if words[:1] == ["status"] and words[-2:] == ["--output", "json"]:
            words = words[-2:] + words[:-2]
        self.json = words[:2] == ["--output", "json"]
        self.verb, *rest = words[2 if self.json else 0:] or [""]
        self.flags = [word for word in rest if word.startswith("-")]
        self.operands = [word for word in rest if not word.startswith("-")]
        if self.verb not in _SYNTAX:
            raise ValueError(f"unrecognized subcommand '{self.verb}'")
        count, known_flags = _SYNTAX[self.verb]
        if self.verb == "ssh" and "--proxy" not in self.flags:
            if not self.flags:
                raise ValueError("wrong arguments for 'ssh'")
            # A verb of its own, so that "ssh" in a rule or in the log is always a connection.
            self.verb, count, known_flags = "ssh-setup", 0, ("--setup",)
        for flag in self.flags:
            if flag not in known_flags:
                raise ValueError(f"unexpected argument '{flag}'")
        if len(self.operands) != count or bool(self.command) != (self.verb == "use"):
            raise ValueError(f"wrong arguments for '{self.verb}'")

    def direction(self) -> str | None:
        if self.verb != "cp":
            return None
        from .cp import split_remote

        return "upload" if split_remote(self.operands[1]) else "download"


def _list(call: Call, with_deleted: bool) -> None:
    rows = sandboxes.listing(call.home, call.switches.list_lag, with_deleted)
    failed = [{"id": f"failed-{name}", "name": name, "status": "failed", "image": "local"}
              for name in call.switches.failed_rows]
    rows = (failed + rows)[:call.switches.list_page]
    if not rows and call.switches.empty_ls_silent:
        return
    if call.json:
        call.say(fastjson.dumps(rows) + "\n")
    else:
        table = [("NAME", "STATUS")] + [(row["name"], row["status"]) for row in rows]
        call.say("".join(f"{name:<24} {status}\n" for name, status in table))


def _describe(call: Call, name: str) -> None:
    rows = [row for row in sandboxes.listing(call.home, 0, False) if row["name"] == name]
    if not rows:
        raise CliError(f"sandbox '{name}' not found")
    call.say((fastjson.dumps(rows[0]) if call.json else f"{name}: {rows[0]['status']}") + "\n")


def _set_up_ssh(call: Call) -> None:
    from . import ssh_setup

    ssh_setup.set_up(call.home, f"{os.path.dirname(os.path.dirname(__file__))}/islo-local")
    call.say(f"SSH is set up. Connect with: ssh -F {ssh_setup.config_path(call.home)} NAME.islo\n")


def _perform(call: Call, request: Request) -> int:
    if request.verb == "use":
        from .use import use

        return use(call, request.operands[0], request.command)
    if request.verb == "cp":
        from .cp import cp

        cp(call, *request.operands)
    elif request.verb == "ls":
        _list(call, "--all" in request.flags)
    elif request.verb == "status":
        _describe(call, request.operands[0])
    elif request.verb == "switch":
        sandboxes.switch(call.home, request.operands[0])
    elif request.verb == "ssh-setup":
        _set_up_ssh(call)
    else:
        sandboxes.change(call.home, request.operands[0], _STATUS_AFTER[request.verb])
    return 0


def _perform_later(call: Call, request: Request) -> None:
    """Fails now, and does the work after a delay, unless the state is removed meanwhile."""
    if request.direction() == "upload":
        # The bytes are on their way already: the caller may remove or reuse its file.
        with open(request.operands[0], "rb") as file:
            copy = os.memfd_create("late")
            write_all(copy, file.read())
        request.operands[0] = f"/proc/self/fd/{copy}"
    # Nobody is left to receive a download.
    if request.direction() != "download" and detach():
        try:
            time.sleep(call.fault.seconds)
            # The request was for a sandbox that existed, so it must not create one.
            if request.verb != "use" or sandboxes.status(call.home, request.operands[0]):
                _perform(call, request)
        finally:
            os._exit(0)
    raise CliError(call.fault.message)


def _refuse(call: Call, verb: str) -> None:
    switches = call.switches
    if switches.logged_out:
        raise CliError("not logged in. Run `islo login`, or set ISLO_API_KEY")
    if switches.no_credit and verb in ("use", "cp", "resume", "ssh"):
        raise CliError("insufficient credit. Add credit to your account to run sandboxes")
    limit = switches.concurrency_limit
    if call.fault.action == "rate_limit" or (limit is not None and not call.home.take_slot(limit)):
        raise CliError("RATE_LIMITED: too many requests")
    if call.fault.action in ("fail", "refuse"):
        raise CliError(call.fault.message)


def _serve(call: Call, request: Request) -> int:
    time.sleep(call.switches.latency / 2)
    try:
        call.fault.hang(call.home, "before")
        _refuse(call, request.verb)
        if call.fault.action == "late":
            _perform_later(call, request)
        status = _perform(call, request)
        call.fault.hang(call.home, "after")
    finally:
        time.sleep(call.switches.latency / 2)
    call.reply(status)
    return status


def _connect(call: Call, request: Request) -> int:
    """Opening a connection costs what a call does, and can be refused like one."""
    from .proxy import connect

    time.sleep(call.switches.latency)
    if call.fault.action in faults.REFUSALS:
        call.log_strike(call.fault)
    _refuse(call, request.verb)
    call.home.give_up_slot()
    connect(call, request.operands[0])
    return 0


def _complain(error: Exception) -> None:
    if not isinstance(error, BrokenPipeError):
        write_all(STDERR, f"Error: {error}\n".encode(errors="replace"))


def _logged_call(request: Request, argv: list[str]) -> int:
    home = Home()
    switches = home.switches()
    direction = request.direction()
    if request.verb == "ssh":
        struck = faults.choose_for_connection(home, switches.faults, argv)
    else:
        struck = [faults.choose(home, switches.faults, [request.verb, direction or ""], argv)]
    fault = struck[0] if struck else faults.Fault({})
    call = Call(home, switches, fault, request.json)
    call.argv, call.faults = argv, struck
    home.append("calls.jsonl", {
        "id": call.id, "time": time.time(), "pid": os.getpid(), "verb": request.verb,
        "direction": direction, "fault": fault.action or None, "argv": argv,
    })
    try:
        status = _connect(call, request) if request.verb == "ssh" else _serve(call, request)
    except (CliError, OSError) as error:
        _complain(error)
        status = switches.error_status
    home.append("results.jsonl", {
        "id": call.id, "end": time.time(), "status": status,
        "bytes_up": call.bytes_up, "bytes_down": call.bytes_down,
    })
    return status


def main(argv: list[str]) -> int:
    if argv in (["--version"], ["--help"]):
        write_all(STDOUT, (VERSION if argv == ["--version"] else USAGE).encode())
        return 0
    try:
        request = Request(argv)
    except ValueError as error:
        write_all(STDERR, f"error: {error}\n\n{USAGE}".encode(errors="replace"))
        return 2
    # A remote command inherits nothing from whoever ran the CLI.
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    os.umask(0o022)
    try:
        return _logged_call(request, argv)
    except (CliError, OSError) as error:
        _complain(error)
        return 1
    except KeyboardInterrupt:
        return 130
