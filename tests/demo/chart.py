"""Draws hit rates through a resize or an outage, for a terminal and as SVG."""

from dataclasses import dataclass

from svg import MUTED, RULE, document, text

BARS = "▁▂▃▄▅▆▇█"
WIDTH, HEIGHT = 960, 360
LEFT, RIGHT, TOP, BOTTOM = 64, 700, 72, 304  # the edges of the plot


@dataclass(frozen=True)
class Story:
    title: str
    events: dict[int, str]  # by the number of rounds since the first of them
    axis: str
    colours: list[str]  # of each curve


@dataclass(frozen=True)
class Curve:
    name: str
    reads: int  # in each round
    before: list[float]  # the hit rate of each round
    after: list[float]

    @property
    def misses(self) -> int:
        return round(sum(1 - rate for rate in self.after) * self.reads)


def as_text(curve: Curve) -> str:
    """Only a round without a miss gets a full bar."""
    bars = "".join(BARS[int(rate * (len(BARS) - 1))] for rate in curve.before + curve.after)
    return f"{bars} {curve.after[0]:7.1%} {curve.misses:6,} misses"


def x_of(curve: Curve, rounds: int) -> float:
    """The place of the moment that many rounds after the change."""
    share = (len(curve.before) + rounds) / (len(curve.before) + len(curve.after))
    return LEFT + share * (RIGHT - LEFT)


def y_of(rate: float) -> float:
    return BOTTOM - rate * (BOTTOM - TOP)


def axes(story: Story, curve: Curve) -> list[str]:
    parts = []
    for rate in (0, 0.25, 0.5, 0.75, 1):
        parts.append(f"<path stroke='{RULE}' d='M{LEFT} {y_of(rate)}H{RIGHT}'/>")
        parts.append(text(LEFT - 8, y_of(rate) + 4, f"{rate:.0%}", "text-anchor='end'"))
    centred = "text-anchor='middle'"
    for rounds in range(0, len(curve.after) + 1, 5):
        parts.append(text(x_of(curve, rounds), BOTTOM + 20, f"{rounds * curve.reads:,}", centred))
    for rounds, event in story.events.items():
        x = x_of(curve, rounds)
        parts += [
            f"<path stroke='{MUTED}' stroke-dasharray='4' d='M{x:.1f} {TOP - 8}V{BOTTOM}'/>",
            text(x, TOP - 14, event, centred),
        ]
    return [*parts, text((LEFT + RIGHT) / 2, BOTTOM + 42, story.axis, centred)]


def line(story: Story, curve: Curve, colour: str) -> list[str]:
    """Its label is level with its first round after the change."""
    rates: list[tuple[int, float]] = []
    for rounds, rate in enumerate(curve.before + curve.after, -len(curve.before)):
        if rounds in story.events:
            rates.append((rounds, rates[-1][1]))
        rates.append((rounds, rate))
    rates.append((len(curve.after), curve.after[-1]))
    points = " ".join(f"{x_of(curve, rounds):.1f},{y_of(rate):.1f}" for rounds, rate in rates)
    x, y = RIGHT + 24, y_of(curve.after[0])
    return [
        f"<polyline fill='none' stroke='{colour}' stroke-width='3' points='{points}'/>",
        text(x, y, curve.name, f"font-size='16' font-weight='bold' fill='{colour}'"),
        text(x, y + 19, f"{curve.after[0]:.0%} hits at first, {curve.misses:,} misses"),
    ]


def as_svg(story: Story, curves: list[Curve]) -> str:
    parts = axes(story, curves[0])
    for curve, colour in zip(curves, story.colours, strict=True):
        parts += line(story, curve, colour)
    return document(story.title, WIDTH, HEIGHT, parts)
