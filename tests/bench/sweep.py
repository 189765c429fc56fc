#!/usr/bin/python3
"""Adds a fourth server to three full ones, and measures the sweep that moves a quarter of the keys.

It runs twice, first with a tenth of the keys, to show whether memory grows with their number. One
client keeps a steady pace before the change and through the sweep.
"""

import argparse
import math
import random
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from measure import Rig, running_rig
from processes import LOOPBACK, BenchError, Service, serving
from programs import MCRING, Proxy, add_last_server, prepared_site, running_proxy
from programs import without_last_server
from run import find_memcached, find_program, run_as_main

sys.path.append(str(Path(__file__).parents[1] / "integration"))
from harness import Client, storage  # noqa: E402
from harness.wire import RESERVED  # noqa: E402

VALUE_SIZE = 100
BYTES_A_KEY = 128  # of each server: a third of an item, and as much again to spare
FILL_DEPTH = 1000
WRITE_SHARE = 1 / 11
SLOWEST_SWEEP = 100  # keys a second, below which the run is given up

ROW = "{:>10}{:>9}{:>6}{:>8}{:>9}{:>9}{:>9}{:>16}{:>16}{:>16}"
HEADING = ROW.format(
    "keys", "moved", "lost", "misses", "sweep s", "idle MB", "peak MB", "p50 us", "p99 us", "max us"
)


@dataclass
class Spell:
    """What the client saw in some stretch of time."""

    latencies: list[float]
    misses: int = 0

    def microseconds(self, percentile: int) -> float:
        return 1e6 * sorted(self.latencies)[math.ceil(len(self.latencies) * percentile / 100) - 1]


@dataclass(frozen=True)
class Result:
    keys: int
    moved: int
    lost: int
    seconds: float
    peak_before: int  # bytes
    peak: int
    before: Spell
    during: Spell


def connect(service: Service) -> Client:
    return Client(f"{LOOPBACK}:{service.port}")


def item(number: int) -> tuple[bytes, bytes]:
    return b"key:%016d" % number, b"%0*d" % (VALUE_SIZE, number)


def fill(mcring: Proxy, rig: Rig, servers: list[Service], keys: int) -> None:
    """Through a proxy of its own, so that this is no part of the peak that is measured."""
    with running_proxy(mcring, servers, rig.proxy_core) as proxy, connect(proxy) as client:
        for first in range(0, keys, FILL_DEPTH):
            numbers = range(first, min(first + FILL_DEPTH, keys))
            client.send(b"".join(storage(*item(number)) for number in numbers))
            if any(client.line() != b"STORED\r\n" for _ in numbers):
                raise BenchError("not every key was stored")


def keep_pace(client: Client, keys: int, rate: int, is_over: Callable[[], bool]) -> Spell:
    """A request that is held up by the one before it is timed from when it was due."""
    spell = Spell([])
    due = ended = time.monotonic()
    while not spell.latencies or not is_over():
        key, value = item(random.randrange(keys))
        time.sleep(max(0, due - time.monotonic()))
        start = due if ended > due else time.monotonic()
        if random.random() < WRITE_SHARE:
            client.set(key, value)
        elif (found := client.get(key)) is None:
            spell.misses += 1
        elif found != value:
            raise BenchError(f"wrong value for {key!r}: {found!r}")
        ended = time.monotonic()
        spell.latencies.append(ended - start)
        due += 1 / rate
    return spell


def peak_memory(service: Service) -> int:
    status = Path(f"/proc/{service.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def count_items(server: Service) -> int:
    with connect(server) as client:
        # A server that has joined has mcring's marker too.
        client.ask(b"delete %sjoined\r\n" % RESERVED)
        return int(client.stats()["curr_items"])


def measure(mcring: Proxy, rig: Rig, keys: int, rate: int, seconds: float) -> Result:
    fill(mcring, rig, rig.servers[:-1], keys)
    with prepared_site(rig.servers) as site:
        command = [mcring.program, *without_last_server(site)]
        with serving(MCRING, command, site.port, rig.proxy_core) as proxy, connect(proxy) as client:
            start = time.monotonic() + seconds
            before = keep_pace(client, keys, rate, lambda: time.monotonic() > start)
            peak_before = peak_memory(proxy)

            def is_swept() -> bool:
                if time.monotonic() > start + 60 + keys / SLOWEST_SWEEP:
                    raise BenchError("gave up waiting for the sweep to end")
                return proxy.has_logged("the handover is complete")

            start = time.monotonic()
            add_last_server(proxy, site, sweep_after="0s")
            during = keep_pace(client, keys, rate, is_swept)
            took, peak = time.monotonic() - start, peak_memory(proxy)
    counts = [count_items(server) for server in rig.servers]
    return Result(keys, counts[-1], keys - sum(counts), took, peak_before, peak, before, during)


def format_row(result: Result) -> str:
    spells = (result.before, result.during)
    return ROW.format(
        *(f"{n:,}" for n in (result.keys, result.moved, result.lost, result.during.misses)),
        f"{result.seconds:.1f}",
        *(f"{size / 1e6:.1f}" for size in (result.peak_before, result.peak)),
        *(" > ".join(f"{spell.microseconds(p):.0f}" for spell in spells) for p in (50, 99, 100)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--mcring", metavar="BIN", required=True, help="the proxy to measure")
    add("--keys", metavar="N", type=int, default=2_000_000, help="default: %(default)s")
    add("--rate", metavar="N", type=int, default=1000, help="requests/s; default: %(default)s")
    add("--seconds", metavar="S", type=float, default=20, help="of load before the change")
    arguments = parser.parse_args()
    if not 100 <= arguments.keys <= 100_000_000:
        parser.error("--keys must be from 100 to 100000000")
    if not 1 <= arguments.rate <= 10_000 or not 0.001 <= arguments.seconds <= 600:
        parser.error("--rate must be from 1 to 10000, and --seconds from 0.001 to 600")
    mcring, memcached = Proxy(MCRING, find_program(arguments.mcring)), find_memcached()

    print(HEADING, flush=True)
    results = []
    for keys in (arguments.keys // 10, arguments.keys):
        with running_rig(memcached, megabytes=64 + keys * BYTES_A_KEY // 2**20) as rig:
            results.append(measure(mcring, rig, keys, arguments.rate, arguments.seconds))
        print(format_row(results[-1]), flush=True)
    small, large = results
    slowdown = large.during.microseconds(99) / large.before.microseconds(99)
    print("\nLatencies are before > during the sweep.")
    print(f"p99 during the sweep: {slowdown:.2f}x that before it")
    print(f"peak memory with ten times the keys: {large.peak / small.peak:.2f}x")


if __name__ == "__main__":
    run_as_main(main)
