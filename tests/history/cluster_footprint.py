"""The memory and descriptors of a cluster's members through a soak.

Memory is that of the first member, which is never replaced. Descriptors are the sum over all, since
one that leaks may outlive an upgrade.
"""

import sys
from collections import Counter
from contextlib import ExitStack

from cluster_stage import THREADS, Stage
from footprint import MB, Reading, empty_the_caches, find_growth
from harness import Proxy
from history import Failure

# To one server: one for each worker, for probes, for deletes, and for a dump.
CONNECTIONS_TO_A_SERVER = THREADS + 3
# As in gateway.c, eight may be idle. One has the watch, and one a keep-alive.
CONNECTIONS_TO_ETCD = 10
ROW = "{:>4}{:>9}{:>12}{:>10}{:>12}{:>12}{:>12}{:>11}"
HEADING = ROW.format(
    "part", "seconds", "operations", "upgrades", "first's MB", "others' MB", "to peers", "other fds"
)


class Footprint:
    """Prints a row for each part of the run."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self.readings: list[Reading] = []
        print(HEADING, file=sys.__stdout__, flush=True)

    def _count_peer_connections(self, proxy: Proxy) -> int:
        peers = Counter(proxy.peers())
        to_servers = (min(peers[r.address], CONNECTIONS_TO_A_SERVER) for r in self._stage.relays)
        to_etcd = sum(peers[relay.address] for relay in self._stage.members.etcd_relays)
        return sum(to_servers) + min(to_etcd, CONNECTIONS_TO_ETCD)

    def take_quiet_point(self) -> None:
        """Between two rounds, with every client connected."""
        seats, ledger = self._stage.seats, self._stage.ledger
        with ExitStack() as stack:
            empty_the_caches([stack.enter_context(seat.connect()) for seat in seats * THREADS])
        proxies = [seat.proxy for seat in seats]
        to_peers = sum(map(self._count_peer_connections, proxies))
        others = sum(map(Proxy.descriptors, proxies)) - to_peers
        first, *rest = map(Proxy.private_rss, proxies)
        self.readings.append(Reading(first, others))
        operations = sum(n for name, n in ledger.tally.items() if name.startswith("operations "))
        row = ROW.format(len(self.readings), f"{ledger.now():.0f}", f"{operations:,}",
                         ledger.tally["upgrades run"], f"{first / MB:.2f}",
                         f"{max(rest) / MB:.2f}", to_peers, others)
        print(row, file=sys.__stdout__, flush=True)

    def check(self) -> None:
        if findings := find_growth(self.readings):
            raise Failure(", and ".join(findings))
