"""Carries an open SSH connection both ways, under switches and rules that may change meanwhile."""

from __future__ import annotations

import math
import os
import select
import time
from collections.abc import Callable

from . import CliError, faults, sandboxes
from .call import Call
from .faults import Fault
from .lane import Lane

# How often a silent connection looks at the switches.
_TICK = 0.05
_FREEZING = ("freeze", "hang")
_ON_THE_WIRE = (*_FREEZING, "cut", "fail", "corrupt")


class _Trap:
    """A rule that has chosen this connection, and waits for its `bytes` or its `seconds`."""

    def __init__(self, fault: Fault, lanes: list[Lane]) -> None:
        rule = fault.rule
        self.fault = fault
        self.lanes = [lane for lane in lanes if rule.get("direction") in (None, lane.direction)]
        if not self.lanes:
            raise CliError(f"switches.json: unknown direction '{rule['direction']}'")
        self.has_sprung = False
        seconds: float = rule.get("seconds", math.inf if "bytes" in rule else 0)
        self.time = time.monotonic() + seconds
        self.marks: dict[Lane, int] = {
            lane: lane.delivered + rule["bytes"] for lane in self.lanes if "bytes" in rule
        }

    def reached(self) -> list[Lane]:
        if time.monotonic() >= self.time:
            return self.lanes
        return [lane for lane, mark in self.marks.items() if lane.delivered >= mark]


def _contents(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except FileNotFoundError:
        return b""


class Relay:
    def __init__(self, call: Call, name: str, up: Lane, down: Lane) -> None:
        self._call = call
        self._name = name
        self._up, self._down = up, down
        self._lanes = [up, down]
        self._rules = call.switches.faults
        self._traps = [_Trap(f, self._lanes) for f in call.faults if f.action in _ON_THE_WIRE]
        self._to_corrupt: set[Lane] = set()
        self._state: list[bytes] = []
        os.makedirs(f"{call.home.path}/traffic", exist_ok=True)
        self._traffic = os.open(f"{call.home.path}/traffic/{call.id}",
                                os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)

    def run(self) -> None:
        """Returns when the client has gone, or has all that the server sent before it closed."""
        self._run_until(lambda: self._up.source_ended or self._down.is_over)

    def owes_the_server(self) -> bool:
        return not (self._up.is_over or self._down.source_ended)

    def finish(self) -> None:
        """Delivers what a client sent before it went. Until then the server knows nothing."""
        self._lanes = [self._up]
        self._run_until(lambda: self._up.is_over)

    def _run_until(self, is_done: Callable[[], bool]) -> None:
        ready: list[Lane] = []
        while True:
            # First, so that a rule or a switch holds for all that is sent after it was set.
            self._follow_state()
            self._take(ready)
            for lane in self._lanes:
                self._deliver(lane)
            if is_done():
                return
            ready = self._wait()

    def _follow_state(self) -> None:
        home = self._call.home
        state = [_contents(f"{home.path}/{name}") for name in ("switches.json", sandboxes.LIST)]
        if state == self._state:
            return
        self._state = state
        status = sandboxes.status(home, self._name)
        if status != "running":
            raise CliError(f"sandbox '{self._name}' is {status or 'deleted'}")
        switches = home.switches()
        for lane in self._lanes:
            lane.configure(home, switches)
        self._traps = [trap for trap in self._traps if trap.fault.rule in switches.faults]
        added = [rule for rule in switches.faults
                 if rule not in self._rules and rule.get("action") in _ON_THE_WIRE]
        self._rules = switches.faults
        for rule in added:
            fault = faults.choose(home, [rule], ["ssh"], self._call.argv)
            if fault.action:
                self._traps.append(_Trap(fault, [self._up, self._down]))

    def _spring_traps(self) -> None:
        for trap in self._traps:
            if not trap.has_sprung and (lanes := trap.reached()):
                trap.has_sprung = True
                self._call.log_strike(trap.fault)
                if trap.fault.action == "corrupt":
                    self._to_corrupt.update(lanes)
                elif trap.fault.action not in _FREEZING:
                    raise CliError(trap.fault.message)
        for lane in self._lanes:
            lane.is_frozen = any(
                trap.has_sprung and trap.fault.action in _FREEZING and lane in trap.lanes
                for trap in self._traps
            )

    def _deliver(self, lane: Lane) -> None:
        while True:
            self._spring_traps()
            marks = [t.marks[lane] for t in self._traps if lane in t.marks and not t.has_sprung]
            most = min(marks) - lane.delivered if marks else None
            if not lane.deliver(most, lane in self._to_corrupt):
                return
            self._to_corrupt.discard(lane)

    def _wait(self) -> list[Lane]:
        """Until there is something to do. Returns the lanes that have bytes to take."""
        now = time.monotonic()
        sources = {lane.source: lane for lane in self._lanes if lane.takes_at() <= now}
        sinks = [lane.sink for lane in self._lanes if lane.is_blocked]
        wake = min([
            now + _TICK,
            *(lane.takes_at() for lane in self._lanes if lane.source not in sources),
            *(lane.delivers_at() for lane in self._lanes if not lane.is_blocked),
            *(trap.time for trap in self._traps if not trap.has_sprung),
        ])
        readable = select.select(list(sources), sinks, [], max(0, wake - now))[0]
        return [sources[fd] for fd in readable]

    def _take(self, lanes: list[Lane]) -> None:
        for lane in lanes:
            lane.take()
        call, totals = self._call, (self._up.taken, self._down.taken)
        if totals != (call.bytes_up, call.bytes_down):
            call.bytes_up, call.bytes_down = totals
            os.write(self._traffic, b"%.6f %d %d\n" % (time.time(), *totals))
