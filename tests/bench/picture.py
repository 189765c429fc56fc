"""Draws mcring's ratios to the better peer as SVG: a row for each workload, a bar for each run."""

import math
import sys
from dataclasses import dataclass
from pathlib import Path

from processes import BenchError
from programs import PEERS
from report import Ratio, Spread, Summary, describe_delay

sys.path.append(str(Path(__file__).parents[1] / "demo"))
from svg import BLUE, BROWN, MUTED, RED, RULE, document, text  # noqa: E402

COLOURS = [BLUE, BROWN, "#8250df", "#1a7f37"]
LOSS = "#fff1f0"
WIDTH, TOP, FOOT = 960, 108, 64
LINE, GAP = 18, 12  # the height of a bar's line, and the space between workloads
CENTRED = "text-anchor='middle'"
SMALL = f"font-size='12' fill='{MUTED}'"


@dataclass(frozen=True)
class Bar:
    y: float
    colour: str
    ratio: Ratio


@dataclass(frozen=True)
class Axis:
    """Logarithmic, so that a half is as far from 1 as a double is."""

    left: int
    right: int
    least: int  # powers of two
    most: int

    def x_of(self, ratio: float) -> float:
        share = (math.log2(ratio) - self.least) / (self.most - self.least)
        return round(self.left + share * (self.right - self.left), 1)


def fit(left: int, right: int, spreads: list[Spread]) -> Axis:
    least = math.floor(math.log2(min(0.5, *(spread.lowest for spread in spreads))))
    most = math.ceil(math.log2(max(2, *(spread.highest for spread in spreads))))
    return Axis(left, right, least, most)


def box(x: float, other_x: float, y: float, height: float, colour: str) -> str:
    return f"<path fill='{colour}' d='M{x} {y}H{other_x}v{height}H{x}z'/>"


def grid(axis: Axis, bottom: int, loses_at: int) -> list[str]:
    parts = [box(axis.x_of(1), loses_at, TOP, bottom - TOP, LOSS)]
    for ratio in (2.0**power for power in range(axis.least, axis.most + 1)):
        x = axis.x_of(ratio)
        parts.append(f"<path stroke='{MUTED if ratio == 1 else RULE}' d='M{x} {TOP}V{bottom}'/>")
        parts.append(text(x, bottom + 17, f"{ratio:.3g}×", f"{SMALL} {CENTRED}"))
    return parts


def draw_bar(axis: Axis, bar: Bar, spread: Spread, is_loss: bool) -> list[str]:
    low, high = axis.x_of(spread.lowest), axis.x_of(spread.highest)
    style = "font-size='13' text-anchor='end'"
    style += f" fill='{RED}' font-weight='bold'" if is_loss else ""
    return [
        box(axis.x_of(1), axis.x_of(spread.median), bar.y - 6, 12, bar.colour),
        f"<path stroke='#1f2328' d='M{low} {bar.y - 3}v6m0 -3H{high}m0 -3v6' fill='none'/>",
        text(axis.left - 10, bar.y + 4.5, f"{spread.median:.2f}×", style),
    ]


def panels(bars: list[Bar], bottom: int) -> list[str]:
    work = fit(296, 618, [bar.ratio.keys for bar in bars])
    wait = fit(700, 928, [bar.ratio.p99 for bar in bars])
    parts = [*grid(work, bottom, loses_at=work.left), *grid(wait, bottom, loses_at=wait.right)]
    for axis, title, better in (
        (work, "Keys per second of proxy CPU", "higher is better"),
        (wait, "99th percentile of latency", "lower is better"),
    ):
        parts.append(text(axis.left, TOP - 28, title, "font-weight='bold'"))
        parts.append(text(axis.left, TOP - 10, better, SMALL))
    for bar in bars:
        parts.append(text(112, bar.y + 4, bar.ratio.against, SMALL))
        parts += draw_bar(work, bar, bar.ratio.keys, round(bar.ratio.keys.median, 2) < 1)
        parts += draw_bar(wait, bar, bar.ratio.p99, round(bar.ratio.p99.median, 2) > 1)
    return parts


def legend(delays: list[int]) -> list[str]:
    parts = []
    for number, (delay, colour) in enumerate(zip(delays, COLOURS)):
        x = WIDTH - 180 * (len(delays) - number)
        parts += [box(x, x + 12, 21, 12, colour), text(x + 18, 32, describe_delay(delay))]
    return parts


def as_svg(runs: dict[int, list[Summary]]) -> str:
    """`runs` are by their delay. A workload that no peer served is left out."""
    if len(runs) > len(COLOURS):
        raise BenchError(f"a chart has room for {len(COLOURS)} delays, not {len(runs)}")
    rows: dict[str, dict[str, Ratio]] = {}
    for colour, summaries in zip(COLOURS, runs.values()):
        for summary in summaries:
            for ratio in summary.ratios:
                if ratio.against in PEERS:
                    rows.setdefault(summary.workload, {})[colour] = ratio
                    break
    if not rows:
        raise BenchError("nothing to draw: no workload has both mcring and a peer")

    bars, labels, y = [], [], TOP
    for workload, ratios in rows.items():
        labels.append(f"<path stroke='{RULE}' stroke-opacity='.5' d='M24 {y}H{WIDTH - 32}'/>")
        labels.append(text(24, y + (GAP + LINE * len(ratios)) / 2 + 5, workload))
        for colour, ratio in ratios.items():
            bars.append(Bar(y + (GAP + LINE) / 2, colour, ratio))
            y += LINE
        y += GAP
    note = "A bar is the median of paired rounds, and a line their range. Red is the peer's win."
    labels += [text(112, TOP - 10, "against", SMALL), text(24, y + FOOT - 20, note, SMALL)]
    parts = [*legend(list(runs)), *panels(bars, y), *labels]
    return document("mcring against the better peer", WIDTH, y + FOOT, parts)
