#!/usr/bin/python3
"""Counts the loads on a pretend database when a popular key goes, without and with `miss_wait`.

The key is deleted, and then every client reads it at once. One that misses loads it from the
database and sets it. A client's wait lasts until it has the value, from either place.
"""

import argparse
import contextlib
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from measure import Rig, running_rig
from processes import BenchError
from programs import Proxy, mcring_with, running_proxy
from run import find_memcached, find_program, microseconds, run_as_main
from sweep import connect, item

sys.path.append(str(Path(__file__).parents[1] / "integration"))
from harness import Client  # noqa: E402

PROXY_COUNTS = (1, 3)
ROW = "{:<11}{:>7}{:>16}{:>15}   {}"
HEADING = ROW.format("miss_wait", "proxies", "median wait ms", "worst wait ms", "loads, each time")


@dataclass(frozen=True)
class Crowd:
    clients: int
    expiries: int
    database_seconds: float


@dataclass(frozen=True)
class Read:
    loaded: bool
    seconds: float


def expire_and_read(crowd: Crowd, clients: list[Client], key: bytes, value: bytes) -> list[Read]:
    clients[0].ask(b"delete %s\r\n" % key)
    together = threading.Barrier(len(clients), timeout=60)

    def read(client: Client) -> Read:
        together.wait()
        start = time.monotonic()
        found = client.get(key)
        if found is None:
            time.sleep(crowd.database_seconds)
        elif found != value:
            raise BenchError(f"wrong value for {key!r}: {found!r}")
        seconds = time.monotonic() - start
        if found is None:
            client.set(key, value)
        return Read(found is None, seconds)

    with ThreadPoolExecutor(len(clients)) as threads:
        return list(threads.map(read, clients))


def measure(crowd: Crowd, rig: Rig, mcring: Proxy, proxy_count: int) -> list[str]:
    with contextlib.ExitStack() as stack:
        proxies = [
            stack.enter_context(running_proxy(mcring, rig.servers, rig.proxy_core))
            for _ in range(proxy_count)
        ]
        clients = [
            stack.enter_context(connect(proxies[n % proxy_count])) for n in range(crowd.clients)
        ]
        key, value = item(0)
        for client in clients:
            client.set(key, value)
        # Each expiry brings a new value, so that an old one would be noticed.
        expiries = [
            expire_and_read(crowd, clients, key, item(1 + n)[1]) for n in range(crowd.expiries)
        ]
    waits = [1000 * read.seconds for reads in expiries for read in reads]
    loads = (f"{sum(read.loaded for read in reads):>2}" for reads in expiries)
    return [f"{median(waits):.1f}", f"{max(waits):.1f}", " ".join(loads)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--mcring", metavar="BIN", required=True, help="the proxy to measure")
    add("--miss-wait", metavar="TIME", default="500ms", help="or off; default: %(default)s")
    add("--clients", metavar="N", type=int, default=40, help="default: %(default)s")
    add("--expiries", metavar="N", type=int, default=5, help="default: %(default)s")
    add("--database", metavar="TIME", type=microseconds, default="50ms", help="default: 50ms")
    arguments = parser.parse_args()
    if not 1 <= arguments.clients <= 400 or arguments.expiries < 1:
        parser.error("--clients must be from 1 to 400, and --expiries at least 1")
    crowd = Crowd(arguments.clients, arguments.expiries, arguments.database / 1e6)
    variants = mcring_with(find_program(arguments.mcring), "miss_wait", arguments.miss_wait)

    with running_rig(find_memcached(), megabytes=8) as rig:
        cost = f"{1000 * crowd.database_seconds:g} ms"
        print(f"{crowd.clients} clients, and {cost} for a load.", HEADING, sep="\n\n", flush=True)
        for setting, mcring in variants.items():
            for count in PROXY_COUNTS:
                print(ROW.format(setting, count, *measure(crowd, rig, mcring, count)), flush=True)


if __name__ == "__main__":
    run_as_main(main)
