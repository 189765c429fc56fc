"""The servers of a run: which of them are full, slow, on a unix socket or behind a relay."""

import contextlib
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from distance import Distance
from harness import Memcached, Relay, Rig
from layouts import CAST

# The servers, by number, to which each condition applies. The first five are listed at the start.
PARTS = {"evicting": (4,), "refusing": (2,), "slow": (3,), "unix": (1, 5)}
# Items of at least 60 KB fill 2 MB with about 30 keys, which is half of a server's share.
FULL = ("-m2", "-n60000")
USUAL_DELAY = 0.005


@dataclass(eq=False)
class Node:
    server: Memcached
    relay: Relay | None = None
    distance: Distance | None = None
    evicts: bool = False
    refuses: bool = False  # writes, for lack of room
    # The proxies that list it, or whose log has yet to say that it can be switched off.
    needed_by: set[int] = field(default_factory=set)
    is_off: bool = False
    outages: int = 0
    flaps: int = 0  # outages in a row, each soon after the last
    back_at: float = -math.inf

    @property
    def address(self) -> str:
        return (self.relay or self.distance or self.server).address

    @property
    def delay(self) -> float:
        return self.distance.delay if self.distance else 0


@contextlib.contextmanager
def start_node(rig: Rig, number: int, conditions: Collection[str]) -> Iterator[Node]:
    parts = {part for part in conditions if number in PARTS.get(part, ())}
    evicts, refuses = "evicting" in parts, "refusing" in parts
    options = FULL * (evicts or refuses) + ("-M",) * refuses
    server = rig.memcached(rig.address("unix" if "unix" in parts else "ipv4"), options)
    # Only a server with no relay can refuse a connection.
    node = Node(server, None if number % 2 else rig.relay(server), evicts=evicts, refuses=refuses)
    if "slow" in parts:
        node.distance = Distance(rig.address(), server.address, USUAL_DELAY)
    try:
        yield node
    finally:
        if node.distance:
            node.distance.close()


@contextlib.contextmanager
def start_cast(rig: Rig, conditions: Collection[str]) -> Iterator[list[Node]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(start_node(rig, n, conditions)) for n in range(CAST + 1)]
