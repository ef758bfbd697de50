"""Draws the file that `compare.py --json` wrote as an SVG chart.

chart.py times.json > speed.svg
"""

import argparse
import json
import math
import statistics
import sys
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from compare import EAGER_RIVALS
from contenders import PEERS

WIDTH = 640
BARS_LEFT, BARS_RIGHT = 135, 470
ROW_HEIGHT = 24
INK, GRID, BAR = "#222", "#ddd", "#2b6cb0"

Times = Sequence[dict[str, Any]]


class Bar(NamedTuple):
    workload: str
    ratio: float
    rival: str


def fastest(
    times: Times, workload: str, contenders: Sequence[str]
) -> tuple[float, str] | None:
    # A variant that was dropped early has fewer rounds, and does not count.
    entries = [
        t for t in times if t["workload"] == workload and t["contender"] in contenders
    ]
    rounds = max((len(t["medians_us"]) for t in entries), default=0)
    finalists = (t for t in entries if len(t["medians_us"]) == rounds)
    return min(
        ((statistics.median(t["medians_us"]), t["contender"]) for t in finalists),
        default=None,
    )


def bars_of(times: Times, mode: str) -> Iterator[Bar]:
    rivals = PEERS if mode == "traced" else EAGER_RIVALS
    for workload in dict.fromkeys(t["workload"] for t in times):
        ours = fastest(times, workload, [mode])
        theirs = fastest(times, workload, rivals)
        if ours and theirs:
            yield Bar(workload, theirs[0] / ours[0], theirs[1])


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {style}>{escape(words)}</text>'


def upright(x: float, top: float, height: float, color: str) -> str:
    return f'<path d="M{x:.1f} {top}v{height}" stroke="{color}"/>'


def panel(title: str, bars: Sequence[Bar], top: int) -> Iterator[str]:
    """The scale is logarithmic, and bars start from equal speed."""
    marks = [1, 2, *(b.ratio for b in bars)]
    low, high = math.floor(math.log2(min(marks))), math.ceil(math.log2(max(marks)))

    def x_of(ratio: float) -> float:
        fraction = (math.log2(ratio) - low) / (high - low)
        return BARS_LEFT + fraction * (BARS_RIGHT - BARS_LEFT)

    yield text(12, top + 16, title, 'font-weight="bold"')
    top += ROW_HEIGHT + 2
    height = ROW_HEIGHT * len(bars)
    for tick in (2.0**power for power in range(low, high + 1)):
        yield upright(x_of(tick), top, height, INK if tick == 1 else GRID)
        yield text(
            x_of(tick), top + height + 14, f"{tick:.3g}x", 'text-anchor="middle"'
        )
    for row, bar in enumerate(bars):
        y = top + row * ROW_HEIGHT
        left, right = sorted((x_of(1), x_of(bar.ratio)))
        size = f'width="{right - left:.1f}" height="14"'
        yield f'<rect x="{left:.1f}" y="{y + 5}" {size} fill="{BAR}"/>'
        yield text(BARS_LEFT - 10, y + 16, bar.workload, 'text-anchor="end"')
        yield text(BARS_RIGHT + 12, y + 16, f"{bar.ratio:.2f}x {bar.rival}")


def chart(record: dict[str, Any]) -> str:
    titles = {
        "traced": "Traced: speed relative to the fastest peer",
        "eager": "Eager: speed relative to PyTorch eager",
    }
    parts: list[str] = []
    top = 6
    for mode, title in titles.items():
        if bars := list(bars_of(record["times"], mode)):
            parts += panel(title, bars, top)
            top += ROW_HEIGHT * (len(bars) + 2) + 10
    if not parts:
        raise ValueError("no workload has times of both tapeflow and a peer")
    size = f'width="{WIDTH}" height="{top}" viewBox="0 0 {WIDTH} {top}"'
    font = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font} role="img">',
        "<title>The speed of tapeflow relative to its peers</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        *parts,
        "</svg>",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("times", type=Path, help="written by compare.py --json")
    path = parser.parse_args().times
    try:
        print(chart(json.loads(path.read_text())))
    except (OSError, ValueError) as error:
        sys.exit(f"chart.py: {path}: {error}")
    except (KeyError, TypeError):
        sys.exit(f"chart.py: {path} is not a file from compare.py --json")
