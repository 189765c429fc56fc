#!/usr/bin/python3
"""Measures a pool of 1,000 servers: what each scheme costs, and what a client feels of reloads.

The servers are one memcached that listens on 1,000 loopback addresses.
"""

import argparse
import contextlib
import itertools
import os
import resource
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from processes import LOOPBACK, BenchError, Service, reserved_port, serving
from programs import memcached_arguments
from run import find_memcached, find_program, run_as_main

HOSTS = [f"127.1.{number // 250}.{number % 250 + 1}" for number in range(1000)]
KEYS = [b"key:%d" % number for number in range(5000)]
PATIENCE_SECONDS = 60
LOG_POLL_SECONDS = 0.02
ROW = "{:<12}{:>9}{:>10}{:>11}{:>9}{:>10}{:>12}"


class Client:
    """Sends one request at a time, and checks each reply."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.replies = connection.makefile("rb")
        self.keys = itertools.cycle(KEYS)

    def exchange(self, request: bytes, expected: bytes) -> None:
        self.connection.sendall(request)
        for line in expected.splitlines(keepends=True):
            if (reply := self.replies.readline()) != line:
                raise BenchError(f"wrong reply to {request!r}: {reply!r}")

    def store_keys(self) -> None:
        for key in KEYS:
            self.exchange(b"set %s 0 0 %d\r\n%s\r\n" % (key, len(key), key), b"STORED\r\n")

    def time_gets(self, seconds: float) -> list[float]:
        latencies: list[float] = []
        deadline = time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline:
            key = next(self.keys)
            hit = b"VALUE %s 0 %d\r\n%s\r\nEND\r\n" % (key, len(key), key)
            self.exchange(b"get %s\r\n" % key, hit)
            latencies.append(time.perf_counter() - start)
        return latencies


@contextlib.contextmanager
def running_pool(mcring: str) -> Iterator[tuple[Service, Callable[[int], None]]]:
    """Gives the proxy, and a function that rewrites its file with that many of the servers."""
    cores = os.sched_getaffinity(0)
    with (
        tempfile.TemporaryDirectory(prefix="mcring-bench-") as directory,
        reserved_port() as server_port,
        reserved_port() as port,
    ):
        path = Path(directory, "mcring.yml")

        def write(count: int) -> None:
            servers = ", ".join(f"{host}:{server_port}" for host in HOSTS[:count])
            pools = f"pools:\n  main:\n    timeout: {PATIENCE_SECONDS}s\n    servers: {servers}\n"
            path.write_text(f"listen: {LOOPBACK}:{port}\nthreads: 1\n{pools}")

        write(len(HOSTS))
        # The address that `serving` waits for comes last.
        memcached = [find_memcached(), "-c", "4096", "-l", ",".join(HOSTS)]
        with (
            serving(
                "memcached", memcached + memcached_arguments(server_port), server_port, min(cores)
            ),
            serving("mcring", [mcring, "-c", str(path)], port, max(cores)) as proxy,
        ):
            yield proxy, write


def time_reload(proxy: Service, client: Client) -> list[float]:
    """Times gets from the signal until a little after the proxy logs that it has reloaded."""
    log = Path(f"/proc/{proxy.pid}/fd/2")
    before = log.read_text().count("reloaded: ")
    deadline = time.monotonic() + PATIENCE_SECONDS
    os.kill(proxy.pid, signal.SIGHUP)
    latencies = []
    while log.read_text().count("reloaded: ") == before:
        if time.monotonic() > deadline:
            raise BenchError(f"mcring did not reload within {PATIENCE_SECONDS} seconds")
        latencies += client.time_gets(LOG_POLL_SECONDS)
    return latencies + client.time_gets(LOG_POLL_SECONDS)


def format_row(name: str, reloads: int, latencies: list[float]) -> str:
    ordered = sorted(latencies)
    figures = [ordered[int((len(ordered) - 1) * share)] for share in (0.5, 0.99, 0.999, 1)]
    return ROW.format(name, reloads, f"{len(ordered):,}", *(f"{s * 1e6:,.0f}" for s in figures))


def measure_reloads(mcring: str, reloads: int) -> None:
    """Each reload removes a server or puts it back. As long a time with no reload follows it."""
    quiet: list[float] = []
    reloading: list[float] = []
    with (
        running_pool(mcring) as (proxy, write),
        socket.create_connection((LOOPBACK, proxy.port), PATIENCE_SECONDS) as connection,
    ):
        client = Client(connection)
        client.store_keys()
        for number in range(1, reloads + 1):
            write(len(HOSTS) - number % 2)
            start = time.monotonic()
            reloading += time_reload(proxy, client)
            quiet += client.time_gets(time.monotonic() - start)
    print(ROW.format("gets", "reloads", "requests", "median us", "p99 us", "p99.9 us", "worst us"))
    print(format_row("quiet", 0, quiet))
    print(format_row("reloading", reloads, reloading))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--mcring", metavar="BIN", required=True, help="the proxy to measure")
    add("--placement", metavar="BIN", required=True, help="the program that times the schemes")
    add("--rounds", metavar="N", type=int, default=5, help="of each scheme; default: %(default)s")
    add("--reloads", metavar="N", type=int, default=10, help="default: %(default)s")
    arguments = parser.parse_args()
    if not 1 <= arguments.rounds <= 1000 or arguments.reloads < 1:
        parser.error("--rounds must be from 1 to 1000, and --reloads at least 1")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    print(f"{len(HOSTS):,} servers, best of {arguments.rounds}.\n", flush=True)
    if subprocess.call([find_program(arguments.placement), str(arguments.rounds)]) != 0:
        raise BenchError("timing the schemes failed")
    print()
    measure_reloads(find_program(arguments.mcring), arguments.reloads)


if __name__ == "__main__":
    run_as_main(main)
