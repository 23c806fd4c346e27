"""Draws the side-by-side and cold rows as an SVG: a dot for each site, on a logarithmic scale."""

import math
from html import escape

from .results import Results
from .workloads import COLD, SIDE_BY_SIDE

# Colours that stay apart for the colour-blind.
_SERIES = (
    ("ssh", "islofs over SSH", "#0072b2"),
    ("cli", "islofs by CLI", "#56b4e9"),
    ("hand", "by hand", "#999999"),
    ("sshfs", "sshfs", "#d55e00"),
    ("rclone", "rclone", "#009e73"),
)
_TICKS = ((0.01, "10 ms"), (0.1, "100 ms"), (1, "1 s"), (10, "10 s"), (100, "100 s"))
_SHORTEST, _LONGEST = 0.01, 500
_WIDTH, _LEFT, _RIGHT, _TOP, _ROW, _FOOT = 760, 210, 745, 36, 30, 44


def _x(seconds: float) -> int:
    share = math.log(max(seconds, _SHORTEST) / _SHORTEST) / math.log(_LONGEST / _SHORTEST)
    return round(_LEFT + min(share, 1) * (_RIGHT - _LEFT))


def _text(x: int, y: int, words: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y + 4}" text-anchor="{anchor}">{escape(words)}</text>'


def _mark(x: int, y: int, colour: str, is_bound: bool = False) -> str:
    if is_bound:
        return f'<path d="M{x - 4} {y - 5}l10 5l-10 5z" fill="{colour}"/>'
    return f'<circle cx="{x}" cy="{y}" r="4.5" fill="{colour}"/>'


def draw(results: Results) -> str:
    rows = [workload for workload in (*SIDE_BY_SIDE, *COLD) if workload.name in results.timings]
    bottom = _TOP + _ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + _FOOT}"'
        f' width="{_WIDTH}" font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
    ]
    for index, (_, label, colour) in enumerate(_SERIES):
        x = _LEFT + index * 115
        parts += [_mark(x, 16, colour), _text(x + 10, 16, label)]
    for index in range(0, len(rows), 2):
        parts.append(f'<rect y="{_TOP + index * _ROW}" width="100%" height="{_ROW}"'
                     ' fill="#f3f3f3"/>')
    for seconds, label in _TICKS:
        parts.append(f'<path d="M{_x(seconds)} {_TOP}V{bottom}" stroke="#ccc"/>')
        parts.append(_text(_x(seconds), bottom + 10, label, "middle"))
    for index, workload in enumerate(rows):
        y = _TOP + index * _ROW + _ROW // 2
        parts.append(_text(_LEFT - 12, y, workload.title.replace("`", ""), "end"))
        for place, (site, _, colour) in enumerate(_SERIES):
            timing = results.timing(workload.name, site)
            if timing and not timing.failure:
                parts.append(_mark(_x(timing.seconds), y - 8 + 4 * place, colour, timing.is_bound))
    note = "Further left is faster. An arrow is a lower bound."
    parts += [_text((_LEFT + _RIGHT) // 2, bottom + 30, note, "middle"), "</svg>"]
    return "\n".join(parts) + "\n"
