"""The ways to resize, and the timings of a handover. It does no I/O."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import NamedTuple

# Servers are numbered. Those below CAST may be in `main`, and `spare` shares one of them.
CAST = 7
SPARE = (CAST, 0)
SCHEMES = ("ring", "libmemcached-ketama-weighted", "gomemcache")
# The first two are nested, and have the keys that are fought over.
PREFIXES = ("value:", "value:1", "counter:", "lock:")


@dataclass(frozen=True)
class Layout:
    """What decides where a key belongs."""

    weights: dict[int, int]  # of main's servers
    scheme: str = SCHEMES[0]
    routed: frozenset[str] = frozenset()  # prefixes that go to `spare`
    zones: dict[int, str] = field(default_factory=dict)  # of main's servers, in a run with zones
    is_plain: bool = True  # the file has `servers`, so there is one zone at most

    def servers_of(self, zone: str) -> list[int]:
        return [n for n in self.weights if self.zones[n] == zone]

    @property
    def zone_names(self) -> list[str]:
        return sorted(set(self.zones.values()))

    def __str__(self) -> str:
        zones = "" if self.is_plain else f" in {self.zones}"
        return f"{self.scheme} {self.weights}{zones}, to spare: {sorted(self.routed)}"


def pick_outsider(layout: Layout, random: Random) -> int:
    return random.choice([n for n in range(CAST) if n not in layout.weights])


def add_server(layout: Layout, random: Random) -> Layout:
    if len(layout.weights) == CAST - 1:
        return layout
    return replace(layout, weights={**layout.weights, pick_outsider(layout, random): 1})


def remove_server(layout: Layout, random: Random) -> Layout:
    if len(layout.weights) == 2:
        return layout
    gone = random.choice(list(layout.weights))
    return replace(layout, weights={n: w for n, w in layout.weights.items() if n != gone})


def replace_server(layout: Layout, random: Random) -> Layout:
    old, new = random.choice(list(layout.weights)), pick_outsider(layout, random)
    return replace(layout, weights={new if n == old else n: w for n, w in layout.weights.items()})


def change_weight(layout: Layout, random: Random) -> Layout:
    server, old = random.choice(list(layout.weights.items()))
    new = random.choice([weight for weight in (1, 2, 4) if weight != old])
    return replace(layout, weights={**layout.weights, server: new})


def change_scheme(layout: Layout, random: Random) -> Layout:
    return replace(layout, scheme=random.choice([s for s in SCHEMES if s != layout.scheme]))


def change_route(layout: Layout, random: Random) -> Layout:
    """Routes a prefix to `spare`, or more often back."""
    among = sorted(layout.routed) if layout.routed and random.random() < 0.7 else PREFIXES
    return replace(layout, routed=layout.routed ^ {random.choice(among)})


# One that would make the pool too large or too small returns the layout as it is.
CHANGES: Sequence[Callable[[Layout, Random], Layout]] = (
    add_server,
    remove_server,
    replace_server,
    change_weight,
    change_scheme,
    change_route,
)


class Tempo(NamedTuple):
    """The settings of both pools, and limits.sweep_rate. None is mcring's default."""

    handover: str | None = None  # no action lasts as long as the default
    sweep_after: str | None = None
    rollout: str | None = None
    sweep_rate: int | None = None

    @property
    def runs_out(self) -> bool:
        return self.handover is not None


# A slow sweep leaves old copies about for long enough to meet the next change.
LASTING = (
    Tempo(),
    Tempo(sweep_after="0s"),
    Tempo(sweep_after="0s", sweep_rate=100),
    Tempo(sweep_after="200ms"),
    Tempo(sweep_after="off"),
    Tempo(rollout="200ms", sweep_after="100ms"),
    Tempo(rollout="10m", sweep_after="0s"),
)
RUNNING_OUT = (
    Tempo(handover="1ms", sweep_after="0s", sweep_rate=40),
    Tempo(handover="50ms", sweep_after="off", sweep_rate=40),
    Tempo(handover="150ms", sweep_after="0s", rollout="100ms", sweep_rate=40),
    Tempo(handover="off"),
)
