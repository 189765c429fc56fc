"""The ways to change a pool that has zones. It does no I/O."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

from layouts import CAST, Layout, change_route, change_scheme, change_weight, pick_outsider

NAMES = "abc"
# The zone of each of the first servers, by the number of zones.
FIRST = {2: "aaabb", 3: "abbcc"}


def first_layout(zones: int) -> Layout:
    placed = dict(enumerate(FIRST[zones]))
    return Layout(dict.fromkeys(placed, 1), zones=placed, is_plain=False)


def with_server(layout: Layout, zone: str, random: Random) -> Layout:
    if len(layout.weights) == CAST:
        return layout
    new = pick_outsider(layout, random)
    return replace(layout, weights=layout.weights | {new: 1}, zones=layout.zones | {new: zone})


def without(layout: Layout, *gone: int) -> Layout:
    weights = {n: weight for n, weight in layout.weights.items() if n not in gone}
    return replace(layout, weights=weights, zones={n: layout.zones[n] for n in weights})


def add_server(layout: Layout, random: Random) -> Layout:
    if len(layout.weights) >= CAST - 1:
        return layout
    return with_server(layout, random.choice(layout.zone_names), random)


def remove_server(layout: Layout, random: Random) -> Layout:
    gone, zone = random.choice(list(layout.zones.items()))
    return without(layout, gone) if len(layout.servers_of(zone)) > 1 else layout


def replace_server(layout: Layout, random: Random) -> Layout:
    old, zone = random.choice(list(layout.zones.items()))
    larger = with_server(layout, zone, random)
    return layout if larger == layout else without(larger, old)


def add_zone(layout: Layout, random: Random) -> Layout:
    free = [name for name in NAMES if name not in layout.zone_names]
    if not free or len(layout.weights) == CAST:
        return layout
    zone = random.choice(free)
    for _ in range(random.randint(1, 2)):
        layout = with_server(layout, zone, random)
    return replace(layout, is_plain=False)


def remove_zone(layout: Layout, random: Random) -> Layout:
    if len(layout.zone_names) == 1:
        return layout
    return without(layout, *layout.servers_of(random.choice(layout.zone_names)))


def make_plain(layout: Layout, random: Random) -> Layout:
    kept = random.choice(layout.zone_names)
    gone = [n for n, zone in layout.zones.items() if zone != kept]
    return replace(without(layout, *gone), is_plain=True)


# These keep the zones. One that does not fit returns the layout as it is.
ZONE_CHANGES: Sequence[Callable[[Layout, Random], Layout]] = (
    add_server,
    remove_server,
    replace_server,
    change_weight,
    change_scheme,
    change_route,
)
