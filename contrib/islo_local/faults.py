"""Fault rules: which one, if any, strikes a call."""

from __future__ import annotations

import time

from . import CliError, fastjson
from .home import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FOR_CALLS = ("late", "kill", "half", "lose_reply", "endless")
_FOR_SSH = ("refuse", "freeze", "noise")
ACTIONS = ("fail", "rate_limit", "hang", "cut", "corrupt", "filter", *_FOR_CALLS, *_FOR_SSH)
REFUSALS = ("fail", "rate_limit", "refuse")


class Fault:
    """The rule that struck a call. With no rule, `action` is empty."""

    def __init__(self, rule: dict[str, Any]) -> None:
        self.rule = rule
        self.action: str = rule.get("action", "")
        self.seconds: float = rule.get("seconds", 0.1 if self.action == "kill" else 1.0)
        self.fraction: float = rule.get("fraction", 0.5)
        self.when: str = rule.get("when", "before")
        self.program: str = rule.get("program", "cat")
        self.message: str = rule.get("message", "connection reset by peer")

    def hang(self, home: Home, when: str) -> None:
        if self.action == "hang" and self.when == when:
            while self.rule in home.switches().faults:
                time.sleep(0.05)


def _matches(rule: dict[str, Any], verbs: list[str], argv: list[str]) -> bool:
    if rule.get("action") not in ACTIONS:
        raise CliError(f"switches.json: unknown fault action '{rule.get('action')}'")
    if rule.get("verb") and rule["verb"] not in verbs:
        return False
    if rule["action"] in (_FOR_CALLS if "ssh" in verbs else _FOR_SSH):
        if rule.get("verb"):
            raise CliError(f"switches.json: '{rule['action']}' is no fault of '{rule['verb']}'")
        return False
    if not rule.get("match"):
        return True
    import re

    return re.search(rule["match"], " ".join(argv), re.DOTALL) is not None


def _strikes(rule: dict[str, Any], seen: int, struck: int) -> bool:
    if seen < rule.get("skip", 0) or (rule.get("count") is not None and struck >= rule["count"]):
        return False
    if "probability" not in rule:
        return True
    import random

    # The action is in the seed so that rules which share a seed do not all pick the same calls.
    draw = random.Random(f"{rule.get('seed', 0)} {rule['action']} {seen}").random()
    return bool(draw < rule["probability"])


def choose(home: Home, rules: list[dict[str, Any]], verbs: list[str], argv: list[str]) -> Fault:
    """The first rule that strikes. The rules after it do not see the call."""
    candidates = [rule for rule in rules if _matches(rule, verbs, argv)]
    chosen = {}
    if candidates:
        with home.lock():
            counts = home.read("fault-counts.json", {})
            for rule in candidates:
                key = fastjson.dumps(rule)
                seen, struck = counts.get(key, (0, 0))
                strikes = _strikes(rule, seen, struck)
                counts[key] = [seen + 1, struck + strikes]
                if strikes:
                    chosen = rule
                    break
            home.write("fault-counts.json", counts)
    return Fault(chosen)


def choose_for_connection(home: Home, rules: list[dict[str, Any]], argv: list[str]) -> list[Fault]:
    """Every rule that strikes an SSH connection as it opens, or the one that refuses it."""
    struck = []
    for rule in rules:
        fault = choose(home, [rule], ["ssh"], argv)
        if fault.action in REFUSALS:
            return [fault]
        if fault.action:
            struck.append(fault)
    return struck
