"""The proxies' memory and descriptors through a soak, and the rule by which they have grown.

With several proxies, memory is their mean and descriptors are their sum.
"""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple, TextIO

from harness import Client, Proxy, storage, wait_until
from history import Failure
from member import WORKERS
from stage import Stage

MB = 2**20
MEMORY_ALLOWANCE = MB
# Each worker has one to a server. The control thread has one for probes, and one for deletes.
CONNECTIONS_TO_A_SERVER = WORKERS + 2
# As in memory_limit.c: a second after its use falls by 8 MB, a worker frees the buffers it keeps.
BURST = storage(b"burst", bytes(9 * MB))[:-2] + b"??"
TRIM_SECONDS = 1.2

ROW = "{:>4}{:>9}{:>11}{:>9}{:>10}{:>10}{:>11}{:>12}{:>8}"
HEADING = "\n".join(
    [
        f"{'':24}{'resident memory, MB':>29}{'descriptors':>31}",
        ROW.format(*"part seconds requests".split(), *"peak quiet private".split(),
                   "peak", "to servers", "other"),
    ]
)


class Reading(NamedTuple):
    """At a quiet point."""

    private: int  # resident bytes, less the pages of files, which the kernel may take and give back
    descriptors: int  # less those to listed servers, whose number comes and goes within a bound


def find_growth(readings: list[Reading]) -> list[str]:
    """Compares the lowest of the last third with the highest of the first."""
    third = max(1, len(readings) // 3)
    first, last = readings[:third], readings[-third:]
    findings = []
    early, late = max(r.private for r in first), min(r.private for r in last)
    if late > early + MEMORY_ALLOWANCE:
        findings.append(f"memory grew from {early / MB:.2f} to {late / MB:.2f} MB")
    early, late = max(r.descriptors for r in first), min(r.descriptors for r in last)
    if late > early:
        findings.append(f"descriptors grew from {early} to {late}")
    return findings


def empty_the_caches(clients: list[Client]) -> None:
    """They would hide a leak of several MB. Each new client goes to the idlest worker."""
    for client in clients:
        assert client.ask(BURST) == b"CLIENT_ERROR bad data chunk\r\n"
    time.sleep(TRIM_SECONDS)
    # Once a worker has answered and hung up, it has run its timers and closed the socket.
    for client in clients:
        client.ask(b"mn\r\n")
        client.finish(b"quit\r\n")


class Footprint:
    """Prints a row for each part of the run."""

    def __init__(self, stage: Stage, residents: int, output: TextIO) -> None:
        self._stage = stage
        self._proxies = [member.proxy for member in stage.members]
        self._residents = residents  # how many clients stay connected
        self._output = output
        self._readings: list[Reading] = []
        self._peak_memory = self._peak_descriptors = 0
        print(HEADING, file=output, flush=True)

    def _total(self, measure: Callable[[Proxy], int]) -> int:
        return sum(map(measure, self._proxies))

    def _mean(self, measure: Callable[[Proxy], int]) -> int:
        return self._total(measure) // len(self._proxies)

    def sample(self) -> None:
        self._peak_memory = max(self._peak_memory, self._mean(Proxy.rss))
        self._peak_descriptors = max(self._peak_descriptors, self._total(Proxy.descriptors))

    def _count_server_connections(self) -> int:
        peers = Counter(peer for proxy in self._proxies for peer in proxy.peers())
        for node in self._stage.nodes:
            if node.address.startswith("/"):
                # Only the server can tell. It also counts its witness and this question.
                peers[node.address] = node.server.stat("curr_connections") - 2
        most = CONNECTIONS_TO_A_SERVER * len(self._proxies)
        return sum(min(peers[node.address], most) for node in self._stage.nodes)

    def take_quiet_point(self, seconds: float, requests: int) -> None:
        """No client may be active, nor any fault or handover. `sample` is not called meanwhile."""
        members = self._stage.members
        wait_until(
            lambda: sum(m.metrics().total("clients") for m in members) == self._residents,
            "the proxies to let go of the clients that have left",
        )
        with ExitStack() as stack:
            empty_the_caches([stack.enter_context(m.connect()) for m in members * WORKERS])
        to_servers = self._count_server_connections()
        others = self._total(Proxy.descriptors) - to_servers
        reading = Reading(self._mean(Proxy.private_rss), others)
        self._readings.append(reading)
        resident = self._mean(Proxy.rss)
        sizes = (f"{size / MB:.2f}" for size in (self._peak_memory, resident, reading.private))
        row = ROW.format(len(self._readings), f"{seconds:.0f}", f"{requests:,}", *sizes,
                         self._peak_descriptors, to_servers, reading.descriptors)
        print(row, file=self._output, flush=True)
        self._peak_memory = self._peak_descriptors = 0

    def check(self) -> None:
        if findings := find_growth(self._readings):
            raise Failure(", and ".join(findings))
