"""The proxy and the servers of a run, and what the proxy says about them."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness import Memcached, Relay, Rig, pool
from harness.admin import Metrics

SERVERS = 5
WORKERS = 3
SETTINGS_AT_FIRST: dict[str, Any] = {"timeout": "250ms", "failover": "next"}
# As in control/monitor.c: a server that fails this soon after its return is held out for longer.
FLAP_WINDOW = 60


@dataclass(eq=False)
class Node:
    server: Memcached
    relay: Relay | None
    outages: int = 0
    flaps: int = 0  # outages in a row, each within FLAP_WINDOW of the last
    back_at: float = -math.inf

    @property
    def address(self) -> str:
        return (self.relay or self.server).address


class Stage:
    """The pool `main` has all the keys. `spare` has a server of its own, and one of main's."""

    def __init__(self, rig: Rig, journal: str, clock: Callable[[], float]) -> None:
        self.rig = rig
        self._clock = clock
        # Only a server with no relay can refuse a connection.
        self.main = [self.new_node(has_relay=n % 2 == 0) for n in range(SERVERS)]
        self.spare = [self.new_node(has_relay=False), self.main[0]]
        self.settings = dict(SETTINGS_AT_FIRST)
        self._admin = rig.address()
        self.proxy = rig.proxy(
            pools=self._pools(),
            routes=[{"prefix": "spare:", "pool": "spare"}],
            default_pool="main",
            threads=WORKERS,
            admin=self._admin,
            limits={"journal": journal},
        )

    @property
    def nodes(self) -> list[Node]:
        return list(dict.fromkeys(self.main + self.spare))

    def new_node(self, has_relay: bool) -> Node:
        server = self.rig.memcached()
        return Node(server, self.rig.relay(server) if has_relay else None)

    def _pools(self) -> dict[str, Any]:
        return {
            "main": pool([node.address for node in self.main], **self.settings),
            "spare": pool([node.address for node in self.spare], **SETTINGS_AT_FIRST),
        }

    def reload(self) -> None:
        """Applies `main`, `spare` and `settings`."""
        self.proxy.reload(pools=self._pools())

    def metrics(self) -> Metrics:
        return Metrics(self._admin)

    def describe(self) -> str:
        sample = r"^mcring_server_(?:state|outages|stale|guest|purge|errors).* [1-9]\d*$"
        return "\n".join(re.findall(sample, self.metrics().text, re.MULTILINE))

    def is_up(self, node: Node) -> bool:
        return node.address in self.metrics().by("server_state", "server", state="up")

    def timeouts(self) -> dict[str, float]:
        return self.metrics().by("server_errors_total", "server", cause="timeout")

    def rest(self) -> float | None:
        """None while the proxy has work left from a fault. Else a number that then stays put."""
        metrics = self.metrics()
        chores = ("server_stale_keys", "server_guest_keys", "server_purge_pending")
        if any(map(metrics.total, chores)) or set(metrics.by("server_state", "state")) != {"up"}:
            return None
        return metrics.total("failovers_total") + metrics.total("server_errors_total")

    def count_flaps(self) -> None:
        """Once every server is back."""
        outages = self.metrics().by("server_outages_total", "server")
        for node in self.nodes:
            if new := int(outages.get(node.address, 0)) - node.outages:
                node.outages += new
                node.flaps += new
                node.back_at = self._clock()
            elif self._clock() > node.back_at + FLAP_WINDOW:
                node.flaps = 0
