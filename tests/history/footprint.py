"""The proxy's memory and descriptors through a soak, and the rule by which they have grown."""

import time
from collections import Counter
from contextlib import ExitStack
from typing import NamedTuple, TextIO

from harness import storage, wait_until
from history import Failure
from stage import WORKERS, Stage

MB = 2**20
MEMORY_ALLOWANCE = MB
# Each worker has one to a server. The control thread has one for probes, and one for deletes.
CONNECTIONS_TO_A_SERVER = WORKERS + 2
# As in proxy/budget.c: a second after its use falls by 8 MB, a worker frees the buffers it keeps.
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


class Footprint:
    """Prints a row for each part of the run."""

    def __init__(self, stage: Stage, residents: int, output: TextIO) -> None:
        self._stage = stage
        self._residents = residents  # how many clients stay connected
        self._output = output
        self._readings: list[Reading] = []
        self._peak_memory = self._peak_descriptors = 0
        print(HEADING, file=output, flush=True)

    def sample(self) -> None:
        self._peak_memory = max(self._peak_memory, self._stage.proxy.rss())
        self._peak_descriptors = max(self._peak_descriptors, self._stage.proxy.descriptors())

    def take_quiet_point(self, seconds: float, requests: int) -> None:
        """No client may be active, nor any fault or handover. `sample` is not called meanwhile."""
        proxy = self._stage.proxy
        wait_until(
            lambda: self._stage.metrics().total("clients") == self._residents,
            "the proxy to let go of the clients that have left",
        )
        self._empty_the_caches()
        listed = {node.address for node in self._stage.nodes}
        peers = Counter(peer for peer in proxy.peers() if peer in listed)
        to_servers = sum(min(count, CONNECTIONS_TO_A_SERVER) for count in peers.values())
        reading = Reading(proxy.private_rss(), proxy.descriptors() - to_servers)
        self._readings.append(reading)
        sizes = (f"{size / MB:.2f}" for size in (self._peak_memory, proxy.rss(), reading.private))
        row = ROW.format(len(self._readings), f"{seconds:.0f}", f"{requests:,}", *sizes,
                         self._peak_descriptors, to_servers, reading.descriptors)
        print(row, file=self._output, flush=True)
        self._peak_memory = self._peak_descriptors = 0

    def _empty_the_caches(self) -> None:
        """They would hide a leak of several MB. Each new client goes to the idlest worker."""
        with ExitStack() as stack:
            clients = [stack.enter_context(self._stage.connect()) for _ in range(WORKERS)]
            for client in clients:
                assert client.ask(BURST) == b"CLIENT_ERROR bad data chunk\r\n"
            time.sleep(TRIM_SECONDS)
            # Once a worker has answered and hung up, it has run its timers and closed the socket.
            for client in clients:
                client.ask(b"mn\r\n")
                client.finish(b"quit\r\n")

    def check(self) -> None:
        if findings := find_growth(self._readings):
            raise Failure(", and ".join(findings))
